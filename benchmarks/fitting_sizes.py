"""What `fit` costs: beside scikit-learn at 2,000 readings, and up to a million. Each time includes a prediction."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import numgp as ng
from benchmarks.harness import isolated, main, number, percent, race, row, timed

PLACES = 200


def smooth(count, rng):
    x = rng.uniform(0, 10, count)
    return x[:, None], np.sin(x**1.5) + 0.3 * x, 0.2


def rough(count, rng):
    """A random walk that is read at random times."""
    gaps = rng.exponential(1, count)
    return np.cumsum(gaps)[:, None], np.cumsum(rng.normal(0, np.sqrt(gaps))), 0.5


def seasonal(count, rng):
    """Hours, with a daily season on a random walk."""
    t = np.arange(count)
    return t[:, None], 3 * np.sin(t * np.pi / 12) + np.cos(t * np.pi / 6) + np.cumsum(rng.normal(0, 0.2, count)), 0.3


def hills(count, rng):
    x = rng.random((count, 2))
    return x, np.sin(18 * x[:, 0]) * np.cos(15 * x[:, 1]) + x.prod(axis=1), 0.1


def terrain(count, rng):
    """Scattered cells of a fractal surface."""
    size = int(np.sqrt(4 * count))
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2)) + 2 / size
    heights = np.fft.ifft2(np.fft.fft2(rng.normal(size=waves.shape)) * waves**-1.8).real
    cells = rng.choice(size**2, count, replace=False)
    return np.column_stack(np.divmod(cells, size)), heights.ravel()[cells], 0.5


def problem(signal, count):
    """Readings, and other places with the truth there."""
    rng = np.random.default_rng(0)
    x, truth, noise = signal(count + PLACES, rng)
    out, rows = np.split(rng.permutation(len(x)), [PLACES])
    return x[rows], rng.normal(truth[rows], noise), x[out], truth[out]


def scores(mean, std, truth):
    return np.sqrt(np.mean((mean - truth) ** 2)), np.mean(np.abs(mean - truth) <= 1.96 * std)


def by_numgp(signal, count):
    x, values, places, truth = problem(signal, count)
    found = ng.fit({"u": ng.Data(values, **dict(zip("xy", x.T, strict=False)))}).predict(
        "u", **dict(zip("xy", places.T, strict=False))
    )
    return scores(found.mean, found.std, truth)


def by_scikit_learn(signal, count):
    """With the plainest kernel that suits the signal, and one run of training."""
    x, values, places, truth = problem(signal, count)
    width = np.ptp(x, axis=0)
    kernel = 1 * (kernels.RBF(width / 10) if signal in (smooth, hills) else kernels.Matern(width / 10, nu=0.5))
    if signal is seasonal:
        kernel += 0.3 * kernels.ExpSineSquared(1, 24, periodicity_bounds="fixed")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        process = GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.03), normalize_y=True).fit(x, values)
    return scores(*process.predict(places, return_std=True), truth)


def vortices(side, spurious):
    """The error and the share held for a flow of 12 × 12 vortices on a grid with a hole, away from that."""

    def flow(x, y):
        return np.array([np.sin(np.pi * x) * np.cos(np.pi * y), -np.cos(np.pi * x) * np.sin(np.pi * y)])

    rng, width = np.random.default_rng(0), side / 19
    (x, y), (a, b) = np.meshgrid(*[np.linspace(0, width, side)] * 2), rng.uniform(0, width, (2, 1000))
    read = np.where(rng.random(x.shape) < spurious, rng.uniform(-5, 5, (2, side, side)), rng.normal(flow(x, y), 0.02))
    read[:, np.hypot(x - width / 2, y - width / 3) < width / 12] = np.nan
    a, b = np.array([a, b])[:, np.hypot(a - width / 2, b - width / 3) > width / 12]
    solution = ng.fit({"u": ng.Data(read[0], x=x, y=y), "v": ng.Data(read[1], x=x, y=y)}, "u_x + v_y = 0")
    found = solution.predict(["u", "v"], x=a, y=b)
    return scores(found.mean, found.std, flow(a, b))


def sized(signal, count, cost, **cells):
    error, held = cost.result
    memory = f"{cost.peak / 1e3:.2f} GB"
    return row(signal=signal, readings=count, error=number(error, 3), held=percent(held), memory=memory, **cells)


def run(quick):
    count = 150 if quick else 2000
    for signal in [smooth] if quick else [smooth, rough, seasonal, hills, terrain]:
        cost, (theirs, (other, _)) = (
            isolated(by_numgp, signal, count),
            timed(partial(by_scikit_learn, signal, count), 1),
        )
        yield sized(
            signal.__name__, count, cost, **race(cost.seconds, "scikit-learn", theirs), its_error=number(other, 3)
        )
    if quick:
        return
    for signal in [smooth, rough, seasonal, hills, terrain]:
        count = 10**5 if signal in (hills, terrain) else 10**6
        small, large = (isolated(by_numgp, signal, each) for each in (count // 10, count))
        yield sized(signal.__name__, count, large, **race(large.seconds, "a tenth of them", small.seconds))
    clean, cost = (isolated(vortices, 226, spurious) for spurious in (0, 0.02))
    cells = race(cost.seconds, "the same with none spurious", clean.seconds)
    yield sized("vortices, 2% spurious", "50,000 vectors", cost, **cells, its_error=number(clean.result[0], 3))


if __name__ == "__main__":
    main(run)
