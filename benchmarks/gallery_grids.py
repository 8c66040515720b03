"""Problems on two and three axes, and one that is chaotic on one."""

from functools import partial

import numpy as np
from scipy import fft, integrate, sparse
from scipy.sparse.linalg import spsolve

import numgp as ng
from benchmarks.example import Example, solver
from benchmarks.peers import navier_stokes, spectral_2d, spectral_etdrk4

SQUARE = {"x": (0, 1), "y": (0, 1)}
ROUND = {"x": "periodic", "y": "periodic"}
SPECTRAL = "a spectral code"
NO_SLIP = ["u = 0", "v = 0"]


def plane(line, times):
    return {"t": np.reshape(times, (-1, 1, 1)), "x": line[:, None], "y": line}


def centres(length, count):
    return length * (np.arange(count) + 0.5) / count


def no_flux(*fields):
    return {axis: [f"{field}_{axis} = 0" for field in fields] for axis in "xy"}


def flow(viscosity, force="0"):
    return [
        f"u_t + u*u_x + v*u_y = -p_x + {viscosity}*(u_xx + u_yy)",
        f"v_t + u*v_x + v*v_y = -p_y + {viscosity}*(v_xx + v_yy) + {force}",
        "u_x + v_y = 0",
    ]


def flame():
    x, t, domain = np.linspace(0, 32 * np.pi, 257), np.linspace(0, 100, 21), (0, 32 * np.pi)

    def peer(dt):
        def start(x):
            return np.cos(x / 16) * (1 + np.sin((x - 1) / 16))

        terms = {"linear": {2: -1, 4: -1}, "nonlinear": {1: lambda u: -u * u / 2}}
        return spectral_etdrk4(start, x, t, domain=domain, dt=dt, points=512, **terms)

    start = {"u": "cos(x/16)*(1 + sin((x - 1)/16))"}
    solve = solver("u_t = -u*u_x - u_xx - u_xxxx", {"x": domain}, {"x": "periodic"}, start, t_end=100)
    return Example(
        "a chaotic flame front (one axis)",
        solve,
        "u",
        {"t": t[:, None], "x": x},
        partial(peer, 0.002),
        peer,
        [0.04, 0.02, 0.01],
        SPECTRAL,
    )


