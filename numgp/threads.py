"""Independent runs take a core each. BLAS takes one thread, on which its small matrices are fastest."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import Event
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search below)
from threadpoolctl import ThreadpoolController

from numgp import progress
from numgp.arrays import T


def in_parallel(tasks: Sequence[Callable[[], T]], executor: Executor | None = None) -> Generator[T, None, None]:
    """The results in order, from the user's executor or else from a thread on each core.

    The threads live only as long as this call, so a process may fork afterwards. If the caller gives up, as at an
    interrupt, each of them stops at its next step.
    """
    if executor is not None:
        futures = [executor.submit(_quietly, task, None) for task in tasks]
        try:
            yield from (future.result() for future in futures)
        finally:
            for future in futures:
                future.cancel()
        return
    if len(tasks) == 1:
        yield tasks[0]()
        return
    given_up = Event()

    def stop_if_given_up(*_: object) -> None:
        if given_up.is_set():
            raise KeyboardInterrupt

    with one_thread(), ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            yield from pool.map(lambda task: _quietly(task, stop_if_given_up), tasks)
        finally:
            given_up.set()


def _quietly(task: Callable[[], T], listener: progress.Listener | None) -> T:
    with one_thread(), np.errstate(all="ignore"), progress.listening(listener):
        return task()


def one_thread() -> AbstractContextManager[Any]:
    """A context in which BLAS uses one thread."""
    return _libraries().limit(limits=1, user_api="blas")


@cache
def _libraries() -> ThreadpoolController:
    # The search takes as long as several steps, so it is made once.
    return ThreadpoolController()
