"""The progress bar of `solve`. An engine says how far it has come, and need not know who listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LISTENER: ContextVar[Callable[[float], object] | None] = ContextVar("listener", default=None)


def advance_to(time: float) -> None:
    if listener := _LISTENER.get():
        listener(time)


@contextmanager
def listening(listener: Callable[[float], object] | None) -> Iterator[None]:
    """Within this context, the times that are reached go to the listener, or nowhere."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


@contextmanager
def progress_bar(is_shown: bool, delay: float, span: tuple[float, float]) -> Iterator[None]:
    """A bar over the run's time, which each pass fills anew. It appears after `delay` seconds."""
    if not is_shown:
        yield
        return
    from tqdm.auto import tqdm

    layout, (start, end) = "solve {percentage:3.0f}%|{bar}| {elapsed}", span
    with (
        tqdm(total=1.0, bar_format=layout, leave=False, delay=delay, miniters=0) as bar,
        listening(lambda time: bar.update(min((time - start) / (end - start), 1.0) - bar.n)),
    ):
        yield
