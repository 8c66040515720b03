"""Plots and movies show what exact solutions say they should."""

import subprocess
import sys

import imageio.v3 as iio
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.ndimage import center_of_mass

import numgp as ng
from numgp.plotting.movies import write_movie
from numgp.plotting.views import view_of

ROD = ng.Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": 0.1})
EXACT = "exp(-k*pi**2*t)*sin(pi*x)"
PLACES = np.linspace(0.05, 0.95, 12)
READINGS = np.sin(np.pi * PLACES) + np.random.default_rng(0).normal(0, 0.05, 12)


def exact(x, t):
    return np.exp(-0.1 * np.pi**2 * t) * np.sin(np.pi * x)


def lines(ax):
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


@pytest.fixture(scope="module")
def noisy():
    return ng.solve(ROD, {"u": ng.Data(READINGS, x=PLACES)}, t_end=1)


@pytest.fixture(scope="module")
def clean():
    return ng.solve(ROD, {"u": "sin(pi*x)"}, t_end=1)


@pytest.fixture(scope="module")
def vortex():
    flow = ng.Problem(
        ["a_t = -q_x + a_xx + a_yy", "b_t = -q_y + b_xx + b_yy", "a_x + b_y = 0"],
        domain={"x": (0, 2 * np.pi), "y": (0, 2 * np.pi)},
        boundary={"x": "periodic", "y": "periodic"},
    )
    return ng.solve(flow, {"a": "sin(x)*cos(y)", "b": "-cos(x)*sin(y)"}, t_end=0.1, rtol=1e-2)


@pytest.mark.parametrize("truth", [EXACT, exact, {"u": EXACT}])
def test_a_curve_shows_the_last_time(clean, truth):
    shown = lines(clean.plot(truth=truth))
    assert set(shown) == {"mean", "truth", "artificial data"}
    for x, u in shown.values():
        np.testing.assert_allclose(u, exact(x, 1), atol=1e-3)


def test_a_fixed_place_gives_a_curve_over_time(clean):
    ax = clean.plot("2*u", x=0.25)
    t, u = lines(ax)["mean"]
    assert (t[0], t[-1], ax.get_xlabel(), ax.get_ylabel()) == (0, 1, "t", "2*u")
    np.testing.assert_allclose(u, 2 * exact(0.25, t), atol=1e-3)


def test_data_show_in_their_own_slice_alone(noisy):
    np.testing.assert_array_equal(lines(noisy.plot(t=0))["data"], [PLACES, READINGS])
    np.testing.assert_array_equal(lines(noisy.plot(x=PLACES[3]))["data"], [[0], [READINGS[3]]])
    assert "data" not in lines(noisy.plot(t=0.5)) | lines(noisy.plot("u_x", t=0))


def test_the_band_holds_the_probability_asked_for(noisy):
    x = [0.3, 0.5, 0.8]
    outline = noisy.plot(x=x, p=0.5).patches[0].get_xy()
    edges = np.array([[f(outline[outline[:, 0] == place, 1]) for place in x] for f in (min, max)])
    draws = noisy.predict("u", x=x, t=1).sample(4000)
    np.testing.assert_allclose(np.mean((edges[0] < draws) & (draws < edges[1]), axis=0), 0.5, atol=0.03)


def test_the_grid_resolves_a_front():
    problem = ng.Problem("u_t = 1e-7*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u_x = 0"})
    x, u = lines(ng.solve(problem, {"u": "tanh((x - 0.123)/0.004)"}, t_end=1e-3).plot())["mean"]
    fine = np.linspace(0.1, 0.15, 1000)
    np.testing.assert_allclose(np.interp(fine, x, u), np.tanh((fine - 0.123) / 0.004), atol=0.02)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=8, unique=True), st.floats(0, 1))
def test_any_grid_is_drawn_in_order(clean, x, t):
    snapshot = view_of(clean, "u", {"x": x, "t": t}, None, None).snapshot()
    np.testing.assert_allclose(snapshot.panels["u"].mean, exact(np.sort(x), t), atol=1e-3)


