"""The band of a road network against Monte Carlo on a plain NumPy Godunov scheme."""

from functools import partial

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.stats import qmc

import numgp as ng
from benchmarks.harness import timed
from benchmarks.monte_carlo import cheapest, std_error

SPLIT = np.array([[0.4, 0.3], [0.6, 0.7]])
INFLOW = np.array([0.3, 0.4])
STARTS = (
    lambda x: 0.3 + 0.1 * np.sin(2 * np.pi * x),
    lambda x: 0.4 + 0.1 * np.sin(np.pi * x),
    lambda x: np.full_like(x, 0.2),
    lambda x: 0.8 - 0.3 * x,
)


def godunov(start, t_end=1.0):
    """The 2 × 2 junction by Godunov's first-order scheme, from densities of shape (..., 4, cells). Shares no code with
    numgp.

    Road a loads exit c more than b does, and b loads d more. So the best flux out of a is at one of a few corners.
    """
    density, cells = start.copy(), start.shape[-1]
    steps = int(np.ceil(t_end * cells / 0.9))
    flux = np.empty((*start.shape[:-1], cells + 1))
    offered, (ac, bc, ad, bd) = INFLOW * (1 - INFLOW), SPLIT.ravel()
    for _ in range(steps):
        free, congested = np.minimum(density, 0.5), np.maximum(density, 0.5)
        demand, supply = free * (1 - free), congested * (1 - congested)
        flux[..., 1:-1] = np.minimum(demand[..., :-1], supply[..., 1:])
        flux[..., :2, 0], flux[..., 2:, -1] = np.minimum(offered, supply[..., :2, 0]), demand[..., 2:, -1]
        a, b, c, d = demand[..., 0, -1], demand[..., 1, -1], supply[..., 2, 0], supply[..., 3, 0]
        corner = np.maximum((c - bc * b) / ac, (c * bd - d * bc) / (ac * bd - ad * bc))
        from_a = np.maximum(np.minimum(np.minimum(a, corner), np.minimum(c / ac, d / ad)), 0)
        from_b = np.minimum(b, np.minimum((c - ac * from_a) / bc, (d - ad * from_a) / bd))
        flux[..., 0, -1], flux[..., 1, -1] = from_a, from_b
        flux[..., 2, 0], flux[..., 3, 0] = ac * from_a + bc * from_b, ad * from_a + bd * from_b
        density -= t_end / steps * cells * (flux[..., 1:] - flux[..., :-1])
    return density


def noisy_network(roads, seed=0):
    """A chain of 2 × 2 junctions, each fed by the exits of the last, with 20 readings a road."""
    names, rng = [f"r{index}" for index in range(roads)], np.random.default_rng(seed)
    junctions = [ng.Junction(names[k : k + 2], names[k + 2 : k + 4], SPLIT) for k in range(0, roads - 2, 2)]
    network = ng.RoadNetwork(dict.fromkeys(names, 1.0), junctions, dict(zip(names, INFLOW, strict=False)))
    readings = {}
    for index, name in enumerate(names):
        x = qmc.LatinHypercube(1, rng=rng).random(20)[:, 0]
        readings[name] = ng.Data(STARTS[index % 4](x) + rng.normal(0, 0.03, x.size), x=x)
    return network, readings


def against_monte_carlo(solution, members=500, cells=500):
    """The std error of each road, the share of members in its 95% intervals, and the members."""
    x, roads = (np.arange(cells) + 0.5) / cells, list(solution.fields)
    starts = solution.predict(roads, t=0, x=x).sample(members, rng=1)
    ends = np.concatenate([godunov(batch) for batch in np.array_split(starts, max(1, members // 8))])
    prediction = solution.predict(roads, t=1, x=x)
    lower, upper = prediction.interval(0.95)
    held = (lower - 1e-9 <= ends) & (ends <= upper + 1e-9)
    return _std_error(prediction.std, ends), held.mean(axis=(0, 2)), ends


def band(roads, x, seed=0):
    """The whole job: from the readings to the band on every road at the end."""
    solution = ng.solve(*noisy_network(roads, seed), t_end=1)
    prediction = solution.predict(list(solution.fields), t=1, x=x)
    return solution, prediction.mean, prediction.std, prediction.interval()


def _std_error(std, members):
    return np.linalg.norm(std - members.std(axis=0), axis=1) / np.linalg.norm(members.std(axis=0), axis=1)


def junction(seed, members, target):
    """A study of `bands`. The reference has twice as many other members, on 500 cells.

    A solution's own draws of its start repeat its ensemble, so fresh ones come from the same regression by `fit`.
    """
    x = (np.arange(500) + 0.5) / 500
    seconds, (_, _, std, _) = timed(lambda: band(4, x, seed), 2)
    fits = [ng.fit({"rho": data}).predict("rho", x=x) for data in noisy_network(4, seed)[1].values()]
    starts = np.stack([each.sample(3 * members, rng=road) for road, each in enumerate(fits)], axis=1).clip(0, 1)
    draws, same = np.split(starts, [members])

    def peer(starts, cells):
        coarse = starts.reshape(len(starts), 4, cells, -1).mean(axis=-1)
        ends = np.concatenate([godunov(batch) for batch in np.array_split(coarse, max(1, len(coarse) * cells // 4000))])
        return make_interp_spline((np.arange(cells) + 0.5) / cells, ends, k=1, axis=2)(x)

    reference = peer(same, 500)

    def bias(ends):
        return std_error(ends.std(axis=0, ddof=1), reference[:16])

    cells = cheapest(partial(peer, same[:16]), [(50,), (100,), (250,), (500,)], bias, target)
    cost, ends = timed(lambda: peer(draws, *cells), 1)
    return (seconds, std_error(std, reference)), (cost, std_error(ends.std(axis=0, ddof=1), reference))
