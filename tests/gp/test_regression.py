from pathlib import Path

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.interpolate import CubicSpline, NdBSpline
from scipy.ndimage import gaussian_filter1d
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

from numgp.errors import InputError
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.regression import Readings, regress, regress_record
from numgp.gp.training import importance_points, learn, negative_log_likelihood
from numgp.kernels import Matern, NeuralNetwork, Periodic, SquaredExponential

LINE, SQUARE = np.array([[0.0, 1.0]]), np.array([[0.0, 1.0]] * 2)
X = np.linspace(0, 1, 101)
ROD = Path(__file__).parents[2] / "shared" / "data" / "rod.csv"


def read(points, values, noise=None, orders=None):
    points = np.reshape(points, (len(values), -1)).astype(float)
    noise_std = None if noise is None else np.broadcast_to(noise, len(values)).astype(float)
    return Readings(points, {orders or (0,) * points.shape[1]: 1.0}, np.asarray(values, float), noise_std)


def noisy(function, count, noise, seed=0, axes=1):
    points = stats.qmc.LatinHypercube(axes, seed=seed).random(count)
    return read(points, function(*points.T) + noise * np.random.default_rng(seed).normal(size=count))


def predict(found, points, orders=None):
    """Mean and std, by SciPy's own splines."""
    process = found.process
    factor = process.factor.toarray() if sparse.issparse(process.factor) else process.factor
    weights = np.column_stack([process.mean, factor]).reshape(*(len(knots) - 6 for knots in process.knots), -1)
    values = NdBSpline(process.knots, weights, 5)(np.reshape(points, (len(points), -1)), nu=orders)
    return values[:, 0], np.linalg.norm(values[:, 1:], axis=1)


def square(count, width=1.0):
    return np.stack(np.meshgrid(*[np.linspace(0, width, count)] * 2), axis=-1).reshape(-1, 2)


def sine(x):
    return np.sin(2 * np.pi * x)


def coverage(found, points, truth, orders=None):
    mean, std = predict(found, points, orders)
    return np.mean(np.abs(mean - truth) <= 1.96 * std)


ENDS = [read([0, 1], [0, 0])]


@pytest.mark.parametrize("given", [0, 2])
def test_likelihood_and_its_gradient(given):
    rng = np.random.default_rng(0)
    root, residual, direction = rng.normal(size=(5, 8)), rng.normal(size=5), rng.normal(size=(5, 8))

    def ours(t):
        return negative_log_likelihood(anp.dot(root + t * direction, (root + t * direction).T), residual + t, given)

    cov = root @ root.T
    marginal = stats.multivariate_normal(cov=cov[:given, :given]).logpdf(residual[:given]) if given else 0
    assert ours(0.0) == pytest.approx(marginal - stats.multivariate_normal(cov=cov).logpdf(residual))
    assert grad(ours)(0.0) == pytest.approx((ours(1e-6) - ours(-1e-6)) / 2e-6, rel=1e-6)


def test_training_reaches_the_likelihood_of_scikit_learn():
    data, kernel = noisy(sine, 40, 0.1), Matern(nu=2.5)

    def objective(theta):
        cov = kernel.with_parameters(theta[:2])(data.points, data.points) + anp.exp(2 * theta[2]) * np.eye(40)
        return negative_log_likelihood(cov, data.values)

    prior = Hyperprior.of_kernel(kernel, LINE, 1.0) + Hyperprior.of_noises([1.0])
    value = learn(lambda theta: objective(theta) - prior.penalty(theta), prior, tolerance=1e-3).score
    theirs = GaussianProcessRegressor(1.0 * reference.Matern(0.3, nu=2.5) + reference.WhiteKernel(0.1))
    assert -value == pytest.approx(theirs.fit(data.points, data.values).log_marginal_likelihood_value_, abs=0.01)


def test_importance_points_integrate_a_skewed_density():
    shapes = np.array([3.0, 8.0])
    points, weights = importance_points(
        lambda logs: (np.exp(logs) - shapes * logs).sum(axis=1), np.log(shapes), np.array([[-9, 9]] * 2), 64
    )
    assert weights @ np.exp(points) == pytest.approx(shapes, rel=0.03)


