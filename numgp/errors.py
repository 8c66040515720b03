"""The two errors that reach users."""

from __future__ import annotations

from typing import Any


class InputError(ValueError):
    """The equation, boundary, data or an option is not usable as given."""


class SolverError(RuntimeError):
    """A run could not go on. `solution` holds all that was solved before, or None."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
