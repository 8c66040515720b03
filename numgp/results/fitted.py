"""The posteriors that `fit` returns."""

STORED: tuple[type, ...] = ()
"""The dataclasses that a saved fit may hold."""
