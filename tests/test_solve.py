"""The mean, against exact solutions, independent solvers and public data."""

import numpy as np
import pytest
import scipy.io
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

import numgp as ng
from benchmarks import cases, peers
from benchmarks.cases import relative_error

PI = np.pi


def line(equations, boundary, interval=(0, 1), /, **params):
    return ng.Problem(equations, domain={"x": interval}, boundary=boundary, params=params)


def error_of(solution, exact, name="u"):
    """Over the whole box, between steps too. `exact` takes the coordinates in the order of the box."""
    counts = [401 if len(solution.box) == 2 else 21] * (len(solution.box) - 1) + [12]
    lines = [np.linspace(*ends, count) for ends, count in zip(solution.box.values(), counts, strict=True)]
    grid = np.meshgrid(*lines[:-1], lines[-1][1:], indexing="ij", sparse=True)
    found = solution.predict(name, **dict(zip(solution.box, grid, strict=True))).mean
    return relative_error(found, np.broadcast_to(exact(*grid), found.shape))


def solved(case, **options):
    return ng.solve(case.problem, case.initial, t_end=case.t_end, **options)


def test_burgers_against_the_published_grid(shared_data):
    data = scipy.io.loadmat(shared_data / "burgers_shock.mat")
    assert relative_error(solved(cases.BURGERS).predict("u", x=data["x"], t=data["t"].T).mean, data["usol"]) < 5e-4


@pytest.mark.parametrize("rtol", [1e-2, 1e-6])
def test_burgers_meets_rtol(rtol):
    assert error_of(solved(cases.BURGERS, rtol=rtol), lambda x, t: peers.cole_hopf(x, t, 0.01 / PI)) < rtol


def test_two_fronts():
    def start(x):
        return 0.8 * np.sin(2 * PI * x) + 0.5 * np.cos(PI * x / 2)

    def exact(x, t):
        return peers.burgers_lsoda(start, x[:, 0], t[0], nu=0.01 / PI, cells=1500, tolerance=1e-7, order=6).T

    assert error_of(solved(cases.TWO_FRONTS), exact) < 1e-4


def test_allen_cahn(shared_data):
    data = scipy.io.loadmat(shared_data / "allen_cahn.mat")
    assert relative_error(solved(cases.ALLEN_CAHN).predict("u", x=data["x"].T, t=data["tt"]).mean, data["uu"]) < 2e-4


def test_rod_from_its_measured_ends(shared_data):
    table = np.loadtxt(shared_data / "rod.csv", delimiter=",", skiprows=1)
    t, readings, x = table[:, 0], table[:, 1:], np.linspace(0, 0.05, 6)
    ends = {"left": ng.Data(readings[:, 0], t=t), "right": ng.Data(readings[:, -1], t=t)}
    rod = line(
        "u_t = alpha*u_xx - m*u", {"x-": "u = left", "x+": "u = right"}, (0, 0.05), alpha=7.04e-5, m=0.0705, **ends
    )
    solution = ng.solve(rod, {"u": ng.Data(readings[0], x=x)}, t_end=599.8)
    misfit = solution.predict("u", t=t[:-1, None], x=x[1:5]).mean - readings[:-1, 1:5]
    assert np.sqrt(np.mean(misfit**2)) < 0.36
    assert 0.02 < solution.noise_std["left"] < 0.06


def sphere(x, t):
    return np.sinc(x) * np.exp(-(PI**2) * t)


def pulses(x, t):
    return (np.exp(-50 * (x - t) ** 2) + np.exp(-50 * (x + t) ** 2)) / 2


def barenblatt(x, t):
    return np.maximum(0, 1 - x**2 / (6 * (1 + t) ** (2 / 3))) / (1 + t) ** (1 / 3)


