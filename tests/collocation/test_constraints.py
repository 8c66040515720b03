"""Constraints in fit: every draw obeys them, and the fit follows exact solutions and independent methods."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize

import numgp as ng
from demos import scanner
from numgp.posterior.multi_output import lifted, recovered
from numgp.posterior.projected import Constraints
from numgp.problem.potentials import potentials

RNG = np.random.default_rng(0)
X, Y, Z = RNG.uniform(0, 1, (3, 24))
NOISE = RNG.standard_normal((3, 24))
UNIT, SQUARE = {"x": (0, 1)}, {"x": (0, 1), "y": (0, 1)}
FINE = np.linspace(0, 1, 2001)
SOME = dict(zip("xyz", RNG.uniform(0.2, 0.8, (3, 15)), strict=True))
PLANE = {"x": SOME["x"], "y": SOME["y"]}


def ramp(x):
    return np.clip(50 + 250 * (x - 0.5), 0, 100)


def fractions(x):
    return np.array([np.exp(-6 * x), 1 - np.exp(-6 * x) - x**4 / 2, x**4 / 2])


def read(names, values, noise, **at):
    return {name: ng.Data(v + noise * e, **at) for name, v, e in zip(names, values, NOISE, strict=False)}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def reloaded(solution, folder):
    solution.save(folder / "fit.npz")
    return ng.load(folder / "fit.npz")


RAMP = read("c", [ramp(X)], 4, x=X)


@pytest.mark.parametrize("bounds", ["projection", "warp"])
def test_bounds_hold_in_samples_and_intervals(bounds, tmp_path):
    solution = ng.fit(RAMP, ng.Problem("0 <= c <= 100", domain={"x": (-1, 2)}), bounds=bounds)
    samples = solution.predict("c", x=3 * FINE - 1).sample(200)
    assert samples.min() >= 0
    assert samples.max() <= 100
    c = solution.predict("c", x=FINE[::20])
    low, high = c.interval()
    assert rms(c.mean - ramp(FINE[::20])) < 4
    assert np.mean((low - 1 <= ramp(FINE[::20])) & (ramp(FINE[::20]) <= high + 1)) > 0.8
    assert 2 < solution.noise_std["c"] < 7
    assert abs(solution.predict("c_x", x=0.5).mean - 250) < 100
    np.testing.assert_allclose(reloaded(solution, tmp_path).predict("c", x=FINE[::20]).mean, c.mean, atol=1e-6)


def test_monotone_draws_are_distinct_whole_functions(tmp_path):
    solution = ng.fit(RAMP, ng.Problem(["0 <= c <= 100", "c_x >= 0"], domain=UNIT))
    samples = solution.predict("c", x=FINE).sample(1100, rng=1)
    assert np.diff(samples).min() > -1e-9
    assert 0 <= samples.min() <= samples.max() <= 100
    assert len(np.unique(samples[:, 1000])) == 1100
    slopes = solution.predict("c_x", x=FINE).sample(1100, rng=1)
    assert slopes.min() > -1e-6
    np.testing.assert_allclose(np.trapezoid(slopes, FINE), samples[:, -1] - samples[:, 0], rtol=1e-4)
    again = reloaded(solution, tmp_path).predict("c", x=FINE[700]).sample(1100, rng=1)
    np.testing.assert_allclose(again, samples[:, 700], atol=1e-6)


def test_spelling_units_and_order_make_no_difference():
    values = np.sqrt(X + 0.02) + 0.05 * NOISE[0]
    plain = ng.fit({"f": ng.Data(values, x=X)}, ["f_xx <= 0", "f_x >= 0", "f <= 1"])
    other = ng.fit(
        {"p": ng.Data(7 - 1e-4 * values[::-1], s=1e5 + 300 * X[::-1])}, ["0 >= p_s", "-2*p_ss <= 0", "6.9999 <= p"]
    )
    f, p = plain.predict("f", x=X), other.predict("p", s=1e5 + 300 * X)
    np.testing.assert_allclose((7 - p.mean) * 1e4, f.mean, atol=3e-3)
    np.testing.assert_allclose(p.std * 1e4, f.std, rtol=0.15)
    assert plain.predict("f_xx", x=np.linspace(X.min(), X.max(), 2000)).sample(300).max() < 1e-6


def test_monotone_fit_passes_through_exact_readings_with_a_plateau():
    x, values = np.array([0, 2, 3, 5, 6, 8, 9, 11, 12, 14, 15]), np.array([10] * 6 + [10.5, 15, 50, 60, 85])
    solution = ng.fit({"f": ng.Data(values, x=x, noise_std=0)}, "f_x >= 0")
    assert np.abs(solution.predict("f", x=x).sample(20) - values).max() < 0.05
    assert solution.predict("f_x", x=15 * FINE).sample(20).min() > -1e-6


def test_shape_in_two_inputs():
    data = read("f", [np.maximum(X - 0.4, 0) ** 2 + 0.3 * Y], 0.02, x=X, y=Y)
    solution = ng.fit(data, ng.Problem(["f_xx >= 0", "f_y >= 0", "f >= 0"], domain=SQUARE))
    grid = {"x": FINE[::20, None], "y": FINE[::20]}
    assert solution.predict(["f_xx", "f_y", "f"], **grid).sample(20).min() > -1e-6
    mean = solution.predict("f", **PLANE).sample(20).mean(axis=0)
    assert rms(mean - np.maximum(PLANE["x"] - 0.4, 0) ** 2 - 0.3 * PLANE["y"]) < 0.02


def test_limits_that_vary_and_limits_on_a_slope():
    solution = ng.fit(read("u", [X**2], 0.05, x=X), ng.Problem(["abs(u_x) <= 2", "u <= x"], domain=UNIT))
    u, slope = solution.predict(["u", "u_x"], x=FINE).sample(50).swapaxes(0, 1)
    assert (u - FINE).max() < 1e-6
    assert np.abs(slope).max() < 2 + 1e-6


@pytest.mark.parametrize("more", [[], ["a_x <= 0"]])
def test_fractions_are_positive_and_sum_to_one(more):
    problem = ng.Problem(["a + b = 1 - c", "a >= 0", "0 <= b", "c >= 0", *more], domain=UNIT)
    samples = ng.fit(read("abc", fractions(X), 0.03, x=X), problem).predict(["a", "b", "c"], x=FINE[::10]).sample(40)
    assert samples.min() >= 0
    np.testing.assert_allclose(samples.sum(axis=1), 1, atol=1e-9)
    assert rms(samples.mean(axis=0) - fractions(FINE[::10])) < 0.025


def test_a_sum_fills_the_gap_in_one_field():
    a, b, c = fractions(X) + 0.005 * NOISE
    data = {"a": ng.Data(a, x=X), "b": ng.Data(100 * b, x=X), "c": ng.Data(c[X < 0.4], x=X[X < 0.4])}
    solution = ng.fit(data, "a + b/100 + c = 1")
    np.testing.assert_allclose(solution.predict("a + b/100 + c", x=X).sample(5), 1, atol=1e-9)
    assert rms(solution.predict("c", x=X).mean - fractions(X)[2]) < 0.01


@pytest.mark.parametrize("points", [32, 64])
def test_more_points_do_not_loosen_the_equation(points):
    """The height is a parabola plus a line, so its band is that of a least-squares line."""
    t = np.array([0.2, 0.6, 1.0])
    data = {"h": ng.Data(15 * t - 4.905 * t**2, t=t, noise_std=0.05)}
    solution = ng.fit(data, ng.Problem("h_tt = -9.81", domain={"t": (0, 3)}), points=points)
    assert solution.predict("h", t=3).std == pytest.approx(0.05 * (1 / 3 + 2.4**2 / 0.32) ** 0.5, rel=0.02)
    assert solution.predict("h_tt", t=np.linspace(0, 3)).std.max() < 0.03 * 9.81


def test_ball_with_known_and_with_learned_gravity():
    t = np.array([0.2, 0.6, 1.0])
    data = {"h": ng.Data(15 * t - 4.905 * t**2 + 0.05 * NOISE[0, :3], t=t, noise_std=0.05)}
    h = ng.fit(data, ng.Problem("h_tt = -9.81", domain={"t": (0, 3)}), points=16).predict("h", t=3)
    assert abs(h.mean - 0.855) < 3 * h.std < 1
    falling = ng.Problem("h_tt = -g", domain={"t": (0, 3)}, params={"g": stats.uniform(1, 20)})
    g = ng.fit(data, falling, points=16).params["g"]
    assert abs(g.mean - 9.81) < 3 * g.std < 3


def test_a_bound_keeps_a_differential_equation():
    data = read("u", [0.02 * np.exp(-3 * X)], 0.05, x=X)
    solution = ng.fit(data, ng.Problem(["u_x = -3*u", "u >= 0"], domain=UNIT), points=16)
    samples = solution.predict("u", x=FINE).sample(200)
    assert samples.min() >= 0
    np.testing.assert_allclose(samples, samples[:, :1] * np.exp(-3 * FINE), atol=1e-3)


@pytest.mark.parametrize(
    ("constraints", "residuals", "truth"),
    [
        ("v_y = -u_x", ["u_x + v_y"], lambda x, y: [50 + np.sin(2 * x) * y, -np.cos(2 * x) * y**2]),
        ("u_y - v_x = 0", ["u_y - v_x"], lambda x, y: [2 * np.cos(2 * x) * y, np.sin(2 * x)]),
        ("u_x + v_y + w_z = 0", ["u_x + v_y + w_z"], lambda x, y, z: [x * y, y * z, -y * z - z**2 / 2]),
        (
            ["v_z = w_y", "u_y = v_x", "u_z - w_x = 0"],
            ["u_y - v_x", "v_z - w_y", "w_x - u_z"],
            lambda x, y, z: [y * z, x * z, x * y],
        ),
    ],
)
def test_divergence_and_curl_vanish_in_samples(constraints, residuals, truth):
    axes = "xyz"[: truth.__code__.co_argcount]
    at, probes = dict(zip(axes, (X, Y, Z), strict=False)), {axis: SOME[axis] for axis in axes}
    data = read("uvw", truth(**at), 0.02, **at)
    solution = ng.fit(data, constraints, kernel=ng.kernels.SquaredExponential() if len(axes) == 3 else None)
    assert np.abs(solution.predict(residuals, **probes).sample(2)).max() < 1e-10
    assert rms(solution.predict([*data], **probes).mean - truth(**probes)) < 0.02


def test_three_relations_that_are_no_curl_get_no_scalar_potential():
    relations = ng.Problem(["u_y = v_x", "v_z = w_y", "w_x = -u_z"], domain=dict.fromkeys("xyz", (0, 1))).relations
    assert [len(each.relations) for each in potentials(relations, "xyz")] == [1]


def test_a_flow_with_a_bound_stays_free_of_divergence():
    data = read("uv", [Y**2, np.sin(2 * X)], 0.05, x=X, y=Y)
    solution = ng.fit(
        data, ng.Problem(["u_x + v_y = 0", "u >= 0"], domain=SQUARE), kernel=ng.kernels.SquaredExponential()
    )
    u, divergence = solution.predict(["u", "u_x + v_y"], x=FINE[::100, None], y=FINE[::100]).sample(30).swapaxes(0, 1)
    assert u.min() > -1e-6
    assert np.abs(divergence).max() < 1e-8


def unit_vectors(places):
    data = read("a", [np.cos(3 * X)], 0.05, x=X) | {"b": ng.Data(np.sin(3 * places) + 0.05 * NOISE[1], x=places)}
    return ng.fit(data, ng.Problem(["a**2 + b**2 = 1", "b >= 0"], domain=UNIT))


@pytest.mark.parametrize("places", [X, Y])
def test_unit_vectors_follow_the_truth(places):
    mean = unit_vectors(places).predict(["a", "b"], x=FINE[::50]).mean
    assert rms(mean - [np.cos(3 * FINE[::50]), np.sin(3 * FINE[::50])]) < 0.04


@pytest.mark.parametrize("places", [X, Y])
def test_unit_vectors(places):
    solution = unit_vectors(places)
    vector = solution.predict(["a", "b"], x=FINE[::50])
    np.testing.assert_allclose(np.linalg.norm([vector.mean, *vector.sample(50)], axis=1), 1, atol=1e-10)
    assert vector.sample(50)[:, 1].min() >= 0
    assert abs(solution.predict("a*b_x - b*a_x", x=0.5).mean - 3) < 0.5


@pytest.mark.parametrize("kernel", [None, ng.kernels.Periodic(period=2 * np.pi)])
def test_lines_with_any_names_units_and_signs(kernel, tmp_path):
    alpha, beta = np.meshgrid(*[np.linspace(-0.3, 0.3, 7)] * 2)
    rng, names, units = np.random.default_rng(1), ["dx", "dy", "dz", "mx", "my", "mz"], np.repeat([1, 1000], 3)[:, None]
    values = (scanner.lines(alpha, beta) + 0.002 * rng.standard_normal((6, 7, 7))) * rng.choice([1, 1, 1, -1], (7, 7))
    data = {names[i]: ng.Data(units[i] * values[i], alpha=alpha, beta=beta) for i in (4, 0, 5, 2, 1, 3)}
    solution = ng.fit(data, ["mz*dz = -dx*mx - my*dy", "1 = dx^2 + dy^2 + dz^2"], kernel=kernel)
    at = {"alpha": 0.6 * X - 0.3, "beta": 0.6 * Y - 0.3}
    line = reloaded(solution, tmp_path).predict(names, **at)
    direction, moment = np.split(np.array([line.mean, *line.sample(20)]), 2, axis=1)
    assert np.abs(np.sum(direction**2, axis=1) - 1).max() < 1e-10
    assert np.abs(np.sum(direction * moment, axis=1)).max() < 1e-8
    assert rms(line.mean / units - scanner.lines(**at)) < 0.0012


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_projection_onto_a_simplex_equals_scipy(point):
    trees = (("Add", "a", "b", "c", "d", -1), *"abcd")
    simplex = Constraints(tuple("sabcd"), trees, np.arange(5) == 0, tuple("abcd"), np.ones(4))
    sums = {"type": "eq", "fun": lambda z: z.sum() - 1}
    peer = minimize(
        lambda z: np.sum((z - point) ** 2), np.full(4, 0.25), bounds=[(0, 1)] * 4, constraints=sums, tol=1e-12
    )
    np.testing.assert_allclose(simplex.nearest(np.array(point)[:, None], {})[:, 0], peer.x, atol=1e-5)


def test_a_vector_is_recovered_from_its_products():
    vectors = np.random.default_rng(2).standard_normal((9, 6))
    np.testing.assert_allclose(recovered(lifted(vectors), vectors + 0.1), vectors, atol=1e-12)


PAIR = read("ab", [X, 1 - X], 0.01, x=X)


@pytest.mark.parametrize(
    ("data", "constraints", "message"),
    [
        (RAMP, ["c >= 5", "c <= 1"], "each other.*'c >= 5' and 'c <= 1'"),
        (RAMP, ["c_x >= 1", "c_x <= -1"], "'c_x <= -1'"),
        (RAMP, ["0 <= c <= 100", "c_x >= 200"], "'c_x >= 200'"),
        (RAMP, "c_x <= 0", "data.*'c_x <= 0'"),
        (RAMP, "0 <= c <= 1", "data.*'0 <= c <= 1'"),
        (read("f", [np.sin(3 * X)], 0.02, x=X), "f_xx >= 0", "data.*'f_xx >= 0'"),
        ({"c": ng.Data([1, 2, -1, 3], x=[0, 1, 2, 3], noise_std=0)}, "c >= 0", "noise_std=0.*'c >= 0'"),
        ({"c": ng.Data([0, 1, 2, 1.7, 4, 5], x=range(6), noise_std=0)}, "c_x >= 0", "data.*'c_x >= 0'"),
        (PAIR, "a + b = 2", "data.*'a \\+ b = 2'"),
        (PAIR, ["a + b = 1", "2*a + 2*b = 3"], "each other"),
        (PAIR, ["a + b = 1", "a >= 0.7", "b >= 0.7"], "each other"),
        (PAIR, "a**2 + b**2 = 9", "data.*= 9'"),
        (PAIR, ["a**2 + b**2 = 1", "a_x >= 0"], "cannot make.*together with 'a_x >= 0'"),
        (PAIR, "a*b_x <= 0", "cannot make 'a\\*b_x <= 0'"),
        (read("uv", [X, Y], 0.02, x=X, y=Y), "u_x + v_y = 0", "data.*'u_x \\+ v_y = 0'"),
    ],
)
def test_refusals_name_the_constraint(data, constraints, message):
    with pytest.raises(ng.InputError, match=message):
        ng.fit(data, constraints)
