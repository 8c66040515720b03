"""`Junction`: what the user states of one, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.data import Data, as_floats
from numgp.problem.known import PythonFunction, as_function
from numgp.problem.priors import is_distribution
from numgp.problem.symbols import TIME

MAX_ARMS = 24


class Junction:
    """Where the `incoming` roads end and the `outgoing` roads begin.

    `split[j][i]` is the share of incoming road i that takes exit j; with one exit it may be left out. The junction
    passes the greatest total flux that it can. Where that leaves a choice, the incoming roads share in proportion to
    their `priority`, which is equal by default. Shares and priorities are numbers, or formulas of t and the network's
    parameters. `green` maps an incoming road to the condition under which it may send: a formula or a function of t.
    """

    def __init__(
        self,
        incoming: str | Sequence[str],
        outgoing: str | Sequence[str],
        split: Any = None,
        *,
        priority: Any = None,
        green: Mapping[str, Any] | None = None,
    ) -> None:
        self.incoming, self.outgoing = _names(incoming, "incoming"), _names(outgoing, "outgoing")
        n, m = len(self.incoming), len(self.outgoing)
        if n + m > MAX_ARMS:
            raise InputError(f"A junction may join {MAX_ARMS} roads at most, but {self} joins {n + m}.")
        if split is None and m > 1:
            raise InputError(f"{self} needs split=, where split[j][i] is the share of incoming road i for exit j.")
        shares = np.ones((1, n)) if split is None else _entries(split, "split")
        self.split = shares.reshape(m, n) if shares.ndim < 2 and shares.size == m * n and 1 in (m, n) else shares
        if self.split.shape != (m, n):
            raise InputError(
                f"The split of {self} needs a row for each exit and a column for each incoming road, shape {(m, n)}, "
                f"but has shape {shares.shape}."
            )
        if isinstance(priority, Mapping) and set(priority) == set(self.incoming):
            priority = [priority[road] for road in self.incoming]
        self.priority = np.ones(n) if priority is None else _entries(priority, "priority").ravel()
        if self.priority.size != n:
            raise InputError(f"The priority of {self} needs one weight for each incoming road, but is {priority!r}.")
        if not (green is None or (isinstance(green, Mapping) and green.keys() <= set(self.incoming))):
            raise InputError(
                f"Expected green as a mapping from incoming roads of {self} to conditions such as 'mod(t, 90) < 40', "
                f"but got {green!r:.200}."
            )
        self.green = {road: _condition(value, road) for road, value in (green or {}).items()}
        if self.split.dtype != object:
            self.check_split(self.split[..., None])
        if self.priority.dtype != object:
            self.check_priority(self.priority[:, None])

    def check_split(self, shares: Array) -> None:
        """Refuse some values of the split, shape (m, n, values), unless they are shares."""
        for road, columns in zip(self.incoming, shares.swapaxes(0, 1), strict=True):
            is_valid = (columns.min(axis=0) >= -1e-12) & (np.abs(columns.sum(axis=0) - 1) <= 1e-6)
            for column in columns.T[~is_valid][:1]:
                raise InputError(
                    f"In the split of {self}, the shares of road {road!r} must be at least 0 and sum to one, but are "
                    f"{column.tolist()}, with the sum {column.sum():.7g}. They are a column of split."
                )

    def check_priority(self, weights: Array) -> None:
        """The same for the priority, shape (n, values)."""
        for column in weights.T[~((weights.min(axis=0) >= 0) & np.isfinite(weights).all(axis=0) & weights.any())][:1]:
            raise InputError(
                f"The priority of {self} needs weights that are not negative and not all 0, but is {column.tolist()}."
            )

    def __repr__(self) -> str:
        return f"Junction({list(self.incoming)}, {list(self.outgoing)})"


def _entries(given: Any, name: str) -> Array:
    """Floats, or objects if there are formulas among them."""
    entries = np.array(given, object)
    is_text = np.vectorize(lambda entry: isinstance(entry, str), [bool])(entries)
    if any(callable(entry) or is_distribution(entry) or isinstance(entry, Data) for entry in entries.flat):
        raise InputError(f"Expected numbers or formulas as {name}. Name anything else in the network's params.")
    numbers = as_floats(np.where(is_text, 0, entries).tolist(), name)
    return np.where(is_text, entries, numbers) if is_text.any() else numbers


def _condition(value: Any, road: str) -> str | PythonFunction:
    if callable(value):
        return as_function(value, f"the signal of {road}", [TIME])
    if not isinstance(value, (str, bool)):
        raise InputError(
            f"Expected a condition such as 'mod(t, 90) < 40' as the signal of {road!r}, but got {value!r}."
        )
    return value if isinstance(value, str) else str(int(value))


def _names(roads: Any, what: str) -> tuple[str, ...]:
    names = tuple(roads) if isinstance(roads, Iterable) and not isinstance(roads, str) else (roads,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"Expected the names of a junction's {what} roads, one at least, but got {roads!r}.")
    return tuple(map(str, names))
