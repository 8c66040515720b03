"""One backward Euler step of Burgers' equation from noisy readings: by the slides' formulas, and by the default."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.interpolate import BSpline

import numgp as ng

STEP = {"scheme": "backward-euler", "dt": 0.1, "t_end": 0.1, "points": 16}


def main(folder=Path("movies"), quick=False):
    burgers = ng.Problem("u_t + u*u_x = 0.1*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"})
    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 201)
    places = np.linspace(-0.9, 0.9, 10)
    start = {"u": ng.Data(rng.normal(-np.sin(np.pi * places), 0.15), x=places, noise_std=0.15)}
    frozen, default = (ng.solve(burgers, start, propagate=name, **STEP) for name in ("frozen", "tangent"))

    figure, (above, below) = plt.subplots(2, 3, figsize=(11, 5.2), height_ratios=(2, 1), layout="constrained")
    panels = [
        ("From readings: $u^{n-1} \\sim N(\\mu, \\Sigma)$", default, 0),
        ("The slides: mean of $u^n$ = $q^T K^{-1} \\mu$", frozen, 0.1),
        ("The default: mean of $u^n$ = $\\Phi A^{-1} \\mu$", default, 0.1),
    ]
    for ax, (title, solution, t) in zip(above, panels, strict=True):
        solution.plot(t=t, ax=ax).get_legend().set(visible=False, in_layout=False)
        ax.texts[0].remove()
        ax.set(title=title, xlabel="", ylim=(-1.4, 1.4))
    figure.legend(handles=above[0].get_legend().legend_handles, loc="outside upper center", ncols=4, frameon=False)

    variances, directions = np.linalg.eigh(default.predict("u", t=0, x=x).cov)
    sites = frozen.posterior.artificial_points(0.1)["x"]
    kernel = ng.kernels.NeuralNetwork(weight_variance=10)
    step = ng.StepKernel(burgers, scheme="backward-euler", dt=0.1, kernel=kernel, around={"u": "-sin(pi*x)"})
    knots = default.posterior.trajectory.polynomials[0].mesh[0].knots
    curves = [
        ("$\\Sigma = F F^T$: the largest columns of $F$", directions[:, -4:] * np.sqrt(variances[-4:])),
        ("Columns of $q^T$, from the scheme's kernel", step.block("u[n]", "u[n-1]", x, np.sort(sites))),
        ("$\\Phi$: B-splines of degree 5", BSpline.design_matrix(x, knots, 5).toarray()),
    ]
    for ax, (title, columns) in zip(below, curves, strict=True):
        ax.plot(x, columns, color="#1f5fa8", linewidth=0.9)
        ax.set(title=title, xlabel="x")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "one_step.png", dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    main()
