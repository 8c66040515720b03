"""A motorway with a metered on-ramp and a lane drop. A detector gives the drop's capacity, and so the travel time."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import numgp as ng

START, ROUTE = {"main": 28, "ramp": 10, "merged": 34, "narrow": 34}, ["main", "merged", "narrow"]
FLOW, SEEN = "min(100*merged, 20*(360 - merged))", 0.4


def motorway(capacity, rush):
    """In km and hours. The ramp's signal is green for 40 s in each minute."""
    three_lanes = "min(100*rho, 20*(360 - rho))"
    return ng.RoadNetwork(
        roads={"main": 3.0, "ramp": 0.8, "merged": 1.2, "narrow": 2.0},
        junctions=[
            ng.Junction(["main", "ramp"], "merged", priority=[3, 1], green={"ramp": "mod(60*t, 1) < 2/3"}),
            ng.Junction("merged", "narrow"),
        ],
        flux={
            "main": three_lanes,
            "ramp": "min(60*rho, 20*(120 - rho))",
            "merged": three_lanes,
            "narrow": "min(100*rho, capacity, 20*(260 - rho))",
        },
        inflow={"main": "24 + rush*exp(-((t - 0.35)/0.22)**2)", "ramp": 10},
        params={"capacity": capacity, "rush": rush},
    )


def main(folder=Path("movies"), quick=False):
    end, options = (0.6, {"points": 6}) if quick else (1.0, {})
    truth = ng.solve(motorway(3550, 15), START, t_end=end, **options)
    minutes = np.arange(1, 60 * SEEN + 1) / 60
    flows = np.random.default_rng(0).normal(truth.predict(FLOW, x=1.0, t=minutes).mean, 150)

    uncertain = motorway(stats.norm(3800, 250), stats.norm(14, 1))
    before = ng.solve(uncertain, START, t_end=end, **options)
    after = ng.solve(uncertain, START, t_end=end, observations={FLOW: ng.Data(flows, x=1.0, t=minutes)}, **options)
    print(after)

    departures, (figure, ax) = np.linspace(0, 0.1 if quick else 0.75, 46), plt.subplots(layout="constrained")
    for solution, colour, label in ((before, "0.6", "from the priors"), (after, "C0", "with the detector")):
        trip = solution.travel_time(ROUTE, t=departures)
        ax.fill_between(60 * departures, *(60 * np.array(trip.interval())), color=colour, alpha=0.3, linewidth=0)
        ax.plot(60 * departures, 60 * trip.mean, color=colour, label=f"{label}, and the 95% band")
    ax.plot(60 * departures, 60 * truth.travel_time(ROUTE, t=departures).mean, "k--", label="truth")
    ax.axvline(60 * SEEN, color="k", linewidth=0.6, label="the last reading")
    capacity = after.params["capacity"]
    title = f"The capacity is {capacity.mean:.0f} ± {capacity.std:.0f} cars an hour, and in truth 3550"
    ax.set(xlabel="departure (min)", ylabel="travel time over 6.2 km (min)", title=title)
    ax.legend(loc="upper left")

    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "motorway.png", dpi=100)
    after.animate(folder / "motorway.gif", frames=2 if quick else 44, fps=8)


if __name__ == "__main__":
    main()
