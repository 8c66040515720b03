"""Small values that grow again, against exact solutions and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import numgp as ng


def solved(equations, initial, t_end, sides="u_x = 0", length=1):
    return ng.solve(ng.Problem(equations, domain={"x": (0, length)}, boundary={"x": sides}), initial, t_end=t_end)


@pytest.mark.parametrize(("rate", "level"), [(30, 0), (200, 0), (30, 5)])
def test_a_state_that_falls_by_many_orders_comes_back(rate, level):
    solution = solved(
        f"u_t = 0.001*u_xx + {rate}*(t - 1)*(u - {level})", {"u": f"{level} + sin(pi*x)"}, 2, f"u = {level}"
    )
    assert solution.predict("u", x=0.5, t=2).mean - level == pytest.approx(np.exp(-0.002 * np.pi**2), rel=2e-4)


def test_an_rtol_below_the_rounding_of_a_level_is_raised():
    air = ng.Problem("u_t = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 101325"})
    with pytest.raises(ng.SolverError, match="cannot meet rtol"):
        ng.solve(air, {"u": "101325 + 0.1*sin(pi*x)"}, t_end=0.1, rtol=1e-11)


def test_so_it_does_on_two_axes():
    plate = ng.Problem(
        "u_t = 0.001*(u_xx + u_yy) + 40*(t - 1)*u",
        domain={"x": (0, 1), "y": (0, 1)},
        boundary={"x": "u = 0", "y": "u = 0"},
    )
    u = ng.solve(plate, {"u": "sin(pi*x)*sin(pi*y)"}, t_end=2).predict("u", x=0.5, y=0.5, t=2)
    assert u.mean == pytest.approx(np.exp(-0.004 * np.pi**2), rel=3e-4)


@pytest.mark.parametrize("level", [0, 3])
def test_so_does_a_wave_that_derivatives_damp_and_then_drive(level):
    solution = solved("u_t = -u_xxxx - where(t < 16, 0, 2)*u_xx", {"u": f"{level} + cos(x)"}, 32, "periodic", 2 * np.pi)
    assert solution.predict("u", x=0, t=32).mean == pytest.approx(level + 1, abs=1e-3)


def test_a_culled_population_stays_positive_and_recovers():
    solution = solved("u_t = 0.01*u_xx + u*(1 - u) - where(t < 10, 3, 0)*u", {"u": 1}, 100)
    t, least = np.array([10, 20, 30, 100]), 2 / (3 * np.exp(20) - 1)
    np.testing.assert_allclose(
        solution.predict("u", x=0.5, t=t).mean, 1 / (1 + np.exp(10.0 - t) * (1 / least - 1)), 1e-3
    )


def test_prey_that_nearly_die_out_return_on_time():
    equations = ["u_t = 0.01*u_xx + u*(1 - v)", "v_t = 0.01*v_xx + v*(u - 1)"]
    t, solution = [5, 30, 40], solved(equations, {"u": 1, "v": 30}, 60, ["u_x = 0", "v_x = 0"])
    logarithms = solve_ivp(
        lambda _, y: [1 - np.exp(y[1]), np.exp(y[0]) - 1], (0, 40), [0, np.log(30)], t_eval=t, rtol=1e-10
    )
    np.testing.assert_allclose(solution.predict("u", x=0.5, t=t).mean, np.exp(logarithms.y[0]), rtol=1e-3)


def test_an_epidemic_returns_once_immunity_has_waned():
    def rates(_, y):
        return [(1 - y[0] - np.exp(y[1])) / 500 - 0.5 * y[0] * np.exp(y[1]), 0.5 * y[0] - 0.2]

    equations, t = ["S_t = S_xx - 0.5*S*I + (1 - S - I)/500", "I_t = I_xx + 0.5*S*I - 0.2*I"], np.linspace(0, 1000, 21)
    solution = solved(equations, {"S": 0.05, "I": 1e-3}, 1000, ["S_x = 0", "I_x = 0"])
    logarithms = solve_ivp(rates, (0, 1000), [0.05, np.log(1e-3)], t_eval=t, rtol=1e-10, atol=1e-12).y[1]
    np.testing.assert_allclose(solution.predict("I", x=0.5, t=t).mean, np.exp(logarithms), rtol=1e-2)


def test_a_population_that_has_decayed_grows_in_a_later_run():
    equation = "u_t = 0.001*u_xx + u*(where(t < 20, -2, 1) - u)"
    later = solved(equation, solved(equation, {"u": 1}, 20), 60)
    assert later.predict("u", x=0.5, t=60).mean == pytest.approx(0.4, rel=1e-3)


def test_a_front_into_an_unstable_zero_agrees_with_finite_differences():
    def rate(_, u):
        wide = np.pad(u, 2, mode="reflect")
        return np.convolve(wide, [-1, 16, -30, 16, -1], "valid") / (12 * 0.2**2) + u * (1 - u)

    x = np.linspace(0, 300, 1501)
    with np.errstate(invalid="ignore"):
        reference = solve_ivp(rate, (0, 60), np.exp(-(x**2)), t_eval=[60], rtol=1e-7, atol=1e-40).y[:, 0]
    u = solved("u_t = u_xx + u*(1 - u)", {"u": "exp(-x**2)"}, 60, length=300).predict("u", x=x, t=60)
    np.testing.assert_allclose(u.mean, reference, atol=1e-3)


def test_a_front_with_degenerate_diffusion_keeps_its_exact_shape():
    wave, x = "max(0, 1 - exp((x - 15 - t/sqrt(2))/sqrt(2)))", np.linspace(0, 40, 81)
    solution = solved("u_t = diff(u*u_x, x) + u*(1 - u)", {"u": wave}, 20, length=40)
    np.testing.assert_allclose(
        solution.predict("u", x=x, t=20).mean, np.maximum(0, 1 - np.exp((x - 15) / 2**0.5 - 10)), atol=5e-4
    )


@pytest.mark.parametrize(
    ("equation", "start", "t_end", "length"),
    [
        ("u_t = 0.001*u_xx + 100*(t - 1)*(u - 5)", "5 + cos(pi*x)", 2, 1),
        ("u_t = u_xx - u*(1 - u)", "1 - exp(-x**2)", 60, 300),
    ],
)
def test_a_deviation_below_the_rounding_of_its_level_is_refused(equation, start, t_end, length):
    with pytest.raises(ng.SolverError, match="Write it for the deviation"):
        solved(equation, {"u": start}, t_end, length=length)


def test_a_side_that_feeds_back_lets_a_faded_field_grow_again():
    sides = {"x-": "u = 0", "x+": "u_x = where(t < 10, 0, 3)*u"}
    solution = ng.solve(ng.Problem("u_t = u_xx", domain={"x": (0, 1)}, boundary=sides), {"u": "sin(pi*x/2)"}, t_end=13)
    k, x = 2.984704585357887, (np.arange(2000) + 0.5) / 2000  # The growing mode is sinh(k x), with k = 3 tanh(k).
    share = np.sin(np.pi * x / 2) @ np.sinh(k * x) / np.sum(np.sinh(k * x) ** 2)
    expected = share * np.sinh(k) * np.exp(3 * k**2 - 10 * np.pi**2 / 4)
    assert solution.predict("u", t=13, x=1).mean == pytest.approx(expected, rel=1e-4)
