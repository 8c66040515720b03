"""fit against scikit-learn, dense formulas and exact solutions."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peers

import numgp as ng
from numgp.kernels import Matern, NeuralNetwork, Periodic, RationalQuadratic, SquaredExponential

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0, 1, (2, 30))
NOISE = RNG.standard_normal(30)
U = np.sin(5 * X) + 0.05 * NOISE
LINE = np.linspace(0, 1, 11)
GRID = {"x": LINE[:, None], "t": 0.3 * LINE}
STRIP = {"x": (0, 1), "t": (0, 0.3)}


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        (SquaredExponential(lengthscale=(0.3, 0.5), amplitude=2), 4 * peers.RBF([0.3, 0.5])),
        (Matern(nu=1.5, lengthscale=0.4, amplitude=1), peers.Matern(0.4, nu=1.5)),
        (RationalQuadratic(lengthscale=0.4, amplitude=1, alpha=2), peers.RationalQuadratic(0.4, 2)),
    ],
)
def test_regression_equals_scikit_learn(kernel, peer):
    ours = ng.fit({"u": ng.Data(U + 3, x=X, y=Y, noise_std=0.1)}, kernel=kernel.fixed())
    theirs = GaussianProcessRegressor(peer, alpha=0.01, optimizer=None).fit(np.column_stack([X, Y]), U + 3)
    mean, cov = theirs.predict(np.column_stack([3 * LINE - 1, LINE]), return_cov=True)
    u = ours.predict("u", x=3 * LINE - 1, y=LINE)
    np.testing.assert_allclose(u.mean, mean, atol=1e-6)
    np.testing.assert_allclose(u.cov, cov, atol=1e-7)
    np.testing.assert_allclose(u.std**2, cov.diagonal(), atol=1e-7)


@pytest.fixture(scope="module")
def regression():
    return ng.fit({"u": ng.Data(U, x=X)})


@settings(max_examples=3)
@given(st.sampled_from([1e-9, 1e6]), st.floats(-1e3, 1e3), st.sampled_from([1e-6, 1e4]), st.permutations(range(30)))
def test_units_offsets_and_order_do_not_matter(regression, unit, offset, length, order):
    other = ng.fit({"u": ng.Data(unit * (U[order] + offset), x=length * (X[order] + 100))})
    u, expected = other.predict("u", x=length * (LINE + 100)), regression.predict("u", x=LINE)
    np.testing.assert_allclose(u.mean / unit - offset, expected.mean, atol=1e-5)
    np.testing.assert_allclose(u.std / unit, expected.std, rtol=1e-3)
    assert other.noise_std["u"] / unit == pytest.approx(0.05, rel=0.4)


@pytest.mark.parametrize(
    "kernel", [Matern(nu=0.5), Periodic(period=1.3) * SquaredExponential() + Matern(), NeuralNetwork()]
)
def test_samples_agree_with_the_covariance_near_and_far(kernel):
    solution = ng.fit({"u": ng.Data(U, x=X)}, kernel=kernel)
    u = solution.predict("u", x=[0.3, 0.31, 0.9, 1.2, 3, 500, 500.1])
    draws, scale = u.sample(3000, rng=1), np.outer(u.std, u.std)
    np.testing.assert_allclose(np.cov(draws.T) / scale, u.cov / scale, atol=0.12)
    assert np.all(np.abs(draws.mean(axis=0) - u.mean) < 0.1 * u.std)


def test_a_draw_is_one_function(regression):
    left, right = regression.predict("u", x=[0.4 - 1e-4, 0.4 + 1e-4, 7]).sample(5, rng=3).T[:2]
    slope = regression.predict("u_x", x=0.4).sample(5, rng=3)
    np.testing.assert_allclose((right - left) / 2e-4, slope, rtol=1e-4)


def test_readings_of_expressions():
    solution = ng.fit({"u_x": ng.Data(3 * np.cos(3 * X), x=X), "2*u + u_x": ng.Data([3.0], x=[0.0], noise_std=0)})
    np.testing.assert_allclose(solution.predict("u", x=LINE).mean, np.sin(3 * LINE), atol=1e-3)


def test_two_fields_with_a_kernel_each():
    data = {"u": ng.Data(np.sin(3 * X), t=X, noise_std=1e-4)}
    solution = ng.fit(data, "v_t = u", kernel={"v": Matern(nu=4.5)}, points=32)
    assert solution.fields == ("u", "v")
    rise = solution.predict("v", t=[0.2, 0.8]).mean @ [-1, 1]
    assert rise == pytest.approx((np.cos(0.6) - np.cos(2.4)) / 3, abs=1e-3)


HEAT = np.exp(-(np.pi**2) * GRID["t"])
CASES = {
    "Neumann": ("u_t = u_xx", {"x": "u_x = 0", "t-": "u = 300 + cos(pi*x)"}, 300 + np.cos(np.pi * GRID["x"]) * HEAT),
    "Robin": (
        "u_t = u_xx",
        {"x-": "u_x - u = 0", "x+": "u_x + u = 2*exp(1 + t)", "t-": "u = exp(x)"},
        np.exp(GRID["x"] + GRID["t"]),
    ),
    "periodic": (
        "u_t + u_x = 0",
        {"x": "periodic", "t-": "u = sin(2*pi*x)"},
        np.sin(2 * np.pi * (GRID["x"] - GRID["t"])),
    ),
    "string": (
        "u_tt = u_xx",
        {"x": "u = 0", "t-": ["u = sin(pi*x)", "u_t = 0"]},
        np.sin(np.pi * GRID["x"]) * np.cos(np.pi * GRID["t"]),
    ),
    "Burgers": (
        "u_t + u*u_x = 0.5*u_xx",
        dict.fromkeys(["x", "t-"], "u = 1 - tanh(x - t)"),
        1 - np.tanh(GRID["x"] - GRID["t"]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_exact_solutions(case):
    equation, boundary, exact = CASES[case]
    u = ng.fit({}, ng.Problem(equation, domain=STRIP, boundary=boundary), points=48).predict("u", **GRID)
    np.testing.assert_allclose(u.mean, exact, atol=2e-3)
    assert np.mean(np.abs(u.mean - exact) <= 3 * u.std + 1e-12) > 0.85


def test_poisson_settles_and_its_samples_keep_the_boundary():
    square = {"x": (0, 1), "y": (0, 1)}
    sides = dict.fromkeys("xy", "u = exp(x)*sin(y) - x**2 - y**2")
    solution = ng.fit({}, ng.Problem("u_xx + u_yy = -4", domain=square, boundary=sides))
    x, y = LINE[:, None], LINE
    u, exact = solution.predict("u", x=x, y=y), np.exp(x) * np.sin(y) - x**2 - y**2
    np.testing.assert_allclose(u.mean, exact, atol=1e-5)
    misses = np.abs(u.sample(4) - exact)
    assert max(misses[:, [0, -1]].max(), misses[:, :, [0, -1]].max()) < 1e-13 < misses.max()


LOGISTIC = ng.Problem("u_t = u*(1 - u)", domain={"t": (0, 8)}, boundary={"t-": "u = 0.1"})


@pytest.mark.parametrize("inference", ["laplace", "variational"])
def test_logistic_growth(inference):
    u = ng.fit({}, LOGISTIC, points=12, inference=inference).predict("u", t=8 * LINE)
    error = np.abs(u.mean - 1 / (1 + 9 * np.exp(-8 * LINE)))
    assert error.max() < 2e-3
    assert np.all(error <= 4 * u.std + 1e-12)


def test_a_parameter_agrees_with_least_squares_and_its_draws_solve_the_equation():
    problem = ng.Problem(
        "h_tt = -g", domain={"t": (0, 1)}, boundary={"t-": ["h = 0", "h_t = 5"]}, params={"g": stats.norm(10, 100)}
    )
    heights, slope = 5 * X - 4.9 * X**2 + 0.05 * NOISE, -(X**2) / 2
    solution = ng.fit({"h": ng.Data(heights, t=X, noise_std=0.05)}, problem)
    g = solution.params["g"]
    assert g.mean == pytest.approx(slope @ (heights - 5 * X) / (slope @ slope), abs=2e-3)
    assert g.std == pytest.approx(0.05 / np.linalg.norm(slope), rel=0.02)
    np.testing.assert_allclose(solution.predict("h", t=1).sample(8, rng=2), 5 - g.sample(8, rng=2) / 2, atol=1e-3)


def test_a_parameter_without_readings_keeps_its_prior():
    problem = ng.Problem("u_t = -k*u", domain={"t": (0, 1)}, boundary={"t-": "u = 1"}, params={"k": stats.norm(1, 0.1)})
    solution = ng.fit({}, problem)
    assert (solution.params["k"].mean, solution.params["k"].std) == pytest.approx((1, 0.1), rel=0.01)
    assert solution.predict("u", t=1).std == pytest.approx(0.1 / np.e, rel=0.05)


def test_a_saved_fit_predicts_the_same_in_a_fresh_process(tmp_path):
    params = {"f": lambda x: np.exp(x), "k": stats.uniform(1, 1), "c": ng.Data(1 + X + 0.01 * NOISE, x=X)}
    problem = ng.Problem("k*u_xx = c*f", domain={"x": (0, 1)}, boundary={"x": "u = f"}, params=params)
    solution = ng.fit({}, problem, points=16, kernel=Matern(nu=4.5) + SquaredExponential())
    solution.save(tmp_path / "fit.npz")
    script = (
        "import sys, numpy as np, numgp as ng; u = ng.load(sys.argv[1]).predict('u + f', x=[0.2, 0.7]);"
        "np.save(sys.argv[2], np.vstack([u.mean, u.std, u.sample(2)]))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit.npz", tmp_path / "out.npy"], check=True)
    u = solution.predict("u + f", x=[0.2, 0.7])
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), np.vstack([u.mean, u.std, u.sample(2)]), rtol=1e-6)


DATA = {"u": ng.Data(U, x=X)}


@pytest.mark.parametrize(
    ("data", "problem", "options", "words"),
    [
        (U, None, {}, "Expected data"),
        ({}, "u_x = 1", {}, "names the domain"),
        (DATA, "u_x = k", {}, "'k'"),
        (DATA, ng.Problem("u_t = u_xx", domain={"x": (0, 1)}), {}, "range"),
        (DATA, ng.Problem("u_x = 1", domain={"x": (0, 0.5)}), {}, "outside"),
        (DATA, "u_x = 1", {"points": 10**9}, "6000"),
        ({"u": ng.Data([1, 2, 3], x=[0, 0, 1], noise_std=0)}, None, {}, "contradict"),
        (DATA, None, {"points": 0}, "positive"),
        (DATA, None, {"point": 3}, "no option"),
        (DATA, None, {"inference": "exact"}, "inference"),
        (DATA, None, {"kernel": {"v": Matern()}}, "fields"),
        (DATA, "u_xx = 0", {"kernel": Matern(nu=1.5)}, "smoother"),
        ({"u": ng.Data(np.zeros((800, 800)), x=np.c_[:800], y=np.r_[:800])}, None, {}, "500,000"),
    ],
)
def test_bad_input_is_refused(data, problem, options, words):
    with pytest.raises(ng.InputError, match=words):
        ng.fit(data, problem, **options)


def test_a_problem_without_a_solution_fails():
    with pytest.raises(ng.SolverError):
        ng.fit({}, ng.Problem("u_xx = 1", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}))


def test_bands_from_few_readings_hold_the_truth():
    held = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 1, 8)
        u = ng.fit({"u": ng.Data(np.sin(6 * x) + 0.1 * rng.standard_normal(8), x=x)}).predict("u", x=LINE)
        held.append(np.abs(u.mean - np.sin(6 * LINE)) < 1.96 * u.std)
    assert np.mean(held) > 0.85


def test_detail_in_crowded_readings_is_not_compressed_away():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 0.02, 100), rng.uniform(0.98, 1, 100))
    solution = ng.fit({"u": ng.Data(rng.normal(np.sin(1000 * x), 0.05), x=x)})
    assert solution.noise_std["u"] == pytest.approx(0.05, rel=0.2)


def test_many_rough_exact_values_are_interpolated():
    x, values = np.arange(200.0), np.random.default_rng(0).standard_normal(200)
    np.testing.assert_allclose(
        ng.fit({"u": ng.Data(values, x=x, noise_std=0)}).predict("u", x=x).mean, values, atol=1e-4
    )


@pytest.mark.parametrize("count", [30, 1500])
def test_a_saved_regression_predicts_the_same(count, tmp_path):
    x = np.linspace(0, 1, count)
    solution = ng.fit({"u": ng.Data(np.random.default_rng(0).normal(np.sin(5 * x), 0.1), x=x)})
    solution.save(tmp_path / "fit.npz")
    u, again = (each.predict("u_x", x=2 * LINE) for each in (solution, ng.load(tmp_path / "fit.npz")))
    np.testing.assert_allclose([again.mean, again.std, *again.sample(2)], [u.mean, u.std, *u.sample(2)], atol=1e-4)


def test_a_measured_source_may_reach_beyond_the_domain():
    x = np.linspace(-0.5, 1.5, 41)
    source = ng.Data(np.pi**2 * np.sin(np.pi * x), x=x, noise_std=0.01)
    problem = ng.Problem("-u_xx = f", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"f": source})
    assert ng.fit({}, problem).predict("u", x=0.5).mean == pytest.approx(1, abs=3e-3)