def test_panels_go_on_the_axes_given(clean):
    axes = Figure().subplots(1, 2)
    assert list(clean.plot(["u", "u_x"], ax=axes)) == list(axes)
    assert [ax.get_ylabel() for ax in axes] == ["u", "u_x"]
    assert not plt.get_fignums()


def test_two_free_coordinates_give_maps(clean):
    mean, std, error = clean.plot(t=np.linspace(0, 1, 9), truth=exact)
    assert [ax.get_title("left") for ax in (mean, std, error)] == ["mean of u", "std of u", "error of u"]
    (filled,) = mean.collections
    band = np.searchsorted(filled.levels, exact(0.3, 0.8))
    assert filled.get_paths()[band].contains_point((0.3, 0.8))
    assert error.collections[0].zmax < 1e-3


def test_streamlines_follow_the_flow(vortex):
    ax = vortex.plot("b_x - a_y")[0]
    _, contours, arrows = ax.collections
    pieces = [piece.T for level in contours.allsegs for piece in level if len(piece)]
    assert len(pieces) > 10
    assert max(np.ptp(np.sin(x) * np.sin(y)) for x, y in pieces) < 0.03
    a, b = np.sin(arrows.X) * np.cos(arrows.Y), -np.cos(arrows.X) * np.sin(arrows.Y)
    assert np.all(arrows.U * a + arrows.V * b > 0.9 * np.hypot(a, b))


def test_a_fit_takes_its_range_from_the_data_and_keeps_the_users_names():
    solution = ng.fit({"V_max": ng.Data(READINGS, p=PLACES)})
    with plt.rc_context({"text.usetex": True}):
        ax = solution.plot()
    assert lines(ax)["mean"][0, [0, -1]].tolist() == [0.05, 0.95]
    label = ax.yaxis.label
    assert (label.get_text(), label.get_usetex(), label.get_parse_math()) == ("V_max", False, False)
    assert lines(solution.plot(p=[0, 2]))["mean"][0].tolist() == [0, 2]


def test_a_constant_can_be_mapped(clean):
    for ax in clean.plot("0", x=[0, 1], t=[0, 1], truth=0):
        assert ax.collections[0].levels[-1] > 0
    ax.figure.canvas.draw()


def test_only_kept_times_are_shown(tmp_path):
    solution = ng.solve(ROD, {"u": "sin(pi*x)"}, t_end=1, keep=[0.25, 0.5, 1])
    np.testing.assert_array_equal(lines(solution.plot(x=0.5))["mean"][0], solution.times)
    solution.animate(tmp_path / "kept.gif", dpi=40)
    assert len(iio.imread(tmp_path / "kept.gif")) == solution.times.size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"z": 1}, "no coordinate"),
        ({"x": 0.5, "t": 0.5}, "free coordinates"),
        ({"t": 2}, "outside"),
        ({"t": np.nan}, "finite"),
        ({"x": np.ones((2, 2))}, "flat"),
        ({"p": 95}, "probability"),
        ({"ax": "left"}, "axes"),
        ({"truth": np.sin}, "lambda"),
        ({"truth": "u"}, "formula"),
        ({"truth": {"v": 0}}, "mapping"),
    ],
)
def test_a_bad_plot_is_refused(clean, options, message):
    with pytest.raises(ng.InputError, match=message):
        clean.plot(**options)
    assert not plt.get_fignums()


def test_a_movie_keeps_its_axes_and_opens_with_the_data(noisy, tmp_path):
    noisy.animate(tmp_path / "rod.gif", frames=3)
    frames = iio.imread(tmp_path / "rod.gif").astype(int)[:, 30:]  # Below the legend.
    red, blue = (frames[..., one] - frames[..., 2 - one] > 100 for one in (0, 2))
    assert red.any(axis=(1, 2)).tolist() == [True, False, False]
    assert np.all(frames[:, :, :50] == frames[0, :, :50])
    heights = np.array([np.ptp(np.flatnonzero(frame.any(axis=1))) for frame in blue])
    np.testing.assert_allclose(heights / heights[0], exact(0.5, np.array([0, 0.5, 1])), atol=0.05)