@pytest.mark.parametrize(("count", "axes", "nu"), [(15, 1, np.inf), (15, 1, 2.5), (30, 2, np.inf), (2500, 1, np.inf)])
def test_a_fixed_kernel_gives_the_posterior_of_scikit_learn(count, axes, nu):
    data = noisy(lambda x, y=0: 3 + sine(x) + y, count, 0.1, axes=axes)
    noise = np.linspace(0.05, 0.2, count)
    family = SquaredExponential if nu == np.inf else Matern
    kernel = family(lengthscale=0.3, amplitude=2).fixed()
    found = regress([read(data.points, data.values, noise)], SQUARE[:axes], kernel=kernel)
    theirs = GaussianProcessRegressor(4 * reference.Matern(0.3, nu=nu), alpha=noise**2, optimizer=None)
    points = X[:, None] if axes == 1 else square(12)
    mean, std = theirs.fit(data.points, data.values).predict(points, return_std=True)
    assert np.abs(np.subtract(predict(found, points), (mean, std))).max() < 5e-3 * std.mean()
    assert found.kernel == kernel


def test_derivative_readings_and_a_robin_condition_equal_the_dense_formulas():
    kernel, x = SquaredExponential(lengthscale=0.3).fixed(), np.array([0.2, 0.5, 0.9])
    robin = Readings(np.zeros((1, 1)), {(0,): 2.0, (1,): 1.0}, np.ones(1), None)
    found = regress([read(x, [1, -1, 2], 0.1, (1,))], LINE, kernel=kernel, conditions=[robin])

    def with_data(points, orders=(0,)):
        at_side = 2 * kernel(points, [0], orders) + kernel(points, [0], orders, (1,))
        return np.hstack([at_side, kernel(points, x, orders, (1,))])

    gram = np.vstack([2 * with_data([0]) + with_data([0], (1,)), with_data(x, (1,))]) + np.diag([0, 0.01, 0.01, 0.01])
    gain = np.linalg.solve(gram, with_data(X).T).T
    expected = gain @ [1, 1, -1, 2], np.sqrt(1 - (gain * with_data(X)).sum(axis=1))
    np.testing.assert_allclose(predict(found, X), expected, atol=1e-3)


@pytest.mark.parametrize("conditions", [[], ENDS])
def test_no_readings_give_the_prior(conditions):
    kernel = SquaredExponential(lengthscale=0.2, amplitude=3)
    mean, std = predict(regress([], LINE, kernel=kernel, conditions=conditions), X)
    explained = np.exp(-25 * X**2) + np.exp(-25 * (1 - X) ** 2) if conditions else 0
    np.testing.assert_allclose(std**2, 9 * (1 - explained), atol=0.01)
    assert not mean.any()


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.integers(0, 99), st.sampled_from([3, 24, 400]), st.floats(-9, 7), st.floats(-6, 3), st.floats(-300, 300))
def test_units_offsets_and_order_do_not_matter(seed, count, log_scale, log_length, shift):
    data, scale, length = noisy(sine, count, 0.15, seed), 10**log_scale, 10**log_length
    expected = predict(regress([data], LINE, conditions=ENDS), X)
    moved = read((data.points[::-1] + shift) * length, (data.values[::-1] + shift) * scale)
    box = (LINE + shift) * length
    mean, std = predict(regress([moved], box, conditions=[read(box[0], [shift * scale] * 2)]), (X + shift) * length)
    np.testing.assert_allclose((mean / scale - shift, std / scale), expected, atol=1e-4 * expected[1].max())


@pytest.mark.parametrize("options", [{"conditions": ENDS}, {"periodic": [True]}])
def test_the_band_holds_the_truth_and_is_tight(options):
    fits = [regress([noisy(sine, 20, 0.2, seed)], LINE, **options) for seed in range(25)]
    assert np.mean([coverage(found, X[1:-1], sine(X[1:-1])) for found in fits]) >= 0.92
    assert np.mean([predict(found, X)[1].mean() for found in fits]) < 0.11
    assert np.mean([found.noise_std[0] for found in fits]) == pytest.approx(0.2, rel=0.15)
    for found in fits:
        assert np.ptp(predict(found, [0.0, 1.0]), axis=1).max() < 1e-4


