"""The standard set-ups: problems, exact solutions and seeded noisy data. Benchmarks and tests share them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.stats import qmc

import numgp as ng
from benchmarks.peers import cole_hopf

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
"""Measured and published data, which are no part of the project and may be absent."""


def relative_error(a, b):
    """The L2 distance of `a` from the reference `b`, relative to `b`."""
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


@dataclass(frozen=True)
class Case:
    """A problem with its start. Every function takes the space coordinates in order, and those in `exact` then t."""

    problem: ng.Problem
    initial: Mapping[str, Callable]
    t_end: float
    exact: Mapping[str, Callable] = field(default_factory=dict)
    readings: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    """Field to the number of its noisy initial data and their noise."""
    published: Mapping[str, Any] = field(default_factory=dict)
    """The options of `solve` that the papers use."""

    def noisy(self, seed=0):
        """Initial data at Latin-hypercube points, whose noise is left to be learned."""
        rng, domain, data = np.random.default_rng(seed), self.problem.domain, {}
        for name, (count, noise) in self.readings.items():
            points = qmc.scale(qmc.LatinHypercube(len(domain), rng=rng).random(count), *np.array([*domain.values()]).T)
            values = self.initial[name](*points.T) + rng.normal(0, noise, count)
            data[name] = ng.Data(values, **dict(zip(domain, points.T, strict=True)))
        return data

    def solve(self, initial=None, **options):
        """`ng.solve` up to `t_end`, from the exact start unless another is given."""
        return ng.solve(self.problem, initial or self.initial, **{"t_end": self.t_end, "progress": False, **options})

    def grid(self, size):
        """A uniform grid of `size` points an axis, sides included, as coordinates that broadcast."""
        axes = [np.linspace(*interval, size) for interval in self.problem.domain.values()]
        return dict(zip(self.problem.domain, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))

    def error(self, solution, name="u", size=None):
        """The relative error of the mean at the solution's end."""
        grid, t = self.grid(size or (1001 if len(self.problem.domain) == 1 else 41)), solution.box["t"][1]
        return relative_error(solution.predict(name, t=t, **grid).mean, self.exact[name](*grid.values(), t))


BURGERS = Case(
    ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": 0.01 / pi}),
    initial={"u": lambda x: -sin(pi * x)},
    t_end=1.0,
    exact={"u": cole_hopf},
    readings={"u": (24, 0.15)},
    published={
        "scheme": "backward-euler",
        "dt": 0.01,
        "points": 31,
        "kernel": ng.kernels.NeuralNetwork(),
        "propagate": "frozen",
    },
)

TWO_FRONTS = Case(
    BURGERS.problem,
    initial={"u": lambda x: 0.8 * sin(2 * pi * x) + 0.5 * cos(pi * x / 2)},
    t_end=0.6,
    readings={"u": (24, 0.1)},
)

ALLEN_CAHN = Case(
    ng.Problem("u_t = 1e-4*u_xx + 5*u - 5*u**3", domain={"x": (-1, 1)}, boundary={"x": "periodic"}),
    initial={"u": lambda x: x**2 * cos(pi * x)},
    t_end=1.0,
)

