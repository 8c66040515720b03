"""One step: the Gaussian conditioning of the stages on boundary data and on the artificial data of the last step.

With spline weights w for the stages, the scheme makes the artificial data and the boundary data y = A w. There are as
many data as splines, and the prior on the splines is vague, so the slides' formulas become

    mean = qᵀK⁻¹ y = A⁻¹ y,    covariance = qᵀK⁻¹ Σ K⁻¹q = (A⁻¹L)(A⁻¹L)ᵀ,  where Σ = L Lᵀ.

The term k - qᵀK⁻¹q vanishes, since the data determine the weights. What the splines cannot hold is part of the run's
error. A nonlinear equation is linearised about the new mean, which Newton's method finds.

This file is what the march asks of a step. `line/` gives it on one axis, and `grid/` on several.
"""

cimport cython


@cython.final
cdef class Transfer:
    """Columns (size, nodes, k) on a `mesh`, and room for them on another. A second array may come along."""

    def __init__(self, mesh, source, target, second_source=None, second_target=None):
        self.mesh, self.knots, self.source, self.target = mesh, mesh[0].knots, source, target
        self.second_source, self.second_target = second_source, second_target


cdef class Stepper:
    """Serves one run, on one `mesh` after another. Its columns have `size` rows, and adjacent entries in each row.

    Column 0 is the mean, and column 1, if there is one, the test direction. An unmeasured block has the norm 0.
    """

    cpdef use(self, mesh):
        """Go over to this mesh, and set the `space` of its splines."""
        raise NotImplementedError()

    cdef prepare(self, formula, double time, double dt, columns):
        """Do what the next step needs the GIL for."""
        raise NotImplementedError()

    cdef keep_totals(self, totals):
        """Let the prepared step make up what a transfer has cost of these totals (past, blocks) of what is stored.

        Return where it will put the totals of its new state and its past ones, or None if it keeps none.
        """
        return None

    cdef int transfer(self, Transfer job) except -1 nogil:
        """Bring columns here, such that their averages against these splines stay what they were."""
        raise NotImplementedError()

    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil:
        """The stages (size, stages, columns) from the past states, and from a guess in their own column 0.

        A step that has no solution raises `StepFailure`.
        """
        raise NotImplementedError()

    cdef int find_moments(self, const double[:, :] state, double[:, ::1] out) except -1 nogil:
        """Those of each block, shape (blocks, 3)."""
        raise NotImplementedError()

    cdef int find_norms(self, const double[:, :] columns, double[:, ::1] out) except -1 nogil:
        """The root mean square of each block, or of a stream function's gradient; shape (blocks, columns)."""
        raise NotImplementedError()

    cdef int find_errors(
        self, const double[:, :, :] columns, const double[:, ::1] allowed, const double[::1] gains
    ) except -1 nogil:
        """Set `errors`: for each axis and interval, what it misses of the worst column, in units of what is allowed.

        The error of each weight counts by its entry in `gains`, unless that is None.
        """
        raise NotImplementedError()

    def limit(self, double wanted):
        """The step that it expects to solve, if the tolerance would allow one of this length."""
        return wanted

    def rounding(self):
        """How far rounding errors in its residual move each block in the last step."""
        raise NotImplementedError()

    def rate_operator(self, formula, double time, state):
        """δu → δu_t about a state (size, 1), as a function of columns (size, k). `formula` is a step of no length."""
        raise NotImplementedError()
