"""The step. Conditioning features of degree 0 on their own cell averages is the finite-volume update."""

cimport cython
from cpython.time cimport monotonic
from libc.math cimport NAN, ceil
from libc.string cimport memcpy

from numgp.engines.finite_volume.flow cimport Flow, all_finite

import math

import numpy as np

from numgp.engines.base import StepFailure
from numgp.errors import InputError
from numgp.inputs.formula_survey import rounding

MAX_STEPS = 2_000_000

# A step is as long as this many safe Euler steps.
cdef double EULER_STEPS = 2
# Of a step: far above the error of a jump that sampling has found, and far below that of the scheme.
cdef double SLACK = 1e-9
# A step that is too long by this share is too long by rounding alone.
cdef double ROUNDING = 1e-6
# Seconds without the GIL: soon enough for Ctrl-C and a progress bar, and too seldom for threads to queue.
cdef double SPELL = 0.05


@cython.final
cdef class March:
    """Members on their way through the `times`, which begin with the start.

    Of the times that it has `reached`, those that are `stored` stand in `frames` (times, cells, members), and all in
    `probes`, for the first `probed` members. It took `steps` to get there: without `dt`, the `fewest` between two.
    The fastest wave has `crossed` so many cells, and at most `greatest_pace` of them in a unit of time.
    """

    cdef readonly object frames, probes
    cdef readonly Py_ssize_t reached, filled, steps
    cdef readonly double time, longest_step, crossed, greatest_pace
    cdef readonly Flow flow
    cdef double[:, :, ::1] frame_values, probe_values
    cdef double[::1] averages, rate, stage, change, stops
    cdef const double[::1] times, knots
    cdef const double[:, ::1] sources
    cdef const unsigned char[::1] stored
    cdef double[:, ::1] bounds
    cdef Py_ssize_t[::1] firsts
    cdef Py_ssize_t size, passed, taken, fewest
    cdef double dt, duration, shortest, longest, last_stop, rounding

    def __init__(self, model, partition, inputs, times, stored, dt=None, fewest=1, probed=0):
        start, bounds = model.start(partition, inputs), model.ivp.dynamics.bounds
        cells, members = start.shape
        self.flow, self.times, self.stored = model.flow(partition, inputs), times, stored.view(np.uint8)
        self.knots, self.sources = model.source_table(partition, inputs)
        self.size, self.averages = start.size, start.ravel()
        self.rate, self.stage, self.change = np.empty((3, start.size))
        self.frames = self.frame_values = np.empty((np.count_nonzero(stored), cells, members))
        self.probes = self.probe_values = np.empty((times.size, cells, min(probed, members)))
        self.firsts = members * np.array([*(part.start for part in partition.slices.values()), cells], np.intp)
        self.bounds = np.array([bounds.get(name, (-np.inf, np.inf)) for name in partition.ranges], float)
        self.stops = np.union1d(times, model.in_time.cuts(inputs))
        self.time, self.duration, self.dt, self.fewest = times[0], times.max() - times[0], dt or 0, fewest
        self.shortest = max(self.duration / MAX_STEPS / 100, 8 * np.spacing(np.abs(times).max()))
        self.rounding = 2 * rounding(times[0], times.max())
        # Slow waves alone would allow steps that pass over what a source or a boundary value does.
        self.longest = 4 * self.duration / min(max(partition.counts.values()), 1000)

    @property
    def is_done(self):
        return self.reached == self.times.shape[0]

    @property
    def state(self):
        """The averages at `time`, shape (cells, members)."""
        return np.array(self.averages).reshape(self.frames.shape[1:])

    def speed(self, double width):
        """The speed of a wave that would ask for the present pace on cells of this width."""
        self._rate(&self.averages[0], self.time, &self.rate[0])
        return self.flow.pace / EULER_STEPS * width

    def advance(self):
        """Go on for a moment. A step that cannot be taken raises `StepFailure`."""
        cdef double pause = monotonic() + SPELL, stop
        with nogil:
            while self.reached < self.times.shape[0] and monotonic() < pause:
                stop = self.stops[self.passed]
                if self.time < stop:
                    self._step_towards(stop)
                    continue
                self.passed, self.last_stop = self.passed + 1, stop
                if stop == self.times[self.reached]:
                    self._record()

    cdef int _step_towards(self, double stop) except -1 nogil:
        """One of as many equal steps as the pace asks for on the way to `stop`. One that meets more is taken again."""
        cdef double left = stop - self.time, pace, count, length, met
        cdef double longest = min(max((stop - self.last_stop) / self.fewest, self.shortest), self.longest)
        if not (self.flow.spans_step and self.taken):
            self._rate(&self.averages[0], self.time + self._slack(min(left, self.duration / 1000)), &self.rate[0])
        pace = self.flow.pace
        while True:
            if not pace * self.shortest < 1:
                _blow_up()
            if self.dt and min(self.dt, left) * pace > EULER_STEPS * (1 + ROUNDING):
                _refuse(self.dt, EULER_STEPS / pace)
            count = max(ceil(left * (1 / self.dt if self.dt else max(pace / EULER_STEPS, 1 / longest)) - ROUNDING), 1.0)
            length = left / count
            met = self._whole(length) if self.flow.spans_step else self._stages(length)
            if met * length <= EULER_STEPS * (1 + ROUNDING):
                break
            # A little more than was met, so that the next try holds; a wild pace only quarters the step.
            pace = 1.05 * met if pace < met < 4 * EULER_STEPS / length else 4 * EULER_STEPS / length
        self._accept()
        self.flow.settle(&self.averages[0])
        self.crossed += length * met / EULER_STEPS
        self.greatest_pace = max(self.greatest_pace, met / EULER_STEPS)
        self.time = stop if count == 1 else self.time + length
        self.taken, self.longest_step = self.taken + 1, max(self.longest_step, length)
        return 0

    cdef int _rate(self, const double* state, double time, double* out) except -1 nogil:
        cdef Py_ssize_t knot = 0, i
        cdef double share
        self.flow.rate(state, time, out)
        if self.knots.shape[0]:
            while knot + 2 < self.knots.shape[0] and self.knots[knot + 1] < time:
                knot += 1
            share = (time - self.knots[knot]) / (self.knots[knot + 1] - self.knots[knot])
            for i in range(self.size):
                out[i] += (1 - share) * self.sources[knot, i] + share * self.sources[knot + 1, i]
        return 0

    cdef double _slack(self, double length) noexcept nogil:
        """A jump of the forcing lies at the very end of a step, to rounding, so the stages keep so far inside."""
        return min(max(SLACK * length, self.rounding), length / 4)

    cdef double _whole(self, double length) except? -1 nogil:
        """One Euler step under the forcing at its middle. Returns as `_stages` does."""
        self.flow.length = length
        self._rate(&self.averages[0], self.time + length / 2, &self.rate[0])
        _euler(&self.averages[0], length, &self.rate[0], self.size, &self.stage[0])
        return self.flow.pace if all_finite(&self.stage[0], self.size) else NAN

    cdef double _stages(self, double length) except? -1 nogil:
        """E(⅔ uⁿ⁻¹ + ⅓ E(E(E(uⁿ⁻¹)))) with Euler half steps E. It keeps every convex bound that they keep.

        Returns the greatest pace on the way, or NaN if anything is undefined.
        """
        cdef double* stage = &self.stage[0]
        cdef double* change = &self.change[0]
        cdef const double* averages = &self.averages[0]
        cdef double met = 0
        cdef Py_ssize_t number, i
        _euler(averages, length / 2, &self.rate[0], self.size, stage)
        for number in range(3):
            self._rate(stage, self.time + (length - self._slack(length) if number == 1 else length / 2), change)
            if self.flow.pace != self.flow.pace:
                return NAN
            met = max(met, self.flow.pace)
            _euler(stage, length / 2, change, self.size, stage)
            for i in range(self.size if number == 1 else 0):
                stage[i] = averages[i] + (stage[i] - averages[i]) * (1.0 / 3.0)
        return met if all_finite(stage, self.size) else NAN

    cdef void _accept(self) noexcept nogil:
        """A bound is an obstacle: it takes away what has passed it, and the next step starts from there."""
        cdef double* averages = &self.averages[0]
        cdef const double* stage = &self.stage[0]
        cdef double low, high
        cdef Py_ssize_t field, i
        for field in range(self.bounds.shape[0]):
            low, high = self.bounds[field, 0], self.bounds[field, 1]
            for i in range(self.firsts[field], self.firsts[field + 1]):
                averages[i] = min(max(stage[i], low), high)

    cdef void _record(self) noexcept nogil:
        cdef Py_ssize_t cell, member, members = self.frame_values.shape[2]
        if self.stored[self.reached]:
            memcpy(&self.frame_values[self.filled, 0, 0], &self.averages[0], self.size * sizeof(double))
            self.filled += 1
        for cell in range(self.probe_values.shape[1]):
            for member in range(self.probe_values.shape[2]):
                self.probe_values[self.reached, cell, member] = self.averages[cell * members + member]
        self.reached, self.steps = self.reached + 1, self.taken


cdef inline void _euler(
    const double* state, double length, const double* rate, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = state[i] + length * rate[i]


cdef int _blow_up() except -1 with gil:
    raise StepFailure("the solution blows up, or leaves the range in which its flux is defined")


cdef int _refuse(double dt, double longest) except -1 with gil:
    unit = math.pow(10, math.floor(math.log10(0.95 * longest)) - 1)
    raise InputError(
        f"With dt = {dt:g}, waves cross more than one cell in a step. Take dt = "
        f"{math.floor(0.95 * longest / unit) * unit:g} or less, take fewer points, or leave dt out."
    )
