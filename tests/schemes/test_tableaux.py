"""Coefficients, orders and stability of the schemes, against textbook values."""

import pickle
from math import comb, perm, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from numgp.schemes import Multistep, RungeKutta, gauss_legendre, named, radau, stable_step
from numgp.schemes.families import ORDERS

CLASSICAL = RungeKutta(np.diag([0.5, 0.5, 1], -1), [1 / 6, 1 / 3, 1 / 3, 1 / 6], [0, 0.5, 0.5, 1])
MEMBERS = [(family, order) for family, orders in ORDERS.items() for order in orders]


def pade(above, below, z):
    def series(degree, z):
        return sum(comb(degree, j) / perm(above + below, j) * z**j for j in range(degree + 1))

    return series(above, z) / series(below, -z)


def test_textbook_coefficients():
    assert_allclose(named("radau-3").a, [[5 / 12, -1 / 12], [3 / 4, 1 / 4]], rtol=1e-14)
    assert_allclose(named("gauss-legendre-4").a, [[1 / 4, 1 / 4 - sqrt(3) / 6], [1 / 4 + sqrt(3) / 6, 1 / 4]], 1e-14)
    assert_allclose(named("bdf-3").alpha, np.array([11, -18, 9, -2]) / 11, rtol=1e-14)
    assert_allclose(named("bdf-3").beta, [6 / 11, 0, 0, 0], rtol=1e-14)
    assert_allclose(named("adams-moulton-3").beta, np.array([5, 8, -1]) / 12, rtol=1e-14)
    assert_allclose(named("adams-bashforth-4").beta, np.array([0, 55, -59, 37, -9]) / 24, rtol=1e-14)


def test_every_family_has_its_order_and_a_stability():
    for family, order in MEMBERS:
        scheme = named(f"{family}-{order}")
        assert (scheme.name, scheme.order) == (f"{family}-{order}", order)
        assert scheme.a_stable == (isinstance(scheme, RungeKutta) or (order <= 2 and family != "adams-bashforth"))


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 8, 11, 20, 21, 39, 40])
def test_collocation_gives_the_pade_approximant_and_meets_the_order_conditions(order):
    scheme = radau(order) if order % 2 else gauss_legendre(order)
    z = np.array([[0.3, -2.0], [5j, -7 + 3j]])
    assert_allclose(scheme.stability_function(z), pade(order // 2, scheme.stages, z), atol=1e-12)
    assert_allclose(scheme.b @ np.vander(scheme.c, order, increasing=True), 1 / np.arange(1, order + 1), rtol=1e-13)
    assert RungeKutta(scheme.a, scheme.b, scheme.c).order == min(order, 12)
    assert np.array_equal(scheme.a[-1], scheme.b) == bool(order % 2)


def test_own_schemes():
    simpson_weights_only = RungeKutta(np.diag([0.5, 1], -1), [1 / 6, 2 / 3, 1 / 6], [0, 0.5, 1])
    assert (CLASSICAL.order, CLASSICAL.stages, CLASSICAL.a_stable) == (4, 4, False)
    assert simpson_weights_only.order == 2
    milne = Multistep([3, 0, -3], [1, 4, 1])
    assert (milne.order, milne.steps, milne.alpha[0], milne.a_stable) == (4, 2, 1, False)
    singles = [named(name) for name in ("forward-euler", "backward-euler", "trapezoidal")]
    assert [(scheme.order, scheme.a_stable) for scheme in singles] == [(1, False), (1, True), (2, True)]


@given(st.floats(0, 1).filter(lambda theta: abs(theta - 0.5) > 1e-3), st.floats(-50, 0), st.floats(-50, 50))
def test_theta_method_in_both_forms(theta, real, imaginary):
    z = complex(real, imaginary)
    for scheme in RungeKutta([[theta]], [1], [theta]), Multistep([1, -1], [theta, 1 - theta]):
        assert_allclose(scheme.amplification(z), abs((1 + (1 - theta) * z) / (1 - theta * z)), atol=1e-12)
        assert scheme.a_stable == (theta > 0.5)


def test_amplification_is_infinite_at_a_pole():
    assert named("backward-euler").amplification(1) == named("bdf-1").amplification(1) == np.inf


def test_named_schemes_are_shared_read_only_and_picklable():
    scheme = named("Radau_5")
    assert {scheme} == {radau(5)}
    with pytest.raises(ValueError, match="read-only"):
        scheme.a[0, 0] = 0
    assert pickle.loads(pickle.dumps(radau(21))).order == 21
    assert_allclose(pickle.loads(pickle.dumps(named("bdf-2"))).alpha, [1, -4 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (named, ["trapezoid"], "Did you mean 'trapezoidal'"),
        (named, ["bdf-7"], r"'bdf-N' \(N = 1, 2, ..., 6\)"),
        (named, [None], "unknown scheme None"),
        (radau, [4], "received the order 4"),
        (RungeKutta, [[[0], [1, 0]], [0.5, 0.5], [0, 1]], "no entry left out"),
        (RungeKutta, [[[1]], [0.5, 0.5], [1]], "shapes"),
        (RungeKutta, [[[np.nan]], [1], [1]], "finite"),
        (RungeKutta, [[[1j]], [1], [1]], "real"),
        (RungeKutta, [[[1]], [0.9], [1]], "sum to 1"),
        (RungeKutta, [[[1]], [1], [0.5]], "row sums"),
        (Multistep, [[0, 1], [1]], "must not be 0"),
        (Multistep, [[1], [1]], "consistent"),
        (Multistep, [[1, -4, 3], [0, 0, 2]], "newest step first"),
        (Multistep, [[1, 4, -5], [0, 4, 2]], "root -5"),
        (Multistep, [[1, -2, 1], [1, -1]], "repeated root"),
        (stable_step, [CLASSICAL, [np.nan], 1, 1], "finite"),
        (stable_step, [CLASSICAL, [-1], 0, 1], "positive"),
    ],
)
def test_refusals(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(*arguments)


@pytest.mark.parametrize(
    ("scheme", "direction", "limit"),
    [
        (named("forward-euler"), -1, 2),
        (named("adams-bashforth-3"), -1, 6 / 11),
        (named("adams-moulton-3"), -1, 6),
        (CLASSICAL, 1j, sqrt(8)),
    ],
)
@given(size=st.floats(1e-9, 1e9))
def test_stable_step_finds_the_textbook_limit(scheme, direction, limit, size):
    eigenvalues, duration = direction * size * np.linspace(0, 1, 5), 1e6 / size
    step = stable_step(scheme, eigenvalues, 100 / size, duration)
    assert 0.9 * limit <= step * size <= 1.001 * limit
    assert step == float(f"{step:.1e}")
    assert stable_step(scheme, eigenvalues, step, duration) is None


def test_slow_growth_counts_only_over_a_long_run():
    euler = named("forward-euler")
    assert stable_step(euler, [1j], 0.1, 1) is None
    assert stable_step(euler, [1j], 0.1, 100) == 0.013  # exp(dt * 100 / 2) = 2 at dt = 0.01386


def test_the_equations_own_growth_is_no_instability():
    assert stable_step(named("backward-euler"), [10, -1e9], 0.1, 5) is None
    assert stable_step(named("forward-euler"), [10], 0.1, 500) is None
