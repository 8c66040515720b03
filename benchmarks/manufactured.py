"""Generated problems with manufactured solutions: random terms, sides, units, offsets and narrow features."""

from dataclasses import dataclass

import numpy as np
import sympy

import numgp as ng
from benchmarks.harness import main, percent, row

RTOL = 1e-4
SCHEMES = ["backward-euler", "trapezoidal", "bdf-2", "radau-3", "gauss-legendre-4", "radau-5"]

# The place and the time as shares of their intervals, and the field without its unit and offset.
s, r, w = sympy.symbols("s r w")


class Constants:
    """Random numbers under names. They reach numgp as parameters, so that SymPy rewrites nothing here."""

    def __init__(self, rng):
        self.rng, self.values = rng, {}

    def named(self, value):
        self.values[name := f"c{len(self.values)}"] = float(value)
        return sympy.Symbol(name)

    def uniform(self, low, high):
        return self.named(self.rng.uniform(low, high))

    def decades(self, low, high):
        return self.named(10 ** self.rng.uniform(low, high))


@dataclass(frozen=True)
class Manufactured:
    """`truth` is the solution at the points `x` and `t`, which crowd around its narrow features."""

    problem: ng.Problem
    initial: dict
    x: np.ndarray
    t: np.ndarray
    truth: np.ndarray

    def score(self, **options):
        """The L2 error over the spread, and the shares of the truth in the 50% and 95% intervals, in space and time."""
        weights = np.outer(np.gradient(self.x), np.gradient(self.t))
        weights /= weights.sum()
        u = ng.solve(self.problem, self.initial, **options).predict("u", x=self.x[:, None], t=self.t)
        error = np.sum(weights * (u.mean - self.truth) ** 2)
        spread = np.sum(weights * (self.truth - np.sum(weights * self.truth)) ** 2)
        held = [weights[(low <= self.truth) & (self.truth <= high)].sum() for low, high in map(u.interval, (0.5, 0.95))]
        return np.sqrt(error / spread), *held


def shape(c, is_periodic, narrowest):
    """A sum of a wave and of narrow features, and the centres and widths of those along s and r."""
    rng, marks = c.rng, {s: [], r: []}

    def distance(along, decades):
        centre, width = c.uniform(0.1, 0.9), c.decades(max(narrowest, decades), -0.8)
        marks[along].append((c.values[centre.name], c.values[width.name]))
        return (sympy.sin(sympy.pi * (s - centre)) / 3 if is_periodic and along == s else along - centre) / width

    def wave():
        number = 2 * sympy.pi * int(rng.integers(1, 4)) if is_periodic else c.uniform(1, 15)
        return sympy.sin(number * s + c.uniform(-8, 8) * r + c.uniform(0, 6)) * sympy.exp(c.uniform(-2, 1) * r)

    def front():
        moving = s - c.uniform(0.3, 0.7) - c.uniform(-0.3, 0.3) * r
        return sympy.tanh(
            (sympy.sin(2 * sympy.pi * moving) / 6 if is_periodic else moving) / c.decades(max(narrowest, -2.3), -1)
        )

    features = [
        wave,
        front,
        lambda: sympy.exp(-(distance(s, -4) ** 2)) * sympy.cos(c.uniform(0, 6) * r),
        lambda: sympy.exp(-(distance(r, -5) ** 2)) * wave(),
        lambda: sympy.tanh(distance(r, -5)) * wave(),
        lambda: sympy.exp(-(distance(s, -3) ** 2) - distance(r, -4) ** 2),
    ]
    chosen = rng.integers(len(features), size=rng.integers(1, 3))
    return c.uniform(0.1, 1) * wave() + sum(c.uniform(0.2, 1) * features[k]() for k in chosen), marks


def operator(c, order):
    """The rate as a function of a field and of its derivative by s. The highest derivative has this order."""
    rng, a, b = c.rng, c.decades(-2, 0), c.uniform(0, 0.8)
    conductivity = [a, a * (1 + b * sympy.sin(2 * sympy.pi * s)), a * (1 + b * w**2)][rng.integers(3)]
    speed = [0, c.uniform(-2, 2), c.uniform(-1, 1) * w][rng.integers(3)]
    strength = c.uniform(0, 2)
    reaction = [0, strength * w, -10 * strength * w, strength * (w - w**3), strength * sympy.sin(w)][rng.integers(5)]
    stiffness = c.decades(-5, -3) if order == 4 else 0

    def rate(field, by_s):
        k, v, f = (sympy.sympify(item).xreplace({w: field}) for item in (conductivity, speed, reaction))
        fourth = stiffness and stiffness * by_s(by_s(by_s(by_s(field))))
        return by_s(k * by_s(field)) - v * by_s(field) + f - fourth

    return rate


