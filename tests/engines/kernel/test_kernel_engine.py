"""`propagate="frozen"`, against the slides' formulas written out, exact solutions, and the default engine."""

import re

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from scipy import stats

import numgp as ng
from benchmarks import cases
from benchmarks.cases import relative_error

PI, X = np.pi, np.linspace(0, 1, 41)
UNIT = {"x": (0, 1)}
RING = {"domain": UNIT, "boundary": {"x": "periodic"}}
SMALL = {"propagate": "frozen", "dt": 0.05, "points": 16}


def heat(equation="u_t = 0.1*u_xx", **params):
    return ng.Problem(equation, domain=UNIT, boundary={"x": "u = 0"}, params=params)


def first_step(kernel, points):
    """One step of noisy Burgers, and its data: the sides, and then the start at the artificial points."""
    case = cases.BURGERS
    solution = case.solve(
        case.noisy(0), **{**case.published, "t_end": 0.05, "dt": 0.05, "kernel": kernel, "points": points}
    )
    sites = solution.posterior.artificial_points(0.05)["x"]
    old = solution.predict("u", t=0, x=sites)
    return solution, sites, np.append([0, 0], old.mean), scipy.linalg.block_diag(np.zeros((2, 2)), old.cov)


def burgers_blocks(solution, sites, lengthscale, amplitude, x):
    """K without noise, q and k for a squared exponential, whose derivatives are Hermite polynomials times itself."""

    def operator(points, is_old):
        mean = solution.predict("u", t=0, x=points).mean
        return [np.ones(points.size), is_old * 0.05 * mean, is_old * np.full(points.size, -0.05 * 0.01 / PI)]

    def block(left, right):
        lag = (left[0][:, None] - right[0]) / lengthscale
        return sum(
            np.outer(a, b) * (-1) ** i * scipy.special.eval_hermitenorm(i + j, lag) / lengthscale ** (i + j)
            for i, a in enumerate(operator(*left))
            for j, b in enumerate(operator(*right))
        ) * (amplitude**2 * np.exp(-(lag**2) / 2))

    data, new = [(np.array([-1.0, 1.0]), False), (sites, True)], (x, False)
    return (
        np.block([[block(a, b) for b in data] for a in data]),
        np.vstack([block(a, new) for a in data]),
        block(new, new),
    )


def test_a_step_is_the_two_formulas_of_the_slides(without_error):
    solution, sites, mean, cov = first_step(ng.kernels.SquaredExponential(lengthscale=0.2).fixed(), 9)
    x, noise = np.linspace(-1, 1, 33), float(solution.summary["step noise"].split()[1])
    blocks, q, k = burgers_blocks(solution, sites, 0.2, 1.0, x)
    gain = np.linalg.solve(blocks + np.diag(np.append([0, 0], np.full(9, noise**2))), q).T
    unresolved, carried = k - gain @ q, gain @ cov @ gain.T
    assert min(np.trace(unresolved), np.trace(carried)) > 0.1 * np.trace(unresolved + carried), "both terms show"

    found = without_error(solution).predict("u", t=0.05, x=x)
    np.testing.assert_allclose(found.mean, gain @ mean, atol=3e-4)
    np.testing.assert_allclose(found.cov, unresolved + carried, atol=0.01 * np.abs(carried).max())

    step = ng.StepKernel(
        cases.BURGERS.problem,
        scheme="backward-euler",
        dt=0.05,
        kernel=ng.kernels.SquaredExponential(lengthscale=0.2),
        around={"u": lambda x: solution.predict("u", t=0, x=x).mean},
    )
    np.testing.assert_allclose(step.block("u[n-1]", "u[n]", sites, x), q[2:], atol=1e-9)


