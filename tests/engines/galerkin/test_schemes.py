"""The schemes, compared on equations whose modes are known."""

import re

import numpy as np
import pytest
import scipy.stats

import numgp as ng
from numgp import schemes

X = np.linspace(0, np.pi, 41)
HEAT = ng.Problem("u_t = u_xx", domain={"x": (0, np.pi)}, boundary={"x": "u = 0"})
WAVE = ng.Problem("u_tt = u_xx", domain={"x": (0, np.pi)}, boundary={"x": "u = 0"})
# A constant is exact on any mesh, and the slight diffusion lets explicit schemes take long steps.
LOGISTIC = ng.Problem("u_t = 1e-4*u_xx + u*(1 - u)*(1 + t)", domain={"x": (0, np.pi)}, boundary={"x": "u_x = 0"})
CLASSIC = ng.RungeKutta(np.diag([0.5, 0.5, 1], -1), [1 / 6, 1 / 3, 1 / 3, 1 / 6], [0, 0.5, 0.5, 1])
DECAY = ng.Problem("u_t = 1e-4*u_xx - u", domain={"x": (0, np.pi)}, boundary={"x": "u_x = 0"})
ORDERS = {"backward-euler": 1, "forward-euler": 1, "trapezoidal": 2}
ORDERS |= {f"{family}-{n}": n for family, ns in [("gauss-legendre", (2, 4, 6)), ("radau", (3, 5, 7))] for n in ns}
ORDERS |= {f"{family}-{n}": n for family in ("bdf", "adams-moulton", "adams-bashforth") for n in (2, 3, 4, 5)}


@pytest.mark.parametrize(
    ("scheme", "order"), [*ORDERS.items(), ("bdf-6", 6), (CLASSIC, 4), (ng.Multistep([3, -4, 1], [2, 0, 0]), 2)]
)
def test_order_of_convergence(scheme, order):
    is_multistep = isinstance(schemes.named(scheme) if isinstance(scheme, str) else scheme, ng.Multistep)
    counts = (64, 96) if is_multistep else (6, 12) if order > 4 else (16, 32)
    solutions = (ng.solve(DECAY, {"u": 1}, t_end=2, scheme=scheme, dt=2 / count) for count in counts)
    coarse, fine = (abs(solution.predict("u", x=1, t=2).mean - np.exp(-2)) for solution in solutions)
    assert np.log(coarse / fine) / np.log(counts[1] / counts[0]) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    ("scheme", "order"), [("trapezoidal", 2), ("gauss-legendre-4", 4), ("radau-3", 3), ("bdf-3", 3)]
)
def test_order_on_a_nonlinear_equation_that_varies_in_time(scheme, order):
    solutions = (ng.solve(LOGISTIC, {"u": 0.1}, t_end=1, scheme=scheme, dt=1 / count) for count in (120, 240))
    coarse, fine = (abs(solution.predict("u", x=1, t=1).mean - 1 / (1 + 9 * np.exp(-1.5))) for solution in solutions)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def uncertain(problem):
    """The same problem with a parameter that scales the start, so that the band is one known mode."""
    return ng.Problem(
        problem.equations, domain=problem.domain, boundary={"x": "u = 0"}, params={"a": scipy.stats.norm(1, 0.1)}
    )


@pytest.mark.parametrize(
    ("scheme", "keeps"), [("trapezoidal", True), ("gauss-legendre-4", True), ("backward-euler", False)]
)
def test_energy_of_a_wave_and_of_its_band(scheme, keeps, without_error):
    options = {"scheme": scheme, "dt": 0.2, "propagate": "tangent"}
    solution = without_error(ng.solve(uncertain(WAVE), {"u": "a*sin(x)", "u_t": 0}, t_end=10, **options))
    start, end = (solution.predict(["u_t", "u_x"], x=X[1:], t=t) for t in (0, 10))
    expected = 1 if keeps else (1 + 0.2**2) ** -50
    assert np.sum(end.mean**2) / np.sum(start.mean**2) == pytest.approx(expected, rel=1e-4)
    assert np.sum(end.std**2) / np.sum(start.std**2) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("scheme", "factor"), [("trapezoidal", -49 / 51), ("backward-euler", 1 / 101), ("radau-3", -97 / 5203)]
)
def test_a_stiff_mode_and_its_band_ring_or_are_damped(scheme, factor, without_error):
    solution = without_error(
        ng.solve(uncertain(HEAT), {"u": "a*sin(x)"}, t_end=200, scheme=scheme, dt=100, propagate="tangent")
    )
    found = solution.predict("u", x=np.pi / 2, t=[100, 200])
    np.testing.assert_allclose(found.mean, [factor, factor**2], rtol=1e-4)
    np.testing.assert_allclose(found.std, [0.1 * abs(factor), 0.1 * factor**2], rtol=1e-3)


def test_a_multistep_scheme_keeps_the_covariance_between_its_steps(without_error):
    solution = without_error(
        ng.solve(uncertain(HEAT), {"u": "a*sin(x)"}, t_end=1, scheme="bdf-3", dt=0.02, propagate="tangent")
    )
    decay = np.exp(-np.array([0.3, 0.61, 1]))
    np.testing.assert_allclose(
        solution.predict("u", x=np.pi / 2, t=[0.3, 0.61, 1]).cov, 0.01 * np.outer(decay, decay), rtol=1e-4
    )


@pytest.mark.parametrize("scheme", ["adams-bashforth-2", "adams-moulton-3", CLASSIC])
def test_an_unstable_step_is_refused_with_one_that_would_do(scheme):
    with pytest.raises(ng.InputError, match="unstable") as refusal:
        ng.solve(HEAT, {"u": "sin(x)"}, t_end=0.5, scheme=scheme, dt=0.1)
    step = float(re.search(r"dt = (\S+) would do", str(refusal.value))[1])
    solution = ng.solve(HEAT, {"u": "sin(x)"}, t_end=0.5, scheme=scheme, dt=step)
    np.testing.assert_allclose(solution.predict("u", x=X, t=0.5).mean, np.sin(X) * np.exp(-0.5), atol=1e-4)


@pytest.mark.parametrize("scheme", ["trapezoidal", "gauss-legendre-4", "bdf-3", CLASSIC])
def test_a_given_scheme_finds_its_own_steps(scheme):
    solution, t = ng.solve(WAVE, {"u": "sin(x)", "u_t": 0}, t_end=3, scheme=scheme, rtol=1e-3), np.linspace(0, 3, 50)
    assert np.std(solution.predict("u", x=np.pi / 2, t=t).mean - np.cos(t)) < 1e-3


@pytest.mark.parametrize(("scheme", "order"), [("gauss-legendre-4", 4), ("radau-5", 5)])
def test_the_default_mesh_does_not_hide_the_order(scheme, order):
    solutions = (ng.solve(WAVE, {"u": "sin(x)", "u_t": 0}, t_end=2, scheme=scheme, dt=dt) for dt in (0.2, 0.1))
    coarse, fine = (np.abs(item.predict("u", x=X, t=2).mean - np.sin(X) * np.cos(2)).max() for item in solutions)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def test_an_explicit_scheme_near_its_limit_has_its_error_in_the_band():
    found = ng.solve(WAVE, {"u": "sin(x)", "u_t": 0}, t_end=9, scheme="adams-bashforth-2", dt=0.01).predict(
        "u", x=1, t=9
    )
    assert 0.9 < found.std / abs(found.mean - np.sin(1) * np.cos(9)) < 2
