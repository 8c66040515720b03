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


def on_line(count, shape, noise):
    x = np.linspace(0, 1, count)
    return {"x": x}, shape(x), noise


def on_square(count, shape, noise):
    x, y = np.reshape(np.meshgrid(*[np.linspace(0, 1, count)] * 2), (2, -1))
    return {"x": x, "y": y}, shape(x, y), noise


def wave(x):
    return 20 + 3 * np.sin(12 * x)


def showers(x):
    return np.bincount([20, 21, 60, 80], [12, 7, 25, 9], len(x))


ROUGH = {
    "boundary layer": on_line(25, lambda x: 1 - np.exp(-x / 0.02), 0.01),
    "layers at both ends": on_line(30, lambda x: 1 - np.exp(-x / 0.012) - np.exp((x - 1) / 0.012), 0.005),
    "layer that one reading sees": on_line(40, lambda x: np.sin(4 * x) + np.exp((x - 1) / 0.003), 0.01),
    "fast decay": on_line(13, lambda x: 100 * np.exp(-24 * x), 0.5),
    "root": on_line(25, lambda x: x**0.25, 0.005),
    "step near an end": on_line(30, lambda x: 20 + 10 * x + 60 * (x > 0.95), 0.3),
    "peak among few": on_line(6, lambda x: np.array([1, 2, 9, 3, 1.5, 1]), 0.1),
    "hot spot": on_line(21, lambda x: 293 + 200 * np.exp(-(((x - 0.52) / 0.035) ** 2)), 0.5),
    "peak with faint flanks": on_line(41, lambda x: x + 50 * np.exp(-(((x - 0.5) / 0.0135) ** 2)), 0.05),
    "pulse of two readings": on_line(50, lambda x: np.sin(3 * x) + 2 * (np.abs(x - 0.5) < 0.02), 0.02),
    "ringing": on_line(30, lambda x: np.exp(-20 * x) * np.cos(60 * x), 0.005),
    "showers": on_line(97, showers, 0.1),
    "hot corner": on_square(8, lambda x, y: 10 * np.exp(-(x + y) / 0.05), 0.05),
}


def outliers(places, values, noise_std):
    return ng.fit({"f": ng.Data(values, noise_std=noise_std, **places)}).datasets["f"].outliers


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (-1e-6, 300)])
@pytest.mark.parametrize("name", ROUGH)
def test_clean_readings_of_a_locally_rough_signal_are_kept(name, unit, offset, given):
    places, truth, noise = ROUGH[name]
    values = unit * (offset + noisy(truth, noise, seed=offset))
    assert not outliers(places, values, abs(unit) * noise if given else None)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("signal", "rows", "wild"),
    [
        (on_line(60, wave, 0.2), [0], -99.9),
        (on_line(60, wave, 0.2), [0, 1, 20, 21, 59], [1e30, -99.9, -99.9, -1e30, 1e30]),
        (on_line(60, wave, 0.2), [20, 21], [-99.9, -99.5]),
        (on_line(60, wave, 0.2), [9, 25, 33, 50], [25, 27, 31, 40]),
        (on_line(60, lambda x: 20 + 0 * x, 3), [0, 25, 26], -99.9),
        (on_line(8, lambda x: wave(x / 4), 0.2), [3], -99.9),
        (on_line(60, lambda x: -10 * np.exp(-(((x - 0.5) / 0.04) ** 2)), 0.1), [29], -99.9),
        (ROUGH["boundary layer"], [10, 24], -99.9),
        (ROUGH["showers"], [5, 40], [-99.9, 1e30]),
        (on_line(110, lambda x: 2 * showers(x), 0.1), [5, 40, 70], -99.9),
    ],
)
def test_wild_readings_do_not_pass_for_a_feature(signal, rows, wild, given):
    places, truth, noise = signal
    assert outliers(places, replaced(noisy(truth, noise), rows, wild), noise if given else None) == tuple(rows)


@pytest.mark.parametrize("row", [3, 17, 30, 56])
def test_a_lone_reading_ten_deviations_off_is_wild(row):
    places, truth, noise = on_line(60, wave, 0.2)
    assert outliers(places, noisy(replaced(truth, row, truth[row] + 10 * noise), noise), None) == (row,)


def test_all_the_rain_falls():
    t = np.arange(97.0)
    rain = ng.Data(noisy(showers(t), 0.1), t=t, noise_std=0.1)
    problem = ng.Problem("u_t = u_xx + q", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params={"q": rain})
    total = ng.solve(problem, {"u": 0}, t_end=96).predict("u", t=96, x=0.5)
    assert total.mean == pytest.approx(showers(t).sum(), rel=0.05)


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
