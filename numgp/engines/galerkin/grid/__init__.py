"""The step on two and three axes, in NumPy and sparse matrices."""
