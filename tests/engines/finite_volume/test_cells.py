"""Conservation laws on cell averages, against their exact entropy solutions."""

import multiprocessing
import re
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import numgp as ng
from numgp import progress
from numgp.engines.finite_volume import batches
from numgp.engines.finite_volume.law import conservation_law
from numgp.problem.evolution import evolution

BURGERS = "u_t + diff(u**2/2, x) = 0"
STEP = "where(x < 0, 1, 0)"
X = np.linspace(-1, 1, 1001)


def problem(equations, boundary=None, **params):
    return ng.Problem(equations, domain={"x": (-1, 1)}, boundary=boundary, params=params)


def on_cells(stated, initial, t_end, **options):
    solution = ng.solve(stated, initial, t_end=t_end, **options)
    assert "cell averages" in repr(solution)
    return solution


def error_and_coverage(solution, exact, t, field="u"):
    prediction, truth = solution.predict(field, t=t, x=X), exact(X, t)
    lower, upper = prediction.interval()
    return np.abs(prediction.mean - truth).mean(), np.mean((lower - 1e-9 <= truth) & (truth <= upper + 1e-9))


def test_solve_turns_to_cells_at_a_shock_and_continues_there():
    burgers = problem(BURGERS, {"x-": "u = 1"})
    first = ng.solve(burgers, {"u": STEP}, t_end=0.2)
    error, coverage = error_and_coverage(ng.solve(burgers, first, t_end=0.4), lambda x, t: x < t / 2, 0.4)
    assert error < 1e-3 and coverage > 0.99


@pytest.mark.parametrize(
    ("equation", "boundary", "start", "exact"),
    [
        (BURGERS, {"x-": "u = 1"}, STEP, lambda x, t: x < t / 2),
        ("u_t + u*u_x = 0", {}, "where(x < 0, -0.5, 0.8)", lambda x, t: np.clip(x / t, -0.5, 0.8)),
        ("u_t + exp(u)*u_x = 0", {"x-": "u = 1"}, STEP, lambda x, t: x < (np.e - 1) * t),
        ("u_t + diff(u*(1 - u), x) = 0", {}, STEP, lambda x, t: np.clip((1 - x / t) / 2, 0, 1)),
        ("u_t + u*u_x = -u", {"x-": "u = exp(-t)"}, STEP, lambda x, t: np.exp(-t) * (x < (1 - np.exp(-t)) / 2)),
        (
            "u_t + diff(u**3/2, x) = 0",
            {"x-": "u = 1", "x+": "u = 0"},
            "where(x < 0, 1, -1)",
            lambda x, t: np.where(x < 0.375 * t, 1, -np.sqrt(np.clip(x / t / 1.5, 0, 1))),
        ),
    ],
    ids=["shock", "sonic fan", "no power", "concave", "source", "inflection"],
)
def test_entropy_solutions_lie_in_the_band(equation, boundary, start, exact):
    solution = on_cells(problem(equation, boundary), {"u": start}, 0.5, points=300)
    for t in (0.3137, 0.5):
        error, coverage = error_and_coverage(solution, exact, t)
        assert error < 0.01 and coverage > 0.95


@pytest.mark.parametrize(
    ("stated", "field", "states", "start", "place"),
    [
        (problem(BURGERS, {"x-": "u = 1"}), "u", (1, 0), 0, 0.2),
        (problem("u_t + diff(exp(u - 300), x) = 0", {"x-": "u = 301"}), "u", (301, 299), -0.5, 0.4 * np.sinh(1) - 0.5),
        (ng.RoadNetwork({"a": 2}, inflow={"a": 60}, flux="rho*(1 - rho/150)"), "a", (60, 75), 1, 1.04),
    ],
    ids=["plain", "offset", "road"],
)
def test_draws_of_a_shock_are_shocks_in_slightly_other_places(stated, field, states, start, place):
    solution = on_cells(stated, {field: f"where(x < {start}, {states[0]}, {states[1]})"}, 0.4, points=400)
    x = np.linspace(*solution.box["x"], 4001)
    heights = (solution.predict(field, t=0.4, x=x).sample(64) - states[1]) / (states[0] - states[1])
    assert np.diff(heights).max() < 1e-7
    assert heights[:, [0, -1]] == pytest.approx(np.tile([1, 0], (64, 1)), abs=1e-7)
    places, cell = x[(heights < 0.5).argmax(axis=1)], 0.005
    assert 0.3 * cell < places.std() < 2 * cell
    assert places.mean() == pytest.approx(place, abs=0.5 * cell)