@pytest.mark.parametrize(
    "kernel",
    [NeuralNetwork(), Matern(nu=2.1), Periodic(period=1.1), lambda x, y: anp.exp(-8 * anp.sum((x - y) ** 2, axis=-1))],
)
def test_a_users_kernel_is_trained(kernel):
    found = regress([noisy(sine, 40, 0.05)], LINE, kernel=kernel, conditions=ENDS)
    assert np.std(predict(found, X)[0] - sine(X)) < 0.035
    assert found.noise_std[0] == pytest.approx(0.05, rel=0.35)


def test_only_the_condition_that_disagrees_is_dropped():
    mean, std = predict(regress([noisy(lambda x: x, 20, 0.03)], LINE, conditions=ENDS), [0.0, 1.0])
    assert (mean[0], std[0]) == pytest.approx((0, 0), abs=1e-4)
    assert mean[1] == pytest.approx(1, abs=0.06)


def test_a_stream_function_is_learned_from_velocities_with_a_mean_flow():
    def velocities(x, y):
        return 2 + np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)

    rng = np.random.default_rng(0)
    points, grid = rng.uniform(0, 2 * np.pi, (50, 2)), square(15, 2 * np.pi)
    u, v = velocities(*points.T) + 0.05 * rng.normal(size=(2, 50))
    readings = [Readings(points, {(0, 1): 1.0}, u, None), Readings(points, {(1, 0): -1.0}, v, None)]
    found = regress(readings, 2 * np.pi * SQUARE, periodic=[True, True], slopes=True)
    assert np.abs(predict(found, grid, (0, 1))[0] - velocities(*grid.T)[0]).mean() < 0.04
    assert coverage(found, grid, -velocities(*grid.T)[1], (1, 0)) > 0.85
    assert predict(found, grid)[1].mean() < 0.1


@pytest.mark.parametrize(("count", "noise"), [(30, 0), (30, None), (400, 0), (5000, 0), (5000, None)])
def test_exact_data_are_held(count, noise):
    x = np.linspace(0, 1, count)
    found = regress([read(x, sine(x), noise)], LINE, conditions=ENDS)
    mean, std = predict(found, X)
    assert max(np.abs(mean - sine(X)).max(), std.max()) < 1e-5
    assert len(found.process.mean) < 30


@pytest.mark.parametrize("periodic", [False, True])
def test_a_fine_exact_grid_is_held(periodic):
    def ripples(x, y):
        return sine(9 * x) * np.cos(22 * np.pi * y) + 5

    points, others = square(129), np.random.default_rng(0).random((200, 2))
    found = regress([read(points, ripples(*points.T), 0)], SQUARE, periodic=[periodic, False])
    assert np.abs(predict(found, points)[0] - ripples(*points.T)).max() < 1e-5
    assert np.abs(predict(found, others)[0] - ripples(*others.T)).max() < 1e-3


@pytest.mark.parametrize(("count", "axes"), [(10_000, 1), (3000, 2), (80, 3)])
def test_many_data_and_many_axes(count, axes):
    def truth(x, y=0.0, z=0.0):
        return np.sin(3 * x) * np.cos(2 * y) + z

    found = regress([noisy(truth, count, 0.1, axes=axes)], np.tile(LINE, (axes, 1)))
    points = np.random.default_rng(1).random((300, axes))
    assert np.std(predict(found, points)[0] - truth(*points.T)) < 0.7 / np.sqrt(count)
    assert coverage(found, points, truth(*points.T)) > 0.8
    assert found.noise_std[0] == pytest.approx(0.1, rel=3 / np.sqrt(count))


@pytest.mark.parametrize("value", [0.0, 293.15])
@pytest.mark.parametrize("count", [1, 2, 3, 300])
@pytest.mark.parametrize("noise", [None, 0, 0.1])
def test_constant_data(value, count, noise):
    data = read(np.linspace(0.2, 0.5, count), np.full(count, value), noise)
    mean, std = predict(regress_record(data, (0, 1)), X)
    np.testing.assert_allclose(mean, value, atol=1e-9)
    assert np.isfinite(std).all()