SCALARS = {
    "soliton": (
        line("u_t + 6*u*u_x + u_xxx = 0", {"x": "periodic"}, (-15, 15)),
        1,
        lambda x, t: 2 / np.cosh(x + 2 - 4 * t) ** 2,
    ),
    "dispersion between walls": (
        line("u_t + u_xxx = 0", {"x": "u = sin(x + t)", "x+": "u_x = cos(x + t)"}, (0, 3)),
        4,
        lambda x, t: np.sin(x + t),
    ),
    "fourth order": (
        line("u_t = -u_xxxx", {"x": ["u = 0", "u_xx = 0"]}),
        0.02,
        lambda x, t: np.sin(PI * x) * np.exp(-(PI**4) * t),
    ),
    "mixed derivative": (
        line("u_t - u_txx + u_x = 0", {"x": "periodic"}, (0, 2 * PI)),
        5,
        lambda x, t: np.sin(x - t / 2),
    ),
    "sphere": (line("u_t = u_xx + 2/x*u_x", {"x-": "u_x = 0", "x+": "u = 0"}), 0.2, sphere),
    "sphere as a flux": (line("u_t = diff(x**2*u_x, x)/x**2", {"x+": "u = 0"}), 0.2, sphere),
    "Robin": (
        line("u_t = u_xx", {"x-": "u_x + 2*u = 3*exp(t)", "x+": "u_x = right"}, right=lambda t: np.exp(1 + t)),
        1,
        lambda x, t: np.exp(x + t),
    ),
    "nonlinear condition": (
        line("u_t = u_xx", {"x": "u_x + u**2 = exp(x + t) + exp(2*x + 2*t)"}, (-1, -0.9)),
        1,
        lambda x, t: np.exp(x + t),
    ),
    "moving coefficient": (
        line("u_t + 2*t*u_x = x", {"x-": "u = sin(-t**2) - t**3/3*2"}),
        1,
        lambda x, t: np.sin(x - t**2) + x * t - t**3 / 3 * 2,
    ),
    "heat capacity that varies": (
        line("u*u_t = 1 + diff(u*u_x, x)", {"x": "u_x = 0"}),
        1,
        lambda x, t: np.sqrt(1 + 2 * t + np.cos(PI * x) * np.exp(-(PI**2) * t) / 2),
    ),
    "porous medium": (line("u_t = diff(u*u_x, x)", {"x": "u = 0"}, (-4, 4)), 0.3, barenblatt),
    "Fisher wave": (
        line("u_t = u_xx + u*(1 - u)", {"x-": "u = 1", "x+": "u = 0"}, (-30, 50)),
        8,
        lambda x, t: (1 + np.exp(x / 6**0.5 - 5 * t / 6)) ** -2,
    ),
}


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_equations(name):
    problem, t_end, exact = SCALARS[name]
    assert error_of(ng.solve(problem, {"u": lambda x: exact(x, 0.0)}, t_end=t_end), exact) < 2e-4


@settings(max_examples=8)
@given(st.floats(-3, 3), st.floats(0.01, 1), st.floats(-1, 1), st.integers(1, 3))
def test_any_wave_is_carried_and_damped(speed, diffusivity, growth, waves):
    problem = line("u_t + c*u_x = k*u_xx + r*u", {"x": "periodic"}, (0, 2 * PI), c=speed, k=diffusivity, r=growth)
    solution = ng.solve(problem, {"u": f"sin({waves}*x)"}, t_end=1)
    assert (
        error_of(solution, lambda x, t: np.sin(waves * (x - speed * t)) * np.exp((growth - diffusivity * waves**2) * t))
        < 1e-4
    )


@pytest.mark.parametrize("k", ["where(x < 0.3, 1, 35)", lambda x: np.where(x < 0.3, 1.0, 35.0)])
def test_wall_of_two_layers(k):
    """The slowest mode has equal temperature and equal flux on both sides of the joint."""
    ratio = 35**0.5
    wave = brentq(lambda w: np.tan(0.7 * w / ratio) + ratio * np.tan(0.3 * w), 5.3, 12)

    def exact(x, t):
        right = np.sin(0.3 * wave) * np.sin(wave * (1 - x) / ratio) / np.sin(0.7 * wave / ratio)
        return np.where(x < 0.3, np.sin(wave * x), right) * np.exp(-(wave**2) * t)

    solution = ng.solve(line("u_t = diff(k*u_x, x)", {"x": "u = 0"}, k=k), {"u": lambda x: exact(x, 0)}, t_end=0.03)
    assert error_of(solution, exact) < 1e-4
    np.testing.assert_allclose(*solution.predict("k*u_x", x=[0.3 - 1e-7, 0.3 + 1e-7], t=0.02).mean, rtol=1e-3)