def test_a_step_trains_its_kernel_on_the_marginal_likelihood():
    solution, sites, mean, cov = first_step(ng.kernels.SquaredExponential(), 12)

    def objective(logs):
        blocks = burgers_blocks(solution, sites, *np.exp(logs[:2]), sites)[0]
        blocks += np.diag(np.append([0, 0], np.full(12, np.exp(2 * logs[2]))))
        fit = np.trace(np.linalg.solve(blocks, np.outer(mean, mean) + cov))
        return (fit + np.linalg.slogdet(blocks)[1] - np.linalg.slogdet(blocks[:2, :2])[1]) / 2

    numbers = re.findall(r"[=\s](\d[\d.e+-]*)", solution.summary["kernel"] + " " + solution.summary["step noise"])
    found, start = np.log(np.array(numbers, float)), np.log([0.3, 1, 1e-2])
    best = scipy.optimize.minimize(objective, start, method="Nelder-Mead", options={"fatol": 0.01, "xatol": 0.05})
    # The hyperprior accounts for the rest.
    assert objective(found) < best.fun + 2 < objective(start) - 5


@pytest.mark.parametrize("name", ["BURGERS", "WAVE", "ADVECTION", "HEAT", "TAYLOR_GREEN_WALLS"])
def test_published_settings_agree_with_the_default_on_noisy_data(name, without_error):
    case = getattr(cases, name)
    t_end, data, grid = case.published["dt"] * (1 if "TAYLOR" in name else 4), case.noisy(0), case.grid(15)
    solution = case.solve(data, t_end=t_end, **case.published)
    assert solution.summary["band"] == "frozen coefficients"
    default = case.solve(data, t_end=t_end, kernel=case.published.get("kernel"), propagate="tangent")
    found, expected = (item.predict("u", t=t_end, **grid) for item in (without_error(solution), default))
    assert np.linalg.norm(found.mean - expected.mean) < 0.5 * np.linalg.norm(expected.std)
    assert relative_error(found.std, expected.std) < 0.25


def test_burgers_with_101_points():
    solution = cases.BURGERS.solve(**{**cases.BURGERS.published, "points": 101})
    assert cases.BURGERS.error(solution) < 0.06
    assert "101 artificial data" in repr(solution)


def test_the_kernel_decides_the_answer_from_an_exact_start():
    def error(kernel):
        solution = ng.solve(heat(), {"u": "sin(3*pi*x)"}, t_end=0.1, **{**SMALL, "points": 10}, kernel=kernel)
        return relative_error(solution.predict("u", t=0.1, x=X).mean, np.exp(-0.09 * PI**2) * np.sin(3 * PI * X))

    smooth, rough = ng.kernels.SquaredExponential(), ng.kernels.Matern(nu=2.5, lengthscale=0.05).fixed()
    assert error(smooth) < 0.01 < 0.1 < error(rough)


@pytest.mark.parametrize(
    ("scheme", "order"),
    [
        ("backward-euler", 1),
        ("trapezoidal", 2),
        (ng.Multistep([1, -1], [0.5, 0.5]), 2),
        ("bdf-2", 2),
        ("gauss-legendre-4", 4),
    ],
)
def test_a_scheme_keeps_its_order_with_a_source_and_moving_sides(scheme, order):
    problem = ng.Problem(
        "u_t = (1 + x)*u_xx/4 + ((1 + x)/4 - 3*tan(3*t + 0.1))*cos(3*t + 0.1)*sin(x + 1)",
        domain=UNIT,
        boundary={"x-": "u = cos(3*t + 0.1)*sin(1)", "x+": "u_x + u = cos(3*t + 0.1)*(cos(2) + sin(2))"},
    )
    kernel = ng.kernels.SquaredExponential(lengthscale=0.7).fixed()

    def error(dt):
        options = {**SMALL, "scheme": scheme, "dt": dt, "kernel": kernel, "rtol": 1e-3}
        solution = ng.solve(problem, {"u": "cos(0.1)*sin(x + 1)"}, t_end=0.8, **options)
        return relative_error(solution.predict("u", t=0.8, x=X).mean, np.cos(2.5) * np.sin(X + 1))

    # Sides that move cost a scheme of several stages some of its order.
    assert min(order, 3) - 0.3 < np.log2(error(0.1) / error(0.05)) < order + 0.3


