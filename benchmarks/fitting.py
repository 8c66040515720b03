"""`fit` with default settings on public measured data, beside the best of three peers, and its forecasts."""

import warnings

import numpy as np
from scipy import interpolate
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import numgp as ng
from benchmarks.harness import main, number, percent, row
from benchmarks.public_data import SETS, DataSet

TRAINED = 700  # readings on which scikit-learn trains its kernel. It then conditions on all.
WITHHELD, FOLDS, CUT_OFFS = 1000, 5, (0.6, 0.7, 0.8, 0.9, 1.0)


def by_numgp(data, x, y, places):
    """The mean of new readings, and their std."""
    fields, axes = "uv"[: y.shape[1]], "xy"[: x.shape[1]]
    readings = {
        name: ng.Data(values, **dict(zip(axes, x.T, strict=True))) for name, values in zip(fields, y.T, strict=True)
    }
    box = {axis: (line.min(), line.max()) for axis, line in zip(axes, np.vstack([x, places]).T, strict=True)}
    solution = ng.fit(readings, data.constraints and ng.Problem(data.constraints, domain=box))
    found = solution.predict(list(fields), noise=True, **dict(zip(axes, places.T, strict=True)))
    return found.mean.T, found.std.T


def by_scikit_learn(data, x, y, places):
    """A smooth and a rough term, and the known season, as a careful user would write them."""
    width = np.ptp(x, axis=0)
    kernel = (
        1 * kernels.RBF(width / 3) + 0.3 * kernels.Matern(width / 30, nu=1.5) + kernels.WhiteKernel(0.02, (1e-9, 10))
    )
    if data.period:
        kernel += 0.3 * kernels.ExpSineSquared(1, data.period, periodicity_bounds="fixed") * kernels.RBF(width)
    # Half of the readings are scattered and half lie together, so that both scales are seen.
    near = np.argsort(np.sum(((x - np.median(x, axis=0)) / width) ** 2, axis=1))
    some = np.union1d(near[: TRAINED // 2], np.random.default_rng(0).permutation(near[TRAINED // 2 :])[: TRAINED // 2])
    mean, std = y.mean(axis=0), y.std(axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        kernel = GaussianProcessRegressor(kernel).fit(x[some], ((y - mean) / std)[some].squeeze()).kernel_
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(x, ((y - mean) / std).squeeze())
    return mean + std * process.predict(places).reshape(len(places), -1)


def averaged(x, y):
    """The distinct places, the mean reading at each, and how many there are."""
    places, which, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    return places, np.transpose([np.bincount(which.ravel(), values) / counts for values in y.T]), counts


def by_spline(_, x, y, places):
    """A smoothing spline by generalised cross-validation, or a thin-plate one by a fifth of the readings."""
    x, y, counts = averaged(x, y)
    if x.shape[1] == 1:
        unit = np.median(np.diff(x[:, 0]))
        return interpolate.make_smoothing_spline(x[:, 0] / unit, y[:, 0], counts)(places / unit)
    unit, is_out = np.ptp(x, axis=0).max() / np.sqrt(len(x)), np.random.default_rng(0).random(len(x)) < 0.2

    def spline(rows, smoothing):
        return interpolate.RBFInterpolator(x[rows] / unit, y[rows], smoothing=smoothing)

    best = min((1e-3, 0.03, 0.3, 3, 30), key=lambda each: rms(spline(~is_out, each)(x[is_out] / unit) - y[is_out]))
    return spline(slice(None), best)(places / unit)


def by_lines(_, x, y, places):
    x, y, _ = averaged(x, y)
    if x.shape[1] == 1:
        return np.interp(places, x[:, 0], y[:, 0])
    inside, nearest = (interpolate.griddata(x, y, places, method) for method in ("linear", "nearest"))
    return np.where(np.isnan(inside), nearest, inside)


PEERS = {"scikit-learn": by_scikit_learn, "spline": by_spline, "lines": by_lines}


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def splits(data, count):
    """Rows to fit and to withhold: five folds of a small set, or one split of a large one."""
    order = np.random.default_rng(0).permutation(count)
    if count <= 400:
        return [(np.setdiff1d(order, fold), fold) for fold in np.array_split(order, FOLDS)]
    withheld = min(WITHHELD, count // 4)
    return [(order[withheld:][: data.kept], order[:withheld])]


def between(data):
    """numgp's error, each peer's, and the share that numgp's band holds."""
    x, y = data.read()
    parts = splits(data, len(x))
    truth = np.vstack([y[out] for _, out in parts])
    mean, std = np.hstack([by_numgp(data, x[rows], y[rows], x[out]) for rows, out in parts])
    peers = {
        name: rms(np.vstack([peer(data, x[rows], y[rows], x[out]) for rows, out in parts]) - truth)
        for name, peer in PEERS.items()
    }
    return rms(mean - truth), peers, np.mean(np.abs(mean - truth) <= 1.96 * std)


def beyond(data):
    """Over the cut-offs: the error, that of repeating the last period, and the share that the band holds."""
    x, y = data.read()
    t, found = x[:, 0], []
    for share in CUT_OFFS:
        end = t.min() + share * (np.ptp(t) - data.horizon)
        past, future = t <= end, (t > end) & (t <= end + data.horizon)
        mean, std = by_numgp(data, x[past], y[past], x[future])
        repeated = np.interp(end - (end - x[future]) % data.period, t[past], y[past, 0])
        found.append([mean - y[future], repeated - y[future], np.abs(mean - y[future]) <= 1.96 * std])
    errors, repeats, held = np.hstack(found)
    return rms(errors), rms(repeats), held.mean()


def made_up():
    rng = np.random.default_rng(0)
    t = np.arange(60.0)[:, None]
    return t, rng.normal(np.sin(t) + t / 20, 0.1)


def data_sets(quick):
    return [DataSet("a made-up series", made_up, 2 * np.pi, 5)] if quick else SETS


def run(quick):
    ratios, shares = [], []
    for data in data_sets(quick):
        error, peers, held = between(data)
        best = min(peers, key=peers.get)
        ratios.append(error / peers[best])
        shares.append(held)
        errors = {"error": number(error, 3), "best_peer": best, "its_error": number(peers[best], 3)}
        yield row(data=data.name, **errors, ratio=f"{ratios[-1]:.2f}", held=percent(held))
    yield row(data="**median ratio, and mean share**", ratio=f"{np.median(ratios):.2f}", held=percent(np.mean(shares)))


if __name__ == "__main__":
    main(run)
