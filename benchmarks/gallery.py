"""Problems on one axis from the galleries of other solvers, and for each kind one from another field."""

import numpy as np
from scipy import integrate, optimize, special

from benchmarks import gallery_rough, gallery_shocks
from benchmarks.example import Example, solver
from benchmarks.harness import main, timed

UNIT = {"x": (0, 1)}


def grid(low, high, end, first=0.0):
    return {"x": np.linspace(low, high, 101)[:, None], "t": np.linspace(first, end, 41)}


def by_collocation(x, rates, sides, guess):
    """SciPy's `solve_bvp` for a field and its slope or flux, as the peer, its tolerances and its name."""

    def peer(tolerance):
        nodes = np.linspace(x[0], x[-1], 11)
        return integrate.solve_bvp(rates, sides, nodes, guess(nodes), tol=tolerance, max_nodes=10**5).sol(x)[0]

    return peer, 10.0 ** -np.arange(2, 9), "`solve_bvp`"


def parabolic_elliptic():
    points = grid(-1, 1, 2)

    def truth():
        k = np.pi * (np.arange(4000)[:, None] + 0.5)
        ones, rates = 2 * np.sin(k) / k, 1 / k**2 - k**2
        u = ones * (1 / k**2 - 1) * np.expm1(rates * points["t"]) / rates
        v = (points["x"] ** 2 - 1) / 2 - (waves := np.cos(points["x"] * k.T)) @ (u / k**2)
        return 1 + np.array([waves @ u, v])

    solve = solver(["u_t = u_xx - v", "v_xx = u"], {"x": (-1, 1)}, {"x": ["u = 1", "v = 1"]}, {"u": 1}, t_end=2)
    return Example("a parabolic–elliptic pair", solve, ["u", "v"], points, truth)


def breather():
    points = grid(-np.pi, np.pi, 20)
    x, t = points.values()

    def truth():
        u = np.exp(1j * t) * ((2 * np.cosh(t) + 2j * np.sinh(t)) / (2 * np.cosh(t) - np.sqrt(2) * np.cos(x)) - 1)
        return [u.real, u.imag]

    def peer(resolution):
        count, rtol = resolution
        k, places = np.fft.fftfreq(count, 1 / count), 2 * np.pi * np.arange(count) / count

        def rates(_, modes):
            u = np.fft.ifft(modes)
            return 1j * (np.fft.fft(np.abs(u) ** 2 * u) - k**2 * modes)

        start = np.fft.fft(2 / (2 - np.sqrt(2) * np.cos(places)) - 1 + 0j)
        modes = integrate.solve_ivp(rates, (0, 20), start, "DOP853", t, rtol=rtol, atol=rtol).y
        u = np.exp(1j * x * k) @ modes / count
        return [u.real, u.imag]

    start = {"u": "2/(2 - sqrt(2)*cos(x)) - 1"}
    solve = solver("u_t = 1j*u_xx + 1j*abs(u)**2*u", {"x": (-np.pi, np.pi)}, {"x": "periodic"}, start, t_end=20)
    resolutions = [(48, 1e-9), (64, 1e-10), (64, 1e-13), (96, 1e-13), (128, 1e-13)]
    return Example(
        "a nonlinear Schrödinger breather",
        solve,
        ["real(u)", "imag(u)"],
        points,
        truth,
        peer,
        resolutions,
        "a spectral code",
    )


def robertson():
    t = np.geomspace(1e-5, 1e5, 200)

    def rates(_, y):
        first, second = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-first, first - second, second]

    def peer(rtol):
        return integrate.solve_ivp(rates, (0, 1e5), [1, 0, 0], "LSODA", t, rtol=rtol, atol=1e-6 * rtol).y

    equations = ["a_t = -0.04*a + 1e4*b*c", "b_t = 0.04*a - 1e4*b*c - 3e7*b**2", "c_t = 3e7*b**2"]
    solve = solver(equations, {"t": (0, 1e5)}, start={"a": 1, "b": 0, "c": 0})
    return Example(
        "Robertson's stiff kinetics", solve, "abc", {"t": t}, lambda: peer(1e-12), peer, [1e-4, 1e-6, 1e-8], "LSODA"
    )


