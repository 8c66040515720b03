"""Where does a pollutant enter the groundwater? Twelve wells are sampled for a year, and the source is unknown."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import numgp as ng

# In metres, days and grams per cubic metre. The water flows toward greater x.
LEAK = "0.05*exp(-((x - 55)**2 + (y - 60)**2)/(2*14**2))"


def aquifer(source):
    return ng.Problem(
        "c_t + 0.4*c_x = 2*c_xx + c_yy + leak",
        domain={"x": (0, 200), "y": (0, 100), "t": (0, 360)},
        boundary={"x-": "c = 0", "x+": "c_x = 0", "y": "c_y = 0"},
        params={"leak": source},
    )


def main(folder=Path("movies"), quick=False):
    rng, days = np.random.default_rng(0), np.arange(15, 361, 120 if quick else 15)
    x, y = (qmc.LatinHypercube(2, optimization="random-cd", rng=rng).random(12) * [170, 80] + [15, 10]).T[:, :, None]
    truth = ng.solve(aquifer(LEAK), {"c": 0})
    samples = ng.Data(rng.normal(truth.predict("c", x=x, y=y, t=days).mean, 0.03), x=x, y=y, t=days)

    unknown = ng.Unknown(
        "x",
        "y",
        mean=0,
        kernel=ng.kernels.SquaredExponential(lengthscale=20, amplitude=0.01).fixed() if quick else None,
    )
    solution = ng.solve(aquifer(unknown), {"c": 0}, observations={"c": samples})
    print(solution)

    grid = {"x": np.linspace(0, 200, 41)[:, None], "y": np.linspace(0, 100, 21)}
    leak = solution.predict("leak", **grid)
    found = np.unravel_index(leak.mean.argmax(), leak.mean.shape)
    print(
        f"The source is strongest at x = {grid['x'][found[0], 0]:g}, y = {grid['y'][found[1]]:g}, and truly at 55, 60."
    )
    upstream = solution.predict("leak", x=grid["x"][:25], y=grid["y"])
    wells = solution.suggest("c", target=upstream, noise_std=0.03, n=3, t=360, **grid)

    folder.mkdir(parents=True, exist_ok=True)
    axes = solution.plot("leak", truth=LEAK)
    for ax in axes.flat[:2]:
        ax.plot(x, y, "k.")
        ax.plot(wells["x"], wells["y"], "x", color="tab:blue", clip_on=False)
    axes.flat[0].figure.savefig(folder / "pollution.png", dpi=80)
    plt.close()
    solution.animate(folder / "pollution.gif", frames=2 if quick else 25, dpi=80)


if __name__ == "__main__":
    main()