def test_the_band_holds_the_error_of_the_scheme():
    solution = ng.solve(heat(), {"u": "sin(2*pi*x)"}, t_end=0.22, scheme="backward-euler", **SMALL)
    for t in (0.13, 0.22):
        u = solution.predict("u", t=t, x=X)
        assert relative_error(u.std, np.abs(u.mean - np.exp(-0.4 * PI**2 * t) * np.sin(2 * PI * X))) < 0.1


def test_defaults():
    problem = ng.Problem("u_t + u_x = 0", **RING)
    solution = ng.solve(problem, {"u": "sin(2*pi*x)"}, t_end=1, propagate="frozen")
    assert relative_error(solution.predict("u", t=0.77, x=X).mean, np.sin(2 * PI * (X - 0.77))) < 1e-3


@pytest.mark.parametrize("condition", ["u_x + u**4 = 17", "u**3 = 8"])
def test_a_nonlinear_side_settles(condition):
    sides = {"x-": "u = 1", "x+": condition}
    problem = ng.Problem("u_t = u_xx", domain=UNIT, boundary=sides)
    solution = ng.solve(problem, {"u": "1 + x + 0.5*sin(pi*x)"}, t_end=1, **SMALL)
    assert solution.predict("u", t=1, x=X).mean == pytest.approx(1 + X, abs=2e-3)


def test_a_small_change_on_a_large_level():
    problem = ng.Problem("u_t = 0.1*u_xx", domain=UNIT, boundary={"x": "u = 1e5"})
    solution = ng.solve(problem, {"u": "1e5 + sin(pi*x)"}, t_end=0.5, **SMALL)
    exact = np.exp(-0.05 * PI**2) * np.sin(PI * X)
    assert solution.predict("u", t=0.5, x=X).mean - 1e5 == pytest.approx(exact, abs=1e-3)


def test_a_field_without_a_time_derivative():
    problem = ng.Problem(["u_t = -v", "v - v_xx = u"], domain={"x": (0, 2 * PI)}, boundary={"x": "periodic"})
    solution = ng.solve(problem, {"u": "sin(x)"}, t_end=0.32, scheme="bdf-2", **SMALL)
    u, v = solution.predict(["u", "v"], t=0.32, x=X).mean
    assert relative_error(u, np.exp(-0.16) * np.sin(X)) < 1e-3
    assert relative_error(v, u / 2) < 1e-3


def test_a_periodic_flow_keeps_its_mean_and_has_a_pressure():
    case, start = cases.TAYLOR_GREEN, {"u": "1 + sin(x)*cos(y)", "v": "-cos(x)*sin(y)"}
    solution, grid = case.solve(start, **{**case.published, "t_end": 0.02, "dt": 0.02, "points": 40}), case.grid(15)
    u, p = solution.predict(["u", "p"], t=0.02, **grid).mean
    assert relative_error(u, 1 + case.exact["u"](grid["x"] - 0.02, grid["y"], 0.02)) < 0.01
    assert relative_error(p, case.exact["p"](grid["x"] - 0.02, grid["y"], 0.02)) < 0.1


def test_an_uncertain_parameter_widens_the_band():
    solution = ng.solve(heat("u_t = k*u_xx", k=stats.norm(0.1, 0.005)), {"u": "sin(pi*x)"}, t_end=0.3, **SMALL)
    slope = 0.3 * PI**2 * np.exp(-0.03 * PI**2) * np.sin(PI * X)
    assert relative_error(solution.predict("u", t=0.3, x=X).std, 0.005 * slope) < 0.05


def test_a_band_about_a_mean_of_zero_survives_training():
    problem = heat("u_t = 0.1*u_xx + f", f=ng.kernels.SquaredExponential(lengthscale=0.2, amplitude=1.0))
    found, expected = (ng.solve(problem, {"u": 0}, t_end=0.3, **options) for options in (SMALL, {}))
    assert relative_error(*(item.predict("u", t=0.3, x=X).std for item in (found, expected))) < 0.02