def test_layers_conserve_heat_when_the_capacity_jumps():
    problem = line("u_t = diff(k*u_x, x)/c", {"x": "periodic"}, k="where(x < 0.5, 1, 4)", c="where(x < 0.5, 3, 1)")
    solution = ng.solve(problem, {"u": "sin(2*pi*x)"}, t_end=2)
    np.testing.assert_allclose(solution.predict("u", x=[0.2, 0.9], t=2).mean, 1 / PI, rtol=1e-4)


def test_a_step_and_a_start_that_disagrees_with_the_boundary():
    step = ng.solve(line("u_t = u_xx", {"x": "u_x = 0"}, (-1, 1)), {"u": "where(x < 0, 1, 0)"}, t_end=0.01)
    quench = ng.solve(line("u_t = u_xx", {"x-": "u = 0", "x+": "u_x = 0"}), {"u": 1}, t_end=0.01)
    assert error_of(step, lambda x, t: scipy.special.erfc(x / np.sqrt(4 * t)) / 2) < 1e-4
    assert error_of(quench, lambda x, t: scipy.special.erf(x / np.sqrt(4 * t))) < 1e-4


def test_a_brief_and_narrow_source_is_not_missed():
    problem = line("u_t = u_xx + where(5 < t < 5.01, 100, 0)*exp(-(x - 0.5)**2/1e-4)", {"x": "u_x = 0"})
    assert ng.solve(problem, {"u": 0}, t_end=10).predict("u", x=0, t=10).mean == pytest.approx(0.01 * PI**0.5, rel=1e-4)


def test_the_initial_state_and_the_times_may_stand_in_the_problem():
    problem = ng.Problem("T_t = T_zz", domain={"z": (0, PI), "t": (1, 2)}, boundary={"z": "T = 0", "t-": "T = sin(z)"})
    assert error_of(ng.solve(problem), lambda z, t: np.sin(z) * np.exp(1 - t), "T") < 1e-4


def test_wave():
    solution = solved(cases.WAVE)
    assert (
        error_of(
            solution, lambda x, t: np.sin(PI * x) * np.cos(PI * t) / 2 + np.sin(3 * PI * x) * np.sin(3 * PI * t) / 3
        )
        < 1e-4
    )
    assert (
        error_of(
            solution,
            lambda x, t: PI * (np.sin(3 * PI * x) * np.cos(3 * PI * t) - np.sin(PI * x) * np.sin(PI * t) / 2),
            "u_t",
        )
        < 5e-4
    )


def test_waves_leave_through_absorbing_ends():
    problem = line("u_tt = u_xx", {"x-": "u_t = u_x", "x+": "u_t + u_x = 0"}, (-1, 1))
    assert error_of(ng.solve(problem, {"u": "exp(-50*x**2)", "u_t": 0}, t_end=3), pulses) < 2e-4


def test_advection_keeps_its_phase_for_99_turns():
    x = np.linspace(0, 1, 101)
    assert relative_error(solved(cases.ADVECTION, keep=[99]).predict("u", x=x, t=99).mean, np.sin(2 * PI * x)) < 5e-4


def test_inflow_does_not_grow_in_10000_steps():
    x, options = np.linspace(0, 1, 101), {"scheme": "gauss-legendre-4", "dt": 0.02, "keep": [50, 200]}
    solution = ng.solve(cases.INFLOW.problem, cases.INFLOW.initial, t_end=200, **options)
    assert all(relative_error(solution.predict("u", x=x, t=t).mean, np.sin(2 * PI * x)) < 1e-3 for t in (50, 200))


def test_coupled_fields_of_very_different_sizes():
    problem = line(["p_t + 1e8*v_x = 0", "v_t + p_x/1e8 = 0"], {"x-": "v = 0", "x+": "p = 0"})
    solution = ng.solve(problem, {"p": "1e5*cos(pi*x/2)", "v": 0}, t_end=3)
    assert error_of(solution, lambda x, t: 1e-3 * np.sin(PI * x / 2) * np.sin(PI * t / 2), "v") < 1e-4


def test_a_field_without_a_time_derivative():
    solution = ng.solve(
        line(["c_t = w_xx", "w = -c_xx"], {"x": ["c_x = 0", "w_x = 0"]}, (0, PI)), {"c": "cos(2*x)"}, t_end=0.1
    )
    assert error_of(solution, lambda x, t: 4 * np.cos(2 * x) * np.exp(-16 * t), "w") < 1e-4