def test_a_step_moves_to_a_rough_kernel_and_the_band_grows_past_the_data():
    x = np.linspace(0, 0.7, 60)
    found = regress([read(x, x > 0.4, 0)], LINE)
    mean, std = predict(found, x)
    assert isinstance(found.kernel.terms[0], Matern)
    assert np.abs(mean - (x > 0.4)).max() < 1e-4
    assert predict(found, [1.0])[1] > 0.1 > 10 * std.max()


def test_exact_values_that_conflict_are_refused():
    with pytest.raises(InputError, match=r"one exact value at \[0.5\]"):
        regress([read([0, 0.5, 0.5], [0, 1, 2], 0)], LINE)


def test_scattered_exact_values_beyond_the_finest_mesh_are_refused():
    points, values = np.random.default_rng(0).random((2, 5000))
    with pytest.raises(InputError, match="finer detail"):
        regress([read(points, values, 0)], LINE)


def tide(t):
    """A smooth level that has no period."""
    levels = gaussian_filter1d(np.random.default_rng(0).normal(size=3300), 10, truncate=8)
    return 20 + 5 * CubicSpline(np.arange(3300) / 10, levels)(t)


def record(times, noise=None):
    return read(times, tide(times) + 0.05 * np.random.default_rng(0).normal(size=len(times)), noise)


@pytest.mark.parametrize("noise", [None, 0.05])
def test_a_long_record_with_a_gap(noise):
    times, grid = np.arange(0, 300, 0.05), np.linspace(0, 320, 2001)
    found = regress_record(record(times[np.abs(times - 100) > 8], noise), (0, 320))
    inside, beyond = predict(found, [50.0, 200.0])[1], predict(found, [100.0, 320.0])[1]
    assert inside.max() < 0.02 < 0.5 < beyond.min()
    assert 0.92 < coverage(found, grid, tide(grid)) < 0.99
    assert np.mean(found.noise_std[0]) == pytest.approx(0.05, rel=0.05)
    factor = found.process.factor
    first, last = factor.indices[factor.indptr[:-1]], factor.indices[factor.indptr[1:] - 1]
    assert (last - first).max() < 40 < len(found.process.mean) / 5


@pytest.mark.parametrize("interval", [(20, 30), (20, 20.01)])
def test_a_record_may_reach_past_the_interval(interval):
    found = regress_record(record(np.arange(0, 50, 0.05)), interval)
    grid = np.linspace(*interval, 50)
    mean, std = predict(found, grid)
    assert np.abs(mean - tide(grid)).max() < 3.5 * std.max() < 0.06
    np.testing.assert_array_equal(found.process.knots[0][[0, 5, -6, -1]], np.repeat(interval, 2))


@pytest.mark.parametrize("truth", [np.exp, lambda t: 5 - 3 * t, lambda t: np.sin(20 * t)])
def test_a_record_is_right_up_to_its_ends(truth):
    times = np.linspace(0, 1, 600)
    values = np.random.default_rng(0).normal(truth(times), 0.01)
    mean, std = predict(regress_record(read(times, values), (0, 1)), times)
    assert np.all(np.abs(mean - truth(times)) < np.minimum(4 * std, 0.015))


def test_a_record_does_not_depend_on_units_or_order():
    data, grid = record(np.random.default_rng(1).uniform(0, 40, 800)), np.linspace(0, 45, 200)
    expected = predict(regress_record(data, (0, 45)), grid)
    moved = read(data.points[::-1] * 3600 + 1.7e9, (data.values[::-1] + 273.15) * 1e-9)
    mean, std = predict(regress_record(moved, (1.7e9, 1.7e9 + 45 * 3600)), grid * 3600 + 1.7e9)
    np.testing.assert_allclose((mean * 1e9 - 273.15, std * 1e9), expected, atol=1e-5)


@pytest.mark.skipif(not ROD.exists(), reason="the rod's measurements are kept outside the project")
@pytest.mark.parametrize("column", [1, 6])
def test_the_noise_of_real_sensors_is_learned(column):
    table = np.loadtxt(ROD, delimiter=",", skiprows=1)
    found = regress_record(read(table[:, 0], table[:, column]), (0, 599.8))
    assert 0.02 < found.noise_std[0] < 0.04
    assert np.std(predict(found, table[:, 0])[0] - table[:, column]) < 0.04
