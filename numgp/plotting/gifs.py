"""GIFs with one small palette, so that they do not flicker, and that store only what moves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, count, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import getdata, getheader

from numgp.arrays import Array

# The greatest squared error of a colour (in levels of 255) times its share of a frame, at which it is not missed.
_COLOUR_TOLERANCE = 0.02
# A GIF has 256 colours, and one stands for a pixel that is as it was.
_MAX_COLOURS = 255


def write_gif(path: Path, frames: Iterable[Array], opening: float, seconds: float) -> None:
    """Write RGBA frames (height, width, 4), the first to stand for `opening` and each other for `seconds`."""
    runs = [_Runs.of(frame) for frame in frames]
    used = np.unique(np.concatenate([frame.colours for frame in runs]))
    numbered = [(used.searchsorted(frame.colours), frame.lengths) for frame in runs]
    pixels = reduce(np.maximum, (np.bincount(numbers, lengths, used.size) for numbers, lengths in numbered))
    palette, nearest = _palette(used, pixels / math.prod(shape := runs[0].shape))
    indexed = (nearest[numbers].repeat(lengths).reshape(shape) for numbers, lengths in numbered)
    path.write_bytes(b"".join(_blocks(indexed, palette, opening, seconds)))


class _Runs(NamedTuple):
    """A frame as runs of equal pixels, of which a plot has few. The colours are numbers 0xBBGGRR."""

    colours: Array
    lengths: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, frame: Array) -> _Runs:
        codes = frame.view("<u4").ravel()
        bounds = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [codes.size]])
        return cls(codes[bounds[:-1]] & 0xFFFFFF, np.diff(bounds).astype(np.int32), frame.shape[:2])


def _palette(used: Array, share: Array) -> tuple[bytes, Array]:
    """Some of the colours as RGB bytes, and for each colour the nearest of those.

    Each new colour is the one whose pixels have the greatest squared error so far, until none matters.
    """
    colours = (used >> np.array([[0], [8], [16]]) & 255).astype(np.int32)
    nearest, error = np.zeros(used.size, np.uint8), np.full(used.size, 1e6)
    chosen: list[int] = []
    while len(chosen) < _MAX_COLOURS and np.max(missed := share * error) > _COLOUR_TOLERANCE:
        chosen.append(int(np.argmax(missed)))
        distance = np.square(colours - colours[:, chosen[-1], None]).sum(axis=0)
        nearest[distance < error], error = len(chosen) - 1, np.minimum(error, distance)
    return colours.T[chosen].astype(np.uint8).tobytes(), nearest


def _blocks(frames: Iterator[Array], palette: bytes, opening: float, seconds: float) -> Iterator[bytes]:
    """The file for frames of indices into the palette: the first whole, and of each other the pixels that changed.

    Pillow's `save` finds the changes too, but it renumbers and copies every frame, at twice the cost of compressing it.
    """
    clear, before = np.uint8(len(palette) // 3), next(frames)
    first = Image.fromarray(before)
    first.putpalette(palette + bytes(3))
    yield from getheader(first, info={"loop": 0})[0]
    # A GIF counts in hundredths of a second. Rounding when each frame ends, not how long it lasts, keeps the pace.
    ends = (10 * round(100 * (opening + number * seconds)) for number in count())
    durations = (end - start for start, end in pairwise(chain([0], ends)))
    yield from getdata(first, duration=next(durations))
    for frame, duration in zip(frames, durations, strict=False):
        same = frame == before
        rows, columns = _span(~same.all(axis=1)), _span(~same.all(axis=0))
        changes = Image.fromarray(np.maximum(frame, same * clear)[rows, columns])
        yield from getdata(changes, (columns.start, rows.start), duration=duration, transparency=int(clear))
        before = frame
    yield b";"


def _span(flags: Array) -> slice:
    """From the first that is true to the last; all, if none is."""
    return slice(int(flags.argmax()), flags.size - int(flags[::-1].argmax()))
