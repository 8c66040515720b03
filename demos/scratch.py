"""How cells spread into a scratch: the diffusivity D(c) as an unknown function, and where to look next.

It reads a CSV file with the columns seeded, t_h, x_um and cells_per_um2, if one is named. Otherwise it simulates one.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import uniform

import numgp as ng

X, HOURS = np.arange(25, 1900, 50.0), np.arange(0, 49, 12.0)


def assay(**params):
    equations = ["c_t = diff(D*c_x, x) + r*c*(1 - c/K)", "c >= 0"]
    return ng.Problem(equations, domain={"x": (0, 1900), "t": (0, 48)}, boundary={"x": "c_x = 0"}, params=params)


def simulated(rng, seeded):
    problem = assay(D="200 + 1.5e6*c", r=0.05, K=2e-3)
    truth = ng.solve(problem, {"c": f"{seeded}*(0.55 + 0.45*tanh((abs(x - 950) - 300)/80))"})
    return pd.DataFrame(rng.normal(truth.predict("c", x=X, t=HOURS[:, None]).mean, 3e-5), HOURS, X)


def main(folder=Path("movies"), quick=False, path=None):
    if path:
        parts = pd.read_csv(path).groupby("seeded")
        plates = [part.pivot(index="t_h", columns="x_um", values="cells_per_um2") for _, part in parts]
    else:
        rng = np.random.default_rng(0)
        plates = [simulated(rng, seeded) for seeded in ([1.3e-3] if quick else [6e-4, 9e-4, 1.3e-3])]

    problem, experiments = assay(D="exp(f)", f=ng.Unknown("c"), r=uniform(0, 0.2), K=uniform(5e-4, 6.5e-3)), []
    for plate in plates:
        x, t, c = plate.columns.to_numpy(), plate.index.to_numpy(), plate.to_numpy()
        later = ng.Data(c[1:-1], x=x, t=t[1:-1, None])  # the last hour is withheld
        experiments.append(ng.Experiment(problem, {"c": ng.Data(c[0], x=x)}, observations={"c": later}))
    solution = ng.solve(experiments, propagate="tangent" if quick else "auto")[-1]
    print(solution)

    densities, noise = np.linspace(c.min().clip(0), c[:-1].max(), 40), solution.noise_std["c"]
    target = solution.predict("D", c=densities)
    picks = solution.suggest("c", target=target, noise_std=noise, n=5, x=x, t=np.arange(2.0, 49, 2)[:, None])
    print("The next readings that tell most about D:", pd.DataFrame(picks), sep="\n")

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11.5, 3.3), layout="constrained")
    solution.plot("D", c=densities, ax=left)
    if not path:
        left.plot(densities, 200 + 1.5e6 * densities, "k--")
    left.set(xlabel="cells per µm²", ylabel="D in µm²/h")
    left.locator_params("x", nbins=4)
    forecast = solution.predict("c", x=x, t=48, noise=True)
    middle.fill_between(x, *forecast.interval(), alpha=0.2, linewidth=0)
    middle.plot(x, forecast.mean)
    middle.plot(x, c[-1], "k.", ms=4)
    middle.set(xlabel="x in µm", ylabel="cells per µm²", title="the withheld hour 48")
    right.pcolormesh(x, fine := np.linspace(0, 48, 49), solution.predict("c", x=x, t=fine[:, None]).mean, cmap="Greens")
    right.plot(picks["x"], picks["t"], "o", color="tab:red", clip_on=False)
    right.set(xlabel="x in µm", ylabel="hours", title="where to look next")
    figure.savefig(folder / "scratch.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main(path=next(iter(sys.argv[1:]), None))