def spots():
    points = plane(np.arange(64) / 64, np.linspace(0, 5000, 11))
    t = points["t"]

    def peer(resolution):
        count, dt = resolution
        x, y = np.ix_(*[np.arange(count) / count] * 2)

        def reaction(u, v):
            eaten = u * v * v
            return np.stack([0.03 - eaten, eaten])

        u, v = (
            1 - np.exp(-100 * ((x - 1 / 2.05) ** 2 + (y - 1 / 2.05) ** 2)),
            np.exp(-100 * ((x - 0.5) ** 2 + 2 * (y - 0.5) ** 2)),
        )
        found = spectral_2d(np.stack([u, v]), t.ravel(), [2e-5, 1e-5], [0.03, 0.087], reaction, dt=dt)
        return found[..., :: count // 64, :: count // 64]

    equations = ["u_t = 2e-5*(u_xx + u_yy) + 0.03*(1 - u) - u*v**2", "v_t = 1e-5*(v_xx + v_yy) - 0.087*v + u*v**2"]
    start = {"u": "1 - exp(-100*((x - 1/2.05)**2 + (y - 1/2.05)**2))", "v": "exp(-100*((x - 0.5)**2 + 2*(y - 0.5)**2))"}
    solve = solver(equations, SQUARE, ROUND, start, t_end=5000, rtol=1e-2)
    name = "Gray–Scott spots, `rtol=1e-2`"
    return Example(name, solve, "uv", points, partial(peer, (192, 1)), peer, [(128, 5), (128, 2.5), (192, 2)], SPECTRAL)


def random_cells():
    line, values = centres(64, 64), np.random.default_rng(0).random((64, 64))
    points, squares = plane(line, np.linspace(0, 10, 11)), (np.pi * np.arange(64) / 64) ** 2

    def truth():
        decay = np.exp(-0.1 * np.add.outer(squares, squares) * points["t"])
        return fft.idctn(decay * fft.dctn(values), axes=(1, 2))

    start = {"u": ng.Data(values, noise_std=0, x=line[:, None], y=line)}
    solve = solver("u_t = 0.1*(u_xx + u_yy)", {"x": (0, 64), "y": (0, 64)}, no_flux("u"), start, t_end=10)
    return Example("diffusion from 64 × 64 random cells", solve, "u", points, truth)


def spinodal():
    """It has no reference, but its mass stays and its energy falls."""
    line, values = centres(5, 20), np.random.default_rng(0).uniform(0.4, 0.6, (20, 20))
    equations = ["c_t = m_xx + m_yy", "m = c*(1 - c)*(1 - 2*c) - c_xx - c_yy"]
    start = {"c": ng.Data(values, noise_std=0, x=line[:, None], y=line)}
    solution = solver(equations, {"x": (0, 5), "y": (0, 5)}, no_flux("c", "m"), start, t_end=1000)()
    points = plane(centres(5, 100), np.append(0, np.geomspace(1e-5, 1000, 33)))
    c, c_x, c_y = solution.predict(["c", "c_x", "c_y"], **points).mean
    return c.mean(axis=(1, 2)), np.mean((c * (1 - c)) ** 2 + c_x**2 + c_y**2, axis=(1, 2)) / 2


def heater():
    points, k = plane(np.linspace(-1, 1, 81), np.linspace(0.25, 1, 4)), np.pi * np.arange(1, 1201) / 2

    def truth():
        shares = [2 * np.sin(k * (centre + 1)) * np.sin(0.03 * k) / k for centre in (-0.6, -0.7)]
        rates, waves = np.add.outer(k**2, k**2), np.sin(k * (points["x"] + 1))
        histories = (t / rates + np.expm1(-rates * t) / rates**2 for t in points["t"].ravel())
        return [1e4 * waves @ (np.outer(*shares) * history) @ waves.T for history in histories]

    equation = "u_t = u_xx + u_yy + where((abs(x + 0.6) < 0.03)*(abs(y + 0.7) < 0.03), 1e4*t, 0)"
    solve = solver(equation, {"x": (-1, 1), "y": (-1, 1)}, {"x": "u = 0", "y": "u = 0"}, {"u": 0}, t_end=1)
    return Example("a small heater in a plate", solve, "u", points, truth)


def cube():
    line, t, k = centres(1, 20), np.geomspace(1e-3, 0.1, 7), np.pi * np.arange(1, 400, 2)
    points = {"t": t[:, None, None, None], "x": line[:, None, None], "y": line[:, None], "z": line}

    def truth():
        rod = (4 / k * np.exp(-np.outer(t, k**2))) @ np.sin(np.outer(k, line))
        return np.einsum("ti,tj,tk->tijk", rod, rod, rod)

    sides = dict.fromkeys("xyz", "u = 0")
    solve = solver("u_t = u_xx + u_yy + u_zz", dict.fromkeys("xyz", (0, 1)), sides, {"u": 1}, t_end=0.1)
    return Example("a quenched cube", solve, "u", points, truth)


def stokes_cavity():
    line = np.arange(1, 20) / 20

    def by_differences(cells):
        """The biharmonic stream function, with a mirrored point behind each wall."""
        second, one = (
            sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(cells - 1,) * 2),
            sparse.eye(cells - 1),
        )
        fourth = second @ second + sparse.diags_array(np.pad(np.zeros(cells - 3), 1, constant_values=2))
        matrix = sparse.kron(fourth, one) + 2 * sparse.kron(second, second) + sparse.kron(one, fourth)
        lid = np.outer(np.ones(cells - 1), np.arange(1, cells) == cells - 1) * -2 / cells
        stream = np.pad(spsolve(matrix.tocsc(), lid.ravel()).reshape(lid.shape), 1)
        inner = slice(cells // 20, -1, cells // 20)
        along_x, along_y = np.gradient(stream, 1 / cells)
        return np.array([along_y[inner, inner], -along_x[inner, inner]])

    equations = ["0 = -p_x + u_xx + u_yy", "0 = -p_y + v_xx + v_yy", "u_x + v_y = 0"]
    solve = solver(equations, SQUARE, {"x": NO_SLIP, "y-": NO_SLIP, "y+": ["u = 1", "v = 0"]})
    points = {"x": line[:, None], "y": line}
    return Example("Stokes cavity", solve, "uv", points, lambda: (4 * by_differences(320) - by_differences(160)) / 3)


def rolls():
    """The mean heat flux through the floor at the end."""
    equations = [*flow(0.71, "7100*T"), "T_t + u*T_x + v*T_y = T_xx + T_yy"]
    sides = {"x": "periodic", "y-": [*NO_SLIP, "T = 1"], "y+": [*NO_SLIP, "T = 0"]}
    start = {"u": 0, "v": 0, "T": "1 - y + 0.01*sin(pi*y)*cos(pi*x)"}
    solution = solver(equations, {"x": (0, 2), "y": (0, 1)}, sides, start, t_end=1)()
    return -solution.predict("T_y", t=1, x=centres(2, 200), y=0).mean.mean()


def nerve_front():
    """A round patch of excited tissue spreads until it nears the walls. The reference is along the radius."""
    points, r = plane(np.linspace(-1, 1, 61), np.linspace(0, 6, 7)), centres(1.5, 15000)

    def truth():
        def rates(_, u):
            flux = np.pad((r[1:] + r[:-1]) / 2 * np.diff(u), 1)
            return 1e-3 * np.diff(flux) / (r * (r[1] - r[0]) ** 2) + 5 * u * (1 - u) * (u - 0.1)

        start, times = 1 / (1 + np.exp((r**2 - 0.09) / 0.02)), points["t"].ravel()
        found = integrate.solve_ivp(rates, (0, 6), start, "LSODA", times, rtol=1e-9, atol=1e-12, lband=1, uband=1)
        return [np.interp(np.hypot(points["x"], points["y"]), r, u) for u in found.y.T]

    equation, start = "u_t = 1e-3*(u_xx + u_yy) + 5*u*(1 - u)*(u - 0.1)", "1/(1 + exp((x**2 + y**2 - 0.09)/0.02))"
    solve = solver(equation, {"x": (-1, 1), "y": (-1, 1)}, no_flux("u"), {"u": start}, t_end=6)
    return Example("a round front in a nerve", solve, "u", points, truth)


def shoal():
    """A hump of water crosses a shallow in a closed basin. The reference is a cosine series."""
    points, k = plane(line := centres(1, 96), np.linspace(0, 0.8, 9)), np.pi * np.arange(96)
    t, x, y = points.values()

    def peer(rtol):
        slope = -k * np.sin(np.outer(line, k)) @ np.linalg.inv(np.cos(np.outer(line, k)))
        depth = 1 - 0.6 * np.exp(-((x - 0.65) ** 2 + (y - 0.5) ** 2) / 0.02)

        def rates(_, state):
            h, rise = state.reshape(2, 96, 96)
            return np.ravel([rise, -slope.T @ (depth * (slope @ h)) - (depth * (h @ slope.T)) @ slope])

        h = np.exp(-((x - 0.35) ** 2 + (y - 0.45) ** 2) / 0.008)
        found = integrate.solve_ivp(rates, (0, 0.8), np.ravel([h, 0 * h]), "DOP853", t.ravel(), rtol=rtol, atol=rtol)
        return found.y[: h.size].T

    depth = {"d": "1 - 0.6*exp(-((x - 0.65)**2 + (y - 0.5)**2)/0.02)"}
    start = {"h": "exp(-((x - 0.35)**2 + (y - 0.45)**2)/0.008)", "h_t": 0}
    solve = solver("h_tt = diff(d*h_x, x) + diff(d*h_y, y)", SQUARE, no_flux("h"), start, depth, t_end=0.8)
    return Example("a wave over a shoal", solve, "h", points, partial(peer, 1e-9), peer, [1e-5, 1e-6, 1e-7], SPECTRAL)


def shear_layers():
    """Two layers of shear roll up into vortices. The reference is pseudo-spectral."""
    points = plane(2 * np.pi * np.arange(128) / 128, np.linspace(0, 8, 5))
    t, x, y = points.values()

    def peer(dt):
        u, v = np.broadcast_arrays(np.tanh(3 * np.sin(y)), 0.1 * np.sin(x))
        return navier_stokes(u, v, t.ravel(), nu=0.005, dt=dt)[:2]

    start, domain = {"u": "tanh(3*sin(y))", "v": "0.1*sin(x)"}, dict.fromkeys("xy", (0, 2 * np.pi))
    return Example(
        "shear layers",
        solver(flow(0.005), domain, ROUND, start, t_end=8),
        "uv",
        points,
        partial(peer, 0.02),
        peer,
        [0.1, 0.05],
        SPECTRAL,
    )


def makers():
    return [heater, random_cells, cube, nerve_front, shoal, spots, flame, stokes_cavity, shear_layers]