WAVE = Case(
    ng.Problem("u_tt = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}),
    initial={"u": lambda x: sin(pi * x) / 2, "u_t": lambda x: pi * sin(3 * pi * x)},
    t_end=1.5,
    exact={
        "u": lambda x, t: sin(pi * x) * cos(pi * t) / 2 + sin(3 * pi * x) * sin(3 * pi * t) / 3,
        "u_t": lambda x, t: -pi * sin(pi * x) * sin(pi * t) / 2 + pi * sin(3 * pi * x) * cos(3 * pi * t),
    },
    readings={"u": (24, 0.1), "u_t": (26, 0.5)},
    published={"scheme": "trapezoidal", "dt": 0.01, "points": {"u": 51, "u_t": 49}, "propagate": "frozen"},
)

ADVECTION = Case(
    ng.Problem("u_t + u_x = 0", domain={"x": (0, 1)}, boundary={"x": "periodic"}),
    initial={"u": lambda x: sin(2 * pi * x)},
    t_end=99.0,
    exact={"u": lambda x, t: sin(2 * pi * (x - t))},
    readings={"u": (20, 0.2)},
    published={"scheme": "gauss-legendre-4", "dt": 0.1, "points": 25, "propagate": "frozen"},
)

INFLOW = replace(
    ADVECTION, problem=ng.Problem("u_t + u_x = 0", domain={"x": (0, 1)}, boundary={"x-": "u = sin(-2*pi*t)"})
)

HEAT = Case(
    ng.Problem(
        "u_t = u_xx + u_yy", domain={"x": (0, 1), "y": (0, 1)}, boundary={"x": "u = 0", "y-": "u = 0", "y+": "u_y = 0"}
    ),
    initial={"u": lambda x, y: sin(pi * x) * sin(pi * y / 2)},
    t_end=0.2,
    exact={"u": lambda x, y, t: exp(-5 * pi**2 * t / 4) * sin(pi * x) * sin(pi * y / 2)},
    readings={"u": (40, 0.2)},
    published={"scheme": "trapezoidal", "dt": 0.01, "points": 20, "propagate": "frozen"},
)

REYNOLDS = 100


def _flow(side, boundary):
    equations = [
        "u_t + u*u_x + v*u_y = -p_x + (u_xx + u_yy)/Re",
        "v_t + u*v_x + v*v_y = -p_y + (v_xx + v_yy)/Re",
        "u_x + v_y = 0",
    ]
    return ng.Problem(equations, domain={"x": (0, side), "y": (0, side)}, boundary=boundary, params={"Re": REYNOLDS})


TAYLOR_GREEN = Case(
    _flow(2 * pi, {"x": "periodic", "y": "periodic"}),
    initial={"u": lambda x, y: sin(x) * cos(y), "v": lambda x, y: -cos(x) * sin(y)},
    t_end=1.0,
    exact={
        "u": lambda x, y, t: exp(-2 * t / REYNOLDS) * sin(x) * cos(y),
        "v": lambda x, y, t: -exp(-2 * t / REYNOLDS) * cos(x) * sin(y),
        "p": lambda x, y, t: exp(-4 * t / REYNOLDS) * (cos(2 * x) + cos(2 * y)) / 4,
    },
    readings={"u": (60, 0.1), "v": (60, 0.1)},
    # The slides give only the scheme. There are as many artificial data as readings.
    published={"scheme": "backward-euler", "dt": 0.1, "points": 60, "propagate": "frozen"},
)

_VORTEX = ["u = exp(-2*t/Re)*sin(x)*cos(y)", "v = -exp(-2*t/Re)*cos(x)*sin(y)"]
TAYLOR_GREEN_WALLS = replace(TAYLOR_GREEN, problem=_flow(pi, {"x": _VORTEX, "y": _VORTEX}))

_NO_SLIP = ["u = 0", "v = 0"]
CAVITY = Case(
    _flow(1, {"x": _NO_SLIP, "y-": _NO_SLIP, "y+": ["u = 1", "v = 0"]}),
    initial={"u": lambda x, y: 0 * x * y, "v": lambda x, y: 0 * x * y},
    t_end=20.0,
)


@dataclass(frozen=True)
class Rod:
    """A measured rod: `temperatures` of shape (t, x), whose first row and outer columns the problem takes as given."""

    problem: ng.Problem
    t: np.ndarray
    x: np.ndarray
    temperatures: np.ndarray

    def solve(self, **options):
        """`ng.solve` over the whole record."""
        initial = {"u": ng.Data(self.temperatures[0], x=self.x)}
        return ng.solve(self.problem, initial, t_end=self.t[-1], progress=False, **options)

    def observations(self, withheld):
        """The inner sensors, without that of the index `withheld`: 2 is at 20 mm, and 3 at 30 mm."""
        used = [index for index in range(1, self.x.size - 1) if index != withheld]
        return {"u": ng.Data(self.temperatures[:, used], t=self.t[:, None], x=self.x[used])}


def rod(path=DATA / "rod.csv", *, alpha=7.04e-5, m=0.0705, rows=None):
    """The rod from the first `rows` of its file. `alpha` and `m` are numbers or priors."""
    table = np.loadtxt(path, delimiter=",", skiprows=1, max_rows=rows)
    t, temperatures = table[:, 0], table[:, 1:]
    ends = {"left": ng.Data(temperatures[:, 0], t=t), "right": ng.Data(temperatures[:, -1], t=t)}
    problem = ng.Problem(
        "u_t = alpha*u_xx - m*u",
        domain={"x": (0, 0.05)},
        boundary={"x-": "u = left", "x+": "u = right"},
        params={"alpha": alpha, "m": m, **ends},
    )
    return Rod(problem, t, np.linspace(0, 0.05, temperatures.shape[1]), temperatures)
