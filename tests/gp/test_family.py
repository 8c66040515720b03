"""The default prior finds seasons, trends, logarithmic axes and varying noise, in `fit` and in `solve`."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import numgp as ng

MONTHS, LATER = np.arange(360) / 12, 30 + np.arange(120) / 12
DOSES = np.repeat(np.logspace(-3, 2, 11), 3)


def noisy(values, noise, seed=0):
    return np.random.default_rng(seed).normal(values, noise)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def held(prediction, truth):
    low, high = prediction.interval()
    return np.mean((low <= truth) & (truth <= high))


def growing(t):
    return 1.3 * t + 3 * np.sin(2 * np.pi * t)


def response(x):
    return 100 * x / (x + 0.1)


def typed(solution):
    return eval(solution.summary["kernel"].split(" ", 1)[1], vars(ng.kernels).copy())  # noqa: S307


def test_a_trend_and_a_season_go_on():
    fits = [ng.fit({"u": ng.Data(noisy(growing(MONTHS), 0.3, seed), t=MONTHS)}) for seed in range(5)]
    forecasts = [each.predict("u", t=LATER) for each in fits]
    assert max(rms(each.mean - growing(LATER)) for each in forecasts) < 0.3
    assert np.mean([held(each, growing(LATER)) for each in forecasts]) > 0.88


@pytest.mark.parametrize(("x", "truth"), [(MONTHS[:120], growing), (DOSES, response)])
def test_the_printed_kernel_can_be_typed(x, truth):
    data = {"u": ng.Data(noisy(truth(x), 0.3), x=x)}
    solution = ng.fit(data)
    again = ng.fit(data, kernel=typed(solution)).predict("u", x=x)
    assert np.all(np.abs(again.mean - solution.predict("u", x=x).mean) < again.std)


def test_two_seasons_are_found_among_scattered_readings():
    def tide(t):
        return np.sin(2 * np.pi * t / 12.42) + 0.5 * np.cos(2 * np.pi * t / 31.7)

    times, later = np.random.default_rng(1).uniform(0, 400, (5, 100)), np.linspace(400, 500, 200)
    fits = [ng.fit({"h": ng.Data(noisy(tide(t), 0.1, seed), t=t)}) for seed, t in enumerate(times)]
    forecasts = [each.predict("h", t=later) for each in fits]
    assert max(rms(each.mean - tide(later)) for each in forecasts) < 0.12
    assert np.mean([held(each, tide(later)) for each in forecasts]) > 0.85


def test_a_period_below_the_spacing_of_scattered_readings_is_found():
    t = np.random.default_rng(0).uniform(0, 900, 120)
    found = ng.fit({"m": ng.Data(noisy(np.sin(2 * np.pi * t / 5.366), 0.1), t=t)}).predict("m", t=t + 2)
    assert rms(found.mean - np.sin(2 * np.pi * (t + 2) / 5.366)) < 0.05


def test_a_yearly_season_is_told_from_the_weather():
    days, shocks = np.arange(1460.0), np.random.default_rng(0).normal(0, 2.3, 1460)
    season, weather = 15 - 9 * np.cos(2 * np.pi * days / 365.25), scipy.signal.lfilter([1], [1, -0.7], shocks)
    found = ng.fit({"T": ng.Data((season + weather)[:1095], t=days[:1095])}).predict("T", t=days[1095:])
    assert rms(found.mean - season[1095:]) < 1.5


def test_a_random_walk_is_interpolated_as_by_its_own_kernel():
    rng = np.random.default_rng(0)
    walk, t = np.cumsum(rng.normal(size=600)), np.arange(600.0)
    out, rows = np.split(rng.permutation(600), [200])
    values, cov = noisy(walk[rows], 0.3), np.minimum.outer(t, t) + 1
    best = cov[np.ix_(out, rows)] @ np.linalg.solve(cov[np.ix_(rows, rows)] + 0.09 * np.eye(400), values)
    solution = ng.fit({"u": ng.Data(values, t=t[rows])})
    assert rms(solution.predict("u", t=t[out]).mean - walk[out]) < 1.05 * rms(best - walk[out])
    assert np.isfinite(solution.predict("u_tt", t=t[out]).std).all()


def test_a_monotone_dose_response_over_five_decades():
    solution, doses = ng.fit({"c": ng.Data(noisy(response(DOSES), 3), x=DOSES)}, "c_x >= 0"), np.logspace(-3, 2, 100)
    curve = solution.predict("c", x=doses)
    assert solution.predict("c", x=10).mean == pytest.approx(99, abs=2.5)
    assert rms(curve.mean - response(doses)) < 2
    assert np.diff(curve.sample(50)).min() > -1e-8


def test_a_band_covers_members_that_the_readings_leave_open():
    x, later = np.linspace(0, 1, 25), np.array([4.0])
    fits = [ng.fit({"u": ng.Data(noisy(0.5 * x, 0.2, seed), x=x)}) for seed in range(10)]
    assert any("other kernels" in repr(each) for each in fits)
    assert np.mean([held(each.predict("u", x=later), 0.5 * later) for each in fits]) >= 0.8


@pytest.mark.parametrize(
    ("x", "truth", "noise"),
    [
        (np.linspace(1, 10, 60), np.square, lambda x: 0.1 * x**2),
        (np.linspace(0, 1, 300), lambda x: np.sin(9 * x), lambda x: 0.02 + 0.3 * x**2),
    ],
    ids=["with the value", "with the place"],
)
def test_a_noise_that_varies_is_learned(x, truth, noise):
    order = np.random.default_rng(1).permutation(len(x))
    solution = ng.fit({"u": ng.Data(noisy(truth(x), noise(x))[order], x=x[order])})
    assert rms(np.log(solution.noise_std["u"] / noise(x[order]))) < 0.35
    assert rms(np.log(solution.predict("u", x=x, noise=True).std / noise(x))) < 0.35


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_peak_is_not_taken_for_louder_noise(seed):
    x = np.linspace(0, 1, 300)
    solution = ng.fit({"u": ng.Data(noisy(np.exp(-(((x - 0.4) / 0.01) ** 2)), 0.01, seed), x=x)})
    assert solution.noise_std["u"] == pytest.approx(0.01, rel=0.2)
    assert solution.predict("u", x=0.4).mean == pytest.approx(1, abs=0.04)


@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.floats(-6, 6), st.floats(-4, 4), st.floats(-100, 100))
def test_units_and_order_do_not_change_a_forecast(log_scale, log_length, shift):
    t, values, scale, length = MONTHS[:72], noisy(growing(MONTHS[:72]), 0.3), 10**log_scale, 10**log_length
    expected = ng.fit({"u": ng.Data(values, t=t)}).predict("u", t=t + 6)
    moved = ng.fit({"u": ng.Data((values[::-1] + shift) * scale, t=(t[::-1] + shift) * length)})
    found = moved.predict("u", t=(t + 6 + shift) * length)
    np.testing.assert_allclose(
        [found.mean / scale - shift, found.std / scale], [expected.mean, expected.std], atol=0.01
    )


@pytest.mark.parametrize("hours", [96, 480])
def test_a_seasonal_record_drives_a_run_past_its_end(hours):
    t, later, rate = np.arange(hours, dtype=float), hours + np.arange(1.0, 48), np.pi / 12
    air = ng.Data(noisy(10 + 5 * np.sin(rate * t), 0.3), t=t)
    room = ng.Problem("u_t = (air - u)/2", domain={"t": (0, later[-1])}, params={"air": air})
    found = ng.solve(room, {"u": 10}).predict("u", t=later)
    truth = 10 + 5 * np.imag(np.exp(1j * rate * later) / (1 + 2j * rate))
    assert rms(found.mean - truth) < 0.3
    assert held(found, truth) > 0.8


def test_a_start_that_spans_decades_is_followed():
    doses = np.logspace(-3, 2, 60)
    solution = ng.solve(
        ng.Problem("u_t = -u", domain={"x": (0, 100)}), {"u": ng.Data(noisy(response(DOSES), 2), x=DOSES)}, t_end=0.1
    )
    assert rms(solution.predict("u", t=0, x=doses).mean - response(doses)) < 2
