"""Diffusion that is steep, degenerate or switching, against exact solutions and balances."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import numgp as ng
from benchmarks.gallery_rough import halfar, loam_problem, neumann

WALLS = {"x-": "T = 1", "x+": "T = -0.5"}
ENTHALPY = "min(H, 0) + max(H - L, 0)"
X = np.linspace(0, 4, 400)


def melting(latent_heat=1):
    return ng.Problem("H_t = T_xx", domain={"x": (0, 4)}, boundary=WALLS, params={"T": ENTHALPY, "L": latent_heat})


def solved(equations, ends, boundary, start, t_end, params=None, **options):
    problem = ng.Problem(equations, domain={"x": ends}, boundary=boundary, params=params)
    return ng.solve(problem, start, t_end=t_end, **options)


def assert_true(prediction, truth, most=5e-3):
    lower, upper = prediction.interval()
    assert np.sqrt(np.mean((prediction.mean - truth) ** 2)) < most * truth.std()
    assert np.mean((lower - 1e-9 <= truth) & (truth <= upper + 1e-9)) > 0.9


def barenblatt(x, t, m, dimensions=1):
    rate = dimensions / (dimensions * (m - 1) + 2)
    bend = rate * (m - 1) / (2 * m * dimensions)
    return (1 + t) ** -rate * np.maximum(1 - bend * x**2 * (1 + t) ** (-2 * rate / dimensions), 0) ** (1 / (m - 1))


@pytest.mark.parametrize(
    ("equations", "params", "start"),
    [
        ("H_t = T_xx", {"T": ENTHALPY, "L": 1}, "H"),
        (["H_t = T_xx", "T = where(H < 0, H, where(H < 1, 0, H - 1))"], {}, "H"),
        (["H_t = T_xx", "H = T + (1 + tanh(T/2e-4))/2"], {}, "H"),
        ("diff(H, t) = T_xx", {"H": "T + min(max(T/0.002 + 0.5, 0), 1)"}, "T"),
        ("c*T_t = T_xx", {"c": "1 + exp(-(T/1e-4)**2)/(1e-4*sqrt(pi))"}, "T"),
        ("T_t = T_xx/c", {"c": "where(abs(T) < 0.002, 251, 1)"}, "T"),
        ("c*T_t = T_xx", {"c": lambda T: np.interp(T, [-0.002, 0, 0.002], [1, 501, 1])}, "T"),
    ],
)
def test_melting_however_it_is_typed(equations, params, start):
    solution = solved(equations, (0, 4), WALLS, {start: -0.5}, 0.25, params)
    x, t = X[:, None], np.linspace(0.01, 0.25, 25)
    assert_true(solution.predict("T", x=x, t=t), neumann(x, t))


@pytest.mark.parametrize(("top", "head"), [("K*(h_z + 1) = 5", -21.115), ("h = -10", -11.88)])
def test_loam(top, head):
    found = ng.solve(loam_problem(top), {"h": -100}, t_end=0.5).predict("h", z=-10, t=0.5)
    assert abs(found.mean - head) < 2 * found.std + 5e-3 < 0.1


@pytest.mark.parametrize("options", [{}, {"dt": 0.25, "scheme": "backward-euler"}])
def test_dry_soil_keeps_all_the_rain(options, without_error):
    solution = without_error(ng.solve(loam_problem("K*(h_z + 1) = 5"), {"h": -1000}, t_end=0.5, **options))
    before, after = solution.predict("integrate(theta, z)", t=[0, 0.5]).mean
    assert after - before == pytest.approx(2.5, rel=1e-3)


def test_smooth_splines_conserve_a_formula_in_long_steps(without_error):
    options = {"dt": 0.25, "scheme": "backward-euler"}
    solution = solved("diff(u + u**3, t) = u_xx", (0, 1), {"x": "u_x = 0"}, {"u": "1 + cos(pi*x)"}, 1, **options)
    assert without_error(solution).predict("integrate(u + u**3, x)", t=1).mean == pytest.approx(3.5, rel=1e-6)


def test_layers_reach_their_steady_infiltration():
    params = {"a": "where(x > -1, 4, 1.5)", "K": "where(x > -1, 1, 5)*exp(a*h)", "theta": "0.1 + 0.3*exp(a*h)"}
    boundary = {"x-": "h = 0", "x+": "K*(h_x + 1) = 0.5"}
    solution = solved("diff(theta, t) = diff(K*(h_x + 1), x)", (-2, 0), boundary, {"h": -3}, 30, params)

    def gardner(height, rate, share, below):
        return np.log(share + (np.exp(rate * below) - share) * np.exp(-rate * height)) / rate

    x = np.linspace(-2, 0, 200)
    truth = np.where(x < -1, gardner(x + 2, 1.5, 0.1, 0), gardner(np.abs(x + 1), 4, 0.5, gardner(1, 1.5, 0.1, 0)))
    np.testing.assert_allclose(solution.predict("h", x=x, t=30).mean, truth, atol=3e-3)


@pytest.mark.parametrize(
    ("equation", "m", "dimensions"),
    [("u_t = diff(u**2.5, x, 2)", 2.5, 1), ("u_t = diff(4*u**3*u_x, x)", 4, 1), ("u_t = w_xx + 2*w_x/x", 3, 3)],
)
def test_a_porous_medium_keeps_its_edge(equation, m, dimensions):
    start, x = {"u": lambda x: barenblatt(x, 0, m, dimensions)}, np.linspace(0, 10, 1000)[:, None]
    solution = solved(equation, (0, 10), {"x": "u_x = 0"}, start, 9, {"w": f"u**{m}"})
    u, t = solution.predict("u", x=x, t=np.arange(1.0, 10)), np.arange(1.0, 10)
    assert_true(u, barenblatt(x, t, m, dimensions), most=1e-2)
    assert u.mean.min() > -1e-9


def test_a_point_release_on_a_ring():
    x = np.linspace(-3, 3, 300)
    u = solved("u_t = diff(u*u_x, x)", (-3, 3), {"x": "periodic"}, {"u": "delta(x)"}, 1).predict("u", x=x, t=1)
    assert_true(u, np.maximum(4.5 ** (2 / 3) - x**2, 0) / 6)


@pytest.mark.parametrize(("source", "side"), [("delta(x - 0.3)", "u_x = 0"), ("0", "-3*u**2*u_x = 1")])
def test_what_flows_into_an_empty_medium_is_there(source, side):
    solution = solved(f"u_t = diff(3*u**2*u_x, x) + {source}", (0, 3), {"x-": side, "x+": "u = 0"}, {"u": 0}, 1)
    assert solution.predict("integrate(u, x)", t=1).mean == pytest.approx(1, rel=1e-4)


def test_a_diffusivity_outside_the_derivative_keeps_the_field_positive():
    # log u is then conserved, so the field ends at its geometric mean.
    start = {"u": "where(abs(x - 0.5) < 0.25, 1, 0.01)"}
    u = solved("u_t = u*u_xx", (0, 1), {"x": "u_x = 0"}, start, 30).predict("u", x=[0, 0.5], t=30)
    np.testing.assert_allclose(u.mean, 0.1, rtol=0.05)


def test_a_glacier():
    x, start = np.linspace(-2, 2, 500), {"H": lambda x: halfar(x, 0)}
    solution = solved("H_t = diff(H**5*abs(H_x)**2*H_x, x)", (-2, 2), {"x": "H = 0"}, start, 20)
    assert_true(solution.predict("H", x=x, t=20), halfar(x, 20), most=1e-2)


def test_a_switching_diffusivity():
    slow = 0.1

    def balance(speed):
        return np.exp(-(speed**2)) / special.erf(speed) - slow / special.erfcx(speed / slow)

    speed, x = optimize.brentq(balance, 0.1, 3), np.linspace(0, 2, 400)
    behind = 1 - special.erf(x) / special.erf(speed) / 2
    truth = np.where(x < speed, behind, special.erfc(np.maximum(x, speed) / slow) / special.erfc(speed / slow) / 2)
    equation = "u_t = diff(where(u > 0.5, 1, 0.01)*u_x, x)"
    solution = solved(equation, (0, 2), {"x-": "u = 1", "x+": "u = 0"}, {"u": 0}, 0.25)
    assert_true(solution.predict("u", x=x, t=0.25), truth)


def test_a_sorbing_front_has_the_speed_of_its_chord():
    equation, boundary = "diff(c + 2*c**0.7, t) + c_x = 0.01*c_xx", {"x-": "c - 0.01*c_x = 1", "x+": "c_x = 0"}
    solution = solved(equation, (0, 1), boundary, {"c": 0}, 2)
    assert solution.predict("integrate(c + 2*max(c, 0)**0.7, x)", t=2).mean == pytest.approx(2, rel=2e-3)
    np.testing.assert_allclose(solution.predict("c", x=[0.2, 0.9], t=2).mean, [1, 0], atol=1e-3)


@pytest.mark.parametrize("uptake", ["where(u > 0, 8, 0)", "8*u/(1e-7 + u)"])
def test_an_uptake_leaves_a_dead_core(uptake):
    x, boundary = np.linspace(0, 1, 100), {"x-": "u = 1", "x+": "u_x = 0"}
    u = solved(f"u_t = u_xx - {uptake}", (0, 1), boundary, {"u": 1}, 2).predict("u", x=x, t=2)
    np.testing.assert_allclose(u.mean, np.maximum(1 - 2 * x, 0) ** 2, atol=1e-3)


def test_an_ignited_front_has_its_exact_speed():
    # Ahead of the switch u = a exp(-c ξ), and behind it 1 - u = (1 - a) exp(μ ξ) with μ² + c μ = 1.
    level, rise = 0.3, lambda c: (np.sqrt(c**2 + 4) - c) / 2
    speed = optimize.brentq(lambda c: level * c - (1 - level) * rise(c), 0.1, 5)
    equation, start = "u_t = u_xx + where(u > 0.3, 1 - u, 0)", {"u": "where(x < 5, 1, 0)"}
    burnt = solved(equation, (0, 50), {"x": "u_x = 0"}, start, 25).predict("integrate(u, x)", t=[15, 25])
    assert np.diff(burnt.mean)[0] / 10 == pytest.approx(speed, rel=5e-3)


def test_a_thermostat_holds_its_side():
    boundary = {"x-": "-u_x = where(u < 0.5, 2, 0)", "x+": "u = 0"}
    u = solved("u_t = u_xx", (0, 1), boundary, {"u": 0}, 2).predict("u", x=0, t=[0.03, 0.1, 2])
    np.testing.assert_allclose(u.mean, [4 * np.sqrt(0.03 / np.pi), 0.5, 0.5], atol=2e-3)


@pytest.mark.parametrize(("options", "most"), [({"dt": 0.025}, 0.05), ({"points": 100}, 0.03), ({"rtol": 5e-4}, 3e-4)])
def test_given_options(options, most):
    solution = ng.solve(melting(), {"H": -0.5}, t_end=0.25, keep=[0.25], **options)
    assert_true(solution.predict("T", x=X, t=0.25), neumann(X, 0.25), most)


def test_a_saved_front_goes_on(tmp_path):
    ng.solve(melting(), {"H": -0.5}, t_end=0.1).save(tmp_path / "half.npz")
    solution = ng.solve(melting(), ng.load(tmp_path / "half.npz"), t_end=0.25)
    assert_true(solution.predict("T", x=X, t=0.25), neumann(X, 0.25))


def test_the_tangent_by_a_latent_heat():
    def temperature(heat, x):
        def balance(s):
            return np.exp(-(s**2)) * (1 / special.erf(s) - 0.5 / special.erfc(s)) - heat * s * np.sqrt(np.pi)

        return 1 - special.erf(x) / special.erf(optimize.brentq(balance, 0.01, 3))

    params, x = {"c": "1 + L*exp(-(T/0.01)**2)/(0.01*sqrt(pi))", "L": stats.norm(1, 0.05)}, np.array([0.2, 0.35])
    solution = solved("c*T_t = T_xx", (0, 4), WALLS, {"T": -0.5}, 0.25, params, propagate="tangent")
    slope = (temperature(0.95, x) - temperature(1.05, x)) / 2
    np.testing.assert_allclose(solution.predict("T", x=x, t=0.25).std, slope, rtol=0.05)


def test_readings_tell_a_permeability():
    x, t, rng = np.linspace(0, 5, 6)[:, None], np.array([1.0, 2, 3]), np.random.default_rng(0)
    readings = ng.Data(barenblatt(x, t, 3) + 0.005 * rng.standard_normal((6, 3)), x=x, t=t, noise_std=0.005)
    start, params = {"u": lambda x: barenblatt(x, 0, 3)}, {"k": stats.lognorm(0.5, scale=2)}
    options = {"observations": {"u": readings}, "propagate": "tangent"}
    k = solved("u_t = diff(k*u**2*u_x, x)", (0, 8), {"x": "u_x = 0"}, start, 3, params, **options).params["k"]
    assert abs(k.mean - 3) < 3 * k.std < 0.3


def noisy_mound():
    x = np.linspace(-8, 8, 60)
    return {
        "u": ng.Data(barenblatt(x, 0, 2) + 0.02 * np.random.default_rng(0).standard_normal(60), x=x, noise_std=0.02)
    }


def test_noisy_readings_near_zero_ask_for_a_bound():
    with pytest.raises(ng.InputError, match="add 'u >= 0'"):
        solved("u_t = diff(2*u*u_x, x)", (-8, 8), {"x": "u_x = 0"}, noisy_mound(), 2)
    x = np.linspace(-3, 3, 50)
    solution = solved(["u_t = diff(2*u*u_x, x)", "u >= 0"], (-8, 8), {"x": "u_x = 0"}, noisy_mound(), 2)
    assert_true(solution.predict("u", x=x, t=2), barenblatt(x, 2, 2), most=0.1)
    assert solution.predict("u", x=np.linspace(-8, 8, 50), t=2).sample(20, rng=0).min() >= 0


def test_a_wrong_sign_is_still_refused():
    with pytest.raises(ng.InputError, match="Check the sign"):
        solved("u_t = -diff(u**2*u_x, x)", (-3, 3), {"x": "u = 0"}, {"u": "where(abs(x) < 1, 1, 0)"}, 1)


def test_a_field_that_leaves_its_formulas_is_named():
    with pytest.raises(ng.SolverError, match=r"h = .* at z = 0 is past the end of a root") as stop:
        ng.solve(loam_problem("K*(h_z + 1) = 60"), {"h": -100}, t_end=0.2)
    assert stop.value.solution.times[-1] < 0.03


def test_a_stall_is_told_early_with_its_cause():
    with pytest.raises(ng.SolverError, match=r"it stalls.* Newton's method does not converge") as stop:
        solved("u_t = u_xx - sign(u) - 1e-3*u_xxxx", (0, 1), {"x": "periodic"}, {"u": "0.1*sin(2*pi*x)"}, 5)
    assert stop.value.solution.times.size < 1000


def test_a_mild_diffusivity_keeps_the_full_accuracy():
    def slopes(s, y):
        return np.array([y[1] / (1 + 9 * y[0] ** 2), -s * y[1] / (1 + 9 * y[0] ** 2) / 2])

    s = np.linspace(0, 12, 200)
    guess = np.array([np.exp(-s / 3), -np.exp(-s / 3)])
    profile = integrate.solve_bvp(slopes, lambda a, b: [a[0] - 1, b[0]], s, guess, tol=1e-8, max_nodes=10**5).sol
    solution = solved("u_t = diff((1 + 9*u**2)*u_x, x)", (0, 12), {"x-": "u = 1", "x+": "u = 0"}, {"u": 0}, 1)
    np.testing.assert_allclose(solution.predict("u", x=s, t=1).mean, profile(s)[0], atol=2e-5)


def test_a_singular_corner_enters_the_band():
    solution = solved(["p_t + q_x = 0", "q = -p_x"], (0, 1), {"x-": "p = 1", "x+": "q = 0"}, {"p": 0}, 0.3)
    k = np.pi * (np.arange(20) + 0.5)
    assert solution.predict("q", x=0, t=0.3).mean == pytest.approx(2 * np.exp(-0.3 * k**2).sum(), abs=1e-3)


def test_an_uncertain_melting_point_within_a_peak():
    params = {"c": "1 + exp(-((T - Tm)/1e-3)**2)/(1e-3*sqrt(pi))", "Tm": stats.norm(0, 1e-4)}
    x, t = X[:, None], np.linspace(0.01, 0.25, 25)
    found = solved("c*T_t = T_xx", (0, 4), WALLS, {"T": -0.5}, 0.25, params).predict("T", x=x, t=t)
    assert_true(found, neumann(x, t), most=1e-3)


def test_a_front_in_dry_sand_travels_as_its_water_balance_says():
    params = {
        "Se": "(1 + (-0.145*h)**2.68)**(-0.627)",
        "K": "29.7*sqrt(Se)*(1 - (1 - Se**(1/0.627))**0.627)**2",
    }
    boundary = {"x-": "K*(1 - h_x) = 2", "x+": "h_x = 0"}
    solution = solved("diff(0.385*Se, t) = diff(K*(h_x - 1), x)", (0, 100), boundary, {"h": -200}, 2, params, rtol=0.03)
    before, after = solution.predict("integrate(0.385*Se, x)", t=[0, 2]).mean
    assert after - before == pytest.approx(4, rel=0.01)
    assert len(solution.times) < 1000
