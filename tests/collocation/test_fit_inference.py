"""Parameters, HMC and model error in fit, against dense formulas, quadrature and exact solutions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import numgp as ng
from demos import vessel
from numgp.collocation.design import interior
from numgp.collocation.emulator import Emulator, interpolation
from numgp.gp.hyperprior import Hyperprior
from numgp.kernels import SquaredExponential
from numgp.problem.data import as_seed

RNG = np.random.default_rng(0)
T, NOISE = RNG.uniform(0, 1, 40), RNG.standard_normal(40)
LINE = np.linspace(0, 1, 21)


def test_fit_equals_a_dense_conditioning():
    """u_t = -2 u + cos(3 t) at the collocation points, with the kernel exp(-lag² / 2 l²) differentiated by hand."""
    length, t, readings = 0.2, T[:6], np.sin(T[:6]) + 0.1 * NOISE[:6]
    solution = ng.fit(
        {"u": ng.Data(readings, t=t, noise_std=0.1)},
        ng.Problem("u_t = -2*u + cos(3*t)", domain={"t": (0, 1)}),
        kernel=SquaredExponential(lengthscale=length, amplitude=1).fixed(),
        points=7,
        model_error=False,
    )
    places = np.concatenate([interior({"t": (0, 1)}, 7, as_seed(None))["t"], t, LINE])
    slope, value = np.repeat([[1, 0, 0], [2, 1, 1]], [7, 6, 21], axis=1)[:, :, None]
    lag = (places[:, None] - places) / length**2
    cov = value * value.T + (value * slope.T - slope * value.T) * lag + slope * slope.T * (length**-2 - lag**2)
    cov *= np.exp(-((lag * length) ** 2) / 2)
    gain = np.linalg.solve(cov[:13, :13] + np.diag(np.repeat([0, 0.01], [7, 6])), cov[:13, 13:]).T
    u = solution.predict("u", t=LINE)
    np.testing.assert_allclose(u.mean, gain @ np.append(np.cos(3 * places[:7]), readings), atol=1e-6)
    np.testing.assert_allclose(u.std**2, np.diag(cov[13:, 13:] - gain @ cov[:13, 13:]), rtol=1e-4)


def decay(rate, **params):
    return ng.Problem(f"u_t = -{rate}*u", domain={"t": (0, 1)}, boundary={"t-": "u = 1"}, params=params)


FEW = np.exp(-3 * T[:5]) + 0.15 * NOISE[:5]


def few_readings(**options):
    data = {"u": ng.Data(FEW, t=T[:5], noise_std=0.15)}
    return ng.fit(data, decay("k", k=stats.uniform(0.5, 9.5)), points=24, inference="hmc", **options)


@pytest.fixture(scope="module")
def sampled():
    return few_readings()


def test_hmc_agrees_with_quadrature_on_a_skewed_posterior(sampled):
    k = np.linspace(0.5, 10, 2000)
    cdf = np.cumsum(stats.norm.pdf(FEW, np.exp(-k[:, None] * T[:5]), 0.15).prod(axis=1))
    levels = np.interp(np.quantile(sampled.chains["k"], [0.05, 0.5, 0.95]), k, cdf / cdf[-1])
    np.testing.assert_allclose(levels, [0.05, 0.5, 0.95], atol=0.04)
    assert sampled.params["k"].mean == pytest.approx(sampled.chains["k"].mean(), rel=0.01)
    assert sampled.diagnostics["ess"]["k"] > 400
    assert sampled.diagnostics["r_hat"]["k"] < 1.02


def test_hmc_draws_are_whole_solutions_and_survive_saving(sampled, tmp_path):
    k, u = sampled.params["k"].sample(20, rng=1), sampled.predict("u", t=LINE).sample(20, rng=1)
    np.testing.assert_allclose(u, np.exp(-k[:, None] * LINE), atol=5e-3)
    sampled.save(tmp_path / "fit.npz")
    loaded = ng.load(tmp_path / "fit.npz")
    np.testing.assert_allclose(loaded.predict("u", t=LINE).sample(20, rng=1), u, atol=1e-6)
    np.testing.assert_array_equal(loaded.chains["k"], sampled.chains["k"])
    assert loaded.diagnostics == sampled.diagnostics


def test_an_executor_gives_the_same_chains(sampled):
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_allclose(few_readings(executor=executor).chains["k"], sampled.chains["k"])


def test_hmc_needs_a_parameter():
    with pytest.raises(ng.InputError, match="distributions"):
        ng.fit({"u": ng.Data(FEW, t=T[:5], noise_std=0.1)}, inference="hmc")


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(0, 100))
def test_the_emulator_is_exact_for_quadratic_residuals(dim, seed):
    rng = np.random.default_rng(seed)
    points, matrix, x = rng.normal(size=(30, dim)), rng.normal(size=(dim, 3)), rng.normal(size=dim)
    between = interpolation(points, points[0], np.zeros(dim, bool))
    residuals, rest = between.inverse @ (points @ matrix) ** 2, between.inverse @ points[:, 0]
    value, gradient = Emulator(between, residuals, rest, Hyperprior.joint([]))(x)
    assert value == pytest.approx(-np.sum((x @ matrix) ** 4) / 2 - x[0] - x @ x / 2, rel=1e-4, abs=1e-4)
    np.testing.assert_allclose(gradient, -2 * matrix @ (x @ matrix) ** 3 - np.eye(dim)[0] - x, rtol=1e-3, atol=1e-3)


def test_what_the_readings_cannot_tell_keeps_the_width_of_its_prior():
    data = {"u": ng.Data(np.exp(-3 * T) + 0.01 * NOISE, t=T)}
    solution = ng.fit(data, decay("(a + b)", a=stats.norm(1, 0.5), b=stats.norm(2, 0.5)), points=16)
    assert solution.predict("a - b").std == pytest.approx(0.5 * np.sqrt(2), rel=0.05)
    assert solution.predict("a + b").std < 0.03
    assert solution.predict("a + b").mean == pytest.approx(3, abs=0.05)


def test_an_unknown_source():
    problem = ng.Problem("u_xx = -f", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"f": SquaredExponential()})
    readings = np.sin(np.pi * T) + 0.3 * np.sin(2 * np.pi * T) + 0.003 * NOISE
    f = ng.fit({"u": ng.Data(readings, x=T)}, problem, points=24).predict("f", x=LINE[2:-2])
    error = np.abs(f.mean - np.pi**2 * (np.sin(np.pi * LINE) + 1.2 * np.sin(2 * np.pi * LINE))[2:-2])
    assert error.max() < 1
    assert np.all(error < 3 * f.std)


def spring(damping, **options):
    """An undamped spring fitted to a damped one with k = 4: the solution, and its errors in standard deviations."""

    def exact(t):
        return np.exp(-damping * t) * np.cos(np.sqrt(4 - damping**2) * t)

    problem = ng.Problem("u_tt = -k*u", domain={"t": (0, 8)}, params={"k": stats.uniform(0.5, 15)})
    solution = ng.fit({"u": ng.Data(exact(8 * T) + 0.02 * NOISE, t=8 * T)}, problem, **options)
    u = solution.predict("u", t=8 * LINE)
    return solution, np.abs(u.mean - exact(8 * LINE)) / u.std


@pytest.mark.parametrize(("damping", "points"), [(0.2, None), (0.5, 32), (1, None)])
def test_a_wrong_equation_leaves_noise_band_and_parameter_honest(damping, points):
    solution, errors = spring(damping, points=points)
    assert "is off by" in repr(solution)
    assert solution.noise_std["u"] == pytest.approx(0.02, rel=0.35)
    assert np.mean(errors < 1.96) > 0.85
    assert abs(solution.params["k"].mean - 4) < 2.5 * solution.params["k"].std < 5 * damping


def test_model_error_vanishes_when_the_equation_is_right_and_only_then():
    (solution, errors), (_, without) = spring(0), spring(0, model_error=False)
    assert "model error: none" in repr(solution)
    np.testing.assert_allclose(errors, without)
    assert "is off by" in repr(spring(0.03)[0])


def test_the_stiffness_of_the_vessel():
    """The readings come from SciPy's integration along the vessel, at k3 = 80000. The prior's std is 2900."""
    (x, t, *exact), (_, _, area, flow) = vessel.simulated(9, noise=0).T, vessel.simulated(9, noise=0.001).T
    problem = ng.Problem(vessel.EQUATIONS, domain=vessel.DOMAIN, params=vessel.PARAMS)
    solution = ng.fit({"A": ng.Data(area, x=x, t=t), "q": ng.Data(flow, x=x, t=t)}, problem, points=64)
    k3 = solution.params["k3"]
    assert abs(k3.mean - 80000) < 3 * k3.std < 1000
    assert np.std(solution.predict("A", x=x, t=t).mean - exact[0]) < 0.0005


def test_what_the_sides_leave_open_is_neither_noise_nor_an_error_of_the_equation():
    def exact(x, t):
        return np.sin(2 * (x - t)) + np.exp(-(((x - t + 0.6) / 0.15) ** 2))

    rng = np.random.default_rng(0)
    x, t = rng.uniform(0, 1, (2, 60))
    no_inflow = ng.Problem("u_t + u_x = 0", domain={"x": (0, 1), "t": (0, 1)}, boundary={"t-": "u = sin(2*x)"})
    solution = ng.fit({"u": ng.Data(rng.normal(exact(x, t), 0.03), x=x, t=t)}, no_inflow)
    assert "model error: none" in repr(solution)
    assert solution.noise_std["u"] == pytest.approx(0.03, rel=0.3)


def test_noisy_readings_do_not_blur_what_the_sides_determine():
    square, (x, y) = {"x": (0, 1), "y": (0, 1)}, T[:10].reshape(2, 5)
    plate = ng.Problem(
        "u_xx + u_yy = -2*pi**2*sin(pi*x)*sin(pi*y)", domain=square, boundary=dict.fromkeys("xy", "u = 0")
    )
    data = {"u": ng.Data(np.sin(np.pi * x) * np.sin(np.pi * y) + 0.03 * NOISE[:5], x=x, y=y)}
    np.testing.assert_allclose(ng.fit(data, plate).predict("u", x=LINE, y=0.5).mean, np.sin(np.pi * LINE), atol=1e-6)


def test_offsets_of_sensors_stay_out_of_the_field(tmp_path):
    x, t, offsets = np.linspace(0.15, 0.85, 5)[:, None], np.linspace(0.05, 1, 12), np.array([[4, -3, 5, -4, 2]]).T / 100
    truth, sides = np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t), {"x": "u = 0", "t-": "u = sin(pi*x)"}
    read = ng.Data(np.random.default_rng(0).normal(truth + offsets, 0.003), x=x, t=t)
    ng.fit({"u": read}, ng.Problem("u_t = 0.1*u_xx", domain={"x": (0, 1), "t": (0, 1)}, boundary=sides)).save(
        tmp_path / "fit.npz"
    )
    solution = ng.load(tmp_path / "fit.npz")
    field, reading = (solution.predict("u", x=x, t=t, noise=noise) for noise in (False, True))
    assert "offsets of u" in repr(solution)
    assert np.abs(field.mean - truth).max() < 0.015
    assert np.abs(reading.mean - truth - offsets).max() < 0.005
    assert np.abs(reading.sample(200, rng=0).mean(axis=0) - reading.mean).max() < 0.005
    assert solution.predict("u", x=0.4, t=0.5, noise=True).std > 0.015 > reading.std.max()


def test_the_evidence_of_a_line_with_an_uncertain_slope():
    """Exactly, the readings are normal about zero with the covariance t tᵀ + 0.1² I."""
    values = 0.7 * T + 0.1 * NOISE
    line = ng.Problem("u_t = a", domain={"t": (0, 1)}, boundary={"t-": "u = 0"}, params={"a": stats.norm(0, 1)})
    exact = stats.multivariate_normal(cov=np.outer(T, T) + 0.01 * np.eye(T.size)).logpdf(values)
    assert ng.fit({"u": ng.Data(values, t=T, noise_std=0.1)}, line).log_evidence == pytest.approx(exact, abs=0.1)
