"""The unit and the origin of time, by which dates and durations become numbers, and numbers dates."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.data import Data
from numgp.problem.dates import Dates, read_dates
from numgp.problem.symbols import TIME

_UNITS: dict[str, tuple[Any, str]] = {
    "ns": (np.timedelta64(1, "ns"), "nanosecond"),
    "us": (np.timedelta64(1, "us"), "microsecond µs"),
    "ms": (np.timedelta64(1, "ms"), "millisecond"),
    "s": (np.timedelta64(1, "s"), "second sec"),
    "min": (np.timedelta64(1, "m"), "minute m"),
    "h": (np.timedelta64(1, "h"), "hour hr H"),
    "d": (np.timedelta64(1, "D"), "day D"),
    "week": (np.timedelta64(7, "D"), "W"),
    "year": (np.timedelta64(8766, "h"), "yr Y"),  # 365.25 days
}
"""The length of each unit, and its other names."""


@dataclass(frozen=True)
class Clock:
    """The `unit` in which t counts, and the `origin`: the date at t = 0, as ISO text. Either may be unknown.

    With a `zone`, as in `Dates`, the origin is in UTC, and dates are shown in that zone.
    """

    unit: str | None = None
    origin: str | None = None
    zone: str | None = None

    def count(self, value: Any, name: str) -> Any:
        """Dates or durations as numbers. Anything else is left as it is."""
        dates = read_dates(value, name)
        return value if dates is None else self._count(dates, name)

    def duration(self, value: Any, name: str) -> Any:
        """As `count`, where a date has no meaning."""
        if (dates := read_dates(value, name)) and not dates.are_durations:
            raise InputError(f"Expected a number or a duration for {name}, but got the date {value!r}.")
        return self.count(value, name)

    def counted(self, given: Any, name: str) -> Any:
        """The same `Data`, or mapping or list of them, with numbers for their times. Anything else is left as it is."""
        if isinstance(given, Mapping):
            return {key: self.counted(item, f"the data for {key!r}") for key, item in given.items()}
        if isinstance(given, (list, tuple)):
            return [self.counted(item, name) for item in given]
        if not (isinstance(given, Data) and given.dates):
            return given
        data = copy(given)
        data.coordinates, data.dates = {**given.coordinates, TIME: self._count(given.dates, f"t in {name}")}, None
        return data

    def set_to(self, dates: Dates | None, time: float = 0.0) -> Clock:
        """With the first of these dates at this time, unless it has an origin already."""
        if self.origin or not self.unit or not dates or dates.are_durations or np.isnat(dates.values).all():
            return self
        origin = np.nanmin(dates.values) - self._elapsed(time)
        return replace(self, origin=str(np.datetime_as_string(origin, "auto")), zone=dates.zone)

    def continuing(self, earlier: Clock) -> Clock:
        """The clock of a run that goes on from an earlier one, whose t it keeps."""
        if self.unit and earlier.unit and self.unit != earlier.unit:
            raise InputError(
                f"The earlier solution has time_unit={earlier.unit!r}, but the problem has {self.unit!r}. "
                "To continue, they must be the same."
            )
        return replace(earlier, unit=self.unit or earlier.unit)

    @property
    def start(self) -> Dates | None:
        """The date at t = 0."""
        return Dates(np.array(np.datetime64(self.origin)), self.zone) if self.origin else None

    @property
    def tzinfo(self) -> datetime.tzinfo | None:
        if self.zone is None:
            return None
        return datetime.datetime.strptime(self.zone, "%z").tzinfo if self.zone[0] in "+-" else ZoneInfo(self.zone)

    def dates(self, times: Any) -> Array:
        """The dates at these times, in UTC if there is a zone."""
        if self.origin is None:
            raise InputError("This solution has no dates. They need a Problem with time_unit, and a date as t_start.")
        return np.asarray(np.datetime64(self.origin) + self._elapsed(times))

    def text(self, time: float) -> str:
        """The date at a time as a wall clock shows it, with seconds only where it has any."""
        date = self.dates(time).astype("M8[us]").item()
        if self.zone:
            date = date.replace(tzinfo=datetime.UTC).astimezone(self.tzinfo)
        places = "milliseconds" if date.microsecond else "seconds" if date.second else "minutes"
        return str(date.isoformat(" ", places))

    def _elapsed(self, times: Any) -> Array:
        """Durations, rounded to microseconds so that a date comes back as it was given; in finer units, to 1 ns."""
        unit = _UNITS[str(self.unit)][0]
        tick = np.timedelta64(1, "ns" if unit < np.timedelta64(1, "s") else "us")
        return np.asarray(np.round(np.asarray(times) * (unit / tick)).astype(np.int64) * tick)

    def _count(self, dates: Dates, name: str) -> Array:
        if self.unit is None:
            raise InputError(
                f"There are dates or durations for {name}, but the equation's unit of time is not known. State it: "
                "ng.Problem(..., time_unit='h') for hours, or 's', 'min' or 'd'. In a fit without equations, that is "
                "ng.Problem([], domain={'t': (first, last)}, time_unit='h')."
            )
        elapsed: Any = dates.values
        if not dates.are_durations:
            if self.origin is None:
                raise InputError(
                    f"There are dates for {name}, but none for the start, where t = 0. Give solve a date as t_start, "
                    "or give the domain two, as in 't': ('2015-07-25', '2015-08-01 12:00')."
                )
            if (dates.zone is None) != (self.zone is None):
                own, other = ("a", "none") if dates.zone else ("no", "one")
                raise InputError(
                    f"The dates for {name} have {own} time zone, but the start has {other}, so they are ambiguous. "
                    "Give a zone to all or to none, as with pandas' tz_localize."
                )
            # Months and years have no length, so NumPy can only subtract them in a finer unit.
            elapsed = elapsed + np.timedelta64(0, "s") - np.datetime64(self.origin)
        return np.asarray(elapsed / _UNITS[self.unit][0])


def clock_in(time_unit: Any) -> Clock:
    """The clock for a user's name of a unit, which may be a plural."""
    if time_unit is None:
        return Clock()
    for unit, (_, others) in _UNITS.items():
        names = [unit, *others.split()]
        if isinstance(time_unit, str) and time_unit in names + [f"{name}s" for name in names if len(name) > 1]:
            return Clock(unit)
    raise InputError(f"Expected time_unit as one of {list(_UNITS)}, but got {time_unit!r}.")


def first_date(given: Any) -> Dates | None:
    """The date of the earliest reading in a mapping that holds `Data`, if any has dates."""
    return min(_first_dates(given), key=lambda dates: dates.values[()], default=None)


def _first_dates(given: Any) -> Iterator[Dates]:
    for item in given.values() if isinstance(given, Mapping) else ():
        if isinstance(item, Data) and item.dates and not item.dates.are_durations:
            yield replace(item.dates, values=np.array(item.dates.values.min()))