def test_a_lake_at_rest_stays_at_rest():
    lake = line(["h_t + diff(h*u, x) = 0", "u_t + u*u_x + 9.81*diff(h + b, x) = 0"], {"x": "u = 0"}, b="x**2/10")
    assert (
        np.abs(ng.solve(lake, {"h": "1 - b", "u": 0}, t_end=1).predict("u", x=np.linspace(0, 1), t=1).mean).max() < 1e-9
    )


def test_heat_on_a_square():
    assert (
        error_of(solved(cases.HEAT), lambda x, y, t: np.exp(-5 * PI**2 * t / 4) * np.sin(PI * x) * np.sin(PI * y / 2))
        < 1e-4
    )


def test_a_different_condition_on_each_side():
    sides = {
        "x-": "u = exp(y + 2*t)",
        "x+": "u_x = u",
        "y-": "u_y = exp(x + 2*t)",
        "y+": "u + u_y = 2*exp(x + 2 + 2*t)",
    }
    problem = ng.Problem("u_t = u_xx + u_yy + y*(u_x - u_y)", domain={"x": (0, 1), "y": (0, 2)}, boundary=sides)
    assert error_of(ng.solve(problem, {"u": "exp(x + y)"}, t_end=0.5), lambda x, y, t: np.exp(x + y + 2 * t)) < 1e-4


def test_a_third_axis():
    problem = ng.Problem(
        "u_t = u_xx + u_yy + u_zz", domain=dict.fromkeys("xyz", (0, PI)), boundary=dict.fromkeys("xyz", "u = 0")
    )
    solution = ng.solve(problem, {"u": "sin(x)*sin(y)*sin(z)"}, t_end=0.1, points=64, dt=0.05)
    assert error_of(solution, lambda x, y, z, t: np.sin(x) * np.sin(y) * np.sin(z) * np.exp(-3 * t)) < 5e-3


@pytest.mark.parametrize(("case", "drift"), [("TAYLOR_GREEN", 0), ("TAYLOR_GREEN", 1), ("TAYLOR_GREEN_WALLS", 0)])
def test_taylor_green(case, drift):
    solution = ng.solve(getattr(cases, case).problem, {"u": f"{drift} + sin(x)*cos(y)", "v": "-cos(x)*sin(y)"}, t_end=1)
    assert error_of(solution, lambda x, y, t: -np.exp(-t / 50) * np.cos(x - drift * t) * np.sin(y), "v") < 1e-4
    assert (
        error_of(solution, lambda x, y, t: np.exp(-t / 25) * (np.cos(2 * (x - drift * t)) + np.cos(2 * y)) / 4, "p")
        < 1e-3
    )


def test_a_channel_finds_its_own_flux():
    equations = [
        "u_t + u*u_x + v*u_y = 2 - p_x + u_xx + u_yy",
        "v_t + u*v_x + v*v_y = -p_y + v_xx + v_yy",
        "u_x + v_y = 0",
    ]
    problem = ng.Problem(
        equations, domain={"x": (0, 1), "y": (0, 1)}, boundary={"x": "periodic", "y": ["u = 0", "v = 0"]}
    )
    solution, y = ng.solve(problem, {"u": 0, "v": 0}, t_end=2, rtol=1e-3), np.linspace(0, 1, 11)
    np.testing.assert_allclose(solution.predict("u", x=0.3, y=y, t=2).mean, y * (1 - y), atol=1e-4)


def test_cavity(shared_data):
    y, u = np.loadtxt(shared_data / "cavity.csv", delimiter=",", skiprows=1).T
    solution = solved(cases.CAVITY, rtol=1e-2)
    assert np.abs(solution.predict("u", x=0.5, y=y, t=20).mean - u).max() < 0.02
    assert np.abs(solution.predict("u_x + v_y", x=y[:, None], y=y, t=3).sample(5)).max() < 1e-8


def test_a_shock_that_forms_moves_to_cells():
    solution = ng.solve(line("u_t + u*u_x = 0", {"x-": "u = 1"}, (-1, 2)), {"u": "min(max(-x, 0), 1)"}, t_end=3)
    x = np.linspace(-1, 2, 600)
    assert np.abs(solution.predict("u", x=x, t=3).mean - (x < 1)).mean() < 0.01
