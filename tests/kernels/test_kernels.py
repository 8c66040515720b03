import dataclasses
import pickle

import autograd.numpy as anp
import mpmath as mp
import numpy as np
import pytest
from autograd import grad
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as reference

from numgp.errors import InputError
from numgp.kernels import (
    Custom,
    Linear,
    Logarithmic,
    Matern,
    NeuralNetwork,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
    as_kernel,
)

BOX = np.array([[-1.0, 1.0], [0.0, 3.0]])
POINTS = np.random.default_rng(0).uniform(-1, 1, (7, 2))


def bell(x, x2, width=1.0):
    return anp.exp(-0.5 * anp.sum((x - x2) ** 2, axis=-1) / width**2)


def network(x, y, bias=0.7, weight=2.0):
    norms = (1 + 2 * (bias + weight * x**2)) * (1 + 2 * (bias + weight * y**2))
    return 2 / mp.pi * mp.asin(2 * (bias + weight * x * y) / mp.sqrt(norms))


def matern(nu, r):
    z = mp.sqrt(2 * nu) * abs(r)
    return mp.gamma(1 - nu) * (z / 2) ** nu * (mp.besseli(-nu, z) - mp.besseli(nu, z))


KERNELS = [
    SquaredExponential(lengthscale=(0.5, 0.8), amplitude=2),
    Matern(nu=2.1, lengthscale=0.7),
    Matern(nu=3, lengthscale=0.7),
    Matern(nu=2.5).periodic_on(BOX, [True, False]),
    RationalQuadratic(alpha=0.6),
    Periodic(period=(1.3, 2.0)),
    NeuralNetwork(weight_variance=(2, 0.5)),
    Custom(bell, width=0.6),
    Matern(nu=0.5, lengthscale=(0.7, 1.1), rounding=0.3),
    Logarithmic(SquaredExponential() + Linear(), scale=(0.5, 0)),
    (Matern(nu=3.5) + NeuralNetwork()) * SquaredExponential(lengthscale=2).fixed(),
]