def generate(seed, narrowest=-5.0):
    """One problem. Its features are at least 10**narrowest of their axis wide."""
    c = Constants(rng := np.random.default_rng(seed))
    is_periodic, kind = rng.random() < 0.2, rng.choice(["parabolic", "wave", "fourth"], p=[0.8, 0.1, 0.1])
    exact, marks = shape(c, is_periodic, narrowest if kind == "parabolic" else max(narrowest, -1.7))
    rate, in_time = operator(c, 4 if kind == "fourth" else 2), 1 + (kind == "wave")
    if kind == "wave":
        tension, spring = c.decades(-1, 0), c.uniform(0, 5)

        def rate(field, by_s):
            return tension * by_s(by_s(field)) - spring * sympy.sin(field)

    L, T, A = 10 ** rng.uniform(-6, 6, 3)
    x0, t0, u0 = np.array([L, T, A]) * rng.choice([0, 1], 3) * rng.choice([-1, 1], 3) * 10 ** rng.uniform(-1, 3, 3)
    params = {
        "L": L,
        "T": T,
        "A": A,
        "x0": x0,
        "t0": t0,
        "u0": u0,
        "s": "(x - x0)/L",
        "r": "(t - t0)/T",
        "w": "(u - u0)/A",
    }
    params |= {"exact": str(exact), "slope": str(exact.diff(s)), "bend": str(exact.diff(s, 2))}
    params["source"] = str(exact.diff(r, in_time) - rate(exact, lambda inner: inner.diff(s)))
    typed = rate(w, lambda inner: sympy.Symbol("L") * sympy.Function("diff")(inner, sympy.Symbol("x")))
    sides = {"x": "periodic"}
    if not is_periodic:
        robin = ["L*u_x/A - 2*w = slope - 2*exact", "L*u_x/A + 2*w = slope + 2*exact"]
        choices = [["w = exact", "L*u_x/A = slope", own][rng.integers(3)] for own in robin]
        clamped = [["w = exact", rng.choice(["L*u_x/A = slope", "L**2*u_xx/A = bend"]).item()] for _ in robin]
        sides = dict(zip(("x-", "x+"), clamped if kind == "fourth" else choices, strict=True))
    problem = ng.Problem(
        f"T**{in_time}*u_{'t' * in_time}/A = {typed} + source",
        domain={"x": (x0, x0 + L), "t": (t0, t0 + T)},
        boundary=sides,
        params=params | c.values,
    )
    initial = {"u": "u0 + A*exact"} | ({"u_t": f"A/T*({exact.diff(r)})"} if kind == "wave" else {})
    near = {axis: [centre + width * np.linspace(-5, 5, 41) for centre, width in marks[axis]] for axis in marks}
    shares, times = (
        np.unique(np.clip(np.concatenate([(np.arange(count) + 0.5**0.5) / count, *near[axis]]), 1e-6, 1 - 1e-6))
        for axis, count in ((s, 301), (r, 53))
    )
    truth = sympy.lambdify([s, r, *sympy.symbols(list(c.values))], exact)(shares[:, None], times, *c.values.values())
    return Manufactured(problem, initial, x0 + L * shares, t0 + T * times, u0 + A * truth)


def with_given_step(seed):
    """The score of a problem without narrow features, by a random scheme and step."""
    rng, case = np.random.default_rng([seed, 1]), generate(seed, narrowest=-1.2)
    duration = np.ptp(case.problem.domain["t"])
    return case.score(scheme=rng.choice(SCHEMES).item(), dt=duration / rng.integers(10, 100))


def scores(work, count):
    rows = []
    for seed in range(count):
        try:
            rows.append(work(seed))
        except (ng.InputError, ng.SolverError):
            rows.append([np.nan] * 3)
    return np.transpose(rows)


def run(quick):
    count = 4 if quick else 1000
    for settings, (errors, half, held) in [
        ("The defaults", scores(lambda seed: generate(seed).score(), count)),
        ("A given scheme and `dt`", scores(with_given_step, count // 4)),
    ]:
        yield row(
            settings=settings,
            solved=f"{np.isfinite(errors).sum():,} of {errors.size:,}",
            median_error=np.nanmedian(errors),
            greatest_error=np.nanmax(errors),
            wrong=np.sum((errors > RTOL) & (held < 0.9)),
            **{"in the 50% interval": percent(np.nanmean(half)), "in the 95% interval": percent(np.nanmean(held))},
        )


if __name__ == "__main__":
    main(run)
