"""The progress bar of `solve`. An engine says how far it has come, and need not know who listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any

Outlook = Callable[[], tuple[float, float]]
"""The share of this pass's work that is done, and the work of the passes that are sure to follow, in units of it."""
Listener = Callable[[object, Outlook], object]

_LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)
# Seconds between two looks. An outlook may cost as much as a step.
_REFRESH = 0.2


def at_share(share: float) -> Outlook:
    """Of a pass after which none is known."""
    return lambda: (share, 0.0)


def advance(task: object, outlook: Outlook) -> None:
    """A pass lasts for as long as its `task` is the same object."""
    if listener := _LISTENER.get():
        listener(task, outlook)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Within this context, progress goes to the listener, or nowhere."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


class _Display:
    def __init__(self, bar: Any) -> None:
        self.bar, self.task, self.passes = bar, 0, 0
        self.began = self.heard = self.shown = perf_counter()

    def __call__(self, task: object, outlook: Outlook) -> None:
        if id(task) != self.task:
            self.task, self.passes, self.began = id(task), self.passes + 1, self.heard
        self.heard = now = perf_counter()
        if now - self.shown >= _REFRESH and (found := outlook())[0] > 0:
            (share, ahead), self.shown = found, now
            left = (now - self.began) * (1 - share + ahead) / share
            self.bar.set_description_str(f"solve, pass {self.passes}", refresh=False)
            self.bar.set_postfix_str(f"{self.bar.format_interval(round(left))} left", refresh=False)
            self.bar.update(share - self.bar.n)


@contextmanager
def progress_bar(is_shown: bool, delay: float) -> Iterator[None]:
    """A bar that each pass fills anew, with the time that is left of all. It appears after `delay` seconds."""
    if not is_shown:
        yield
        return
    from tqdm.auto import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with (
        tqdm(desc="solve", total=1.0, bar_format=layout, leave=False, delay=delay, miniters=0) as bar,
        listening(_Display(bar)),
    ):
        yield