@pytest.mark.parametrize(
    ("stated", "start", "exact"),
    [
        (problem(BURGERS, {"x-": "u = 1"}), STEP, lambda x, t: x < t / 2),
        (problem(BURGERS), "where(x < 0, -0.5, 0.8)", lambda x, t: np.clip(x / t, -0.5, 0.8)),
        (problem("u_t + u_x = -u", {"x": "periodic"}), "abs(x) < 0.4", lambda x, t: np.exp(-t) * (abs(x - t) < 0.4)),
    ],
    ids=["shock", "fan", "contacts that decay"],
)
def test_the_default_band_holds_the_truth_and_is_as_wide_as_its_error_asks(stated, start, exact):
    """The 95% interval of a normal error is 4.9 times as wide as its mean size."""
    solution = on_cells(stated, {"u": start}, 0.3)
    for t in (0.1234, 0.3):
        error, coverage = error_and_coverage(solution, exact, t)
        assert coverage > 0.95
        assert np.diff(solution.predict("u", t=t, x=X).interval(), axis=0).mean() < 2 * 4.9 * error


def test_a_jump_that_enters_through_a_side_is_found_on_the_way():
    solution = on_cells(problem("u_t + (2 + x)*u_x = 0", {"x-": "u = where(t > 0.1, 1, 0)"}), {"u": 0}, 0.5)
    error, coverage = error_and_coverage(solution, lambda x, t: t - np.log(2 + x) > 0.1, 0.5)
    assert error < 0.01 and coverage > 0.95


def test_a_slight_jump_stays_on_splines():
    def start(x):
        return np.where(np.abs(x) < 0.5, np.exp(-40 * x**2), 0)

    solution = ng.solve(problem("u_t + u_x = 0", {"x": "periodic"}), {"u": start}, t_end=0.3)
    assert error_and_coverage(solution, lambda x, t: start(x - t), 0.3)[0] < 3e-5


def test_the_error_beside_a_shock_falls_at_second_order():
    def exact(x):
        return scipy.optimize.newton(lambda u: u - 1 - 0.5 * np.sin(np.pi * (x - 0.2 * u)), np.ones_like(x))

    stated, x, errors = problem(BURGERS, {"x": "periodic"}), np.linspace(-0.4, 0.7, 500), []
    for points in (200, 400):
        solution = on_cells(stated, {"u": "where(x < 0.9, 1 + 0.5*sin(pi*x), 0.8)"}, 0.2, points=points)
        errors.append(np.abs(solution.predict("u", t=0.2, x=x).mean - exact(x)).mean())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.15)


@settings(max_examples=10)
@given(st.floats(-2, 2), st.floats(-2, 2), st.sampled_from(["u**2/2", "u - u**3/3", "sin(2*u)"]))
def test_a_ring_keeps_its_integral_and_its_range(left, right, flux):
    ring = problem(f"u_t + diff({flux}, x) = 0", {"x": "periodic"})
    assume(abs(left - right) > 1e-3)
    solution = on_cells(ring, {"u": lambda x: np.where(x < 0.123, left, right)}, 0.1, points=25)
    mean = solution.predict("u", t=0.0777, x=X).mean
    assert np.trapezoid(mean, X) == pytest.approx(1.123 * left + 0.877 * right, abs=1e-6)
    assert min(left, right) - 1e-9 <= mean.min() and mean.max() <= max(left, right) + 1e-9


def test_an_uncertain_speed_spreads_the_shock_and_readings_pin_it():
    speed = scipy.stats.norm(1, 0.2)
    stated = problem("u_t + c*u*u_x = 0", {"x-": "u = 1"}, c=speed)
    prior = on_cells(stated, {"u": STEP}, 1, points=100)
    assert np.abs(prior.predict("u", t=1, x=X).mean - speed.sf(2 * X)).max() < 0.04

    x = np.linspace(0, 1, 60)
    readings = ng.Data((x < 0.62) + np.random.default_rng(0).normal(0, 0.05, x.size), x=x, t=1)
    learned = on_cells(stated, {"u": STEP}, 1, points=60, observations={"u": readings}).params["c"]
    assert learned.std < 0.05
    assert abs(learned.mean - 1.24) < 2.5 * learned.std


def test_sparse_frames_put_their_own_error_in_the_band(monkeypatch):
    monkeypatch.setattr(batches, "MAX_STORED", 8 * 400)
    solution = on_cells(problem(BURGERS, {"x-": "u = 1"}), {"u": STEP}, 1.8, points=400)
    assert solution.times.size < 20
    assert error_and_coverage(solution, lambda x, t: x < t / 2, solution.times[3:5].mean())[1] > 0.985


def test_rtol_adds_cells():
    stated = problem(BURGERS, {"x-": "u = 1"})
    usual, strict = (on_cells(stated, {"u": STEP}, 0.1, rtol=rtol) for rtol in (None, 1e-3))
    x = np.linspace(-1, 1, 100_000)
    errors = [np.abs(solution.predict("u", t=0.1, x=x).mean - (x < 0.05)).mean() for solution in (usual, strict)]
    assert errors[1] < 1e-3 * np.std(x < 0.025) < errors[0]


