"""The options that `solve` and `fit` share, checked."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from numgp.errors import InputError
from numgp.problem.parser import suggestion


def one_of(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"Expected one of {list(choices)} for {name}, but got {value!r}.{suggestion(str(value), choices)}"
        )
    return value


def check_shared(verb: str, known: Collection[str], unknown: Collection[str], model_error: Any, executor: Any) -> None:
    """Refuse an option that the verb does not have, and bad values of those that both have."""
    for name in unknown:
        raise InputError(f"{verb} has no option {name!r}.{suggestion(name, known)} The options are {list(known)}.")
    _flag(model_error, "model_error")
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"Expected a concurrent.futures.Executor for executor, but got {executor!r}.")


def shows_progress(progress: Any) -> bool:
    """By default, progress shows on a terminal or in a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else _flag(progress, "progress")


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise InputError(f"Expected True or False for {name}, but got {value!r}.")
    return bool(value)
