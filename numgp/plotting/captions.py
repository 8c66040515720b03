"""The line above a picture that says which slice it shows, such as t = 0.5."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import get_hinting_flag
from matplotlib.colors import to_rgb
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from numgp.plotting.styles import PLAIN
from numgp.plotting.views import View
from numgp.problem.clock import Clock
from numgp.problem.symbols import TIME


def caption(fixed: Mapping[str, float], clock: Clock) -> str:
    parts = {name: f"{name} = {value:.{_digits(value)}g}" for name, value in fixed.items()}
    if TIME in fixed and clock.unit:
        parts[TIME] = clock.text(fixed[TIME]) if clock.origin else f"{parts[TIME]} {clock.unit}"
    return ", ".join(parts.values())


def caption_style(ax: Any, view: View) -> dict[str, Any]:
    """The properties of a text at the upper left corner of the axes, clear of a map's title."""
    points = 6 if len(view.free) == 1 else 22
    place = ax.transAxes + ScaledTranslation(0, points / 72, ax.figure.dpi_scale_trans)
    return {"x": 0, "y": 1, "transform": place, "clip_on": False, "fontsize": "large", **PLAIN}


class MovieCaption(Text):
    """A plain, level line that starts at the pixel nearest its place.

    `Text` measures its line and sets up the font anew for each glyph, which takes longer than a frame's curves.
    """

    def draw(self, renderer: Any) -> None:
        font = self._font
        font.set_size(float(self.get_fontsize()), renderer.dpi)
        font.set_text(self.get_text(), 0, flags=get_hinting_flag())
        font.draw_glyphs_to_bitmap()
        ink = np.asarray(font.get_image())[::-1]
        image = np.empty((*ink.shape, 4), np.uint8)
        image[..., :3], image[..., 3] = np.round(255 * np.array(to_rgb(self.get_color()))), ink
        x, y = self.get_transform().transform(self.get_position())
        # FreeType counts in 64ths of a pixel, and leaves a blank row below.
        left, bottom = x + font.get_bitmap_offset()[0] / 64, y - font.get_descent() / 64 - 1
        renderer.draw_image(renderer.new_gc(), round(left), round(bottom), image)

    @cached_property
    def _font(self) -> Any:
        """Each family fills in the glyphs that those before it lack."""
        properties, paths = self.get_fontproperties().copy(), []
        for family in self.get_fontfamily():
            properties.set_family(family)
            paths.append(findfont(properties))
        return get_font(paths)


def _digits(value: float) -> int:
    """Four significant digits, or more for a large number such as a year, so that it shows without an exponent."""
    return 3 + max(1, len(str(int(min(abs(value), 1e11)))))
