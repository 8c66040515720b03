"""Dates and durations wherever a time may stand. A rod whose left end warms as u = t has u = t + x²/2 - x."""

import datetime
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from PIL import Image

import numgp as ng

START = pd.Timestamp("2021-03-27 20:00")
HOURS = np.arange(13.0)
DATES = START + pd.to_timedelta(HOURS, "h")
PARIS = pd.date_range(START, periods=13, freq="h", tz="Europe/Paris")  # Summer time begins after six hours.
INITIAL = {"u": "x**2/2 - x"}
X = np.array([0.25, 0.5, 1.0])


def exact(x, t):
    return t + x**2 / 2 - x


def rod(left="t", unit="h", **domain):
    boundary = {"x-": "u = left", "x+": "u_x = 0"}
    return ng.Problem(
        "u_t = u_xx", domain={"x": (0, 1), **domain}, boundary=boundary, params={"left": left}, time_unit=unit
    )


@pytest.fixture(scope="module")
def solution():
    readings = ng.Data(exact(X[:, None], HOURS[1:]), x=X[:, None], t=DATES[1:], noise_std=0.01)
    return ng.solve(rod(), INITIAL, t_start=START, t_end=DATES[-1], observations={"u": readings})


FORMS = {
    "index": DATES,
    "series": pd.Series(DATES, index=HOURS + 5),
    "objects": DATES.to_pydatetime(),
    "list": list(DATES),
    "text": pd.read_csv(io.StringIO(pd.DataFrame({"time": DATES}).to_csv()))["time"],
    "hours": DATES.to_numpy().astype("M8[h]"),
    "nanoseconds": DATES.to_numpy().astype("M8[ns]"),
    "durations": DATES - START,
    "timedeltas": [datetime.timedelta(hours=hour) for hour in HOURS],
    "numbers": HOURS,
}


@pytest.mark.parametrize("times", FORMS.values(), ids=FORMS)
def test_every_form_of_time_is_predicted_at(solution, times):
    assert solution.predict("u", x=0.5, t=times).mean == pytest.approx(exact(0.5, HOURS), abs=1e-3)


@pytest.mark.parametrize("times", [DATES, DATES.astype(str), PARIS], ids=["dates", "text", "zone"])
def test_an_unsorted_record_with_a_missing_row(times):
    order = np.random.default_rng(0).permutation(13)
    left = ng.Data(np.where(HOURS == 4, np.nan, HOURS)[order], t=times.where(HOURS != 4)[order], noise_std=0)
    result = ng.solve(rod(left), {"u": "2 + x**2/2 - x"}, t_start=times[2], t_end=times[10])
    assert result.times[-1] == pytest.approx(8)
    assert result.predict("u", x=1, t=times[2:11]).mean == pytest.approx(exact(1, HOURS[2:11]), abs=0.01)


@pytest.mark.parametrize(("unit", "length"), [("s", 86400), ("minutes", 1440), ("D", 1), ("year", 1 / 365.25)])
def test_the_unit_counts_a_day(unit, length):
    day = (datetime.date(2020, 2, 29), np.datetime64("2020-03"))
    result = ng.solve(rod(unit=unit, t=day), INITIAL)
    assert result.predict("u", x=0, t="2020-02-29T12:00").mean == pytest.approx(length / 2, rel=1e-6)


def test_steps_and_kept_times():
    stepped = ng.solve(rod(), INITIAL, t_end=np.timedelta64(2, "h"), dt=pd.Timedelta("30min"))
    assert stepped.times == pytest.approx([0, 0.5, 1, 1.5, 2])
    assert ng.solve(rod(t=(START, pd.Timedelta("12h"))), INITIAL, keep=DATES[[3, 12]]).dates.tolist() == [
        *DATES[[3, 12]]
    ]


def test_dated_initial_readings_give_the_start():
    x = np.linspace(0, 1, 9)
    result = ng.solve(rod(), {"u": ng.Data(exact(x, 0), x=x, t=START, noise_std=1e-3)}, t_end=DATES[2])
    assert result.predict("u", x=1, t=DATES[2]).mean == pytest.approx(exact(1, 2), abs=0.01)


def test_a_saved_solution_is_continued_on_its_own_clock(tmp_path):
    ng.solve(rod(), INITIAL, t_start=PARIS[0], t_end=PARIS[4]).save(tmp_path / "rod.npz")
    later = ng.solve(rod(t=(PARIS[4], PARIS[12])), ng.load(tmp_path / "rod.npz"))
    assert later.predict("u", x=1, t=["2021-03-28T09:00+02:00", "2021-03-28T06:00Z"]).mean == pytest.approx(
        exact(1, np.array([12, 11])), abs=1e-3
    )
    assert later.plot().texts[0].get_text() == "2021-03-28 09:00+02:00"
    assert later.to_xarray(x=1, t=[12.0]).t.values[0] == np.datetime64("2021-03-28T07:00")