def test_a_long_record_on_a_side_keeps_its_covariance_between_times():
    t = np.linspace(0, 2, 200)
    left = ng.Data(np.sin(9 * t) + np.random.default_rng(0).normal(0, 0.05, t.size), t=t)
    problem = ng.Problem("u_t = u_xx", domain=UNIT, boundary={"x-": "u = left", "x+": "u = 0"}, params={"left": left})
    options = {**SMALL, "dt": 0.025, "points": 10, "kernel": ng.kernels.SquaredExponential(lengthscale=0.4).fixed()}
    found, expected = (ng.solve(problem, {"u": 0}, t_end=2, **given) for given in (options, {}))
    assert len(found.posterior.windows) > 1
    points = {"t": np.arange(2, 21)[:, None] / 10, "x": [0.1, 0.4]}
    found, expected = (item.predict("u", **points) for item in (found, expected))
    assert relative_error(found.mean, expected.mean) < 0.01
    assert relative_error(found.cov, expected.cov) < 0.1


def test_observations_tell_of_a_parameter():
    x, t = np.linspace(0.1, 0.9, 6), np.array([[0.1], [0.2]])
    readings = np.exp(-0.1 * PI**2 * t) * np.sin(PI * x) + np.random.default_rng(0).normal(0, 0.005, (2, 6))
    problem, observations = heat("u_t = k*u_xx", k=stats.uniform(0.02, 0.3)), {"u": ng.Data(readings, x=x, t=t)}
    k = ng.solve(problem, {"u": "sin(pi*x)"}, t_end=0.2, observations=observations, **SMALL).params["k"]
    assert abs(k.mean - 0.1) < 3 * k.std < 0.01


def test_kept_times_are_saved_and_continued(tmp_path):
    case, options = cases.WAVE, {**SMALL, "points": 24, "scheme": "trapezoidal"}
    whole, first = (
        case.solve(case.noisy(0), t_end=0.2, **options),
        case.solve(case.noisy(0), t_end=0.1, keep=[0.07], **options),
    )
    first.save(tmp_path / "first.npz")
    loaded = ng.load(tmp_path / "first.npz")
    assert loaded.times.tolist() == [0.07, 0.1]
    for solution, t in [(loaded, 0.07), (ng.solve(case.problem, loaded, t_end=0.2, **options), 0.2)]:
        found, expected = (item.predict("u", t=t, x=X) for item in (solution, whole))
        assert relative_error(found.mean, expected.mean) < 0.02
        assert relative_error(found.std, expected.std) < 0.1


def test_an_unstable_run_stops_with_what_it_has():
    with pytest.raises(ng.SolverError, match="unstable") as caught:
        ng.solve(ng.Problem("u_t + 5*u_x = 0", **RING), {"u": "sin(2*pi*x)"}, t_end=1, scheme="forward-euler", **SMALL)
    assert 0 < caught.value.solution.times[-1] < 1


READING = {"u": ng.Data([0.5], x=[0.5], t=[0.1], noise_std=0.1)}


@pytest.mark.parametrize(
    ("problem", "options", "cause"),
    [
        (ng.Problem("u_t + u*u_x = 0", **RING), {}, "shock"),
        (ng.Problem("u_t - u_xxt + u_x = 0", **RING), {}, "solved for u_t"),
        (heat("u_t = diff(where(x < 0.5, 1, 3)*u_x, x)"), {}, "jumps"),
        (ng.Problem(["u_t = -v", "v - v_xx = u"], **RING), {"scheme": "adams-moulton-3"}, "no time derivative"),
        (ng.Problem("u_t = u_xx", domain=UNIT), {}, "condition"),
        (heat(), {"kernel": ng.kernels.Matern(nu=1.5)}, "smoother kernel"),
        (heat(), {"points": 5000}, "dense"),
        (heat("u_t = k*u_xx", k=stats.uniform(0.1, 1)), {"observations": READING, "inference": "hmc"}, "gradient"),
    ],
)
def test_refusals_name_their_cause(problem, options, cause):
    with pytest.raises(ng.InputError, match=cause):
        ng.solve(problem, {"u": "sin(2*pi*x)"}, t_end=0.5, **{**SMALL, **options})
