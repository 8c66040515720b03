"""Diffusion that is steep, degenerate or switching. Each peer is a second-order scheme on even cells under LSODA."""

import numpy as np
from scipy import integrate, optimize, special

import numgp as ng
from benchmarks.example import Example

# Cells, and the tolerance of the steps.
RESOLUTIONS = [(count, 1e-5) for count in (50, 100, 200, 400, 800, 1600, 3200)]
METHOD = "LSODA on cells"


def grid(axis, low, high, end):
    return {axis: np.linspace(low, high, 401)[:, None], "t": end * np.arange(1, 41) / 40}


def on_cells(points, resolution, start, rates, shown):
    """`rates` takes the states and the width of a cell. `shown` gives the field in the cells and on both sides."""
    (places, times), (count, rtol) = points.values(), resolution
    edges = np.linspace(places.min(), places.max(), count + 1)
    centres, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    first = start(centres) + 0 * centres
    options = {"lband": 1, "uband": 1, "rtol": rtol, "atol": 1e-2 * rtol}
    states = integrate.solve_ivp(lambda _, y: rates(y, width), (0, times[-1]), first, "LSODA", times, **options).y
    line = np.concatenate([edges[:1], centres, edges[-1:]])
    return np.column_stack([np.interp(places[:, 0], line, shown(state)) for state in states.T])


def gradients(values, width):
    """From the lower side, through the cells, to the upper side."""
    return np.diff(values) / np.concatenate([[width / 2], np.full(values.size - 3, width), [width / 2]])


def neumann(x, t):
    """The temperature of a solid at -0.5 that melts from a wall at 1, with a latent heat of 1."""

    def balance(speed):
        return np.exp(-(speed**2)) * (1 / special.erf(speed) - 0.5 / special.erfc(speed)) - speed * np.sqrt(np.pi)

    speed, scaled = optimize.brentq(balance, 0.01, 3), x / (2 * np.sqrt(t))
    liquid, solid = 1 - special.erf(scaled) / special.erf(speed), special.erfc(scaled) / special.erfc(speed) / 2 - 0.5
    return np.where(scaled < speed, liquid, solid)


def melting():
    points = grid("x", 0, 4, 0.25)

    def solve():
        params, boundary = {"T": "min(H, 0) + max(H - 1, 0)"}, {"x-": "T = 1", "x+": "T = -0.5"}
        problem = ng.Problem("H_t = T_xx", domain={"x": (0, 4)}, boundary=boundary, params=params)
        return ng.solve(problem, {"H": -0.5}, t_end=0.25)

    def shown(enthalpy):
        return np.concatenate([[1], np.minimum(enthalpy, 0) + np.maximum(enthalpy - 1, 0), [-0.5]])

    def peer(resolution):
        return on_cells(points, resolution, lambda x: -0.5, lambda y, h: np.diff(gradients(shown(y), h)) / h, shown)

    return Example("melting", solve, ["T"], points, lambda: neumann(**points), peer, RESOLUTIONS, method=METHOD)


LOAM = {
    "m": 1 - 1 / 1.56,
    "Se": "(1 + (-0.036*h)**1.56)**(-m)",
    "K": "24.96*sqrt(Se)*(1 - (1 - Se**(1/m))**m)**2",
    "theta": "0.078 + 0.352*Se",
}


def loam_problem(top, **params):
    boundary, equation = {"z-": "h_z = 0", "z+": top}, "diff(theta, t) = diff(K*(h_z + 1), z)"
    return ng.Problem(equation, domain={"z": (-100, 0)}, boundary=boundary, params=LOAM | params)


def loam(has_rain):
    points, m = grid("z", -100, 0, 0.5), LOAM["m"]

    def shown(h):
        return np.concatenate([h[:1], h, [1.5 * h[-1] - 0.5 * h[-2] if has_rain else -10]])

    def rates(h, width):
        powers = (-0.036 * (heads := shown(h))) ** 1.56
        saturation = (1 + powers) ** -m
        conductivity = 24.96 * np.sqrt(saturation) * (1 - (powers / (1 + powers)) ** m) ** 2
        fluxes = (conductivity[1:] + conductivity[:-1]) / 2 * (gradients(heads, width) + 1)
        fluxes[-1] = 5 if has_rain else fluxes[-1]
        return np.diff(fluxes) / width / (-0.352 * 0.56 * saturation * powers / (1 + powers) / heads)[1:-1]

    def solve():
        return ng.solve(loam_problem("K*(h_z + 1) = 5" if has_rain else "h = -10"), {"h": -100}, t_end=0.5)

    def peer(resolution):
        return on_cells(points, resolution, lambda z: -100, rates, shown)

    name = "loam, under rain" if has_rain else "loam, with a wet top"
    return Example(name, solve, ["h"], points, lambda: peer((6400, 1e-10)), peer, RESOLUTIONS, method=METHOD)


def halfar(x, t):
    """A ridge of ice that spreads under Glen's law."""
    shrinking = (1 + 11 * t / (7 / 4) ** 3) ** (-1 / 11)
    return shrinking * np.maximum(1 - np.abs(shrinking * x) ** (4 / 3), 0) ** (3 / 7)


def glacier():
    points = grid("x", -2, 2, 50)

    def solve():
        problem = ng.Problem("H_t = diff(H**5*H_x**3, x)", domain={"x": (-2, 2)}, boundary={"x": "H = 0"})
        return ng.solve(problem, {"H": "max(1 - abs(x)**(4/3), 0)**(3/7)"}, t_end=50)

    def rates(thickness, width):
        padded = np.pad(thickness, 1)
        return np.diff(((padded[1:] + padded[:-1]) / 2) ** 5 * gradients(padded, width) ** 3) / width

    def peer(resolution):
        return on_cells(points, resolution, lambda x: halfar(x, 0), rates, lambda y: np.pad(y, 1))

    return Example(
        "a ridge of ice (degenerate diffusion)",
        solve,
        ["H"],
        points,
        lambda: halfar(**points),
        peer,
        RESOLUTIONS,
        method=METHOD,
    )


def sorption():
    """A solute enters a column whose solid holds it by Freundlich's isotherm."""
    points = grid("x", 0, 1, 2)

    def solve():
        equation, boundary = "diff(c + 2*sqrt(c), t) + c_x = 0.01*c_xx", {"x-": "c = 1", "x+": "c_x = 0"}
        return ng.solve(ng.Problem(equation, domain={"x": (0, 1)}, boundary=boundary), {"c": 0}, t_end=2)

    def shown(total):
        dissolved = (total / (1 + np.sqrt(1 + total))) ** 2
        return np.concatenate([[1], dissolved, dissolved[-1:]])

    def rates(total, width):
        c = shown(total)
        return np.diff(0.01 * gradients(c, width) - np.append(1, (c[2:] + c[1:-1]) / 2)) / width

    def peer(resolution):
        return on_cells(points, resolution, lambda x: 0, rates, shown)

    return Example(
        "a sorbing solute (a formula that is stored)",
        solve,
        ["c"],
        points,
        lambda: peer((3200, 1e-7)),
        peer,
        RESOLUTIONS,
        method=METHOD,
    )


def examples():
    return [melting(), loam(has_rain=True), loam(has_rain=False), glacier(), sorption()]
