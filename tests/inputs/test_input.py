"""Input as people have it gives the same result as clean input, and a mistake is named."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import numgp as ng

RNG = np.random.default_rng(0)
PLACES = np.round(np.sort(RNG.uniform(0, 1, 16)), 3)
VALUES = np.round(np.sin(np.pi * PLACES) + RNG.normal(0, 0.05, 16), 3)
X = np.linspace(0, 1, 11)


def heat(equation="u_t = u_xx", boundary=None, **params):
    return ng.Problem(
        equation, domain={"x": (0, 1)}, boundary={"x": "u = 0"} if boundary is None else boundary, params=params
    )


def in_units(values=VALUES, places=PLACES, length=1.0, time=1.0, size=1.0, zero=0.0, origin=0.0):
    """Mean and standard deviation of one problem, stated in other units and converted back."""
    params = {"k": 0.2 * length**2 / time, "c": length / time / size, "zero": zero}
    problem = ng.Problem(
        "u_t + c*(u - zero)*u_x = k*u_xx",
        domain={"x": (origin, origin + length)},
        boundary={"x": "u = zero"},
        params=params,
    )
    data = (
        ng.Data(values, x=places)
        if size == length == 1 and not zero and not origin
        else ng.Data(zero + size * values, x=origin + length * places)
    )
    found = ng.solve(problem, {"u": data}, t_end=0.2 * time).predict("u", t=0.1 * time, x=origin + length * X)
    return np.array([found.mean - zero, found.std]) / size


@pytest.fixture(scope="module")
def clean():
    return in_units()


def assert_same(found, clean):
    assert np.all(np.linalg.norm(found - clean, axis=1) < 2e-3 * np.linalg.norm(clean, axis=1))


def decades(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


@settings(max_examples=10)
@given(decades(-6, 6), decades(-4, 4), decades(-9, 7), st.sampled_from([0, 273.15]), st.sampled_from([0, -3, 1000]))
def test_units_do_not_matter(clean, length, time, size, zero, origin):
    assert_same(in_units(VALUES, PLACES, length, time, size, zero * size, origin * length), clean)


@settings(max_examples=3)
@given(st.permutations(range(16)), st.integers(0, 16))
def test_order_and_missing_readings_do_not_matter(clean, order, gap):
    assert_same(in_units(np.insert(VALUES[order], gap, np.nan), np.insert(PLACES[order], gap, 0.5)), clean)


@pytest.mark.parametrize("form", [list, np.float32, pd.Series, np.ma.array, lambda values: values[:, None]])
def test_containers_do_not_matter(clean, form):
    assert_same(in_units(form(VALUES), form(PLACES)), clean)


def test_repeated_readings_count_as_their_mean():
    def found(data):
        kernel = ng.kernels.SquaredExponential(lengthscale=0.3).fixed()
        prediction = ng.solve(heat(), {"u": data}, t_end=0.01, kernel=kernel).predict("u", t=0.01, x=X)
        return np.array([prediction.mean, prediction.std])

    twice = ng.Data(np.append(VALUES - 0.1, VALUES + 0.1), x=np.tile(PLACES, 2), noise_std=0.1)
    assert_same(found(twice), found(ng.Data(VALUES, x=PLACES, noise_std=0.1 / 2**0.5)))


@pytest.mark.parametrize("level", [0, 20, 1e-9])
@pytest.mark.parametrize("measured", [True, False])
def test_a_constant_stays(level, measured):
    start = ng.Data([level] * 5, x=X[::2][:5]) if measured else level
    found = ng.solve(heat(boundary={"x": "u_x = 0"}), {"u": start}, t_end=1).predict("u", t=1, x=X)
    np.testing.assert_allclose(found.mean, level, rtol=1e-6, atol=1e-12 * (level == 0))
    assert np.isfinite(found.std).all()


@pytest.mark.parametrize(
    ("values", "places", "truth"),
    [
        ([0.7, 1, 0.7], [0.25, 0.5, 0.75], np.exp(-(np.pi**2) * 0.1)),
        ((FINE := (np.arange(40) + 0.5) / 40) < 0.5, FINE, 0.2372),
        (1 + VALUES - np.sin(np.pi * PLACES), PLACES, 0.4745),
    ],
    ids=["three points", "a step", "against the boundary"],
)
def test_awkward_data(values, places, truth):
    found = ng.solve(heat(), {"u": ng.Data(values, x=places)}, t_end=0.1).predict("u", t=0.1, x=0.5)
    assert found.mean == pytest.approx(truth, rel=0.1)
    assert abs(found.mean - truth) < 3 * found.std


def test_the_same_call_gives_the_same_result(clean):
    np.testing.assert_array_equal(in_units(), clean)


SINE = {"u": "sin(pi*x)"}
REFUSALS = {
    "'kk'.*Did you mean 'k'": lambda: ng.solve(heat("u_t = kk*u_xx", k=1), SINE, t_end=1),
    "must spell coordinates": lambda: ng.solve(heat("u_t = u_yy"), SINE, t_end=1),
    "'U'.*no field": lambda: ng.solve(heat(), {"U": 0}, t_end=1),
    "one equation for each field": lambda: ng.solve(heat("u_t = diff(k*u_x, x)"), SINE, t_end=1),
    r"Too few .* 'x\+'": lambda: ng.solve(heat(boundary={"x-": "u = 0"}), SINE, t_end=1),
    "Too few .* needs 2": lambda: ng.solve(heat("u_t = -u_xxxx"), SINE, t_end=1),
    "Too many .* takes 1": lambda: ng.solve(heat(boundary={"x": ["u = 0", "u_x = 0"]}), SINE, t_end=1),
    "Too many .* outflow": lambda: ng.solve(heat("u_t + u_x = 0"), SINE, t_end=1),
    "'x-'.*inflow": lambda: ng.solve(heat("u_t + u_x = 0", {"x+": "u = 0"}), SINE, t_end=1),
    "none of them holds v": lambda: ng.solve(
        heat(["u_t = u_xx", "v_t = v_xx"], {"x": ["u = 0", "u_x = 0"]}), {"u": 0, "v": 0}, t_end=1
    ),
    "ill posed": lambda: ng.solve(heat("u_t = -0.001*u_xx"), SINE, t_end=1),
    "ill posed:": lambda: ng.solve(heat("u_tt = -u_xx"), {"u": 0, "u_t": 0}, t_end=1),
    "'u_t' is missing": lambda: ng.solve(heat("u_tt = u_xx"), SINE, t_end=1),
    "is steady, so it takes no dt": lambda: ng.solve(heat("u_xx = 1"), dt=0.1),
    "outside the domain": lambda: ng.solve(heat(), {"u": ng.Data(VALUES, x=1000 * PLACES)}, t_end=1),
    "not finite at x": lambda: ng.solve(heat(), {"u": "log(x - 0.5)"}, t_end=1),
    "must be vectorised": lambda: ng.solve(heat(), {"u": lambda x: 1 if x < 0.5 else 0}, t_end=1),
    "beyond its bounds": lambda: ng.solve(heat(["u_t = u_xx", "u <= 0.5"]), SINE, t_end=1),
    "no option 'tol'.*'rtol'": lambda: ng.solve(heat(), SINE, t_end=1, tol=1),
    "radau": lambda: ng.solve(heat(), SINE, t_end=1, scheme="radau5"),
    "propagate": lambda: ng.solve(heat(), SINE, t_end=1, propagate="tangents"),
    "needs t_end": lambda: ng.solve(heat(), SINE),
    "after the start": lambda: ng.solve(heat(), SINE, t_end=-1),
    "conflicts": lambda: ng.solve(ng.Problem("u_t = -u", domain={"x": (0, 1), "t": (0, 2)}), SINE, t_end=1),
    "steps at most": lambda: ng.solve(heat(), SINE, t_end=1, dt=1e-12),
    "200,000 at most": lambda: ng.solve(heat(), SINE, t_end=1, points=10**9),
    "at least 4": lambda: ng.solve(heat(), SINE, t_end=1, points=2),
    "outside the solved range": lambda: ng.solve(heat(), SINE, t_end=1).predict("u", t=1.1, x=0),
    "as keywords": lambda: ng.solve(heat(), SINE, t_end=1).predict("u", x=0),
    "not kept": lambda: ng.solve(heat(), SINE, t_end=1, keep=[0.5]).predict("u", t=0.4, x=0),
    "needs readings": lambda: ng.solve(heat(), SINE, t_end=1).predict("u", t=1, x=0, noise=True),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(ng.InputError, match=message):
        REFUSALS[message]()


def test_a_blow_up_keeps_what_was_solved():
    with pytest.raises(ng.SolverError, match="blow up") as failure:
        ng.solve(heat("u_t = u_xx + u**2", {"x": "u_x = 0"}), {"u": 1}, t_end=2)
    solution = failure.value.solution
    assert solution.times[-1] == pytest.approx(1, abs=1e-4)
    assert solution.predict("u", t=0.99, x=0.5).mean == pytest.approx(100, rel=1e-3)


def test_a_tolerance_out_of_reach_is_an_error():
    """The rounding errors in a state that is balanced on a knife's edge grow like exp(20 t)."""
    problem = heat("u_t = u_xx + 30*(u - sin(7*x + t)) + cos(7*x + t) + 49*sin(7*x + t)", {"x": "u = sin(7*x + t)"})
    with pytest.raises(ng.SolverError, match="cannot meet rtol") as failure:
        ng.solve(problem, {"u": "sin(7*x)"}, t_end=1, rtol=1e-11)
    assert failure.value.solution.predict("u", t=0.1, x=0.5).mean == pytest.approx(np.sin(3.6), abs=1e-4)


