"""The step on one axis, compiled once for all equations."""