@pytest.mark.parametrize(
    ("ours", "theirs", "axes"),
    [
        (SquaredExponential(lengthscale=[0.5, 2], amplitude=3), 9 * reference.RBF([0.5, 2]), 2),
        *[(Matern(nu=nu, lengthscale=0.6), reference.Matern(0.6, nu=nu), 2) for nu in (0.5, 1.5, 2.1, 3, 4.5)],
        (RationalQuadratic(lengthscale=0.4, alpha=2), reference.RationalQuadratic(0.4, 2), 2),
        (Periodic(period=0.7, lengthscale=1.2), reference.ExpSineSquared(1.2, 0.7), 1),
        (Linear(amplitude=2), 4 * reference.DotProduct(0), 2),
        (Matern() * Matern(nu=0.5) + bell, reference.Matern(nu=2.5) * reference.Matern(nu=0.5) + reference.RBF(), 2),
    ],
)
def test_values_equal_scikit_learn(ours, theirs, axes):
    np.testing.assert_allclose(ours(POINTS[:, :axes], POINTS[:, :axes]), theirs(POINTS[:, :axes]), atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (SquaredExponential(lengthscale=0.5), lambda x, y: mp.exp(-2 * (x - y) ** 2)),
        (RationalQuadratic(alpha=2), lambda x, y: (1 + (x - y) ** 2 / 4) ** -2),
        (Periodic(period=2), lambda x, y: mp.exp(-2 * mp.sin(mp.pi * (x - y) / 2) ** 2)),
        (NeuralNetwork(bias_variance=0.7, weight_variance=2), network),
        (Matern(nu=0.5, lengthscale=2, rounding=0.6), lambda x, y: mp.exp(0.3 - mp.hypot(x - y, 0.6) / 2)),
        (Linear(lengthscale=2, centre=1), lambda x, y: (x - 1) * (y - 1) / 4),
        (
            Logarithmic(SquaredExponential(), scale=0.5),
            lambda x, y: mp.exp(-((mp.asinh(2 * x) - mp.asinh(2 * y)) ** 2) / 2),
        ),
        (Matern(nu=4.5), lambda x, y: matern(4.5, x - y)),
        (Matern(nu=4.25).periodic_on(BOX[:1], [True]), lambda x, y: matern(4.25, mp.sinpi((x - y) / 2) * 2 / mp.pi)),
    ],
)
@pytest.mark.parametrize("orders", [(0, 1), (2, 1), (4, 4)])
def test_derivatives_equal_those_in_high_precision(kernel, formula, orders):
    with mp.workdps(15):
        expected = float(mp.diff(formula, (0.3, -0.4), orders))
    assert kernel([0.3], [-0.4], orders[:1], orders[1:])[0, 0] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_mixed_derivatives_equal_finite_differences(kernel):
    step, others = np.array([0, 1e-5]), POINTS[:3] + 0.1
    above, below = (kernel(POINTS, others + sign * step, (1, 1), (1, 0)) for sign in (1, -1))
    np.testing.assert_allclose(kernel(POINTS, others, (1, 1), (1, 1)), (above - below) / 2e-5, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(kernel.diagonal(POINTS, (1, 1), (1, 1)), np.diag(kernel(POINTS, POINTS, (1, 1), (1, 1))))


@pytest.mark.parametrize("nu", [2.1, 2.5, 3, 7.5, 49.9])
def test_matern_at_zero_distance_has_its_spectral_moments(nu):
    kernel = Matern(nu=nu)
    assert kernel.diagonal([0.2], (1,), (1,)) == pytest.approx(nu / (nu - 1))
    assert kernel.diagonal([0.2], (2,), (2,)) == pytest.approx(3 * nu**2 / (nu - 1) / (nu - 2))
    assert kernel([0.0], [1e-25, 1e9], (2,), (2,))[0] == pytest.approx([3 * nu**2 / (nu - 1) / (nu - 2), 0], rel=1e-4)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_autograd_differentiates_in_the_hyperparameters(kernel):
    weights = np.random.default_rng(1).normal(size=(7, 7))

    def total(theta):
        return anp.sum(weights * kernel.with_parameters(theta)(POINTS, POINTS, (1, 1), (1, 1)))

    theta = kernel.parameters
    expected = [(total(theta + step) - total(theta - step)) / 2e-6 for step in 1e-6 * np.eye(len(theta))]
    np.testing.assert_allclose(grad(total)(theta), expected, rtol=1e-5, atol=1e-5)
    assert len(kernel.roles) == len(theta) == len(kernel.bounds(BOX, 1.0))
    assert kernel.fixed().parameters.size == 0
    assert kernel.fixed().bounds(BOX, 1.0).shape == (0, 2)
    assert pickle.loads(pickle.dumps(kernel)) == kernel


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-7, 7), st.floats(-9, 9), st.floats(-100, 100))
def test_scaled_kernels_do_not_depend_on_units(log_length, log_spread, shift):
    length, spread = 10**log_length, 10**log_spread
    kernel = Matern() * Periodic() + NeuralNetwork() + RationalQuadratic()
    moved = (POINTS + shift) * length
    scaled = kernel.scaled_to((BOX + shift) * length, spread)
    np.testing.assert_allclose(scaled(moved, moved) / spread**2, kernel.scaled_to(BOX, 1)(POINTS, POINTS), atol=1e-9)


def test_wrapped_kernels_are_periodic_and_positive_definite():
    kernel = (Matern(nu=2.1) + Periodic(period=0.9)).periodic_on(BOX, [True, False])
    gram = kernel(POINTS, POINTS, (1, 0), (1, 0))
    np.testing.assert_allclose(kernel(POINTS + np.array([2, 0]), POINTS, (1, 0), (1, 0)), gram, atol=1e-9)
    assert np.linalg.eigvalsh(gram).min() > 0


def test_kernels_are_rebuilt_from_their_fields():
    kernel = Matern(nu=2.1, lengthscale=np.array([1, 2])).periodic_on(BOX, [False, True]).fixed()
    assert Matern(**dataclasses.asdict(kernel)) == kernel
    assert repr(kernel) == "Matern(lengthscale=(1, 2), wrap=(0, 3), nu=2.1).fixed()"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Matern(nu=1.5)([0], [1], (2,), (2,)), "smoother kernel"),
        (lambda: Matern(nu=-1), "nu to be a positive"),
        (lambda: SquaredExponential(lengthscale="long"), "lengthscale to be a positive"),
        (lambda: SquaredExponential(lengthscale=(1, 2, 3))(POINTS, POINTS), "each of the 2 axes"),
        (lambda: SquaredExponential()(POINTS, POINTS, (1,)), "2 derivative order"),
        (lambda: NeuralNetwork().periodic_on(BOX, [True, True]), "stationary"),
        (lambda: as_kernel("rbf"), "Expected a kernel"),
        (lambda: as_kernel(Matern), "Expected a kernel"),
        (lambda: as_kernel(lambda x, y: anp.sum(x * y))(POINTS, POINTS), "axis=-1"),
        (lambda: as_kernel(lambda x, y: np.exp(np.asarray(x - y)))([0], [1], (1,)), "autograd.numpy"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
