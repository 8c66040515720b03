"""The sensors of a set of readings: the places that are read again and again."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numgp.arrays import Array, Points
from numgp.problem.symbols import TIME

# A place is a sensor if it is read so often, and shows a correlated noise if it is read that often. More sensors than
# the last make a picture, whose offsets average out as noise does.
_REPEATS, _SERIES, _MOST_SENSORS = 3, 5, 200


@dataclass(frozen=True)
class Layout:
    """Of readings at these `points`, which have times."""

    points: Points

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The order by place and time, and in it the first reading of each place."""
        lines = [line for name, line in self.points.items() if name != TIME]
        order = np.lexsort([self.points[TIME], *lines])
        changes = (np.diff(line[order], prepend=np.nan) != 0 for line in lines)
        return order, np.any([np.arange(order.size) == 0, *changes], axis=0)

    @property
    def order(self) -> Array:
        return self._sorted[0]

    @cached_property
    def places(self) -> Points:
        return {name: line[self.order[self._sorted[1]]] for name, line in self.points.items() if name != TIME}

    @cached_property
    def numbers(self) -> Array:
        """That of each reading's place."""
        return (np.cumsum(self._sorted[1]) - 1)[self.order.argsort()]

    @cached_property
    def counts(self) -> Array:
        """How often each place is read."""
        return np.bincount(self.numbers)

    @cached_property
    def gaps(self) -> Array:
        """In the `order`, the time since the reading before at the same place, or infinity."""
        return np.where(self._sorted[1], np.inf, np.diff(self.points[TIME][self.order], prepend=0))

    @property
    def has_sensors(self) -> bool:
        return bool(np.median(self.counts) >= _REPEATS and self.counts.size <= _MOST_SENSORS)

    @property
    def is_series(self) -> bool:
        return bool(np.count_nonzero(np.isfinite(self.gaps) & (self.gaps > 0)) >= _SERIES * self.counts.size)
