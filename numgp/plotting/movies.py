"""Movies of a solution, drawn without pyplot or a display."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.plotting.captions import MovieCaption, caption, caption_style
from numgp.plotting.gifs import write_gif
from numgp.plotting.pictures import Sheet, layout
from numgp.plotting.views import View, as_coordinates, even_grid, views_of
from numgp.posterior.result import Result
from numgp.problem.data import as_count, as_number
from numgp.problem.symbols import TIME

MAX_FRAMES = 1000
_OPENING_SECONDS = 1.0


def animate(
    solution: Result,
    path: str | os.PathLike[str],
    expression: str | Sequence[str] | None = None,
    /,
    *,
    truth: Any = None,
    frames: int | None = None,
    times: Any = None,
    fps: float = 15,
    dpi: float = 100,
    p: Any = None,
    **coordinates: Any,
) -> None:
    """Write what `plot` shows, over time, as a GIF or an MP4. Limits and colours are the same in every frame.

    There are 51 `frames`, evenly spaced, unless their number or their `times` are given. Each shows the readings that
    are nearest to it in time. The first stands for a second, so that the initial data can be seen.
    """
    if TIME not in solution.box or len(solution.box) < 2:
        raise InputError(f"A movie needs t and another coordinate, but there is only {list(solution.box)}. Use plot.")
    if sum(choice is not None for choice in (frames, times, coordinates.get(TIME))) > 1:
        raise InputError("Expected the number of frames or their times, but got both.")
    times = coordinates.pop(TIME, times)
    count = as_count(51 if frames is None else frames, "frames") if times is None else np.size(times)
    if count > MAX_FRAMES:
        raise InputError(f"A movie may have {MAX_FRAMES} frames at most, but {count} were asked for.")
    if not 10 <= (dpi := as_number(dpi, "dpi")) <= 400:
        raise InputError(f"Expected a dpi between 10 and 400, but got {dpi:g}.")
    times = even_grid(solution, TIME, count) if times is None else as_coordinates(solution, {TIME: times})[TIME].ravel()
    if solution.roads:
        from numgp.plotting import maps

        if expression is None:
            figures = maps.network_frames(
                solution, times, truth, p, coordinates, partial(Figure, dpi=dpi), animated=True
            )
            return write_movie(path, figures, fps)
        solution = maps.on_roads(solution, expression)
    views = views_of(solution, expression, {**coordinates, TIME: times[0]}, truth, p)
    write_movie(path, _frames(views, times, dpi), fps)


def write_movie(path: str | os.PathLike[str], frames: Iterable[Figure], fps: float = 15) -> None:
    """Write a figure, which a generator changes and yields once for each frame, as a GIF or an MP4 by the suffix.

    The path is checked before the first frame is asked for. If some artists are marked with `set_animated(True)`, then
    only those are drawn anew, which is several times quicker.
    """
    if not isinstance(path, (str, os.PathLike)) or (suffix := Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise InputError(f"Expected the movie's path to end in .gif or .mp4, but got {path!r}.")
    if suffix == ".mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise InputError("An MP4 needs an extra: pip install 'numgp[mp4]'. A .gif needs none.")
    if not (path := Path(path).expanduser().absolute()).parent.is_dir():
        raise InputError(f"The folder {str(path.parent)!r} does not exist. Make it first.")
    if not 0.1 <= (fps := as_number(fps, "fps")) <= 50:
        raise InputError(f"Expected between 0.1 and 50 frames a second, but got fps={fps:g}.")
    if suffix == ".gif":
        write_gif(path, _pixels(frames), max(_OPENING_SECONDS, 1 / fps), 1 / fps)
    else:
        _write_mp4(path, _pixels(frames), fps)


def _write_mp4(path: Path, frames: Iterator[Array], fps: float) -> None:
    from imageio_ffmpeg import write_frames

    first = next(frames)
    # H.264 needs an even width and height.
    height, width = (size // 2 * 2 for size in first.shape[:2])
    with closing(write_frames(path, (width, height), "rgba", fps=fps, macro_block_size=2)) as writer:
        writer.send(None)
        for frame in chain([first] * (1 + round(_OPENING_SECONDS * fps)), frames):
            writer.send(frame[:height, :width].tobytes())


def _frames(views: Sequence[View], times: Array, dpi: float) -> Iterator[Figure]:
    gaps = np.abs(np.diff(times, prepend=np.inf, append=np.inf))
    windows = np.minimum(gaps[:-1], gaps[1:]) / 2 if times.size > 1 else [0.0]
    snapshots = [[view.snapshot(*when) for view in views] for when in zip(times.tolist(), windows, strict=True)]
    view, (shape, size) = views[0], layout(views)
    figure = Figure(figsize=size, dpi=dpi, layout="constrained")
    sheet = Sheet(views, figure.subplots(*shape, squeeze=False), snapshots)
    for ax in figure.axes:
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        ax.spines[:].set_animated(len(view.free) == 2)  # They lie above the maps.
    line = MovieCaption(**caption_style(figure.axes[0], view), animated=True)
    figure.axes[0].add_artist(line)
    for taken in snapshots:
        line.set_text(caption(sheet.fixed(taken), view.solution.clock))
        for artist in sheet.draw(taken):
            artist.set_animated(True)
        yield figure


def _pixels(frames: Iterable[Figure]) -> Iterator[Array]:
    """Each frame as RGBA bytes, shape (height, width, 4). The next frame overwrites them."""
    canvas: Any = None
    for figure in frames:
        moving = [
            artist for holder in (figure, *figure.axes) for artist in holder.get_children() if artist.get_animated()
        ]
        if canvas is not figure.canvas or not moving:
            canvas = FigureCanvasAgg(figure)
            canvas.draw()
            background = canvas.copy_from_bbox(figure.bbox)
        canvas.restore_region(background)
        for artist in sorted(moving, key=lambda artist: artist.get_zorder()):
            figure.draw_artist(artist)
        yield np.asarray(canvas.buffer_rgba())