def steady_layer():
    x = np.linspace(0, 10, 1001)
    solve = solver("u_xx + 10*u_x = 0", {"x": (0, 10)}, {"x-": "u = 0", "x+": "u = 1"})
    peer = by_collocation(x, lambda _, y: [y[1], -10 * y[1]], lambda a, b: [a[0], b[0] - 1], lambda x: [x / 10, 0 * x])
    return Example("a steady boundary layer", solve, "u", {"x": x}, lambda: -np.expm1(-10 * x), *peer)


def lane_emden():
    r = np.linspace(0, 1, 201)

    def truth():
        """The standard solution from the centre, scaled to its first zero."""
        shot = integrate.solve_ivp(
            lambda s, y: [y[1], -(y[0] ** 3) - 2 * y[1] / s],
            (1e-7, 8),
            [1, 0],
            "DOP853",
            None,
            True,
            rtol=1e-13,
            atol=1e-15,
        ).sol
        zero = optimize.brentq(lambda s: shot(s)[0], 6, 8, xtol=1e-14)
        return zero * shot(np.maximum(zero * r, 1e-7))[0]

    sides = {"r-": "f_r = 0", "r+": "f = 0"}
    solve = solver("f_rr + 2*f_r/r = -f**3", {"r": (0, 1)}, sides, {"f": "5*(1 - r**2)**2"})
    return Example("Lane–Emden", solve, "f", {"r": r}, truth)


def algae():
    """Light is absorbed on its way down. The reference is Chebyshev collocation."""
    points = grid(0, 3, 20)

    def truth(count=64):
        series = np.polynomial.chebyshev
        nodes = -np.cos(np.pi * np.arange(count) / (count - 1))
        basis = np.linalg.inv(series.chebvander(nodes, count - 1))
        slope, above = (
            series.chebval(nodes, item).T
            for item in (series.chebder(basis) / 1.5, 1.5 * series.chebint(basis, lbnd=-1))
        )
        whole = np.eye(count)[:, 1:-1].copy()
        whole[[0, -1]] = -np.linalg.solve(slope[np.ix_([0, -1], [0, -1])], slope[[0, -1], 1:-1])

        def rates(_, inner):
            a = whole @ inner
            return (0.01 * slope @ (slope @ a) + a * (np.exp(-above @ a) - 0.3))[1:-1]

        inner = integrate.solve_ivp(
            rates, (0, 20), np.full(count - 2, 0.1), "Radau", points["t"], rtol=1e-10, atol=1e-12
        )
        return series.chebval(points["x"][:, 0] / 1.5 - 1, basis @ whole @ inner.y).T

    equation = "a_t = 0.01*a_xx + a*(exp(-integrate(a, x, 0, x)) - 0.3)"
    solve = solver(equation, {"x": (0, 3)}, {"x": "a_x = 0"}, {"a": 0.1}, t_end=20)
    return Example(
        "algae that shade each other (an integral)",
        solve,
        "a",
        points,
        truth,
        truth,
        [16, 24, 32, 48],
        "Chebyshev collocation",
    )


def frozen_ground():
    """The depth s of the front is a field of time alone, and x is a share of it. The reference is Neumann's."""
    t, z = np.linspace(0.01, 1, 100), optimize.brentq(lambda z: z * np.exp(z * z) * special.erf(z) - np.pi**-0.5, 0, 2)
    equations = ["u_t = u_xx/s**2 + x*s_t/s*u_x", "s_t = -u_x(x=1)/s"]
    start, sides = {"u": "1 - erf(z*x)/erf(z)", "s": "0.2*z"}, {"x-": "u = 1", "x+": "u = 0"}
    solve = solver(equations, UNIT, sides, start, {"z": z}, t_start=0.01, t_end=1)
    return Example("a frost front (a value at a place)", solve, "s", {"t": t}, lambda: 2 * z * np.sqrt(t))


