"""The default band where a tangent would lie: curvature, products, switches and blow-ups. Expected values are exact."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng

LEVELS = (np.arange(300) + 0.5) / 300


def with_source(source, **params):
    return ng.Problem(f"u_t = u_xx + {source}", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=params)


def assert_like(found, exact, tolerance=0.1):
    np.testing.assert_allclose([found.mean, found.std], [exact.mean(), exact.std()], atol=tolerance * exact.std())


@pytest.mark.parametrize(
    ("source", "start", "prior", "exact"),
    [
        ("-(a + b)**2*u", 1, stats.norm(0, 0.5), lambda a, b: np.exp(-((a + b) ** 2))),
        ("-(a - b)**2*u", 1, stats.norm(0, 0.5), lambda a, b: np.exp(-((a - b) ** 2))),
        ("max(a + b - 2.2, 0)", 0, stats.norm(1, 0.2), lambda a, b: np.maximum(a + b - 2.2, 0)),
        ("a**2 - b**2", 0, stats.norm(0, 1e-4), lambda a, b: a**2 - b**2),
        ("a - b", 0, stats.lognorm(0.7), lambda a, b: a - b),
        ("0", "(a + b)*(a - b)", stats.norm(0, 30), lambda a, b: a**2 - b**2),
        ("0.1*b + where(0.6 < a < 0.9, 2, 0)", 0, stats.norm(), lambda a, b: 0.1 * b + 2 * (abs(a - 0.75) < 0.15)),
    ],
)
def test_products_and_switches_of_two_parameters(source, start, prior, exact):
    solution = ng.solve(with_source(source, a=prior, b=prior), {"u": start}, t_end=1)
    assert_like(solution.predict("u", t=1, x=0.5), exact(prior.ppf(LEVELS), prior.ppf(LEVELS)[:, None]))


@pytest.mark.parametrize(("step", "keep"), [("(u > q)", None), ("(1 + tanh((u - q)/0.003))/2", [2])])
def test_a_source_that_one_start_in_twenty_five_sets_off(step, keep):
    start = {"u": ng.Data(np.full(5, 0.9), x=np.linspace(0, 1, 5), noise_std=0.13)}
    level = ng.solve(with_source("0"), start, t_end=1).predict("u", t=1, x=0.5).interval(0.92)[1]
    problem = with_source(f"where(1 < t < 1.9, 10, 0)*{step}", q=level)
    solution = ng.solve(problem, start, t_end=2, keep=keep)
    assert solution.predict("u", t=2, x=0.5).interval()[1] == pytest.approx(level + 9, abs=0.2)
    assert keep is None or solution.times.tolist() == keep


def test_a_rare_switch_in_a_side_condition():
    """The mean of u grows by the flux through the side."""
    priors = {"a": stats.norm(), "b": stats.norm()}
    sides = {"x-": "u_x = 0", "x+": "u_x = where(a + b > 2.5, 5, 0)"}
    problem = ng.Problem("u_t = u_xx + 0.1*a", domain={"x": (0, 1)}, boundary=sides, params=priors)
    assert ng.solve(problem, {"u": 0}, t_end=1).predict("u", t=1, x=3**-0.5).interval()[1] > 4.9


def test_a_rare_switch_in_a_small_place():
    equation = "u_t = 1e-5*u_xx + b + where(a > 1.7, 8, 0)*exp(-((x - 0.6)/0.01)**2)"
    priors = {"a": stats.norm(), "b": stats.norm()}
    problem = ng.Problem(equation, domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=priors)
    assert ng.solve(problem, {"u": 0}, t_end=1).predict("u", t=1, x=0.6).interval()[1] > 5


def test_a_problem_that_is_linear_in_normal_parameters_stays_gaussian():
    solution = ng.solve(with_source("a + b*t", a=stats.norm(1e6, 1), b=stats.norm(0, 2)), {"u": 0}, t_end=1)
    assert solution.summary["band"] == "tangent"
    assert solution.predict("u", t=1, x=0.5).std == pytest.approx(2**0.5, rel=1e-4)


@pytest.mark.parametrize("prior", [stats.norm(0, 1 / 2.6), stats.uniform(-1, 2.01)])
def test_rare_members_that_blow_up_are_left_out_and_reported(prior):
    """u = 1 / (1 - a t), which reaches t = 1 unless a > 1: one case in two hundred."""
    solution = ng.solve(with_source("a*u**2", a=prior), {"u": 1}, t_end=1)
    assert "of 256 draws" in solution.summary["left out"]
    found, rates = solution.predict("u", t=1, x=0.5), solution.params["a"]
    np.testing.assert_allclose(found.interval(0.5), 1 / (1 - np.array(prior.interval(0.5))), rtol=0.05)
    np.testing.assert_allclose(1 / found.sample(50), 1 - rates.sample(50), atol=0.01)


def test_frequent_members_that_blow_up_raise():
    with pytest.raises(ng.SolverError, match=r"for \d+ of 256 draws") as caught:
        ng.solve(with_source("a*u**2", a=stats.norm(0, 0.5)), {"u": 1}, t_end=1)
    assert caught.value.solution.predict("u", t=0.5, x=0.5).interval(0.5)[1] == pytest.approx(1 / 0.831, rel=0.02)


def test_every_member_meets_a_given_rtol():
    """The faster members make many more turns than the first, and so gather more error."""
    problem = ng.Problem(
        ["u_t = u_xx + a*v", "v_t = v_xx - a*u"],
        domain={"x": (0, 1)},
        boundary={"x": "periodic"},
        params={"a": stats.lognorm(1, scale=5)},
    )
    solution, t = ng.solve(problem, {"u": 1, "v": 0}, t_end=1, rtol=1e-3, propagate="ensemble"), np.linspace(0, 1, 300)
    exact = np.cos(solution.params["a"].sample(256)[:, None] * t)
    assert np.all((solution.predict("u", t=t, x=0.5).sample(256) - exact).std(axis=1) < 1e-3 * exact.std(axis=1))


def test_an_ensemble_raises_a_given_rtol_that_it_misses():
    """A pendulum that just reaches the top stays there. In a run, rounding decides when it falls."""
    problem = ng.Problem(
        ["u_t = u_xx + a*v", "v_t = v_xx - a*sin(u)"],
        domain={"x": (0, 1)},
        boundary={"x": "periodic"},
        params={"a": stats.uniform(45, 10)},
    )
    with pytest.raises(ng.SolverError, match="cannot meet rtol") as caught:
        ng.solve(problem, {"u": 0, "v": 2}, t_end=0.8, rtol=0.05, propagate="ensemble")
    assert caught.value.solution.predict("v", t=0.02, x=0.5).mean == pytest.approx(2 / np.cosh(1), rel=0.02)


@pytest.mark.parametrize(
    ("local", "exact"), [("0.1*b**2", lambda b: 0.1 * b**2), ("where(b > 1.6, 0.5, 0)", lambda b: 0.5 * (b > 1.6))]
)
def test_a_small_nonlinearity_beside_a_wide_band_elsewhere(local, exact):
    """Diffusion is too slow to lower the second source's peak by 1%."""
    equation = f"u_t = 1e-6*u_xx + a*exp(-(x - 0.2)**2/0.02) + {local}*exp(-(x - 0.8)**2/0.002)"
    priors = {"a": stats.norm(10, 4), "b": stats.norm()}
    problem = ng.Problem(equation, domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=priors)
    found = ng.solve(problem, {"u": 290}, t_end=1).predict("u", t=1, x=0.8)
    assert_like(found, 290 + exact(stats.norm.ppf(LEVELS)))


def test_a_rare_switch_across_ten_inputs():
    priors = {f"a{number}": stats.norm(1, 0.1) for number in range(10)}
    problem = with_source(f"where({' + '.join(priors)} > 10.555, 1, 0)", **priors)
    found = ng.solve(problem, {"u": 0}, t_end=1).predict("u", t=1, x=0.5)
    assert found.mean == pytest.approx(stats.norm.sf(0.555 / 0.1**0.5), abs=2 / 256)
