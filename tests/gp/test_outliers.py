"""Wild readings do not move an answer, real features stay, and clean data give the textbook process."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numgp as ng
from numgp.kernels import SquaredExponential

X = np.linspace(0, 1, 40)


def noisy(truth, noise, seed=0):
    return truth + noise * np.random.default_rng(seed).standard_normal(np.shape(truth))


def replaced(values, rows, wild):
    values = values.copy()
    values[rows] = wild
    return values


def heat(**changes):
    return ng.Problem("u_t = u_xx", **{"domain": {"x": (0, 1)}, "boundary": {"x": "u = 0"}, **changes})


def assert_alike(one, other):
    np.testing.assert_allclose([one.mean, one.std], [other.mean, other.std], rtol=1e-6)


@pytest.mark.parametrize("noise_std", [0.02, None])
@pytest.mark.parametrize(
    ("rows", "wild"),
    [([20], 3), ([0, 1, 39], -99.9), ([10, 11, 12], -99.9), ([19, 20], 1.2), ([7, 8, 30], [1e30, -5, 9999])],
)
def test_wild_readings_of_a_start_do_not_move_the_heat(rows, wild, noise_std):
    values = replaced(noisy(np.sin(np.pi * X), 0.02), rows, wild)
    solution = ng.solve(heat(), {"u": ng.Data(values, x=X, noise_std=noise_std)}, t_end=0.1)
    u = solution.predict("u", t=0.1, x=0.5)
    assert abs(u.mean - np.exp(-0.1 * np.pi**2)) < 3 * u.std < 0.007
    assert solution.datasets["u"].outliers == tuple(rows)


def test_repr_and_files_name_the_outliers(tmp_path):
    x = X[::-1]
    ng.fit({"y": ng.Data(replaced(noisy(x**2, 0.02), [0], -99.9), x=x)}).save(tmp_path / "fit.npz")
    assert "outliers: y 1 of 40 (-99.9 at x=1)" in repr(ng.load(tmp_path / "fit.npz"))


@given(
    rows=st.sets(st.integers(0, 39), min_size=1, max_size=4),
    wild=st.sampled_from([-99.9, 9999, -1.7e308 / 1e7, 25]),
    unit=st.sampled_from([1e-9, 1, 1e7]),
    offset=st.sampled_from([0, 300]),
)
def test_a_logger_s_code_is_as_good_as_a_missing_reading(rows, wild, unit, offset):
    def fitted(code):
        values = unit * (offset + replaced(noisy(np.sin(5 * X), 0.05), list(rows), code))
        return ng.fit({"y": ng.Data(values, t=2020 + X)}).predict("y", t=2020 + X[::5])

    assert_alike(fitted(wild), fitted(np.nan))


@pytest.mark.parametrize("count", [30, 600])
def test_wild_readings_of_a_side(count):
    t = np.linspace(0, 1, count)
    stuck = np.arange(count // 3, count // 3 + count // 20 + 1)
    values = replaced(noisy(np.exp(t), 0.01), stuck, -99.9)
    values[-5] += 0.15
    problem = heat(boundary={"x-": "u = left", "x+": "u = exp(t + 1)"}, params={"left": ng.Data(values, t=t)})
    solution = ng.solve(problem, {"u": "exp(x)"}, t_end=1)
    u = solution.predict("u", t=t[1:], x=0.1)
    assert np.abs(u.mean - np.exp(t[1:] + 0.1)).max() < 0.015
    assert solution.datasets["left"].outliers == (*stuck, count - 5)


def test_wild_readings_of_a_source_and_of_a_road():
    source = ng.Data(replaced(noisy(np.pi**2 * np.sin(np.pi * X), 0.1), [3, 25], 999), x=X)
    problem = ng.Problem("u_t = u_xx + f", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"f": source})
    assert ng.solve(problem, {"u": 0}, t_end=2).predict("u", t=2, x=0.5).mean == pytest.approx(1, abs=0.01)
    density = ng.Data(replaced(noisy(0.3 + 0 * X, 0.01), [9, 10], -1), x=X)
    solution = ng.solve(ng.RoadNetwork({"a": 1.0}, [], {"a": 0.3}), {"a": density}, t_end=0.2)
    assert solution.predict("a", t=0.2, x=X).mean == pytest.approx(0.3, abs=0.01)


def test_random_readings_in_a_plane():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 400))
    truth, rows = np.sin(3 * x) * np.cos(2 * y), rng.choice(400, 12, replace=False)
    values = replaced(noisy(truth, 0.02), rows, rng.uniform(-5, 5, 12))
    assert np.std(ng.fit({"f": ng.Data(values, x=x, y=y)}).predict("f", x=x, y=y).mean - truth) < 0.007


@pytest.mark.parametrize(
    ("constraint", "options"), [("u**2 + v**2 = 1", {}), ("u_x <= 0", {}), ("-1 <= u <= 1.1", {"bounds": "warp"})]
)
def test_wild_readings_under_a_constraint(constraint, options):
    u, v = noisy(np.array([np.cos(2 * X), np.sin(2 * X)]), 0.02)
    data = {"u": ng.Data(replaced(u, [5, 6], -99.9), x=X), "v": ng.Data(replaced(v, [30], v[30] + 0.3), x=X)}
    solution = ng.fit(data, constraint, **options)
    assert np.abs(solution.predict(["u", "v"], x=X).mean - [np.cos(2 * X), np.sin(2 * X)]).max() < 0.03
    assert [each.outliers for each in solution.datasets.values()] == [(5, 6), (30,)]


@pytest.mark.parametrize("noise_std", [0.02, None])
@pytest.mark.parametrize(
    "shape",
    [
        lambda x: np.sin(np.pi * x) + 2 * np.exp(-(((x - 0.3) / 0.025) ** 2)),
        lambda x: 50.0 * (np.abs(x - 0.5) < 0.03),
        lambda x: 1.0 * (x > 0.4),
    ],
)
def test_a_feature_that_several_readings_agree_on_is_kept(shape, noise_std):
    x = np.linspace(0, 1, 60)
    solution = ng.fit({"y": ng.Data(noisy(shape(x), 0.02), x=x, noise_std=noise_std)})
    assert not solution.datasets["y"].outliers
    assert solution.predict("y", x=x).mean.max() > 0.8 * shape(x).max()


def test_noise_that_grows_is_not_wild_and_nor_is_an_exact_reading():
    x = np.linspace(1, 10, 60)
    assert "outliers" not in repr(ng.fit({"y": ng.Data(noisy(x**2, 0.1 * x**2), x=x)}))
    exact = ng.fit({"y": ng.Data(replaced(X, [20], 3), x=X, noise_std=0)})
    assert exact.predict("y", x=X[20]).mean == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: 1.0 * rng.poisson(0.3, 200),
        lambda rng: rng.normal(20, 0.03, 200).round(1),
        lambda rng: (rng.random(200) < 0.1) * rng.exponential(2, 200),
    ],
)
def test_counts_rounded_readings_and_showers_are_not_wild_for_being_mostly_equal(draw):
    values = replaced(draw(np.random.default_rng(0)), [50, 51], -99.9)
    assert ng.fit({"y": ng.Data(values, t=np.arange(200))}).datasets["y"].outliers == (50, 51)


@pytest.mark.parametrize("seed", range(10))
def test_clean_readings_give_the_textbook_process(seed):
    values, cov = noisy(np.sin(5 * X), 0.1, seed), np.exp(-(np.subtract.outer(X, X) ** 2) / 0.18)
    kernel = SquaredExponential(lengthscale=0.3, amplitude=1).fixed()
    mean = ng.fit({"y": ng.Data(values, x=X, noise_std=0.1)}, kernel=kernel).predict("y", x=X).mean
    np.testing.assert_allclose(mean, cov @ np.linalg.solve(cov + 0.01 * np.eye(40), values), atol=1e-8)
