"""Two and three axes at full size, each case in a process of its own."""

import numpy as np

import numgp as ng
from benchmarks import gallery_grids as gallery
from benchmarks.harness import Row, isolated, main, timed

EXAMPLES = ["flame", "spots", "random_cells", "heater", "cube", "stokes_cavity"]
NUSSELT = 2.6551


def predicted(name):
    return getattr(gallery, name)().predict()


def noisy_cube(count):
    """Heat from 200 readings, with its band at the end."""
    rng = np.random.default_rng(0)
    x, y, z = places = rng.random((3, 200))
    start = ng.Data(rng.normal(np.prod(np.sin(np.pi * places), axis=0), 0.1), x=x, y=y, z=z)
    cube = ng.Problem(
        "u_t = u_xx + u_yy + u_zz", domain=dict.fromkeys("xyz", (0, 1)), boundary=dict.fromkeys("xyz", "u = 0")
    )
    return ng.solve(cube, {"u": start}, t_end=0.05, points=count**3).predict("u", t=0.05, x=x, y=y, z=z).std


def costs(name, cost):
    yield Row(f"**{name}**: time", getattr(cost, "seconds", cost), "s", most=60)
    yield Row("… peak memory", getattr(cost, "peak", cost), "MB", most=4000)


def run(quick):
    for name in ["heater"] if quick else EXAMPLES:
        example, cost = getattr(gallery, name)(), isolated(predicted, name)
        yield from costs(example.name, cost)
        mean, lower, upper = cost.result
        truth = np.reshape(example.truth(), mean.shape)
        yield Row("… error", example.error(mean, truth), most=example.most)
        yield Row("… held by the 95% band", example.held(lower, upper, truth), "%", least=0.9)
        if example.peer:
            seconds, found = timed(example.peer, 2)
            label = f"… time over a spectral code's {seconds:.2g} s, whose error is {example.error(found, truth):.1e}"
            yield Row(label, cost.seconds / seconds, "×", most=5)
    if quick:
        return
    yield from costs("spinodal", cost := isolated(gallery.spinodal))
    masses, energies = cost.result
    yield Row("… change of the mass", np.ptp(masses), most=1e-4)
    yield Row("… greatest rise of the energy, relative to it", np.max(np.diff(energies) / energies[1:]), most=1e-6)
    yield from costs("convection rolls", cost := isolated(gallery.rolls))
    yield Row("… error of the heat flux", abs(cost.result / NUSSELT - 1), most=3e-3)
    small, large = isolated(noisy_cube, 22), isolated(noisy_cube, 48)
    yield Row(
        f"**noisy heat on 48 × 48 × 48 points** ({large.seconds:.2g} s): peak memory", large.peak, "MB", most=8000
    )
    yield Row("… time over that on 22 × 22 × 22", large.seconds / small.seconds, "×", most=15)
    yield Row("… memory over that", large.growth / small.growth, "×", most=15)


if __name__ == "__main__":
    main(run)
