"""What both kinds of scheme ask of their coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

TOLERANCE = 1e-8
"""The relative residual below which a condition on the coefficients holds."""


def coefficients(values: ArrayLike, label: str, ndim: int) -> Array:
    """Return `values` as a new, finite, non-empty float array with `ndim` axes."""
    expected = f"{label} must be a {'matrix' if ndim == 2 else 'flat list'} of finite real numbers"
    try:
        array = np.asarray(values)
        real = array.real.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}, with no entry left out; received {values!r}") from error
    if real.ndim != ndim or real.size == 0 or np.iscomplexobj(array) or not np.isfinite(real).all():
        raise ValueError(f"{expected}; received {values!r}")
    return real


def store_read_only(scheme: object, **arrays: Array) -> None:
    """Store arrays on a frozen scheme, read-only because named schemes are shared."""
    for label, array in arrays.items():
        array.flags.writeable = False
        object.__setattr__(scheme, label, array)


def bounded_on_left_half_plane(amplification: Callable[[Array], Array], inverse_poles: Array) -> bool:
    """Whether the amplification is at most 1 wherever Re z <= 0.

    By the maximum principle it is enough to look at the poles there, and along the imaginary axis.
    """
    poles = 1 / inverse_poles[inverse_poles.real < -TOLERANCE]
    axis = 1j * np.geomspace(1e-3, 1e6, 2000)
    return bool(np.all(amplification(np.concatenate([axis, poles * (1 + 1e-6)])) <= 1 + TOLERANCE))
