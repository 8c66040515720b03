"""The options that several of `solve`, `fit` and `StepKernel` take, checked."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from numgp import schemes
from numgp.errors import InputError
from numgp.problem.parser import suggestion
from numgp.schemes import Multistep, RungeKutta, Scheme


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
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"Expected a concurrent.futures.Executor for executor, but got {executor!r}. Of a Dask Client, give "
            "client.get_executor()."
        )


def shows_progress(progress: Any) -> bool:
    """By default, progress shows on a terminal or in a notebook. A windowed program has no stream for it."""
    if progress is not None:
        return _flag(progress, "progress") and sys.stderr is not None
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise InputError(f"Expected True or False for {name}, but got {value!r}.")
    return bool(value)


def by_field(value: Any, name: str, fields: Collection[str]) -> dict[str, Any]:
    """An option that is given once for all fields, or as a mapping by field."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(fields, value)
    for key in value.keys() - set(fields):
        raise InputError(f"{name} names {key!r}, but the fields are {list(fields)}.{suggestion(str(key), fields)}")
    return dict(value)


def as_scheme(scheme: Any) -> Scheme:
    if isinstance(scheme, (RungeKutta, Multistep)):
        return scheme
    if not isinstance(scheme, str):
        raise InputError(f"Expected a scheme's name, ng.RungeKutta or ng.Multistep, but got {scheme!r}.")
    try:
        return schemes.named(scheme)
    except ValueError as error:
        raise InputError(str(error)) from None
