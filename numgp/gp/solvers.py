"""The posterior given any number of rows: dense, of low rank, or in patches."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import lsqr
from scipy.spatial import KDTree

from numgp.arrays import Array
from numgp.gp.blends import Patchwork
from numgp.gp.mixture import Mixture, Regressed
from numgp.gp.sites import in_unit_box
from numgp.gp.training import cholesky, jittered, whiten
from numgp.threads import in_parallel

DENSE_ROWS = 1500
"""So many are factorised in a tenth of a second."""

_PROBES = 5  # rows at which the choices below are tried
_MOST_RANK, _MOST_PRODUCTS = 4000, 7e11  # The rank, and the rows times its square: each then takes seconds.
_UNSEEN = 3e-3  # of a row's noise: a variance that inducing rows may miss. The band's is about a tenth of that noise.
_FULL = 0.7  # If a sample needs more than this share of its rows, it may not tell the others.
_NEAR = 2 ** np.arange(5, 11)  # numbers of neighbours to choose from
_ENOUGH = 1.1  # the ratio of variances, or 5% in the band, that is not worth twice the neighbours
_ENTRIES = 4e8  # of the covariances of all patches, which take seconds to make
_SEAM = 0.2  # of a patch's width, to either side of its edge
_FAR = 8  # rows from each of the ever thinner samples, which carry the long scales


def choose_solver(whole: Mixture) -> Regressed:
    """The quickest solver that is exact, or else patches."""
    if len(whole.values) <= DENSE_ROWS:
        return whole
    return _of_low_rank(whole) or _with_levels(patchwork(whole, _neighbours(whole)))


def for_forecasts(whole: Mixture) -> Mixture | Patchwork:
    """A solver for `marginals` at the readings. Beside their noise, it matters little if it leaves some out."""
    return whole if len(whole.values) <= DENSE_ROWS / 2 else patchwork(whole, _NEAR[0] * len(whole.sites.terms), False)


def _of_low_rank(whole: Mixture) -> Mixture | None:
    """The posterior through inducing rows u, if few of them tell all others to well within their noise.

    With cov(u) = L Lᵀ, the whitened rows are Φᵀ L⁻¹ u + noise, and what u misses of each is added to its noise. With
    Φ Φᵀ = R Rᵀ, the rows Rᵀ L⁻¹ u = R⁻¹ Φ y + standard noise are sufficient statistics.
    """
    sites, (noise,), kernel = whole.sites, whole.noise_variances, whole.kernel.with_parameters(whole.thetas[0])
    count, prior = len(sites), sites.variances(kernel)
    most, tolerance = int(min(_MOST_RANK, count / 4, math.sqrt(_MOST_PRODUCTS / count))), _UNSEEN * np.median(noise)
    order, size, pool = np.random.default_rng(0).permutation(count), 256, int(most / _FULL)
    if not noise.all() or tolerance < 1e-11 * prior.max():  # Rounding would hide it.
        return None
    # First, cheaply, whether as many rows as can be afforded could tell a few others at all.
    exact = replace(whole, noise_variances=np.zeros((1, count))).select(order[:pool])
    if np.median([_variances(exact, probe, 96, 96)[-1] for probe in range(_PROBES)]) > tolerance:
        return None
    while True:
        (cov,) = sites.select(order[:size]).covariances(kernel, whole.thetas)
        lower, pivots, rank, _ = lapack.dpstrf(cov.T, tol=tolerance, lower=True, overwrite_a=True)
        if rank > most or (rank > _FULL * size and size >= pool):
            return None
        if rank <= _FULL * size:
            break
        size = min(2 * size, pool)
    inducing, lower = sites.select(order[pivots[:rank] - 1]), np.asfortranarray(np.tril(lower[:rank, :rank]))
    inverse = np.asfortranarray(whiten(lower, np.eye(rank)))

    def sums(rows: Array) -> tuple[Array, Array, Array]:
        features = blas.dtrmm(
            1.0, inverse, inducing.covariances(kernel, whole.thetas, sites.select(rows))[0].T, lower=1
        )
        missed = np.maximum(prior[rows] - np.einsum("ip,ip->p", features, features), 0)
        features /= (std := np.sqrt(noise[rows] + missed))
        return features @ features.T, features @ (whole.values[rows] / std), missed > noise[rows]

    normal, moment, missed = np.zeros((rank, rank)), np.zeros(rank), list[Array]()
    for part in in_parallel(
        [partial(sums, rows) for rows in np.array_split(np.arange(count), count * rank // 4e6 + 1)]
    ):
        normal, moment, missed = normal + part[0], moment + part[1], [*missed, part[2]]
    # Rows that the sample did not reach, as where readings are sparse, are kept as they are.
    if len(apart := np.flatnonzero(np.concatenate(missed))) > most / 2:
        return None
    if len(apart):
        own = sums(apart)
        normal, moment = normal - own[0], moment - own[1]
    root = cholesky(normal + 1e-13 * normal.max() * np.eye(rank))
    mix = (
        sparse.block_diag([root.T @ inverse, sparse.eye_array(len(apart))]).toarray()
        if len(apart)
        else root.T @ inverse
    )
    values, noises = np.append(whiten(root, moment), whole.values[apart]), np.append(np.ones(rank), noise[apart])
    rows = np.append(order[pivots[:rank] - 1], apart)
    return replace(whole, sites=sites.select(rows), values=values, noise_variances=noises[None], mix=mix)


def _variances(whole: Mixture, row: int, near: int, far: int = 0) -> Array:
    """The variance of a row without its noise, given the nearest 1, 2, ... others, and then `far` more."""
    unit = _metric(whole)
    distances = np.sum(((whole.sites.points - whole.sites.points[row]) / unit) ** 2, axis=1)
    distances[row] = np.inf
    order = np.argsort(distances)[:-1]
    rows = np.concatenate([order[:near], order[near :: len(order) // far + 1] if far else order[:0], [row]])
    (cov,) = whole.sites.select(rows).covariances(whole.kernel, whole.thetas)
    own = cov[-1].copy()
    np.fill_diagonal(cov, cov.diagonal() + jittered(whole.noise_variances[0, rows], cov.diagonal()))
    return own[-1] - np.cumsum(whiten(cholesky(cov[:-1, :-1]), own[:-1]) ** 2)


def _neighbours(whole: Mixture) -> int:
    """How many neighbours tell a place almost as well as far more do."""
    near = _NEAR[len(whole.values) / 2 > _NEAR]
    probes = np.random.default_rng(0).integers(len(whole.values), size=_PROBES)
    variances = np.array([_variances(whole, probe, near[-1])[near - 1] for probe in probes])
    floor = 1e-10 * whole.prior_variance(whole.sites.points[:1])
    return int(near[np.argmax(np.median((variances + floor) / (variances[:, -1:] + floor), axis=0) <= _ENOUGH)])


def _metric(whole: Mixture) -> Array:
    """A unit for each axis, in which the function is equally steep along all. Failing a slope, the box's width."""
    kernel, box = whole.kernel.with_parameters(whole.thetas[0]), whole.box
    if len(box) == 1 or kernel.smoothness < 1:
        return np.ptp(box, axis=1)
    slopes = [kernel.diagonal(box.mean(axis=1)[None], by, by).item() for by in map(tuple, np.eye(len(box), dtype=int))]
    return np.maximum(slopes, 1e-300) ** -0.5