@pytest.mark.parametrize("domain", [{}, {"t": (START, DATES[-1])}])
def test_fit(domain):
    data = {"c": ng.Data(np.exp(-HOURS / 6)[::4], t=DATES[::4], noise_std=1e-3)}
    result = ng.fit(data, ng.Problem("c_t = -4*c", domain=domain, time_unit="d"))
    assert result.predict("c", t=DATES).mean == pytest.approx(np.exp(-HOURS / 6), abs=2e-3)
    assert "in d from 2021-03-27 20:00" in repr(result)


def test_pictures_and_exports_have_dates(solution, tmp_path):
    lines = {line.get_label(): line.get_xydata() for line in solution.plot(x=0.5).lines}
    assert lines["data"] == pytest.approx(np.column_stack([date2num(DATES[1:]), exact(0.5, HOURS[1:])]), abs=1e-8)
    assert lines["mean"][:, 1] == pytest.approx(exact(0.5, 24 * (lines["mean"][:, 0] - date2num(START))), abs=1e-3)
    assert solution.plot(t=DATES).flat[0].get_ylim() == pytest.approx(date2num(DATES[[0, -1]]), abs=1e-8)
    assert solution.plot(t=DATES[5]).texts[0].get_text() == "2021-03-28 01:00"
    solution.animate(tmp_path / "rod.gif", times=DATES[:3], dpi=30)
    with Image.open(tmp_path / "rod.gif") as movie:
        assert movie.n_frames == 3
    assert solution.to_xarray(x=X, t=DATES).u.sel(t=DATES[7]).values == pytest.approx(exact(X, 7), abs=1e-3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ng.solve(rod(ng.Data(HOURS, t=DATES), None), INITIAL, t_end=1), "'left'.*time_unit='h'"),
        (lambda: ng.fit({"c": ng.Data(HOURS, t=DATES)}), "time_unit='h'"),
        (lambda: ng.solve(rod(ng.Data(HOURS, t=DATES)), INITIAL, t_end=1), "a date as t_start"),
        (lambda: ng.solve(rod(), INITIAL, t_start=START, t_end=PARIS[3]), "ambiguous"),
        (lambda: ng.Data([1, 2], t=[START, PARIS[3]]), "ambiguous"),
        (lambda: ng.Data([1, 2], t=[START, 3.0]), "mixes"),
        (lambda: ng.Data([1, 2], t=[START, pd.NaT]), "NaT at reading 1"),
        (lambda: ng.Data([1], t=["3/4/2021"]), "to_datetime"),
        (lambda: ng.solve(rod(), INITIAL, t_end=np.timedelta64(1, "M")), "no fixed length"),
        (lambda: ng.solve(rod(), INITIAL, t_start=START, t_end=1, dt=DATES[1]), "duration for dt"),
        (lambda: ng.solve(rod(t=DATES[[0, 5]]), INITIAL, t_start=DATES[1]), "conflicts"),
        (lambda: ng.solve(rod(unit="s"), ng.solve(rod(), INITIAL, t_end=1), t_end=2), "must be the same"),
        (lambda: rod(unit="month"), "time_unit as one of"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ng.InputError, match=message):
        mistake()


def test_soil_as_pandas_reads_it(shared_data):
    """Two days with a gap. Between sensors at 5 and 30 cm, conduction beats a straight line at 10 cm."""
    soil = pd.read_csv(shared_data / "soil.csv")
    gap = soil.T5cm.isna().idxmax()
    soil = soil.iloc[gap - min(gap, 24) :][:48]
    sides = {"top": ng.Data(soil.T5cm, t=soil.time), "bottom": ng.Data(soil.T30cm, t=soil.time)}
    boundary = {"z-": "T = top", "z+": "T = bottom"}
    problem = ng.Problem("T_t = 15*T_zz", domain={"z": (5, 30)}, boundary=boundary, params=sides, time_unit="h")
    start = {"T": ng.Data(soil.iloc[0, 1:5], z=[5, 10, 20, 30], noise_std=0.05)}
    result = ng.solve(problem, start, t_start=soil.time.iloc[0], t_end=soil.time.iloc[-1])
    line = 0.8 * soil.T5cm + 0.2 * soil.T30cm
    assert (result.predict("T", z=10, t=soil.time).mean - soil.T10cm).std() < (line - soil.T10cm).std()


def test_dates_need_no_pandas():
    code = "import sys, numgp; numgp.Data([1], t=['2020-01-01']); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
