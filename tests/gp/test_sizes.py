"""Many readings: compressed, of low rank or in patches, against dense formulas and exact solutions."""

import numpy as np
import pytest

import numgp as ng
from numgp.kernels import Matern


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def held(prediction, truth):
    return np.mean(np.abs(prediction.mean - truth) <= 1.96 * prediction.std)


def vortices(x, y):
    return np.array([np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y)])


def flow_fit(read, x, y):
    return ng.fit({"u": ng.Data(read[0], x=x, y=y), "v": ng.Data(read[1], x=x, y=y)}, "u_x + v_y = 0")


def fractal(size, power, seed=0):
    """A periodic random field's Fourier coefficients, and the wave numbers along x and y."""
    kx, ky = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(size)] * 2, indexing="ij")
    return (
        np.fft.fft2(np.random.default_rng(seed).normal(size=kx.shape)) * (kx**2 + ky**2 + 0.05) ** -(power / 2),
        kx,
        ky,
    )


@pytest.fixture(scope="module")
def walk():
    """7000 readings of an Ornstein–Uhlenbeck process with a gap, their fit under its kernel, and other times."""
    rng = np.random.default_rng(0)
    path = np.zeros(7100)
    for index in range(1, len(path)):
        path[index] = np.exp(-1 / 50) * path[index - 1] + np.sqrt(1 - np.exp(-2 / 50)) * rng.normal()
    t = np.delete(np.arange(7100.0), np.s_[3000:3100])
    values, kernel = rng.normal(path[t.astype(int)], 0.1), Matern(nu=0.5, lengthscale=50, amplitude=1).fixed()
    return t, values, ng.fit({"u": ng.Data(values, t=t, noise_std=0.1)}, kernel=kernel), np.arange(2700.5, 3400, 7)


def test_patches_give_the_exact_posterior_of_a_markov_process(walk):
    t, values, solution, times = walk
    near = np.abs(t - 3050) < 900
    cross, cov = (np.exp(-np.abs(np.subtract.outer(each, t[near])) / 50) for each in (times, t[near]))
    gain = np.linalg.solve(cov + 0.01 * np.eye(len(cov)), cross.T).T
    found = solution.predict("u", t=times)
    np.testing.assert_allclose(found.mean, gain @ values[near], atol=1e-6)
    np.testing.assert_allclose(found.std**2, 1 - np.sum(gain * cross, axis=1), rtol=1e-5)


def test_draws_of_patches_have_their_band(walk):
    found = walk[2].predict("u", t=walk[3])
    scores = (found.sample(400, rng=0) - found.mean) / found.std
    assert np.abs(scores.mean(axis=0)).max() < 0.25
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.25)


def test_patches_are_saved(walk, tmp_path):
    walk[2].save(tmp_path / "walk.npz")
    saved, loaded = (each.predict("u", t=walk[3]) for each in (walk[2], ng.load(tmp_path / "walk.npz")))
    np.testing.assert_array_equal(
        [loaded.mean, loaded.std, *loaded.sample(2)], [saved.mean, saved.std, *saved.sample(2)]
    )


def test_a_year_of_hourly_readings_beats_interpolation():
    rng, t = np.random.default_rng(0), np.arange(8759.0 + 500)
    truth = (
        8 * np.cos(t / 1394)
        + 3 * np.sin(t * np.pi / 12)
        + np.cos(t * np.pi / 6)
        + np.cumsum(rng.normal(0, 0.1, len(t)))
    )
    out, rows = map(np.sort, np.split(rng.permutation(len(t)), [500]))
    values = rng.normal(truth[rows], 0.3)
    found = ng.fit({"T": ng.Data(values, t=t[rows])}).predict("T", t=t[out])
    assert rms(found.mean - truth[out]) < 0.7 * rms(np.interp(t[out], t[rows], values) - truth[out])
    assert 0.9 < held(found, truth[out]) < 0.99


def test_ten_thousand_stations():
    rng, heights = np.random.default_rng(0), np.fft.ifft2(fractal(160, 2)[0]).real
    out, rows = np.split(rng.permutation(heights.size)[:10_300], [300])
    (x, y), (a, b) = np.divmod(rows, 160), np.divmod(out, 160)
    found = ng.fit({"h": ng.Data(rng.normal(heights[x, y], 0.1), x=x, y=y)}).predict("h", x=a, y=b)
    assert rms(found.mean - heights[a, b]) < 0.3 * heights.std()
    assert 0.9 < held(found, heights[a, b]) < 0.99


