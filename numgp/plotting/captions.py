"""The line above a picture that says which slice it shows, such as t = 0.5."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from numgp.plotting.pictures import PLAIN
from numgp.plotting.views import View


def caption(fixed: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.{_digits(value)}g}" for name, value in fixed.items())


def caption_style(ax: Any, view: View) -> dict[str, Any]:
    """The properties of a text at the upper left corner of the axes, clear of a map's title."""
    points = 6 if len(view.free) == 1 else 22
    place = ax.transAxes + ScaledTranslation(0, points / 72, ax.figure.dpi_scale_trans)
    return {"x": 0, "y": 1, "transform": place, "clip_on": False, "fontsize": "large", **PLAIN}


class MovieCaption(Text):
    """A plain, level line that starts at its place. `Text` would measure it first, in every frame and for nothing."""

    def draw(self, renderer: Any) -> None:
        (x, y), pen = self.get_transform().transform(self.get_position()), renderer.new_gc()
        pen.set_foreground(self.get_color())
        renderer.draw_text(pen, x, renderer.height - y, self.get_text(), self.get_fontproperties(), 0)


def _digits(value: float) -> int:
    """Four significant digits, or more for a large number such as a year, so that it shows without an exponent."""
    return 3 + max(1, len(str(int(min(abs(value), 1e11)))))
