"""fit converges or raises, counts the error of its points, honours its options, and leaves wild readings out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import numgp as ng
from numgp.kernels import Matern, SquaredExponential

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0, 1, (2, 40))
NOISE = RNG.standard_normal((2, 40))
LINE = (np.arange(50) + 0.5) / 50
UNIT, SQUARE = {"x": (0, 1)}, {"x": (0, 1), "y": (0, 1)}


def on_a_line(equation, low, high=None, **params):
    return ng.Problem(equation, domain=UNIT, boundary={"x-": low} | ({"x+": high} if high else {}), params=params)


def held(prediction, exact):
    return np.mean(np.abs(prediction.mean - exact) <= 1.96 * prediction.std)


def test_the_stokes_cavity_is_right_or_raises():
    """The least u on the middle line is -0.2078, by finite differences on the biharmonic stream function."""
    still, flow = ["u = 0", "v = 0"], ["p_x = u_xx + u_yy", "p_y = v_xx + v_yy", "u_x + v_y = 0"]
    cavity = ng.Problem(flow, domain=SQUARE, boundary={"x": still, "y-": still, "y+": ["u = 1", "v = 0"]})
    try:
        u = ng.fit({}, cavity).predict("u", x=0.5, y=LINE)
    except ng.SolverError:
        return
    assert u.mean.min() == pytest.approx(-0.2078, abs=0.005)


def test_a_pulse_between_all_points_is_not_overlooked():
    with pytest.raises(ng.SolverError, match="did not settle"):
        ng.fit({}, on_a_line("u_x = 1 + where(0.43 < x < 0.430001, 1e6, 0)", "u = 0"))


def test_readings_do_not_excuse_a_pulse_between_all_points():
    data = {"u": ng.Data(np.exp(-5 * LINE[:15]) + 0.01 * NOISE[0, :15], x=LINE[:15], noise_std=0.01)}
    with pytest.raises(ng.SolverError, match="did not settle"):
        ng.fit(data, ng.Problem("u_x = -5*u + where(0.4 < x < 0.401, 500, 0)", domain=UNIT))


def test_given_points_whose_error_cannot_be_measured_claim_no_band():
    with pytest.raises(ng.SolverError, match="error of 10 points cannot be measured") as raised:
        ng.fit({}, on_a_line("u_x = 1 + where(0.43 < x < 0.430001, 1e6, 0)", "u = 0"), points=10)
    assert raised.value.solution.predict("u", x=0.2).mean == pytest.approx(0.2, abs=1e-3)


def test_growth_beyond_the_readings_is_no_error_of_the_equation():
    x = LINE[:10]
    data = {"u": ng.Data(np.exp(15 * x) + 0.2 * NOISE[0, :10], x=x, noise_std=0.2)}
    try:
        u = ng.fit(data, ng.Problem("u_x = 15*u", domain=UNIT)).predict("u", x=1)
    except ng.SolverError:
        return
    assert abs(u.mean - np.exp(15)) < 3 * u.std


def swing(frequency, prior, x, noise, **options):
    data = {"u": ng.Data(np.cos(frequency * x) + 0.1 * noise, x=x)}
    return ng.fit(data, on_a_line("u_xx = -w**2*u", ["u = 1", "u_x = 0"], w=prior), model_error=False, **options)


def other_readings():
    rng = np.random.default_rng(1)
    return rng.uniform(0, 1, 14), rng.standard_normal(14)


@pytest.mark.parametrize(("x", "noise", "points"), [(X[:14], NOISE[0, :14], None), (*other_readings(), 64)])
def test_a_frequency_that_few_readings_hide_is_found(x, noise, points):
    w = swing(65, stats.uniform(5, 70), x, noise, points=points).params["w"]
    assert abs(w.mean - 65) < 3 * w.std < 0.5


@pytest.mark.parametrize(("x", "noise"), [(X[:20], NOISE[0, :20]), other_readings()])
def test_a_sign_that_the_readings_leave_open_is_not_chosen(x, noise):
    with pytest.raises(ng.SolverError, match=r"several modes.* w = \d.* w = -\d"):
        swing(8, stats.norm(1, 10), x, noise, points=24)


HARD = {
    "growth": (on_a_line("u_x = 8*u", "u = 1"), np.exp(8 * LINE)),
    "layer": (on_a_line("u_xx + 30*u_x = 0", "u = 0", "u = 1"), 1 - np.exp(-30 * LINE)),
    "late rise": (on_a_line("u_x = 20*u*(1 - u)", "u = 0.001"), 1 / (1 + 999 * np.exp(-20 * LINE))),
}


@pytest.mark.parametrize("case", HARD)
def test_a_solution_far_from_its_sides_settles_and_too_few_points_show_in_the_band(case):
    problem, exact = HARD[case]
    u = ng.fit({}, problem).predict("u", x=LINE)
    assert np.abs(u.mean - exact).max() < 1e-3 * np.ptp(exact)
    assert held(ng.fit({}, problem, points=8).predict("u", x=LINE), exact) >= 0.9


def test_the_error_of_given_points_is_in_the_band_and_in_a_file(tmp_path):
    front = "u = 0.5 - 0.5*tanh(5*(x - t/2))"
    problem = ng.Problem(
        "u_t + u*u_x = 0.05*u_xx", domain={"x": (-1, 1), "t": (0, 1)}, boundary={"x": front, "t-": front}
    )
    x, t = 2 * LINE[::3, None] - 1, LINE[::3]
    ng.fit({}, problem, points=16).save(tmp_path / "fit.npz")
    u, exact = ng.load(tmp_path / "fit.npz").predict("u", x=x, t=t), 0.5 - 0.5 * np.tanh(5 * (x - t / 2))
    assert held(u, exact) >= 0.9
    assert np.linalg.norm(u.std) < 2 * np.linalg.norm(u.mean - exact)


@pytest.mark.parametrize("inference", ["laplace", "hmc"])
def test_the_error_of_given_points_is_in_a_parameter(inference):
    data = {"u": ng.Data(np.exp(5 * X) + 0.01 * NOISE[0], x=X, noise_std=0.01)}
    problem = on_a_line("u_x = k*u", "u = 1", k=stats.norm(4, 1))
    k = ng.fit(data, problem, points=3, inference=inference, model_error=False).params["k"]
    assert abs(k.mean - 5) < 2.5 * k.std < 1


READ = {"u": ng.Data(np.sin(3 * X) + 0.05 * NOISE[0], x=X)}
FLOW = {"u": ng.Data(Y + 0.02 * NOISE[0], x=X, y=Y), "v": ng.Data(X + 0.02 * NOISE[1], x=X, y=Y)}


@pytest.mark.parametrize(
    ("data", "problem", "options", "words"),
    [
        (READ, "u <= 5", {"inference": "hmc", "points": 10**6}, "hmc"),
        (READ, "u <= 5", {"points": 10**6}, "points=1000000"),
        (FLOW, "u_x + v_y = 0", {"points": 64}, "points=64"),
        (READ, "u_xx = -9*u", {"bounds": "warp"}, "needs a bound"),
        (READ, "u <= 5", {"bounds": "warp", "inference": "variational"}, "Leave inference out"),
        (READ, "u_xx = -9*u", {"executor": ThreadPoolExecutor(1)}, "executor"),
        (FLOW, "u_x + v_y = 0", {"kernel": {"u": SquaredExponential(), "v": Matern(nu=3.5)}}, "kernel of v"),
        ({"u": ng.Data(np.zeros(3 * 10**6), x=np.arange(3 * 10**6))}, "u_x >= 0", {}, "2,000,000"),
        ({}, on_a_line("u_x = diff(heaviside(x - 0.3), x)", "u = 0"), {}, "jump"),
        ({}, on_a_line("diff(where(x < 0.3, 1, 2)*u_x, x) = 0", "u = 0", "u = 1"), {}, "jump"),
    ],
)
def test_what_cannot_be_honoured_is_refused(data, problem, options, words):
    with pytest.raises(ng.InputError, match=words):
        ng.fit(data, problem, **options)


def test_a_potential_takes_the_kernel_of_either_field():
    assert "nu=4.5" in repr(ng.fit(FLOW, "u_x + v_y = 0", kernel={"v": Matern(nu=4.5)}))


@pytest.mark.parametrize("jolt", [0.5, -99.9, 1e30])
def test_wild_readings_do_not_move_a_parameter(jolt):
    spring = ng.Problem("u_xx = -k*u", domain={"x": (0, 8)}, params={"k": stats.uniform(0.5, 15)})
    values, wild = np.cos(16 * X) + 0.05 * NOISE[0], np.isin(np.arange(40), [3, 17])
    solution = ng.fit({"u": ng.Data(values + jolt * wild, x=8 * X)}, spring)
    assert solution.datasets["u"].outliers == (3, 17)
    assert abs(solution.params["k"].mean - 4) < 2.5 * solution.params["k"].std < 0.08


def test_random_vectors_do_not_move_a_flow():
    rng, (x, y) = np.random.default_rng(1), np.meshgrid(*[np.linspace(0, 1, 15)] * 2)
    exact = np.array([np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y)])
    values, wild = rng.normal(exact, 0.02), rng.permutation(x.size).reshape(x.shape) < 0.02 * x.size
    values[:, wild] = rng.uniform(-5, 5, (2, wild.sum()))
    solution = ng.fit({name: ng.Data(each, x=x, y=y) for name, each in zip("uv", values, strict=True)}, "u_x + v_y = 0")
    assert np.std(solution.predict(["u", "v"], x=x, y=y).mean - exact) < 0.007
    assert "outliers: u 5 of 225" in repr(solution)


def test_a_wild_reading_of_a_source_is_named():
    source = ng.Data(np.where(np.arange(40) == 7, -99.9, 2 + 0.01 * NOISE[0]), x=X)
    solution = ng.fit({}, on_a_line("-u_xx = f", "u = 0", "u = 0", f=source))
    assert solution.predict("u", x=0.5).mean == pytest.approx(0.25, abs=1e-3)
    assert "outliers of f: 1 of 40 (-99.9" in repr(solution)


def heading(values):
    data = {name: ng.Data(each, x=X) for name, each in zip("ab", values, strict=True)}
    return ng.fit(data, ng.Problem("a**2 + b**2 = 1", domain=UNIT))


def test_an_axis_may_be_read_with_either_sign_but_a_reversal_is_kept():
    exact = np.array([np.cos(2 * X), np.sin(2 * X)])
    mixed = heading((exact + 0.02 * NOISE) * np.where(Y < 0.3, -1, 1))
    assert np.abs(mixed.predict(["a", "b"], x=X).mean - exact).max() < 0.04
    reversed_ = heading((exact + 0.02 * NOISE) * np.where(X < 0.4, -1, 1))
    assert np.sign(reversed_.predict("a", x=[0.1, 0.6]).mean).tolist() == [-1, 1]


def test_normalised_readings_give_the_band_of_the_raw_ones():
    """Normalising removes only the noise that the projection removes too."""
    raw = np.array([np.cos(2 * X), np.sin(2 * X)]) + 0.05 * NOISE
    bands = [heading(each).predict(["a", "b"], x=LINE).std for each in (raw, raw / np.linalg.norm(raw, axis=0))]
    assert np.linalg.norm(bands[1]) == pytest.approx(np.linalg.norm(bands[0]), rel=0.15)
