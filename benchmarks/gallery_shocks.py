"""Shocks in systems: each case as its call of numgp, an independent reference, and a plain NumPy program.

A reference and a peer give the fields at the end, shape (fields, points). They share no code with numgp.
"""

from functools import partial

import numpy as np
import scipy.optimize

import numgp as ng
from benchmarks.example import Example

GAMMA = 1.4
GAS = ["rho_t + m_x = 0", "m_t + diff(m*u + p, x) = 0", "E_t + diff((E + p)*u, x) = 0"]
GAS_FORMULAS = {"gamma": GAMMA, "u": "m/rho", "p": "(gamma - 1)*(E - m**2/(2*rho))"}
WATER = ["h_t + diff(q, x) = 0", "q_t + diff(q**2/h + h**2/2, x) = 0"]

# A pipe, in metres and seconds. Friction is the Darcy factor over twice the diameter.
LENGTH, SOUND, GRAVITY, FRICTION, HEAD, VELOCITY, HAMMER_END = 1000.0, 1000.0, 9.81, 0.02, 100.0, 1.0, 3.4


def shock_tube(sides=("rho_x = 0", "m_x = 0", "E_x = 0")):
    problem = ng.Problem(GAS, domain={"x": (-1, 1)}, boundary={"x": sides}, params=GAS_FORMULAS)
    start = {"rho": "where(x < 0, 1, 0.125)", "m": 0, "E": "where(x < 0, 1, 0.1)/(gamma - 1)"}
    return ng.solve(problem, start, t_end=0.4)


def shock_tube_reference(x):
    return gas_riemann((1, 0, 1), (0.125, 0, 0.1), x / 0.4)


def shock_tube_peer(x, cells):
    def start(centres):
        return np.where(centres < 0, [[1], [0], [2.5]], [[0.125], [0], [0.25]])

    return muscl(gas_waves, start, (-1, 1), 0.4, cells, x)


def dam_break(sides=("h_x = 0", "q_x = 0")):
    problem = ng.Problem(WATER, domain={"x": (-5, 5)}, boundary={"x": sides})
    return ng.solve(problem, {"h": "where(x < 0, 3, 1)", "q": 0}, t_end=2)


def dam_break_reference(x):
    return stoker(3, 1, x / 2)


def dam_break_peer(x, cells):
    return muscl(water_waves, lambda centres: np.where(centres < 0, [[3], [0]], [[1], [0]]), (-5, 5), 2, cells, x)


def water_hammer():
    """A valve shuts at once on a pipe that a reservoir feeds."""
    problem = ng.Problem(
        ["H_t + a**2/g*V_x = 0", "V_t + g*H_x + f*V*abs(V) = 0"],
        domain={"x": (0, LENGTH)},
        boundary={"x-": f"H = {HEAD}", "x+": "V = 0"},
        params={"a": SOUND, "g": GRAVITY, "f": FRICTION},
    )
    return ng.solve(problem, {"H": f"{HEAD} - f*{VELOCITY}**2/g*x", "V": VELOCITY}, t_end=HAMMER_END)


def water_hammer_reference(x, cells=10_000):
    """The method of characteristics, on a grid on which a wave crosses exactly one cell in a step."""
    nodes, step, impedance = np.linspace(0, LENGTH, cells + 1), LENGTH / cells / SOUND, SOUND / GRAVITY
    head, velocity = _steady_pipe(nodes)
    for _ in range(round(HAMMER_END / step)):
        carried = impedance * (velocity - step * FRICTION * velocity * np.abs(velocity))
        down, up = (head + carried)[:-1], (head - carried)[1:]
        down, up = np.append(2 * HEAD - up[0], down), np.append(up, down[-1])
        head, velocity = (down + up) / 2, (down - up) / (2 * impedance)
    return np.array([np.interp(x, nodes, head), np.interp(x, nodes, velocity)])


def water_hammer_peer(x, cells):
    def waves(state):
        return np.array([SOUND**2 / GRAVITY * state[1], GRAVITY * state[0]]), -SOUND, SOUND

    def mirrored(state):
        return np.hstack([[[2 * HEAD], [0]] + [[-1], [1]] * state[:, 1::-1], state, [[1], [-1]] * state[:, :-3:-1]])

    def friction(state):
        return [[0], [-FRICTION]] * state[1] * np.abs(state[1])

    return muscl(waves, _steady_pipe, (0, LENGTH), HAMMER_END, cells, x, mirrored, friction)


def _steady_pipe(x):
    return np.array([HEAD - FRICTION * VELOCITY**2 / GRAVITY * x, np.full(x.size, VELOCITY)])


def examples():
    def example(name, solve, fields, ends, reference, peer):
        x, cells = np.linspace(*ends[:2], 2001)[1::2], [250, 500, 1000, 2000, 4000, 8000]
        points = {"x": x, "t": ends[2]}
        return Example(name, solve, fields, points, partial(reference, x), partial(peer, x), cells, "MUSCL", True)

    tube = ["rho", "m", "E"], (-1, 1, 0.4), shock_tube_reference, shock_tube_peer
    dam = ["h", "q"], (-5, 5, 2), dam_break_reference, dam_break_peer
    hammer = ["H", "V"], (0, LENGTH, HAMMER_END), water_hammer_reference, water_hammer_peer
    return [
        example("shock tube, with open ends", shock_tube, *tube),
        example("shock tube, with walls", partial(shock_tube, "m = 0"), *tube),
        example("dam break, with open ends", dam_break, *dam),
        example("dam break, with walls", partial(dam_break, "q = 0"), *dam),
        example("water hammer (shocks in a system)", water_hammer, *hammer),
    ]