def patchwork(whole: Mixture, near: int, blended: bool = True) -> Patchwork:
    """Patches in which each place has about so many of its nearest rows, as far as `_ENTRIES` allow.

    A patch with places that are far from any reading, as in a gap or beyond an end, gets as many rows as a dense
    solver.
    """
    unit, (count, axes) = _metric(whole), whole.sites.points.shape
    x, widen = whole.sites.points / unit, 1 + 2 * _SEAM * blended
    while True:
        core = int(np.clip(near, 128, 256 if axes == 1 else 128))
        size = int((widen * core ** (1 / axes) + near ** (1 / axes)) ** axes)
        if near <= _NEAR[0] or (size <= DENSE_ROWS and count / core * size**2 <= _ENTRIES):
            break
        near //= 2
    edges, seams = _cells(x, core)
    hull = np.column_stack([x.min(axis=0), x.max(axis=0)])
    reach = np.clip(edges + blended * seams * [-1, 1], hull[:, :1], hull[:, 1:])
    middles, halves = reach.mean(axis=2), np.ptp(reach, axis=2) / 2
    shuffled, tree = np.random.default_rng(0).permutation(count), KDTree(x)
    samples = [
        (some := shuffled[: count // 4**k], KDTree(x[some])) for k in range(1, int(math.log(count / _FAR, 4)) + 1)
    ]

    def rows_of(numbers: Array, size: int, far: int) -> list[Array]:
        """The nearest rows to each patch's box, and to its middle in each sample."""
        around = tree.query(middles[numbers], min(size * min(axes, 2) * 5 // 4, count))[1]
        beyond = (np.abs(x[around] - middles[numbers, None]) - halves[numbers, None]).clip(0)
        nearest = np.take_along_axis(around, np.argsort(np.sum(beyond**2, axis=2), axis=1, kind="stable")[:, :size], 1)
        thin = [rows[own.query(middles[numbers], min(far, len(rows)))[1]] for rows, own in samples]
        return [np.unique(each) for each in np.hstack([nearest, *thin])]

    rows = rows_of(np.arange(len(edges)), size, _FAR)
    if blended:
        # How far from a reading the places of each patch are, against how far its rows reach past its middle.
        spots = np.random.default_rng(0).uniform(-1, 1, (16, axes))
        voids = tree.query(middles[:, None] + halves[:, None] * spots)[0].max(axis=1) / halves.min(axis=1).clip(1e-300)
        voids = np.where(np.isinf(edges).any(axis=(1, 2)) & (axes == 1), np.inf, voids)
        numbers = np.argsort(-voids)[: min(np.count_nonzero(voids > 0.4), int(_ENTRIES / DENSE_ROWS**2))]
        larger = (
            rows_of(numbers, max(size, DENSE_ROWS // 2), DENSE_ROWS // len(samples) * 2 // 3) if len(numbers) else []
        )
        for number, own in zip(numbers, larger, strict=True):
            rows[number] = own
    starts = np.cumsum([0, *map(len, rows)])
    return Patchwork(whole, edges * unit[:, None], seams * unit[:, None], np.concatenate(rows), starts)


def _cells(x: Array, most: int) -> tuple[Array, Array]:
    """Boxes (cells, d, 2) that fill all space and hold so many points at most, and the half width of each side's seam.

    A box is cut at the median of its widest axis. The seam along a cut suits the narrowest box that touches it.
    """

    def cut(points: Array, box: Array) -> tuple[Array, Array, Array]:
        """Also the extent of each cell, within that of all points."""
        widths = np.ptp(points, axis=0) * (1 + 1e-3 * np.arange(len(box)))
        if len(points) <= most or not widths.any():
            return box[None], np.ones((1, *box.shape)), np.ptp(np.clip(box, low[:, None], high[:, None]), axis=1)[None]
        axis = int(np.argmax(widths))
        line, counts = np.unique(points[:, axis], return_counts=True)
        last = np.argmin(np.abs(np.cumsum(counts[:-1]) - len(points) / 2))
        place, boxes = line[last : last + 2].mean(), np.array([box, box])
        boxes[0, axis, 1] = boxes[1, axis, 0] = place
        halves = (
            cut(points[points[:, axis] <= line[last]], boxes[0]),
            cut(points[points[:, axis] > line[last]], boxes[1]),
        )
        edges, seams, extents = map(np.concatenate, zip(*halves, strict=True))
        touch = edges[:, axis] == place
        seams[:, axis][touch] = _SEAM * extents[touch.any(axis=1), axis].min()
        return edges, seams, extents

    low, high = x.min(axis=0), x.max(axis=0)
    return cut(x, np.tile([-np.inf, np.inf], (x.shape[1], 1)))[:2]


def _with_levels(patches: Patchwork) -> Patchwork:
    """If only derivatives are read, with the constants that make neighbours agree best along their common sides."""
    plain, box = (0,) * len(patches.box), patches.box
    if plain in patches.whole.sites.terms:
        return patches
    edges, pairs, places = np.clip(patches.edges, box[:, :1], box[:, 1:]), [], []
    spots = in_unit_box(np.random.default_rng(0).permuted(np.tile(np.arange(4.0), (len(box), 1)), axis=1).T)
    for number, own in enumerate(edges):
        low, high = np.maximum(own[:, 0], edges[..., 0]), np.minimum(own[:, 1], edges[..., 1])
        for other in np.flatnonzero(np.all(low <= high, axis=1) & (np.arange(len(edges)) > number)):
            pairs.append((number, other))
            places.append(low[other] + (high - low)[other] * spots)
    ends, x, differences = np.array(pairs), np.array(places), np.zeros((len(pairs), 2))

    def fill(number: int) -> None:
        rows, sides = np.nonzero(ends == number)
        means = patches.patch(number).mean(x[rows].reshape(-1, len(box)), plain)
        differences[rows, sides] = means.reshape(len(rows), -1).mean(axis=1)

    list(in_parallel([partial(fill, number) for number in range(len(edges))]))
    graph = sparse.csr_array((np.tile([1.0, -1.0], len(ends)), ends.ravel(), 2 * np.arange(len(ends) + 1)))
    return replace(patches, levels=lsqr(graph, np.diff(differences)[:, 0], atol=1e-12, btol=1e-12)[0])