def test_functions_and_data_that_move_are_coefficients_sources_and_side_values():
    """The source adds t² to both sides of the shock, whose speed is then 2t (1/2 + t²)."""
    t = np.linspace(0, 1, 40)
    given = {"a": lambda t: 2 * t, "s": lambda x, t: 2 * t + 0 * x, "left": ng.Data(1 + t**2, t=t, noise_std=0)}
    stated = problem("u_t + a*u*u_x = s", {"x-": "u = left"}, **given)
    mean = on_cells(stated, {"u": STEP}, 0.8, points=100).predict("u", t=0.8, x=X).mean
    place = (0.8**2 + 0.8**4) / 2
    truth, is_away = (place > X) + 0.64, np.abs(X - place) > 0.2
    assert mean[is_away] == pytest.approx(truth[is_away], abs=1e-3)
    assert np.trapezoid(mean, X) == pytest.approx(1 + place + 2 * 0.64, abs=1e-3)


def test_other_processes_give_the_same_members():
    stated = problem("u_t + c*u*u_x = 0", {"x-": "u = 1"}, c=scipy.stats.norm(1, 0.2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        here, there = (on_cells(stated, {"u": STEP}, 1, points=30, executor=item) for item in (None, pool))
    assert np.array_equal(*(item.predict("u", t=1, x=X).sample(128) for item in (here, there)))


def test_an_interrupt_ends_a_long_march_and_keeps_what_was_solved():
    """The whole run would take minutes."""
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])

    def started(_, outlook):
        if 1.5 * outlook()[0] > 0.002 and timer.ident is None:
            timer.start()

    stated = problem(BURGERS, {"x-": "u = 1"})
    with progress.listening(started), pytest.raises(KeyboardInterrupt) as stop:
        ng.solve(stated, {"u": STEP}, t_end=1.5, points=100_000, keep=[0.002, 1.5], progress=False)
    assert stop.value.solution.predict("u", t=0.002, x=[0.0008, 0.0012]).mean == pytest.approx([1, 0], abs=1e-3)


def test_a_side_where_the_flow_enters_needs_a_value():
    with pytest.raises(ng.InputError, match="enters at 'x-'"):
        on_cells(problem(BURGERS), {"u": STEP}, 1)


def test_a_blow_up_leaves_what_came_before():
    with pytest.raises(ng.SolverError, match=r"t = 0\.50") as stop:
        on_cells(problem("u_t + u_x = u**2", {"x": "periodic"}), {"u": "where(x < 0, 2, 1)"}, 1, points=100)
    assert stop.value.solution.predict("u", t=0.25, x=-0.25).mean == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(
    "equations",
    ["u_t + u*u_x = 0.1*u_xx", "u_t + u_x**2 = 0", "u_tt = u_xx", "u_t = -u", ["u_t + v*u_x = 0", "v_t + u_x = 0"]],
)
def test_other_equations_are_no_conservation_laws(equations):
    assert conservation_law(evolution(problem(equations))) is None


def test_a_pulse_that_the_cells_blur_is_resolved_or_raised():
    def river(seconds):
        sides = {"x-": f"c = where(100 < t < {100 + seconds}, 50, 0)"}
        return ng.solve(ng.Problem("c_t + 1.2*c_x = 0", domain={"x": (0, 5e3)}, boundary=sides), {"c": 0}, t_end=3600)

    solution, behind = river(30), np.linspace(-20, 50, 300)
    for t in (1234, 3600):
        low, high = solution.predict("c", x=1.2 * (t - 100 - behind), t=t).interval()
        truth = 50 * ((behind > 0) & (behind < 30))
        assert np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)) > 0.9
    with pytest.raises(ng.SolverError, match="cannot meet"):
        river(2)


@pytest.mark.parametrize(
    ("width", "t_end", "options"),
    [(0.5, 3, {"dt": 0.021}), (0.5, 200, {}), (0.06, 2, {"dt": 0.003}), (0.015, 1, {"dt": 0.02})],
    ids=["few cells", "a hundred laps", "narrow", "within a cell"],
)
def test_the_band_holds_a_box_where_the_cells_have_smeared_it(width, t_end, options):
    ring = problem("u_t + u_x = 0", {"x": "periodic"})
    solution, x = on_cells(ring, {"u": f"0 < x < {width}"}, t_end, **options), np.linspace(-1, 1, 10_000)
    for t in (0.37 * t_end, t_end):
        prediction, is_inside = solution.predict("u", t=t, x=x), (x - t) % 2 < width
        lower, upper = prediction.interval()
        is_held = (lower - 1e-9 <= is_inside) & (is_inside <= upper + 1e-9)
        assert is_held[is_inside].mean() > 0.9
        assert is_held[np.abs(prediction.mean - is_inside) > 1e-3].mean() > 0.9


def test_the_estimated_error_of_a_contact_is_its_true_error():
    solution = on_cells(problem("u_t + u_x = 0", {"x": "periodic"}), {"u": "abs(x) < 0.5"}, 4, dt=0.004)
    errors = [error_and_coverage(solution, lambda x, t: (x - t + 0.5) % 2 < 1, t)[0] for t in np.arange(0.2, 4, 0.4)]
    estimate = float(re.search(r"estimated error: (\S+)", repr(solution))[1])
    assert estimate == pytest.approx(np.mean(errors) / 0.5, rel=0.25)
