"""The right-hand side of the equations on cells, which is all that the scheme knows of a problem."""


cdef class Flow:
    """What moves the averages of some `members` on one partition. It owns its scratch, so it serves one run.

    Arrays on cells or faces are flat, with the members of one place side by side. So a loop over all of a field's
    places and members is one loop, in which a neighbour lies `members` further on.

    The rate of a flow that `spans_step` is the mean over a step of the `length` that is set, so it needs no stages.
    """

    cdef int rate(self, const double* averages, double time, double* out) except -1 nogil:
        """Write the rate of change of the averages, and set the *pace*: 1 / the longest safe Euler step."""
        raise NotImplementedError

    cdef void settle(self, double* averages) noexcept nogil:
        """Change the averages after a step, where no rate can do what is needed."""

    def magnitudes(self):
        """For each field, a size that its flux shows, whose rounding the field may hold although it should be 0."""
        return 0.0
