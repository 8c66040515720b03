"""The step on several axes as a `Stepper`. Its work is in NumPy and SciPy, so each method takes the GIL back."""

cimport cython

from numgp.engines.galerkin.stepper cimport Precision, Stepper, Transfer

import numpy as np

from numgp.engines.galerkin.grid.account import Account
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.grid_step import GridStep, Tolerances
from numgp.engines.galerkin.grid.stages import NeedsSplines
from numgp.engines.galerkin.grid.terms import grid_terms
from numgp.engines.galerkin.grid.weak_form import WeakForm


@cython.final
cdef class GridStepper(Stepper):
    """Even periodic axes take Fourier features if it `allows_waves`, until a step must be factorised."""

    cdef object system, inputs, accounts, parts, prepared
    cdef bint allows_waves, has_edges

    def __init__(self, system, inputs, allows_waves, has_edges):
        self.system, self.inputs, self.allows_waves, self.has_edges = system, inputs, allows_waves, has_edges
        self.accounts = {terms: Account() for terms in grid_terms(system)}

    cpdef use(self, mesh):
        self.mesh, self.space, self.parts = mesh, GridSpace(self.system, mesh), []
        for terms, account in self.accounts.items():
            density = terms.density if self.allows_waves else None
            form = WeakForm(self.system, self.inputs, mesh, terms, density, self.has_edges)
            self.parts.append(GridStep(form, account))
        self.size = self.space.size

    cdef prepare(self, formula, double time, double dt, columns):
        self.prepared = formula, time, dt, columns

    cdef int transfer(self, Transfer job) except -1 with gil:
        np.asarray(job.target)[...] = self.space.transfer(np.asarray(job.source), job.mesh)
        if job.second_source is not None:
            np.asarray(job.second_target)[...] = self.space.transfer(np.asarray(job.second_source), job.mesh)
        return 0

    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 with gil:
        absolute = np.array([precision.absolute[block] for block in range(len(self.system.unknowns))])
        tolerances = Tolerances(absolute, precision.relative, precision.tangent, precision.patient)
        try:
            for part in self.parts:
                part.step(*self.prepared, np.asarray(past), np.asarray(stages), tolerances)
        except NeedsSplines:
            self.allows_waves = False
            self.use(self.mesh)
            return self.step(past, stages, precision)
        return 0

    cdef int find_moments(self, const double[:, :] state, double[:, ::1] out) except -1 with gil:
        np.asarray(out)[...] = self.space.moments(np.asarray(state))
        return 0

    cdef int find_norms(self, const double[:, :] columns, double[:, ::1] out) except -1 with gil:
        np.asarray(out)[:, : columns.shape[1]] = self.space.norms(np.asarray(columns))
        return 0

    cdef int find_errors(
        self, const double[:, :, :] columns, const double[:, ::1] allowed, const double[::1] gains
    ) except -1 with gil:
        # Here a gain is the same throughout a block.
        factors = 1 if gains is None else np.asarray(gains)[:, None, None]
        self.errors = self.space.interval_errors(factors * np.asarray(columns), np.asarray(allowed))
        return 0

    def limit(self, double wanted):
        return self.parts[0].preconditioners.account.limit(wanted)

    def rounding(self):
        return self.space.norms(self.parts[0].rounding())[:, 0]

    def rate_operator(self, formula, double time, state):
        return self.parts[0].rate_operator(formula, time, state)
