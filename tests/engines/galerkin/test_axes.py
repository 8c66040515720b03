"""Two and three axes, against exact solutions and series."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, special

import numgp as ng
from benchmarks.peers import spectral_2d

PI = np.pi
SQUARE, CUBE = dict.fromkeys("xy", (0, 1)), dict.fromkeys("xyz", (0, 1))
HELD, INSULATED, ROUND = dict.fromkeys("xy", "u = 0"), {"x": "u_x = 0", "y": "u_y = 0"}, dict.fromkeys("xy", "periodic")
X = np.linspace(0.05, 0.95, 19)[:, None]
Y = X.T
K = PI * np.arange(1, 800)


def solve(equations, boundary, start=None, domain=SQUARE, params=None, **options):
    return ng.solve(ng.Problem(equations, domain=domain, boundary=boundary, params=params), start, **options)


def error(solution, truth, expression="u", **points):
    return np.sqrt(np.mean((solution.predict(expression, x=X, y=Y, **points).mean - truth) ** 2)) / np.std(truth)


def sine_series(coefficients):
    return 4 * np.sin(X * K) @ coefficients @ np.sin(X * K).T


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(0.05, 2), st.floats(-3, 3), st.floats(0, 2), st.sampled_from(["u", "u_y", "u_y + 2*u"]))
def test_a_manufactured_solution(diffusivity, speed, feedback, side):
    def equation(u):
        spreading = f"{diffusivity}*diff((1 + x*y)*diff({u}, x), x) + diff(diff({u}, y), y)"
        return f"diff({u}, t) + {speed}*y*diff({u}, x) + {feedback}*{u}**3 - ({spreading})"

    exact = "sin(2*x + t)*exp(y/2)"
    on_side = side.replace("u_y", "diff(e, y)").replace("u", "e")
    sides = {"x": "u = e", "y-": "u = e", "y+": f"{side} = {on_side}"}
    solution = solve(f"{equation('u')} = {equation('e')}", sides, {"u": exact}, params={"e": exact}, t_end=0.3)
    assert error(solution, np.sin(2 * X + 0.3) * np.exp(Y / 2), t=0.3) < 1e-4


@pytest.mark.parametrize("count", [36, 45, 48])
def test_a_pattern_on_fourier_features_agrees_with_a_spectral_code(count):
    line = np.arange(32) / 32
    x, y = line[:, None], line
    start = np.broadcast_arrays(1 + 0.1 * np.sin(2 * PI * x) * np.cos(4 * PI * y + 1), 0.9)
    truth = spectral_2d(
        np.array(start), [3], [0.004, 0.08], [1, 0], lambda u, v: np.stack([0.1 + u * u * v, 0.9 - u * u * v]), dt=0.01
    )
    equations = ["u_t = 0.004*(u_xx + u_yy) + 0.1 - u + u**2*v", "v_t = 0.08*(v_xx + v_yy) + 0.9 - u**2*v"]
    solution = solve(equations, ROUND, {"u": "1 + 0.1*sin(2*pi*x)*cos(4*pi*y + 1)", "v": 0.9}, t_end=3, points=count**2)
    assert solution.predict(["u", "v"], t=3, x=x, y=y).mean == pytest.approx(truth[:, 0], abs=1e-5)


def test_a_wave_from_rest_leaves_through_an_absorbing_side():
    sides = {"x-": "u_t = u_x", "x+": "u_t = -u_x", "y": "u_y = 0"}
    solution = solve("u_tt = u_xx + u_yy", sides, {"u": "exp(-60*(x - 0.5)**2)", "u_t": 0}, t_end=0.5)
    truth = (np.exp(-60 * X**2) + np.exp(-60 * (X - 1) ** 2)) / 2 + 0 * Y
    assert error(solution, truth, t=0.5) < 3e-4


@pytest.mark.parametrize(
    ("term", "rates"),
    [("integrate(u, x, y)", (1, 0, 0)), ("integrate(u, y)", (1, 1, 0)), ("u(x=0.5, y=0.3)", (1, 0, 0))],
)
def test_integrals_and_values_along_some_axes(term, rates):
    solution = solve(f"u_t = 0.1*(u_xx + u_yy) - {term}", INSULATED, {"u": "1 + cos(pi*x)*(1 + cos(pi*y))"}, t_end=0.5)
    level, stripe, cell = np.exp(-0.5 * (np.array(rates) + 0.1 * PI**2 * np.arange(3)))
    assert error(solution, level + np.cos(PI * X) * (stripe + cell * np.cos(PI * Y)), t=0.5) < 1e-4


def test_a_running_integral():
    equations = ["u_t = u_xx + u_yy", "w_t = integrate(u, y, 0, y)"]
    solution = solve(equations, INSULATED, {"u": "cos(pi*x)*cos(pi*y)", "w": 0}, t_end=0.1)
    assert error(solution, -np.cos(PI * X) * np.sin(PI * Y) * np.expm1(-0.2 * PI**2) / (2 * PI**3), "w", t=0.1) < 1e-4


def test_a_bath_takes_the_heat_of_a_plate():
    equations, sides = (
        ["u_t = u_xx + u_yy", "2*b_t = -integrate(u_x(x=1), y)"],
        {"x-": "u_x = 0", "x+": "u = b", "y": "u_y = 0"},
    )
    solution = solve(equations, sides, {"u": "2 - x**2 + x**2*(1 - x)*cos(pi*y)", "b": 1}, t_end=4)
    assert solution.predict("b", t=4).mean == pytest.approx((2 + 5 / 3) / 3, abs=1e-5)


def test_the_lowest_tone_of_a_drum():
    solution = solve(
        ["u_xx + u_yy + lam*u = 0", "integrate(u**2, x, y) = 1"], HELD, {"u": "30*x*(1 - x)*y*(1 - y)", "lam": 18}
    )
    assert solution.predict("lam").mean == pytest.approx(2 * PI**2, rel=1e-6)


def test_a_source_and_a_release_at_a_point():
    point, rates = "delta(x - 0.33)*delta(y - 0.62)", np.add.outer(K**2, K**2)
    shares = np.outer(np.sin(0.33 * K), np.sin(0.62 * K))
    assert error(solve(f"u_xx + u_yy = -{point}", HELD), sine_series(shares / rates)) < 1e-4
    released = solve("u_t = u_xx + u_yy", HELD, {"u": point}, t_end=0.01)
    assert error(released, sine_series(shares * np.exp(-0.01 * rates)), t=0.01) < 1e-4


def test_a_point_source_that_moves_is_refused():
    with pytest.raises(ng.InputError, match="moves a width"):
        solve("u_t = u_xx + u_yy + delta(x - t)*delta(y - 0.5)", HELD, {"u": 0}, t_end=0.5)


@pytest.mark.parametrize(
    "disc", ["(x - 0.4)**2 + (y - 0.5)**2 < 0.04", lambda x, y: 1.0 * (np.hypot(x - 0.4, y - 0.5) < 0.2)]
)
def test_a_source_with_a_curved_edge(disc):
    k = np.hypot.outer(K, K)
    truth = sine_series(np.outer(np.sin(0.4 * K), np.sin(0.5 * K)) * 0.4 * PI * special.j1(0.2 * k) / k**3)
    solution = solve("u_xx + u_yy = -f", HELD, params={"f": disc})
    lower, upper = solution.predict("u", x=X, y=Y).interval()
    assert error(solution, truth) < 3e-4
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.85


def test_a_square_inclusion_has_the_conductivity_of_obnosov():
    sides, k = (
        {"x-": "u = 0", "x+": "u = 1", "y": "u_y = 0"},
        "where((abs(x - 0.5) < 0.25)*(abs(y - 0.5) < 0.25), 100, 1)",
    )
    solution = solve("diff(k*u_x, x) + diff(k*u_y, y) = 0", sides, params={"k": k}, rtol=1e-3)
    assert solution.predict("integrate(u_x, y)", x=0).mean == pytest.approx(np.sqrt(301 / 103), rel=5e-4)


def test_a_disc_in_polar_coordinates():
    zero, domain = special.jn_zeros(1, 1)[0], {"x": (0, 1), "y": (0, 2 * PI)}
    start = {"u": lambda x, y: special.j1(zero * x) * np.cos(y)}
    solution = solve("u_t = u_xx + u_x/x + u_yy/x**2", {"x+": "u = 0", "y": "periodic"}, start, domain, t_end=0.1)
    assert error(solution, start["u"](X, Y) * np.exp(-0.1 * zero**2), t=0.1) < 1e-4


def test_random_cells_diffuse_as_their_cosine_series():
    values = np.random.default_rng(0).random((12, 20))
    x, y, rates = (
        np.arange(12)[:, None] + 0.5,
        np.arange(20) + 0.5,
        np.add.outer(*((PI * np.arange(n) / n) ** 2 for n in (12, 20))),
    )
    start = {"u": ng.Data(values, noise_std=0, x=x, y=y)}
    solution = solve("u_t = u_xx + u_yy", INSULATED, start, {"x": (0, 12), "y": (0, 20)}, t_end=1)
    assert solution.predict("u", t=0, x=x, y=y).mean == pytest.approx(values, abs=1e-3)
    assert solution.predict("u", t=1, x=x, y=y).mean == pytest.approx(
        fft.idctn(fft.dctn(values) * np.exp(-rates)), abs=3e-4
    )


def test_a_steady_channel_flow_and_its_pressure():
    equations = ["u*u_x + v*u_y = -p_x + u_xx + u_yy + 2", "u*v_x + v*v_y = -p_y + v_xx + v_yy - 3", "u_x + v_y = 0"]
    solution = solve(equations, {"x": "periodic", "y": ["u = 0", "v = 0"]})
    assert error(solution, Y * (1 - Y) + 0 * X) < 1e-6
    assert error(solution, 3 * (0.5 - Y) + 0 * X, "p") < 1e-6


def test_a_pressure_starts_a_flow_between_open_sides():
    equations = [
        "u_t + u*u_x + v*u_y = -p_x + u_xx + u_yy",
        "v_t + u*v_x + v*v_y = -p_y + v_xx + v_yy",
        "u_x + v_y = 0",
    ]
    sides, k = {"x-": ["p = 1", "v = 0"], "x+": ["p = 0", "v = 0"], "y": ["u = 0", "v = 0"]}, K[::2, None]
    solution = solve(equations, sides, {"u": 0, "v": 0}, t_end=0.1)
    assert error(solution, np.sum(-4 / k**3 * np.sin(k * Y) * np.expm1(-0.1 * k**2), axis=0) + 0 * X, t=0.1) < 1e-4
    assert error(solution, 1 - X + 0 * Y, "p", t=0.1) < 1e-6


def test_a_slender_beam_bends_as_timoshenko_has_it():
    u, v = "y*((6 - 3*x)*x + 2.3*(y**2 - 0.0025))", "-(0.9*y**2*(1 - x) + 0.01375*x + (3 - x)*x**2)"
    stresses = {"sxx": "(u_x + 0.3*v_y)/0.91", "syy": "(v_y + 0.3*u_x)/0.91", "sxy": "(u_y + v_x)/2.6"}
    equations = [
        text.format(**stresses)
        for text in ("diff({sxx}, x) + diff({sxy}, y) = 0", "diff({sxy}, x) + diff({syy}, y) = 0")
    ]
    sides = {"x-": [f"u = {u}", f"v = {v}"], "x+": ["u_x + 0.3*v_y = 0", "(u_y + v_x)/2.6 = 3*(y**2 - 0.0025)"]}
    solution = solve(
        equations, sides | {"y": ["v_y + 0.3*u_x = 0", "u_y + v_x = 0"]}, domain={"x": (0, 1), "y": (-0.05, 0.05)}
    )
    assert solution.predict("v", x=1, y=0).mean == pytest.approx(-2.01375, rel=1e-6)


def test_a_side_that_is_heated_in_part():
    solution = solve("u_xx + u_yy = 0", {"x": "u_x = 0", "y-": "u = 0", "y+": "u_y = where(0.23 < x < 0.41, 1, 0)"})
    shares = 2 * (np.sin(0.41 * K) - np.sin(0.23 * K)) / K**2
    depths = np.exp(K[:, None] * (Y - 1)) * -np.expm1(-2 * K[:, None] * Y) / (1 + np.exp(-2 * K[:, None]))
    assert error(solution, 0.18 * Y + shares * np.cos(K * X) @ depths) < 1e-5


def test_the_steady_flow_of_kovasznay():
    decay = 20 - np.sqrt(400 + 4 * PI**2)
    exact = [f"u = 1 - exp({decay}*x)*cos(2*pi*y)", f"v = {decay}/(2*pi)*exp({decay}*x)*sin(2*pi*y)"]
    equations = ["u*u_x + v*u_y = -p_x + (u_xx + u_yy)/40", "u*v_x + v*v_y = -p_y + (v_xx + v_yy)/40", "u_x + v_y = 0"]
    assert error(solve(equations, {"x": exact, "y": exact}), 1 - np.exp(decay * X) * np.cos(2 * PI * Y)) < 1e-4


def test_convection_between_free_walls_grows_at_the_rate_of_rayleigh():
    equations = [
        "u_t = -p_x + u_xx + u_yy",
        "v_t = -p_y + v_xx + v_yy + 1000*T",
        "u_x + v_y = 0",
        "T_t - v = T_xx + T_yy",
    ]
    sides, start = {"x": "periodic", "y": ["u_y = 0", "v = 0", "T = 0"]}, {"u": 0, "v": 0, "T": "cos(pi*x)*sin(pi*y)"}
    solution = solve(equations, sides, start, {"x": (0, 2), "y": (0, 1)}, t_end=0.3)
    height = np.exp(-0.6 * PI**2) * np.cosh(0.3 * np.sqrt(500))
    assert error(solution, height * np.cos(PI * X) * np.sin(PI * Y), "T", t=0.3) < 1e-4


def test_a_steady_cube():
    solution = solve("u_xx + u_yy + u_zz = -1", dict.fromkeys("xyz", "u = 0"), domain=CUBE)
    k = np.ix_(*[K[:160:2]] * 3)
    truth = np.sum(
        np.prod([4 * np.sin(each / 2) / each for each in np.broadcast_arrays(*k)], axis=0) / sum(each**2 for each in k)
    )
    assert solution.predict("u", x=0.5, y=0.5, z=0.5).mean == pytest.approx(truth, rel=1e-5)


def noisy_start(equation, boundary, t_end):
    """The solution, and its predictions on a periodic grid at both ends."""
    rng, line = np.random.default_rng(0), np.arange(24) / 24
    x, y = rng.random((2, 50))
    readings = ng.Data(np.sin(2 * PI * x) * np.cos(2 * PI * y) + 0.1 * rng.normal(size=50), x=x, y=y, noise_std=0.1)
    kernel = ng.kernels.SquaredExponential(lengthscale=0.2, amplitude=1).fixed()
    solution = solve(equation, boundary, {"u": readings}, t_end=t_end, kernel=kernel)
    return solution, *(solution.predict("u", t=t, x=line[:, None], y=line) for t in (0, t_end))


def test_a_band_of_low_rank_follows_the_exact_covariance():
    solution, first, last = noisy_start("u_t = u_xx + u_yy", ROUND, 0.03)
    squares = (2 * PI * 24) ** 2 * np.add.outer(fft.fftfreq(24) ** 2, fft.fftfreq(24) ** 2)
    spread = fft.ifft2(fft.fft2(np.eye(576).reshape(-1, 24, 24)) * np.exp(-0.03 * squares)).real.reshape(576, -1)
    assert last.std.ravel() == pytest.approx(np.sqrt(np.diag(spread @ first.cov @ spread)), rel=0.01)
    assert "rank: " in repr(solution)


def test_what_fades_from_the_band_and_grows_again_is_not_lost():
    _, first, last = noisy_start("u_t = -25*x*sin(2*pi*t)*u + 1e-9*u_yy", {"y": "u_y = 0"}, 1)
    assert last.std[:, 2:] == pytest.approx(first.std[:, 2:], rel=0.02)


def test_a_lacking_source_is_within_the_band_of_the_model_error():
    rng, t, start = np.random.default_rng(0), np.linspace(0.05, 1, 12), {"u": "sin(pi*x)*sin(pi*y)"}

    def truth(x, y):
        return np.sin(PI * y) * (
            np.sin(PI * x) * np.exp(-0.1 * PI**2 * t) - np.sin(2 * PI * x) * np.expm1(-0.25 * PI**2 * t) / 5
        )

    x, y = rng.uniform(0.1, 0.9, (2, 14, 1))
    seen = {"u": ng.Data(rng.normal(truth(x, y), 0.01), x=x, y=y, t=t)}
    solution = solve("u_t = 0.05*(u_xx + u_yy)", HELD, start, t_end=1, observations=seen)
    lower, upper = solution.predict("u", x=X[..., None], y=Y[..., None], t=t).interval()
    assert np.mean((lower < truth(X[..., None], Y[..., None])) & (truth(X[..., None], Y[..., None]) < upper)) > 0.88


@pytest.mark.parametrize(
    ("options", "text"), [({"points": 100**3, "dt": 1e-3}, "keep="), ({"points": 200**3}, "at most")]
)
def test_a_size_that_would_not_fit_is_refused(options, text):
    with pytest.raises(ng.InputError, match=text):
        solve("u_t = u_xx + u_yy + u_zz", dict.fromkeys("xyz", "u = 0"), {"u": "sin(pi*x)"}, CUBE, t_end=1, **options)


@pytest.mark.parametrize("drift", [0, 1])
@pytest.mark.parametrize("rate", ["", "w_t = w_xx + w_yy + u"])
def test_helmholtz_takes_one_condition_on_each_side(drift, rate):
    """Long waves along a side do not decay away from it, so only short ones can count its conditions."""
    exact, source = "sin(pi*x)*sin(pi*y)", f"(30 - 2*pi**2)*sin(pi*x)*sin(pi*y) + {drift}*pi*sin(pi*x)*cos(pi*y)"
    equation = f"u_xx + u_yy + {drift}*u_y + 30*u = {source}"
    if rate:
        solution = solve([equation, rate], dict.fromkeys("xy", ("u = 0", "w = 0")), {"w": 0}, t_end=0.1)
    else:
        solution = solve(equation, HELD)
    assert solution.predict(f"u - {exact}", x=0.3, y=0.6, **({"t": 0.1} if rate else {})).mean == pytest.approx(
        0, abs=1e-4
    )