def test_an_interrupt_keeps_what_was_solved():
    def left(t):
        if np.size(t) < 10 and np.min(t) > 0.5:
            raise KeyboardInterrupt
        return np.exp(t)

    with pytest.raises(ng.SolverError, match="interrupted") as failure:
        ng.solve(heat(boundary={"x-": "u = left", "x+": "u_x = u"}, left=left), {"u": "exp(x)"}, t_end=3)
    assert failure.value.solution.predict("u", t=0.25, x=0.75).mean == pytest.approx(np.e, rel=1e-4)


def test_the_progress_bar_shows_when_asked(capsys):
    ng.solve(heat(), SINE, t_end=1)
    assert not capsys.readouterr().err
    ng.solve(heat(), SINE, t_end=1, progress=True)
    assert "solve" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"t_start": 1.7e9}, {"t_end": 1e8}, {"scheme": "gauss-legendre-4"}])
def test_a_sudden_start_is_no_blow_up(options):
    start = options.get("t_start", 0)
    solution = ng.solve(heat(), {"u": 1}, **{"t_end": start + 0.125, **options})
    assert solution.predict("u", t=start + 0.125, x=0.5).mean == pytest.approx(
        4 / np.pi * np.exp(-(np.pi**2) / 8), rel=1e-3
    )


def test_a_prior_that_allows_backward_heat_flow_is_refused():
    with pytest.raises(ng.InputError, match=r"priors allow.*ill posed"):
        ng.solve(heat("u_t = k*u_xx", k=scipy.stats.norm(1, 1)), SINE, t_end=0.1)


def test_a_continued_solution_knows_the_noise():
    first = ng.solve(heat(), {"u": ng.Data(VALUES, x=PLACES)}, t_end=0.05)
    assert ng.solve(heat(), first, t_end=0.1).predict("u", t=0.1, x=0, noise=True).std == pytest.approx(
        first.noise_std["u"]
    )
