"""Problems without time, and the side conditions of equations in space alone."""

import numpy as np
import pytest
from scipy import special, stats

import numgp as ng


def between(equations, lower, upper, length=1, **params):
    sides = {side: given for side, given in (("x-", lower), ("x+", upper)) if given}
    return ng.Problem(equations, domain={"x": (0, length)}, boundary=sides, params=params)


BRATU = between("u_xx + exp(u) = 0", "u = 0", "u = 0")
CASES = {
    "a layer": (between("1e-5*u_xx + u_x = 0", "u = 0", "u = 1"), None, "u(x=1e-5)", 1 - 1 / np.e),
    "Lane-Emden": (between("f_xx + 2*f_x/x = -f**3", "f_x = 0", "f = 0"), {"f": "5*(1 - x**2)**2"}, "f(x=0)", 6.89685),
    "Bratu, stable": (BRATU, None, "u(x=0.5)", 0.140539),
    "Bratu, unstable": (BRATU, {"u": "4*sin(pi*x)"}, "u(x=0.5)", 4.09147),
    "Blasius": (between("f_xxx + f*f_xx/2 = 0", ["f = 0", "f_x = 0"], "f_x = 1", 12), None, "f_xx(x=0)", 0.332057),
    "radiation": (between("T_xx = -1000", "T_x = 0", "-T_x = 1e-7*T**4"), None, "T(x=1)", 10**2.5),
    "a shock": (between("0.002*u_xx = u*u_x + u/2", "u = 1", "u = -0.8"), None, "u(x=0.8)", -0.7),
    "a loaded beam": (between("w_xxxx = delta(x - 0.5)", *[["w = 0", "w_xx = 0"]] * 2), None, "w(x=0.5)", 1 / 48),
    "all on one side": (between("u_xx = -u", ["u = 0", "u_x = 1"], None, 20), None, "u(x=20)", np.sin(20)),
    "all on one side, in nanometres": (
        between("1e-18*u_xx = u", ["u = 1", "u_x = 0"], None, 2e-9),
        None,
        "u(x=2e-9)",
        np.cosh(2),
    ),
    "an outfall": (between("b_x = -b + 2*delta(x - 0.5)", "b = 0", None), None, "b(x=1)", 2 / np.sqrt(np.e)),
    "two fluxes in one field's gradient": (
        between(
            ["a_xx + T_xx = 0", "b_xx = T_xx", "T_xx = 0"],
            ["a_x + T_x = 0", "b_x - T_x = 0", "T = 1"],
            ["a = 1", "b = 1", "T = 0"],
        ),
        None,
        "b(x=0)",
        2,
    ),
    "counterflow": (
        between(["a_x = 2*(b - a)", "b_x = b - a"], "a = 1", "b = 0"),
        None,
        "a(x=1)",
        1 / (2 * np.e - 1),
    ),
    "an outgoing wave": (between("u_xx + 400*u = 0", "u = 1", "u_x = 20j*u"), None, "imag(u(x=1))", np.sin(20)),
    "an eigenvalue": (
        between(["u_xx + lam*u = 0", "integrate(u**2, x) = 1"], "u = 0", "u = 0"),
        {"u": "x*(1 - x)", "lam": 9},
        "lam",
        np.pi**2,
    ),
    "an obstacle": (between(["u_xx = 4", "u >= 0"], "u = 0.5", "u = 0.5", 2), None, "u(x=0.25)", 0.125),
    "a square": (
        ng.Problem("u_xx + u_yy = -1", domain={"x": (0, 1), "y": (0, 1)}, boundary={"x": "u = 0", "y": "u = 0"}),
        None,
        "integrate(u, x, y)",
        0.0351443,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_exact_values(name):
    problem, guess, expression, exact = CASES[name]
    assert ng.solve(problem, guess).predict(expression).mean == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("equation", ["u_xx + 4*exp(u) = 0", "u_xx + pi**2*u = 1"])
def test_where_there_is_no_solution(equation):
    with pytest.raises(ng.SolverError, match="No steady state"):
        ng.solve(between(equation, "u = 0", "u = 0"))


@pytest.mark.parametrize(
    ("problem", "truth"),
    [
        (between("diff(u*u_x, x) = -1", "u = 0", "u = 0"), lambda x: np.sqrt(x * (1 - x))),
        (between("diff(u**3*u_x, x) = 0", "u = 1", "u = 0"), lambda x: (1 - x) ** 0.25),
        (between("u_xx = 48*sqrt(u)", "u_x = 0", "u = 1"), lambda x: np.maximum(2 * x - 1, 0) ** 4),
    ],
)
def test_a_state_with_a_corner(problem, truth):
    x = np.linspace(0, 1, 101)
    found = ng.solve(problem).predict("u", x=x)
    assert np.abs(found.mean - truth(x)).mean() < 1e-3 * truth(x).std()
    assert np.mean(np.abs(found.mean - truth(x)) <= 2 * found.std + 1e-9) > 0.9


def test_a_floating_field_needs_sources_and_fluxes_that_balance():
    found = ng.solve(between("u_xx = 1", "u_x = 0", "u_x = 1")).predict("u", x=1)
    assert found.mean == pytest.approx(1 / 3)
    with pytest.raises(ng.InputError, match="must add up to zero"):
        ng.solve(between("u_xx = 1", "u_x = 0", "u_x = 0.9"))


def test_noisy_charges_balance_within_their_band():
    def plasma(background):
        equations = ["n_t = n_xx", f"p_xx = n - {background}"]
        return ng.Problem(equations, domain={"x": (0, 1)}, boundary={"x": "periodic"})

    x = np.linspace(0, 1, 30)
    start = {"n": ng.Data(1 + np.cos(2 * np.pi * x) + np.random.default_rng(0).normal(0, 0.05, 30), x=x)}
    found = ng.solve(plasma(1), start, t_end=1).predict("p", x=0.5, t=0)
    assert abs(found.mean - (2 * np.pi) ** -2) < 3 * found.std < 0.005
    with pytest.raises(ng.InputError, match="must add up to zero"):
        ng.solve(plasma(0), start, t_end=1)


def test_the_uncertain_place_of_a_point_source_is_in_the_band():
    place, x = stats.norm(0.4, 0.05), np.array([0.1, 0.4, 0.8])
    found = ng.solve(between("u_xx + delta(x - a) = 0", "u = 0", "u = 0", a=place)).predict("u", x=x)
    a = place.ppf((np.arange(2000)[:, None] + 0.5) / 2000)
    green = np.minimum(x, a) * (1 - np.maximum(x, a))
    assert found.mean == pytest.approx(green.mean(axis=0), rel=1e-3)
    assert found.std == pytest.approx(green.std(axis=0), rel=0.03)


def test_readings_narrow_a_steady_state_that_then_starts_a_run(tmp_path):
    def rod(left):
        return between(f"{left} = u_xx + q", "u = 0", "u = 0", q=stats.norm(8, 0.8))

    ng.solve(rod("0"), observations={"u": ng.Data([1.1], x=[0.5], noise_std=0.1)}).save(tmp_path / "rod.npz")
    steady = ng.load(tmp_path / "rod.npz")
    for middle in (steady.predict("u", x=0.5), ng.solve(rod("u_t"), steady, t_end=0.1).predict("u", x=0.5, t=0.1)):
        assert (middle.mean, middle.std) == pytest.approx((1.05, 0.1 / np.sqrt(2)), rel=1e-3)
    assert list(steady.to_xarray().dims) == ["x"]


def test_one_reading_of_a_total_needs_no_place():
    rod = between("u_xx + q = 0", "u = 0", "u = 0", q=ng.Data(12, noise_std=1.2))
    q = ng.solve(rod, observations={"integrate(u, x)": ng.Data(1.1, noise_std=0.1)}).params["q"]
    assert (q.mean, q.std) == pytest.approx((12.6, 1.2 / np.sqrt(2)), rel=1e-2)


def test_an_earlier_solution_chooses_the_branch():
    upper = ng.solve(between("u_xx + 1.1*exp(u) = 0", "u = 0", "u = 0"), {"u": "4*sin(pi*x)"})
    assert ng.solve(BRATU, upper).predict("u", x=0.5).mean == pytest.approx(4.09147, rel=1e-5)


MIXED = {
    "parabolic and elliptic": (
        between(["u_t = u_xx - v", "v_xx = u"], *[["u = 0", "v = 0"]] * 2),
        {"u": "sin(pi*x)"},
        "u(x=0.5, t=0.3)",
        np.exp(0.3 / np.pi**2 - 0.3 * np.pi**2),
    ),
    "ordinary in x and in t": (
        between(["c_x = -0.3*(c - q)", "q_t = c - q"], "c = 1", None),
        {"q": 0},
        "c(x=1, t=0.3)",
        (1 + np.exp(-0.6) * special.i0(0.6)) / 2,
    ),
    "consolidation": (
        between(["u_xx = p_x", "u_xt = p_xx"], ["u = 0", "p_x = 0"], ["u_x = -1", "p = 0"]),
        {"u": 0},
        "p(x=0, t=0.3)",
        0.606804,
    ),
}


@pytest.mark.parametrize("name", MIXED)
def test_systems_of_mixed_kinds(name):
    problem, start, expression, exact = MIXED[name]
    assert ng.solve(problem, start, t_end=0.3).predict(expression).mean == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize(("lower", "upper", "message"), [("c = 1", "c = 0", "Too many"), (None, None, "Too few")])
def test_an_equation_in_space_takes_its_count_on_both_sides_together(lower, upper, message):
    with pytest.raises(ng.InputError, match=f"{message} boundary conditions at 'x-' and 'x\\+' together"):
        ng.solve(between(["c_x = q - c", "q_t = c - q"], lower, upper), {"q": 0}, t_end=1)


def test_a_condition_on_a_potential_does_not_count_for_an_inflow():
    with pytest.raises(ng.InputError, match="at 'x-': beside those on w"):
        ng.solve(between(["g_t + g_x = 0", "w_xx = g"], "w = 0", ["w = 0", "g_x = 0"]), {"g": "cos(pi*x)"}, t_end=1)