@pytest.mark.parametrize("name", ["noisy", "vortex"])
def test_a_frame_is_the_plot_of_its_time(name, request, tmp_path):
    solution = request.getfixturevalue(name)
    field = solution.fields[0]
    solution.animate(tmp_path / "still.gif", field, times=[0.025, 0.025])
    ax = np.ravel(solution.plot(field, t=0.025))[0]
    ax.figure.canvas.draw()
    frame, plot = iio.imread(tmp_path / "still.gif")[0, ..., :3], np.array(ax.figure.canvas.buffer_rgba(), int)[..., :3]
    (left, bottom), (right, _) = ax.texts[0].get_window_extent().get_points().round().astype(int)
    caption = np.s_[: len(plot) - bottom, left - 2 : right + 2]
    # A movie sets its caption on whole pixels.
    inks = [255 - picture[caption][..., 0] for picture in (frame, plot)]
    assert inks[0].sum() == pytest.approx(inks[1].sum(), rel=0.03)
    np.testing.assert_allclose(*map(center_of_mass, inks), atol=1)
    frame[caption] = plot[caption]
    assert np.abs(frame - plot).max() < 64  # Rare colours give way to their neighbours in the palette.


def test_an_mp4_can_be_read(clean, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    clean.animate(tmp_path / "rod.MP4", times=[0, 0.5, 1], fps=2, dpi=51)
    assert ffmpeg.count_frames_and_secs(tmp_path / "rod.MP4")[0] == 2 + 3


def test_any_figure_can_be_filmed(tmp_path):
    def frames():
        figure = Figure(figsize=(1, 1))
        for colour in ("red", "blue"):
            figure.set_facecolor(colour)
            yield figure

    write_movie(tmp_path / "plain.gif", frames())
    assert iio.imread(tmp_path / "plain.gif")[:, 0, 0, :3].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_a_gif_of_few_colours_holds_every_pixel(tmp_path):
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (12, 3), np.uint8)
    pictures = colours[rng.integers(0, 12, (2, 20, 30))]
    patched = pictures[0].copy()
    patched[5:9, 10:20] = pictures[1, 5:9, 10:20]
    shown = [pictures[0], patched, pictures[0], pictures[1], patched]

    def frames():
        figure = Figure(figsize=(0.3, 0.2), dpi=100)
        image = figure.figimage(shown[0])
        for picture in shown:
            image.set_data(picture)
            yield figure

    write_movie(tmp_path / "noise.GIF", frames())
    np.testing.assert_array_equal(iio.imread(tmp_path / "noise.GIF"), shown)


def test_a_movie_needs_no_pyplot(clean, tmp_path):
    clean.save(tmp_path / "rod.npz")
    script = (
        "import sys, numgp; numgp.load(sys.argv[1]).animate(sys.argv[2], frames=1, dpi=30);"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "rod.npz", tmp_path / "rod.gif"], check=True)
    assert len(iio.imread(tmp_path / "rod.gif")) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.avi", {}, ".gif or .mp4"),
        ("a.mp4", {}, r"numgp\[mp4\]"),
        ("absent/a.gif", {}, "does not exist"),
        ("a.gif", {"fps": 0}, "a second"),
        ("a.gif", {"frames": 10**9}, "at most"),
        ("a.gif", {"frames": 2, "times": [0, 1]}, "both"),
        ("a.gif", {"times": [0, 2]}, "outside"),
        ("a.gif", {"x": 0.5}, "free coordinates"),
    ],
)
def test_a_bad_movie_is_refused(clean, tmp_path, monkeypatch, name, options, message):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ng.InputError, match=message):
        clean.animate(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_three_axes_are_shown_as_three_planes():
    block = ng.Problem("u_t = u_xx", domain={"x": (0, 1), "y": (0, 2), "z": (0, 4)}, boundary={"x": "u_x = 0"})
    axes = ng.solve(block, {"u": "y + 10*z"}, t_end=1).plot()
    assert [ax.get_title("left") for ax in axes[:, 0]] == [f"mean of u at {at}" for at in ("z = 2", "y = 1", "x = 0.5")]
    assert [(ax.get_xlabel(), ax.get_ylim()) for ax in axes[:, 0]] == [("x", (0, 2)), ("x", (0, 4)), ("y", (0, 4))]
