"""The values that autograd traces while it differentiates."""

from typing import Any

from autograd.extend import Box, notrace_primitive


def is_traced(value: Any) -> bool:
    return isinstance(value, Box)


@notrace_primitive
def untraced(value: Any) -> Any:
    """The plain value, which autograd takes for a constant."""
    return value
