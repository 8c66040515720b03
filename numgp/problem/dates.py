"""Dates and durations of NumPy, pandas and `datetime`, and dates as ISO 8601 text, read into one form."""

from __future__ import annotations

import datetime
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError

MAX_NUMBERS = 100_000_000

DATE_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
# How NumPy, pandas and a text file spell a missing entry.
_MISSING = {"NaT", "nan", "None", "<NA>", ""}


@dataclass(frozen=True)
class Dates:
    """`values` of type datetime64, or timedelta64 for durations.

    Dates with a `zone` are held in UTC. It is a name such as "Europe/Paris", or an offset such as "+0200".
    """

    values: Array
    zone: str | None = None

    @property
    def are_durations(self) -> bool:
        return self.values.dtype.kind == "m"


def check_size(value: Any, name: str) -> None:
    """A range or a broadcast array takes no memory until it is copied."""
    size = abs(value.stop - value.start) // abs(value.step) if isinstance(value, range) else getattr(value, "size", 0)
    if isinstance(size, int) and size > MAX_NUMBERS:
        raise InputError(f"{name} may hold {MAX_NUMBERS:,} numbers at most, but has {size:,}.")


def read_dates(value: Any, name: str) -> Dates | None:
    """A user's dates or durations, with NaT for what is missing. None if they are neither, as numbers are."""
    if isinstance(value, Dates):
        return value
    check_size(value, name)
    try:
        array = np.ma.asarray(value)
    except ValueError:  # Rows of unequal length.
        return None
    if array.dtype.kind in "Mm":
        dates = Dates(np.where(np.ma.getmaskarray(array), np.array("NaT", array.dtype), array.data))
    elif array.dtype.kind in "OUT" and any(map(_is_date, array.compressed())):
        entries = [_entry(item, name) for item in array.ravel().tolist()]
        present = [entry for entry in entries if entry]
        if len({(entry.are_durations, entry.zone is None) for entry in present}) > 1:
            raise InputError(
                f"{name} is ambiguous: it mixes dates with durations, or dates that have a time zone with dates that "
                "have none. Give all in one form."
            )
        first = present[0] if present else Dates(np.array("NaT", "M8[s]"))
        values = [entry.values if entry else np.array("NaT", first.values.dtype) for entry in entries]
        dates = Dates(np.array(values).reshape(array.shape), first.zone)
    else:
        return None
    if dates.are_durations and np.datetime_data(dates.values.dtype)[0] in ("Y", "M", "generic"):
        raise InputError(f"{name} holds durations of no fixed length. Give them in days, as np.timedelta64(30, 'D').")
    return dates


def is_missing(item: Any) -> bool:
    return str(item).strip() in _MISSING


def _is_date(item: Any) -> bool:
    """Any text that is no number counts, so that a date in another form is refused with its cure."""
    if not isinstance(item, str):
        return isinstance(item, DATE_TYPES)
    try:
        float(item)
    except ValueError:
        return not is_missing(item)
    return False


def _entry(item: Any, name: str) -> Dates | None:
    if is_missing(item):
        return None
    if isinstance(item, str):
        try:
            item = datetime.datetime.fromisoformat(item.strip())
        except ValueError:
            raise InputError(
                f"Expected numbers, durations, or dates such as '2015-07-25 14:00' for {name}, but got "
                f"{reprlib.repr(item)}. Read other text with pandas.to_datetime or pandas.to_timedelta."
            ) from None
    if not isinstance(item, DATE_TYPES):
        raise InputError(f"{name} mixes dates or durations with {reprlib.repr(item)}. Give all in one form.")
    if isinstance(item, datetime.datetime) and (offset := item.utcoffset()) is not None:
        utc = np.datetime64(item.replace(tzinfo=None)) - np.timedelta64(offset)
        # The zone's name is `key` in zoneinfo, and `zone` in pytz, which pandas 2 uses.
        named = getattr(item.tzinfo, "key", None) or getattr(item.tzinfo, "zone", None)
        return Dates(np.array(utc), named or item.strftime("%z"))
    is_duration = isinstance(item, (datetime.timedelta, np.timedelta64))
    return Dates(np.array(np.timedelta64(item) if is_duration else np.datetime64(item)))  # type: ignore[arg-type]
