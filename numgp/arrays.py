"""Names for the array types in annotations."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Orders = tuple[int, ...]
"""How often a function is differentiated along each axis."""
Points = Mapping[str, Array]
"""Each coordinate at p points, as flat arrays."""
