"""numgp beside SciPy's distributions, pandas, Matplotlib, xarray, Dask and a notebook."""

import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from scipy import stats

import numgp as ng

ROD = ng.Problem("u_t = 0.1*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"})


@pytest.fixture(scope="module")
def rod():
    return ng.solve(ROD, {"u": "sin(pi*x)"}, t_end=1)


class Ramp(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * x


def growth(prior):
    return ng.Problem("u_t = k", domain={"t": (0, 1)}, params={"k": prior})


@pytest.mark.parametrize(
    ("prior", "quantile"),
    [
        (stats.Normal(mu=1, sigma=2), stats.norm(1, 2).ppf),
        (stats.Uniform(a=1, b=3), lambda p: 1 + 2 * p),
        (stats.make_distribution(stats.gamma)(a=3) / 2, stats.gamma(3, scale=0.5).ppf),
        (stats.exp(stats.Normal()), stats.lognorm(1).ppf),
        (stats.exponnorm(1.5), stats.exponnorm(1.5).ppf),
        (stats.vonmises(2), stats.vonmises(2).ppf),
        (Ramp(a=0, b=1)(), np.sqrt),
    ],
)
def test_any_continuous_distribution_is_a_prior(prior, quantile):
    end = ng.solve(growth(prior), {"u": 0}).predict("u", t=1)
    quartiles = quantile(np.array([0.25, 0.75]))
    np.testing.assert_allclose(end.interval(0.5), quartiles, atol=0.01 * np.ptp(quartiles))


def test_both_families_give_one_fit():
    seen = {"u": ng.Data([0.1, 0.6, 1.1], t=[0, 0.5, 1], noise_std=0.1)}
    old, new = (ng.fit(seen, growth(prior)).params["k"] for prior in (stats.norm(2, 1), stats.Normal(mu=2, sigma=1)))
    assert new.mean == pytest.approx(old.mean, rel=1e-6) == pytest.approx((50 * 1 + 2) / 51, abs=0.02)


@pytest.mark.parametrize("prior", [stats.Normal, stats.Normal(mu=[0, 1]), stats.Normal(sigma=-1), stats.poisson(2)])
def test_what_is_no_prior_is_refused(prior):
    with pytest.raises(ng.InputError, match=r"continuous scipy\.stats distribution"):
        growth(prior)


@pytest.mark.parametrize(
    "values",
    [
        [[1, pd.NA], [3, 4]],
        pd.DataFrame({"a": [1, 3], "b": [None, 4]}, dtype="Int64"),
        pd.DataFrame({"a": [1, 3], "b": [None, 4.0]}).convert_dtypes(),
    ],
)
def test_what_pandas_misses_is_missing(values):
    data = ng.Data(values, x=[[0], [1]], t=[5, 6])
    assert (data.values.tolist(), data.coordinates["t"].tolist()) == ([1, 3, 4], [5, 5, 6])


def test_durations_of_mixed_units_keep_their_length():
    times = np.array([np.timedelta64(0, "h"), np.timedelta64(60, "m"), np.timedelta64(2, "h")], object)
    line = ng.Problem("u_tt = 0", domain={"t": (0, 2)}, time_unit="h")
    assert ng.fit({"u": ng.Data([0, 1, 2], t=times, noise_std=1e-3)}, line).predict("u_t", t=1).mean == pytest.approx(
        1, abs=0.01
    )
    with pytest.raises(ng.InputError, match="durations"):
        ng.Data([0, 1, 2], x=times)


def test_series_are_not_paired_against_their_labels(rod):
    table = pd.DataFrame({"x": [0.3, 0.1, 0.2], "u": [3, 1, 2]})
    with pytest.raises(ng.InputError, match="different pandas indexes"):
        ng.Data(table["u"], x=table["x"].sort_values())
    with pytest.raises(ng.InputError, match="different pandas indexes"):
        rod.predict("u", t=table["x"], x=table["x"].sort_values())
    # Labels of another kind cannot be meant to pair.
    assert ng.Data(table.set_index("x")["u"], x=table["x"]).values.tolist() == [3, 1, 2]


@pytest.mark.parametrize("change", [lambda u: u, lambda u: u.T, lambda u: u.sortby("x", ascending=False)])
def test_xarray_pairs_by_its_labels(change):
    x, t = np.arange(3.0), 10 * np.arange(3.0)
    grid = xarray.DataArray(x[:, None] + t, {"x": x, "t": t})
    data = ng.Data(change(grid), x=grid.x, t=grid.t, noise_std=1 + grid)
    np.testing.assert_array_equal([data.coordinates["x"] + data.coordinates["t"], data.noise - 1], [data.values] * 2)


def test_dates_survive_netcdf(tmp_path):
    decay = ng.Problem("u_t = -u", domain={"t": ("2021-01-01 06:00", "2021-01-02")}, time_unit="h")
    solution = ng.solve(decay, {"u": 1})
    solution.to_xarray().to_netcdf(tmp_path / "u.nc", engine="scipy")
    read = xarray.load_dataset(tmp_path / "u.nc", engine="scipy").t.values
    assert np.abs(read - solution.dates).max() < np.timedelta64(1, "us")


def test_separate_peaks_are_carried_forward_but_not_learned():
    peaks = stats.Mixture([stats.Normal(mu=1, sigma=0.1), stats.Normal(mu=2, sigma=0.1)])
    assert ng.solve(growth(peaks), {"u": 0}).predict("u", t=1).interval(0.5) == pytest.approx((1, 2), abs=0.01)
    seen = {"u": ng.Data([0, 1.5], t=[0, 1], noise_std=0.3)}
    for call in lambda: ng.solve(growth(peaks), {"u": 0}, observations=seen), lambda: ng.fit(seen, growth(peaks)):
        with pytest.raises(ng.InputError, match="separate peaks"):
            call()


def test_a_dask_client_is_told_its_executor():
    with pytest.raises(ng.InputError, match="get_executor"):
        ng.solve(ROD, {"u": 0}, t_end=1, executor=type("Client", (), {"submit": Client.submit})())


@pytest.mark.parametrize("progress", [None, True])
def test_a_windowed_program_has_no_stderr(monkeypatch, progress):
    monkeypatch.setattr(sys, "stderr", None)
    middle = ng.solve(ROD, {"u": "sin(pi*x)"}, t_end=1, progress=progress).predict("u", t=1, x=0.5)
    assert middle.mean == pytest.approx(np.exp(-0.1 * np.pi**2), rel=1e-4)


def test_any_parameter_name_survives_netcdf(tmp_path):
    params = {"ν": 1, "nu": 2, "mode": 3, "float": 4, "Δλ": stats.norm(5, 1), "filename": 6}
    problem = ng.Problem("u_t = ν + nu + mode + float + Δλ + filename", domain={"t": (0, 1)}, params=params)
    ng.solve(problem, {"u": 0}).to_xarray().to_netcdf(tmp_path / "u.nc", engine="scipy")
    expected = {"nu_": 1, "nu": 2, "mode_": 3, "float_": 4, "Deltalambda": 5, "Deltalambda_std": 1, "filename_": 6}
    assert xarray.load_dataset(tmp_path / "u.nc", engine="scipy").attrs == pytest.approx(expected)


def test_a_logarithmic_axis_holds_the_curve(rod):
    ax = plt.figure().add_subplot(xscale="log", yscale="log")
    rod.plot(x=0.5, t=np.geomspace(0.01, 1), ax=ax).figure.canvas.draw()
    assert ax.get_yscale() == "log"
    assert 0.3 < ax.get_ylim()[0] < np.exp(-0.1 * np.pi**2) < 1 < ax.get_ylim()[1] < 1.2


def test_curves_on_one_axes_are_told_apart(rod):
    (ax := plt.figure().add_subplot()).plot([0, 1], [0, 0], label="mine")
    for time in 0, 0.5, 1:
        rod.plot(t=time, ax=ax)
    assert len({line.get_color() for line in ax.lines if line.get_label() == "mean"}) == 3
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["t = 0", "t = 0.5", "t = 1", "mine"]
    assert not ax.texts


def test_a_plot_shows_the_readings_of_sides_and_later_ones(tmp_path):
    t = np.linspace(0, 1, 11)
    left, later = 1 + t + 0.01 * np.cos(40 * t), [1.09, 1.61]
    problem = ng.Problem(
        "u_t = 0.5*u_xx",
        domain={"x": (0, 1)},
        boundary={"x-": "u = left", "x+": "u_x = 0"},
        params={"left": ng.Data(left, t=t, noise_std=0.01)},
    )
    seen = ng.Data(later, x=0.2, t=[0.4, 0.9], noise_std=0.01)
    ng.solve(problem, {"u": "(1 - x)**2"}, t_end=1, observations={"u": seen}).save(tmp_path / "u.npz")

    def dots(**where):
        lines = ng.load(tmp_path / "u.npz").plot(**where).lines
        return sorted(point for line in lines if line.get_label() == "data" for point in line.get_xydata().tolist())

    assert dots(x=0) == np.column_stack([t, left]).tolist()
    assert dots(x=0.2) == [[0.4, later[0]], [0.9, later[1]]]
    assert dots(t=0.4) == [[0, left[4]], [0.2, later[0]]]
    assert dots(x=1) == []


@pytest.mark.parametrize("fps", [35, 15, 7])
def test_a_gif_keeps_its_pace(rod, tmp_path, fps):
    rod.animate(tmp_path / "u.gif", frames=1 + fps, fps=fps, dpi=30)
    with Image.open(tmp_path / "u.gif") as movie:
        opening, *others = (frame.info["duration"] for frame in ImageSequence.Iterator(movie))
    assert (opening, sum(others)) == (1000, 1000)
    assert min(others) >= 20, "browsers slow down shorter frames"


def cells(shown):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(shown._repr_html_()).iter("tr")]


def test_a_notebook_shows_a_prediction_as_a_table(rod):
    header, *rows = cells(rod.predict("where(x<1&t>0, u, 0)", t=1, x=np.linspace(0.5, 0.6, 1_000_000)))
    assert header == ["", "t", "x", "mean", "std", "2.5%", "97.5%"]
    assert len(rows) == 10
    assert rows[0][:3] == ["where(x<1&t>0, u, 0)", "1", "0.5"]
    assert float(rows[0][3]) == pytest.approx(np.exp(-0.1 * np.pi**2), rel=1e-4)
    assert len(cells(rod.predict("u", t=1, x=[]))) == 1


@given(st.text("<>&'\"$\\/b script", min_size=1))
def test_a_notebook_shows_text_as_text(rod, text):
    assert cells(type(rod)(**vars(rod) | {"summary": {text: text}}))[0] == [text, text]
