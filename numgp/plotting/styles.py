"""The colours, lines and limits that all pictures share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from numgp.arrays import Array

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The text properties under which users' names stay as they were typed."""

BLUE, RED, INK = "#1f5fa8", "#d1402f", "#222222"
CYCLE = (BLUE, "#e07b00", "#2a8a4a", "#8e4fb0", "#8c564b", "#1a9fb0", "#d2559b", "#7f7f7f")
"""The colours of curves that share their axes."""

STYLES: dict[str, dict[str, Any]] = {
    "mean": {"color": BLUE, "linewidth": 1.8, "zorder": 3},
    "truth": {"color": INK, "linewidth": 1.1, "linestyle": (0, (4, 2.5)), "zorder": 4},
    "data": {"color": RED, "linestyle": "", "marker": "o", "markeredgecolor": "white", "zorder": 6},
    "artificial data": {"color": BLUE, "linestyle": "", "marker": "o", "ms": 3.5, "mfc": "white", "zorder": 5},
}
BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}


def dots(count: int, size: float) -> dict[str, Any]:
    """The style of readings: where they are so many that they would hide the picture, specks beneath its lines."""
    if count > 200:
        return {"markersize": 1.5, "markeredgewidth": 0, "zorder": 2}
    return {"markersize": size, "markeredgewidth": 0.7, "zorder": STYLES["data"]["zorder"]}


def limits_of(arrays: Iterable[Array]) -> tuple[float, float]:
    """The range of all finite values, widened if it is no more than rounding."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    slack = 0.0 if high - low > 1e-11 * abs(high) else 1e-3 * abs(high) or 1.0
    return low - slack, high + slack
