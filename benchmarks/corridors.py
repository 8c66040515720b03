"""The band of a corridor with signals over one hour, against Monte Carlo on a batched NumPy Godunov scheme."""

import numpy as np
from scipy import stats

import numgp as ng
from benchmarks.harness import percent, race, row, timed

LENGTH, JAM, WAVE, CYCLE, GREEN, START = 400.0, 0.15, 5.0, 90, 50, 0.016  # metres, cars and seconds
PRIORS = {"v": stats.norm(14, 0.5), "q": stats.norm(0.5, 0.02), "d": stats.norm(0.016, 0.002)}
MEDIANS = {name: prior.median() for name, prior in PRIORS.items()}
X = (np.arange(200) + 0.5) / 200 * LENGTH
MEMBERS, BATCH = 128, 8


def offsets(roads):
    return np.random.default_rng(0).integers(0, CYCLE, roads - 1)


def corridor(roads, params):
    """A chain of roads with a signal between each two. The free speed, the capacity and the demand are parameters."""
    names = [f"r{number}" for number in range(roads)]
    signals = [
        ng.Junction(road, following, green={road: f"mod(t + {offset}, {CYCLE}) < {GREEN}"})
        for road, following, offset in zip(names, names[1:], offsets(roads), strict=False)
    ]
    flux, inflow = f"min(v*rho, q, {WAVE}*({JAM} - rho))", {names[0]: "d*(1 + 0.3*sin(t/600))"}
    return ng.RoadNetwork(dict.fromkeys(names, LENGTH), signals, inflow, flux, params=params)


def at_end(roads, params, seconds, **options):
    network = corridor(roads, params)
    solution = ng.solve(network, dict.fromkeys(network.roads, START), t_end=seconds, keep=[seconds], **options)
    return solution, solution.predict(list(network.roads), t=seconds, x=X)


def band(roads, seconds):
    solution, prediction = at_end(roads, PRIORS, seconds)
    return solution, prediction.mean, prediction.interval()


def godunov(roads, cells, seconds, v, q, d):
    """The densities at X, (members, roads, places), by Godunov's first-order scheme. Shares no code with numgp."""
    v, q, d = (np.reshape(value, (-1, 1)) for value in (v, q, d))
    per_second = int(np.ceil(v.max() * cells / LENGTH))
    density, flux = np.full((len(v), roads * cells), START), np.empty((len(v), roads * cells + 1))
    capacity, shifts = np.minimum(q, v * WAVE * JAM / (v + WAVE)), offsets(roads)
    for second in range(seconds):
        is_green = (second + shifts) % CYCLE < GREEN
        for step in range(per_second):
            flux[:, :1] = v * d * (1 + 0.3 * np.sin((second + (step + 0.5) / per_second) / 600))
            np.multiply(v, density, out=flux[:, 1:])
            np.minimum(flux, capacity, out=flux)
            np.minimum(flux[:, :-1], WAVE * (JAM - density), out=flux[:, :-1])
            flux[:, cells:-1:cells] *= is_green
            density -= cells / LENGTH / per_second * (flux[:, 1:] - flux[:, :-1])
    return density.reshape(len(v), roads, cells)[..., (X / LENGTH * cells).astype(int)]


def equal_runs(solution, seconds, groups):
    """So many random runs have the sampling error of the solution's own, in the mean and the std, on ten roads."""
    own = solution.predict(list(PRIORS)).sample(MEMBERS).T
    random = [prior.rvs(groups * MEMBERS, random_state=k) for k, prior in enumerate(PRIORS.values())]
    runs = np.array([godunov(10, 16, seconds, *part) for part in np.split(np.hstack([own, random]), groups + 1, 1)])
    moments = np.stack([runs.mean(axis=1), runs.std(axis=1)], axis=1)
    scatter = moments[1:].var(axis=0, ddof=1).mean()
    # The error of the reference counts against numgp.
    return round(MEMBERS * scatter / np.mean((moments[0] - moments[1:].mean(axis=0)) ** 2))


def signals(quick):
    roads, seconds = (10, 100) if quick else (50, 3600)
    taken, (solution, *_) = timed(lambda: band(roads, seconds), 1)
    cells = int(solution.summary["points"].split()[0])
    truth = at_end(roads, MEDIANS, seconds, points=(2 if quick else 8) * cells)[1].mean
    error, needed = np.abs(at_end(roads, MEDIANS, seconds, points=cells)[1].mean - truth).mean(), cells
    while np.abs(godunov(roads, round(1.1 * needed), seconds, **MEDIANS)[0] - truth).mean() > error:
        needed = round(1.1 * needed)
    runs = BATCH if quick else equal_runs(solution, seconds, 24)
    draws = np.array([prior.rvs(runs, random_state=k) for k, prior in enumerate(PRIORS.values())])
    batches = np.array_split(draws, runs // BATCH, axis=1)
    peer = timed(lambda: [godunov(roads, needed, seconds, *batch) for batch in batches], 1)[0]
    cells = race(taken, f"{runs:,} Godunov runs on {needed} cells a road", peer)
    result = f"error of one run {percent(error / truth.std())}"
    yield row(problem=f"{roads} roads with signals, for {seconds:,} s", result=result, **cells)


def motorway(params):
    """In km and hours: two lanes with an exit, and then a bottleneck that the rush hour overloads."""
    wide = "min(100*rho, 20*(240 - rho))"
    return ng.RoadNetwork(
        {"main": 3.0, "exit": 0.5, "narrow": 1.5},
        [ng.Junction("main", ["narrow", "exit"], split=[["1 - s"], ["s"]])],
        {"main": "20 + 18*sin(pi*t/0.3)**2"},
        {"main": wide, "narrow": f"min({wide}, q)", "exit": "min(60*rho, 20*(120 - rho))"},
        params={**params, "past_main": wide.replace("rho", "main"), "off": "60*exit"},
    )


def learned(seed, **options):
    """The truth, drawn from the priors, and the solution from a minute's flows at two detectors, with noise."""
    rng, priors = np.random.default_rng(seed), {"s": stats.beta(4, 16), "q": stats.norm(2400, 200)}
    truth = {name: float(prior.rvs(random_state=rng)) for name, prior in priors.items()}
    start, t = {"main": 20, "exit": 5, "narrow": 16}, np.arange(1, 19) / 60
    exact = ng.solve(motorway(truth), start, t_end=0.3, points={"main": 300, "exit": 50, "narrow": 150}, keep=t)
    flows = {
        name: ng.Data(rng.normal(exact.predict(name, x=x, t=t).mean, noise), x=x, t=t)
        for name, x, noise in (("past_main", 2.8, 150), ("off", 0.3, 60))
    }
    return truth, ng.solve(motorway(priors), start, t_end=0.3, observations=flows, **options)


def detectors(quick):
    draws, held, stds = 1 if quick else 20, [], []
    for seed in range(draws):
        truth, solution = learned(seed, **({"points": 8} if quick else {}))
        found = solution.predict(list(truth))
        low, high = found.interval()
        held.append((low <= list(truth.values())) & (list(truth.values()) <= high))
        stds.append(found.std)
    for name, count, std in zip(("turning share", "capacity"), np.sum(held, 0), np.median(stds, 0), strict=True):
        yield row(problem=f"A {name} from two detectors", result=f"held in {count} of {draws} draws, std {std:.2g}")


def run(quick):
    yield from signals(quick)
    yield from detectors(quick)