def gas_riemann(left, right, speeds):
    """The density, momentum and energy at these x/t, between two states (density, velocity, pressure)."""

    def gained(p, density, pressure):
        """The velocity across the wave that takes a side's pressure to p."""
        if p > pressure:
            return (p - pressure) * np.sqrt(2 / density / ((GAMMA + 1) * p + (GAMMA - 1) * pressure))
        return 2 * np.sqrt(GAMMA * pressure / density) / (GAMMA - 1) * ((p / pressure) ** (0.5 - 0.5 / GAMMA) - 1)

    def mismatch(p):
        return gained(p, left[0], left[2]) + gained(p, right[0], right[2]) + right[1] - left[1]

    p = scipy.optimize.brentq(mismatch, 0, 1e9, xtol=1e-15)
    u = left[1] - gained(p, left[0], left[2])

    def left_of_contact(density, velocity, pressure, u, speeds):
        if p > pressure:
            ratio = ((GAMMA + 1) * p + (GAMMA - 1) * pressure) / ((GAMMA - 1) * p + (GAMMA + 1) * pressure)
            is_ahead = speeds < (ratio * u - velocity) / (ratio - 1)
            return np.where(is_ahead, [[density], [velocity], [pressure]], [[ratio * density], [u], [p]])
        sound = np.sqrt(GAMMA * pressure / density)
        within = (2 + (GAMMA - 1) * (velocity - speeds) / sound) / (GAMMA + 1)
        share = within.clip((p / pressure) ** (0.5 - 0.5 / GAMMA), 1)
        power = share ** (2 / (GAMMA - 1))
        return np.array([density * power, velocity + 2 * sound * (1 - share) / (GAMMA - 1), pressure * power**GAMMA])

    mirrored = [[1], [-1], [1]] * left_of_contact(right[0], -right[1], right[2], -u, -speeds)
    density, velocity, pressure = np.where(speeds < u, left_of_contact(*left, u, speeds), mirrored)
    return np.array([density, density * velocity, pressure / (GAMMA - 1) + density * velocity**2 / 2])


def stoker(deep, shallow, speeds):
    """The depth and discharge at these x/t, behind a dam that held still water: a fan, a level, and a bore."""

    def velocity(h):
        return 2 * (np.sqrt(deep) - np.sqrt(h))

    def mismatch(h):
        return velocity(h) - (h - shallow) * np.sqrt((h + shallow) / (2 * h * shallow))

    level = scipy.optimize.brentq(mismatch, shallow, deep, xtol=1e-15) if shallow else 0
    bore = level * velocity(level) / (level - shallow) if shallow else velocity(0)
    h = ((velocity(0) - speeds) ** 2 / 9).clip(level, deep)
    return np.where(speeds < bore, [h, h * velocity(h)], [[shallow], [0]])


def gas_waves(state):
    density, momentum, energy = state
    u = momentum / density
    p = (GAMMA - 1) * (energy - momentum * u / 2)
    sound = np.sqrt(GAMMA * np.abs(p) / density)
    return np.array([momentum, momentum * u + p, (energy + p) * u]), u - sound, u + sound


def water_waves(state):
    h, q = state
    u, speed = q / h, np.sqrt(h)
    return np.array([q, q * u + h * h / 2]), u - speed, u + speed


def open_ends(state):
    return state[:, np.r_[0, 0, : state.shape[1], -1, -1]]


def muscl(waves, start, ends, t_end, cells, x, extended=open_ends, source=np.zeros_like):
    """Monotonised central slopes, the flux of Harten, Lax and van Leer, and Heun's method.

    `waves` gives the flux and the least and greatest speed, and `extended` adds two cells at each end.
    """
    width = (ends[1] - ends[0]) / cells
    centres = ends[0] + width * (np.arange(cells) + 0.5)

    def rate(state):
        whole = extended(state)
        a, b = whole[:, 1:-1] - whole[:, :-2], whole[:, 2:] - whole[:, 1:-1]
        half = np.where(a * b > 0, np.sign(a) * np.minimum(np.minimum(abs(a), abs(b)), abs(a + b) / 4), 0)
        left, right = (whole[:, 1:-1] + half)[:, :-1], (whole[:, 1:-1] - half)[:, 1:]
        (from_left, *of_left), (from_right, *of_right) = waves(left), waves(right)
        low, high = np.minimum(of_left[0], of_right[0]).clip(max=0), np.maximum(of_left[1], of_right[1]).clip(min=0)
        flux = (high * from_left - low * from_right + low * high * (right - left)) / (high - low)
        return source(state) - np.diff(flux) / width, max(high.max(), -low.min())

    state, time = start(centres), 0.0
    while time < t_end:
        change, fastest = rate(state)
        step = min(0.5 * width / fastest, t_end - time)
        stage = state + step * change
        state, time = (state + stage + step * rate(stage)[0]) / 2, time + step
    return np.array([np.interp(x, centres, values) for values in state])
