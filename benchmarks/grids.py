"""Two and three axes at full size, each case in a process of its own."""

import numpy as np

from benchmarks import gallery_grids as gallery
from benchmarks.cases import CAVITY, DATA
from benchmarks.harness import isolated, main, row, seconds_text

NUSSELT = 2.6551


def predicted(make):
    return make().predict()


def cavity_error():
    """The greatest distance from Ghia, Ghia and Shin's steady centre line."""
    y, u = np.loadtxt(DATA / "cavity.csv", delimiter=",", skiprows=1).T
    return abs(CAVITY.solve(rtol=1e-2).predict("u", t=CAVITY.t_end, x=0.5, y=y).mean - u).max()


def alone(problem, cost, error):
    return row(problem=problem, error=error, time=seconds_text(cost.seconds), memory=f"{cost.peak / 1e3:.2f} GB")


def run(quick):
    for make in gallery.makers()[: 1 if quick else None]:
        cost = isolated(predicted, make)
        yield make().as_row(cost.seconds, cost.result) | row(memory=f"{cost.peak / 1e3:.2f} GB")
    if quick:
        return
    if DATA.is_dir():
        cost = isolated(cavity_error)
        yield alone("cavity at Re = 100, `rtol=1e-2`", cost, f"{cost.result:.2g} from Ghia's table")
    cost = isolated(gallery.rolls)
    yield alone("convection rolls", cost, f"{abs(cost.result / NUSSELT - 1):.2g} in the heat flux")
    cost = isolated(gallery.spinodal)
    masses, energies = cost.result
    rise = np.max(np.diff(energies) / energies[1:])
    yield alone("Cahn–Hilliard", cost, f"{np.ptp(masses):.1g} in the mass; the energy changes by {rise:+.1g} at most")


if __name__ == "__main__":
    main(run)