@pytest.mark.parametrize("size", [1.0, 0.1])
def test_a_season_is_learned_from_all_its_cycles(size):
    rng, t = np.random.default_rng(0), np.arange(30_000.0)
    times = rng.uniform(0, len(t), 300)
    found = ng.fit({"u": ng.Data(rng.normal(size * np.sin(t / 3.7), 1), t=t)}).predict("u", t=times)
    assert rms(found.mean - size * np.sin(times / 3.7)) < 0.03
    assert held(found, size * np.sin(times / 3.7)) > 0.8


@pytest.mark.parametrize("count", [45, 56])
def test_spurious_vectors_cost_nothing(count):
    rng, (x, y) = np.random.default_rng(0), np.meshgrid(*[np.linspace(0, 4, count)] * 2)
    read = np.where(rng.random(x.shape) < 0.02, rng.uniform(-5, 5, (2, *x.shape)), rng.normal(vortices(x, y), 0.02))
    found = flow_fit(read, x, y).predict(["u", "v"], x=x[::2, ::2], y=y[::2, ::2])
    assert rms(found.mean - vortices(x, y)[:, ::2, ::2]) < 0.005


def test_a_rough_flow_has_no_divergence_across_patches():
    rng, (psi, kx, ky) = np.random.default_rng(0), fractal(40, 4)
    truth, (x, y) = np.fft.ifft2([1j * ky * psi, -1j * kx * psi]).real, np.mgrid[:40, :40]
    solution, (a, b), step = flow_fit(rng.normal(truth, 0.3), x, y), rng.uniform(1, 38, (2, 60)), 1e-3
    u, v = (
        solution.predict(name, x=a + step * np.c_[dx], y=b + step * np.c_[dy]).sample(3, rng=1)
        for name, dx, dy in [("u", [1, -1], [0, 0]), ("v", [0, 0], [1, -1])]
    )
    assert np.abs(np.diff(u + v, axis=1)).max() < 1e-4 * np.abs(np.diff(u, axis=1)).max()
    found = solution.predict(["u", "v"], x=x[::3], y=y[::3])
    assert rms(found.mean - truth[:, ::3]) < 0.25
    assert held(found, truth[:, ::3]) > 0.88


@pytest.mark.parametrize("constraints", ["0 <= c <= 1", ["0 <= c <= 1", "c_x >= 0"]])
def test_bounds_and_shape_hold_on_many_readings(constraints):
    rng, grid = np.random.default_rng(0), np.linspace(-9.9, 9.9, 200)
    x = rng.uniform(-10, 10, 30_000)
    found = ng.fit({"c": ng.Data(rng.normal(1 / (1 + np.exp(-x)), 0.1), x=x)}, constraints).predict("c", x=grid)
    draws = found.sample(20)
    assert 0 <= draws.min() < draws.max() <= 1
    assert isinstance(constraints, str) or np.diff(draws).min() > -1e-9
    assert rms(found.mean - 1 / (1 + np.exp(-grid))) < 0.004


def test_an_equation_holds_on_many_readings():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 20_000))
    values = rng.normal(np.exp(x) * np.sin(y), 0.2)
    values[::500] = 99
    solution = ng.fit({"u": ng.Data(values, x=x, y=y)}, "u_xx + u_yy = 0")
    found, laplacian = solution.predict(["u", "u_xx + u_yy"], x=x[:200], y=y[:200]).mean
    assert rms(found - (np.exp(x) * np.sin(y))[:200]) < 0.006
    assert np.abs(laplacian).max() < 0.01
    assert solution.noise_std["u"] == pytest.approx(0.2, rel=0.02)
    assert solution.datasets["u"].outliers == tuple(range(0, 20_000, 500))


def test_a_monotone_record_keeps_its_detail(tmp_path):
    def total(t):
        return t + 0.1 * np.sin(2 * np.pi * t)

    t, times = np.linspace(0, 150, 3000), np.linspace(70, 73, 200)
    ng.fit({"u": ng.Data(np.random.default_rng(0).normal(total(t), 0.02), t=t)}, "u_t >= 0.4").save(tmp_path / "u.npz")
    found, slope = (ng.load(tmp_path / "u.npz").predict(each, t=times) for each in ("u", "u_t"))
    assert rms(found.mean - total(times)) < 0.005
    assert slope.sample(5).min() >= 0.4 - 1e-9