def spill():
    points = grid(0, 12, 4, first=0.6)
    x, age = points["x"], points["t"] - 0.5
    equation = "c_t + c_x = 0.05*c_xx + 3*delta(x - 3)*delta(t - 0.5)"
    solve = solver(equation, {"x": (0, 12)}, {"x-": "c = 0", "x+": "c_x = 0"}, {"c": 0}, t_end=4)

    def truth():
        return 3 * np.exp(-((x - 3 - age) ** 2) / (0.2 * age)) / np.sqrt(0.2 * np.pi * age)

    return Example("a spill in a river (a point dose)", solve, "c", points, truth)


def kiln_wall():
    """The integral of k falls linearly through the wall."""
    x, table = np.linspace(0, 0.2, 201), ([20, 100, 400, 800], [1.95, 1.77, 1.19, 0.72])

    def truth():
        degrees = np.linspace(20, 800, 780_001)
        potential = integrate.cumulative_trapezoid(np.interp(degrees, *table), degrees, initial=0)
        return np.interp(potential[-1] * (1 - x / 0.2), potential, degrees)

    sides, params = {"x-": "T = 800", "x+": "T = 20"}, {"k": lambda T: np.interp(T, *table)}
    solve = solver("diff(k*T_x, x) = 0", {"x": (0, 0.2)}, sides, None, params)
    peer = by_collocation(
        x,
        lambda _, y: [y[1] / np.interp(y[0], *table), 0 * y[1]],
        lambda a, b: [a[0] - 800, b[0] - 20],
        lambda x: [800 - 3900 * x, 0 * x - 5000],
    )
    return Example("a kiln's wall (a table)", solve, "T", {"x": x}, truth, *peer)


def coherent_state():
    points = grid(-10, 10, 6)
    start = {"psi": "exp(-x**2/2 + 2j*x)"}
    solve = solver("1j*psi_t = (x**2*psi - psi_xx)/2", {"x": (-10, 10)}, {"x": "psi = 0"}, start, t_end=6)

    def truth():
        x, t = points.values()
        return np.exp(-((x - 2 * np.sin(t)) ** 2) / 2) * np.cos(2 * x * np.cos(t) - np.sin(2 * t) - t / 2)

    return Example("a quantum oscillator (a complex field)", solve, ["real(psi)"], points, truth)


def relaxation():
    t = np.linspace(0, 3000, 200)

    def peer(rtol, method="LSODA"):
        return integrate.solve_ivp(
            lambda _, y: [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]],
            (0, 3000),
            [2, 0],
            method,
            t,
            rtol=rtol,
            atol=rtol,
        ).y[0]

    solve = solver("y_tt = 1000*(1 - y**2)*y_t - y", {"t": (0, 3000)}, start={"y": 2, "y_t": 0})
    name = "van der Pol's stiff circuit"
    return Example(name, solve, "y", {"t": t}, lambda: peer(1e-12, "Radau"), peer, [1e-8, 1e-10, 1e-12], "LSODA")


def double_layer():
    x = np.linspace(0, 40, 2001)
    solve = solver("p_xx = sinh(p)", {"x": (0, 40)}, {"x-": "p = 10", "x+": "p_x = 0"})
    name = "an electrode's double layer (steady)"
    return Example(name, solve, "p", {"x": x}, lambda: 4 * np.arctanh(np.tanh(2.5) * np.exp(-x)))


def consolidation():
    points, k = grid(0, 1, 1, first=0.01), np.pi * (np.arange(200)[:, None] + 0.5)
    sides = {"x-": ["u = 0", "p_x = 0"], "x+": ["u_x = -1", "p = 0"]}
    solve = solver(["u_xx = p_x", "u_xt = p_xx"], UNIT, sides, {"u": 0}, t_end=1)

    def truth():
        return np.cos(points["x"] * k.T) @ (2 * np.sin(k) / k * np.exp(-(k**2) * points["t"]))

    return Example("clay under a load (mixed kinds)", solve, "p", points, truth)


def examples():
    published = (parabolic_elliptic, breather, robertson, steady_layer, lane_emden)
    own = (algae, frozen_ground, spill, kiln_wall, coherent_state, relaxation, double_layer, consolidation)
    return [*gallery_shocks.examples(), *gallery_rough.examples(), *(make() for make in (*published, *own))]


def run(quick):
    for example in examples():
        yield example.as_row(*timed(example.predict, 1 if quick else 3))


if __name__ == "__main__":
    main(run)
