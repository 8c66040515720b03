"""Measured data under default settings: soil, a rod, a pumping test and a scratch assay, beside least squares."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import make_interp_spline
from scipy.optimize import least_squares

import numgp as ng
from benchmarks.cases import DATA, rod
from benchmarks.harness import main, percent, race, row, seconds_text, timed
from benchmarks.learning import held
from benchmarks.peers import lsoda

DEPTHS = np.array([5, 10, 20, 30, 40, 50, 60, 80, 100.0])
FLUXES = {"Fisher": "D*c_x", "porous": "D*c/K*c_x"}
# Those of the peer in inference.py.
CELLS, TOLERANCE = 100, 1e-5


def rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


def against(seconds, peer):
    return race(seconds, "least squares", timed(peer, 1)[0])


def rod_least_squares(x, t, table, used, start):
    """Of u_t = a u_xx - m u between the outer columns, in the logarithms of a and, if it has a start, of m."""
    nodes, width = np.linspace(x[0], x[-1], CELLS + 1, retstep=True)
    table = pd.DataFrame(table).interpolate(limit_direction="both").to_numpy()
    left, right, first = table[:, 0].copy(), table[:, -1].copy(), np.interp(nodes[1:-1], x, table[0])

    def residuals(logs):
        a, m = np.append(np.exp(logs), 0)[:2]

        def rate(u, time):
            whole = np.concatenate([[np.interp(time, t, left)], u, [np.interp(time, t, right)]])
            return a * np.diff(whole, 2) / width**2 - m * u

        states = lsoda(rate, first, t[1:], 1, TOLERANCE)
        return (make_interp_spline(nodes[1:-1], states, axis=1)(x[used]) - table[1:, used]).ravel()

    return least_squares(residuals, np.log(start), diff_step=1e-3)


def soil(withheld, hours=None):
    """The errors at the sensor of this index, of the solution and of its neighbours; the time; and the peer."""
    frame = pd.read_csv(DATA / "soil.csv", parse_dates=["time"])[:hours]
    t, table = (frame.time - frame.time[0]).dt.total_seconds().to_numpy() / 3600, frame.iloc[:, 1:].to_numpy()
    used = [index for index in range(1, DEPTHS.size - 1) if index != withheld]
    params = {"a": stats.loguniform(1, 100), "top": ng.Data(table[:, 0], t=t), "bottom": ng.Data(table[:, -1], t=t)}
    sides = {"z-": "T = top", "z+": "T = bottom"}
    problem = ng.Problem("T_t = a*T_zz", domain={"z": (5, 100), "t": (0, t[-1])}, boundary=sides, params=params)
    start, read = {"T": ng.Data(table[0], z=DEPTHS)}, {"T": ng.Data(table[:, used], t=t[:, None], z=DEPTHS[used])}
    seconds, solution = timed(lambda: ng.solve(problem, start, observations=read, progress=False), 1)
    found, (above, own, below) = solution.predict("T", z=DEPTHS[withheld], t=t, noise=True), table.T[withheld - 1 :][:3]
    share = np.interp(DEPTHS[withheld], DEPTHS[[withheld - 1, withheld + 1]], [0, 1])
    return {
        "error": rms(found.mean - own),
        "interpolated": rms(above + share * (below - above) - own),
        "held": held(found, own),
        "seconds": seconds,
        "peer": lambda: rod_least_squares(DEPTHS, t, table, used, [10]),
    }


def soil_rows(quick):
    for index in range(3, 4) if quick else range(1, DEPTHS.size - 1):
        found = soil(index, 48 if quick else None)
        cells = against(found["seconds"], found["peer"]) if index == 3 else {"time": seconds_text(found["seconds"])}
        errors = {"error": f"{found['error']:.2g} °C", "interpolation": f"{found['interpolated']:.2g} °C"}
        yield row(withheld=f"Soil at {DEPTHS[index]:g} cm", **errors, held=percent(found["held"]), **cells)


def rod_rows(index, quick):
    case = rod(alpha=stats.uniform(3e-5, 9e-5), m=stats.uniform(0, 0.2), rows=100 if quick else None)
    seconds, solution = timed(lambda: case.solve(observations=case.observations(withheld=index)), 1)
    found, own = solution.predict("u", t=case.t, x=case.x[index], noise=True), case.temperatures[:, index]
    used, between = [other for other in range(1, 5) if other != index], case.temperatures[:, [index - 1, index + 1]]
    errors = {"error": f"{rms(found.mean - own):.2g} °C", "interpolation": f"{rms(between.mean(axis=1) - own):.2g} °C"}
    cells = against(seconds, lambda: rod_least_squares(case.x, case.t, case.temperatures, used, [7e-5, 0.1]))
    yield row(withheld=f"Rod at {10 * index} mm", **errors, held=percent(held(found, own)), **cells)


def pumping():
    """The solution from the first hour, and the later readings."""
    frame = pd.read_csv(DATA / "pumping.csv")
    early, params = frame[frame.t_min <= 60], {"T": stats.loguniform(10, 1e4), "S": stats.loguniform(1e-6, 1e-2)}
    sides, domain = {"r-": "-2*pi*r*T*s_r = 788", "r+": "s = 0"}, {"r": (0.2, 1e4), "t": (0, frame.t_min.max() / 1440)}
    problem = ng.Problem("S*s_t = T*(s_rr + s_r/r)", domain=domain, boundary=sides, params=params)
    read = {"s": ng.Data(early.drawdown_m, r=early.r_m, t=early.t_min / 1440)}
    return ng.solve(problem, {"s": 0}, observations=read, progress=False), frame[frame.t_min > 60]


def plates():
    """For each number of seeded cells, the densities by hour and place."""
    frame = pd.read_csv(DATA / "scratch.csv")
    return [part.pivot(index="t_h", columns="x_um", values="cells_per_um2") for _, part in frame.groupby("seeded")]


def scratch(flux):
    params = {"D": stats.uniform(0, 1e4), "r": stats.uniform(0, 0.2), "K": stats.uniform(5e-4, 6.5e-3)}
    equations, domain = [f"c_t = diff({flux}, x) + r*c*(1 - c/K)", "c >= 0"], {"x": (0, 1900), "t": (0, 48)}
    problem, experiments = ng.Problem(equations, domain=domain, boundary={"x": "c_x = 0"}, params=params), []
    for plate in plates():
        x, t, table = plate.columns.to_numpy(), plate.index.to_numpy(), plate.to_numpy()
        read = {"c": ng.Data(table[1:-1], x=x, t=t[1:-1, None])}
        experiments.append(ng.Experiment(problem, {"c": ng.Data(table[0], x=x)}, observations=read))
    return ng.solve(experiments, progress=False)


def scratch_least_squares(is_porous):
    width, each = 1900 / CELLS, [(plate.columns.to_numpy(), plate.to_numpy()) for plate in plates()]
    centres = width * (np.arange(CELLS) + 0.5)

    def residuals(logs):
        diffusivity, growth, capacity = np.exp(logs)

        def rate(c, time):
            flux = diffusivity * np.diff(c) * ((c[1:] + c[:-1]) / 2 if is_porous else 1)
            return np.diff(flux, prepend=0, append=0) / width**2 + growth * c * (1 - c)

        runs = (lsoda(rate, np.interp(centres, x, c[0] / capacity), [12, 24, 36], 1, TOLERANCE) for x, c in each)
        pairs = zip(runs, each, strict=True)
        return 1e3 * np.ravel([capacity * make_interp_spline(centres, u, axis=1)(x) - c[1:4] for u, (x, c) in pairs])

    return least_squares(residuals, np.log([5e3, 0.1, 3.75e-3]), diff_step=1e-3)


def scratch_rows(name):
    seconds, solutions = timed(lambda: scratch(FLUXES[name]), 1)
    pairs = zip(solutions, plates(), strict=True)
    found = [(item.predict("c", x=plate.columns, t=48, noise=True), plate.loc[48]) for item, plate in pairs]
    error = f"{rms([each.mean - read for each, read in found]):.2g} cells/µm²"
    cells = against(seconds, lambda: scratch_least_squares(name == "porous"))
    share = percent(np.mean([held(*pair) for pair in found]))
    yield row(withheld=f"Scratch assay at hour 48, {name} diffusion", error=error, held=share, **cells)


def run(quick):
    yield from soil_rows(quick)
    for index in (2, 3):
        yield from rod_rows(index, quick)
    seconds, (solution, later) = timed(pumping, 1)
    found = solution.predict("s", r=later.r_m, t=later.t_min / 1440, noise=True)
    error, share = f"{rms(found.mean - later.drawdown_m):.2g} m", percent(held(found, later.drawdown_m))
    yield row(withheld="Pumping test after one hour", error=error, held=share, time=seconds_text(seconds))
    for name in FLUXES:
        yield from scratch_rows(name)


if __name__ == "__main__":
    main(run)
