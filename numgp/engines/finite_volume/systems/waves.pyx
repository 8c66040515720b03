"""What each face of a system sends to its two cells.

The *imbalance* of a face is the jump of the flux less what the slopes of the coefficients supply. It is split into
waves, and each goes the way that it travels. So a state at rest over any bed, or between any layers, stays at rest.
"""

cimport cython
from libc.math cimport fabs, isfinite
from libc.string cimport memcpy

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.reconstruction cimport to_face
from numgp.engines.finite_volume.systems.spectrum cimport MOST, centre, characteristic, outermost, project, reach_of
from numgp.engines.finite_volume.systems.states cimport GHOSTS, States

import numpy as np

cdef enum:
    # A face's row of `spectra`: the least speed of each group, the greatest, and then two projectors.
    LOWS = 0
    HIGHS = 3
    PROJECTORS = 6
    # The parts of so many faces stay in the nearest cache.
    BLOCK = 32

# Of the mean speed. Waves that lie closer together travel as one.
cdef double TOGETHER = 0.01


@cython.final
cdef class Waves:
    """A face has the number of the point behind it. Its waves form `groups`: the slowest, the fastest, and the rest.

    `means` has the rows of the states, and then the slopes of the coefficients. `forward` and `backward` hold each
    group's part in each direction, and `to_left` and `to_right` all that a face takes from its cells. A face that
    `is_plain` has no waves apart.
    """

    def __init__(self, system, States states, partition, inputs):
        n = states.fields
        self.states, self.width, self.groups = states, partition.widths[0], min(n, 3)
        self.points, self.is_balanced = states.stride - states.members, bool(system.slopes)
        rows = (*system.rows, *system.slopes)
        self.balanced = CellFormulas(system.balanced, rows, inputs, system.law.coordinate, np.zeros(1))
        self.means, self.jacobian = np.zeros((len(rows), states.stride)), np.zeros((n * n, states.stride))
        self.sources, self.to_left, self.to_right = np.zeros((3, n, states.stride))
        self.spectra = np.zeros((states.stride, PROJECTORS + 2 * n))
        self.forward, self.backward = np.zeros((2, states.stride, self.groups * n))
        self.is_plain = np.zeros(states.stride, np.uint8)

    cdef void measure(self) noexcept nogil:
        """The mean state at each face, and what the slopes supply between the two centres."""
        cdef Py_ssize_t members = self.states.members, row, i
        cdef const double* values
        cdef double* out
        for row in range(self.states.values.shape[0]):
            values, out = &self.states.values[row, 0], &self.means[row, 0]
            for i in range(self.points):
                out[i] = (values[i] + values[i + members]) / 2
        if not self.is_balanced:
            return
        self.balanced.evaluate(&self.means[0, 0], self.states.stride, 0, self.points, &self.sources[0, 0])
        for row in range(self.states.fields):
            out = &self.sources[row, 0]
            for i in range(self.points):
                out[i] *= self.width
                if not isfinite(out[i]) and self.states.is_empty(&self.means[0, i]):
                    out[i] = 0

    cdef double imbalance(self, Py_ssize_t field, Py_ssize_t face) noexcept nogil:
        cdef const double* flux = &self.states.results[field, face]
        return flux[self.states.members] - flux[0] - self.sources[field, face]

    cdef void split(self) noexcept nogil:
        """Fill `to_left` and `to_right` at the faces of all cells, and find the `fastest` wave."""
        cdef Py_ssize_t n = self.states.fields, members = self.states.members, face
        self.states.jacobian.evaluate(&self.means[0, 0], self.states.stride, 0, self.points, &self.jacobian[0, 0])
        # With a constant size, the compiler unrolls the loops over the fields.
        if n == 2:
            _split_all(self, 2)
        elif n == 3:
            _split_all(self, 3)
        else:
            _split_all(self, n)
        for face in range((GHOSTS - 1) * members, self.points - (GHOSTS - 1) * members):
            if self.is_plain[face]:
                self.make_plain(face)

    cdef void to_first_order(self, Py_ssize_t face) noexcept nogil:
        _gather(self, self.states.fields, face, 1, 0)

    cdef void make_plain(self, Py_ssize_t face) noexcept nogil:
        """Give a face the flux of Harten, Lax and van Leer. It is of first order, and keeps every state possible.

        The cells share what the slopes supply. Where that is more than the jump of the flux, the fuller cell lies below
        a step that it cannot climb. Nothing then leaves it, as at a shore.
        """
        cdef Py_ssize_t n = self.states.fields, ahead = face + self.states.members, field
        cdef double low = min(self.states.slowest[face], self.states.slowest[ahead], 0.0)
        cdef double high = max(self.states.fastest[face], self.states.fastest[ahead], 0.0)
        cdef double share = self.states.share(face), left = 1, right = 1, before, after, jump, change, source
        self.is_plain[face] = True
        for field in range(n * self.is_balanced):
            source = self.sources[field, face]
            if source * (0.5 - share) > 0 >= source * self.imbalance(field, face):
                left, right = share < 0.5, share > 0.5
        for field in range(n):
            before, after = self.states.results[field, face], self.states.results[field, ahead]
            source, change = self.sources[field, face], right * after - left * before
            jump = right * self.states.values[field, ahead] - left * self.states.values[field, face]
            _both_ways(low, high, change, jump, &self.to_left[field, face], &self.to_right[field, face])
            self.to_left[field, face] -= share * source if left else 0 if source else before
            self.to_right[field, face] -= (1 - share) * source if right else 0 if source else -after


cdef inline void _split_all(Waves waves, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t members = waves.states.members, face, stop
    waves.fastest = 0
    for face in range(waves.points):
        if face >= members and _repeats(waves, face):
            memcpy(&waves.spectra[face, 0], &waves.spectra[face - members, 0], (PROJECTORS + 2 * n) * sizeof(double))
            waves.is_plain[face] = waves.is_plain[face - members]
        else:
            _find_speeds(waves, n, face)
    for face in range(members, waves.points - members):
        _split(waves, n, face)
    face, stop = (GHOSTS - 1) * members, waves.points - (GHOSTS - 1) * members
    while face < stop:
        _gather(waves, n, face, min(stop - face, BLOCK), 1)
        face += BLOCK


cdef inline bint _repeats(Waves waves, Py_ssize_t face) noexcept nogil:
    """Whether a face lies in one uniform state with the face before it."""
    cdef Py_ssize_t members = waves.states.members, row
    cdef const double* values
    for row in range(waves.states.values.shape[0]):
        values = &waves.states.values[row, face]
        if not values[-members] == values[0] == values[members]:
            return False
    return True


cdef inline void _find_speeds(Waves waves, Py_ssize_t n, Py_ssize_t face) noexcept nogil:
    """A wave that does not stand apart stays with the rest. Of two fields, the rest is the first group."""
    cdef double matrix[MOST * MOST]
    cdef double factors[MOST + 1]
    cdef double* spectrum = &waves.spectra[face, 0]
    cdef double* projector
    cdef double mean = centre(n, &waves.jacobian[0, face], waves.states.stride, matrix)
    cdef double squares, reach, root, total = 0, count = n, rest
    cdef Py_ssize_t group, i
    squares = characteristic(n, matrix, factors)
    reach = reach_of(n, squares * (1.0 / n))
    waves.is_plain[face] = (
        not isfinite(reach)
        or waves.states.is_empty(&waves.states.values[0, face])
        or waves.states.is_empty(&waves.states.values[0, face + waves.states.members])
    )
    if waves.is_plain[face]:
        mean = reach = squares = 0
    for group in range(2):
        root, projector = reach if group else -reach, spectrum + PROJECTORS + group * n
        if squares > 0 and reach > TOGETHER * fabs(mean) and outermost(n, factors, &root, projector):
            total, squares, count = total + root, max(squares - root * root, 1e-300), count - 1
        else:
            for i in range(n):
                projector[i] = 0
        spectrum[LOWS + group] = spectrum[HIGHS + group] = mean + root
    waves.fastest = max(waves.fastest, -spectrum[LOWS], spectrum[HIGHS + 1])
    if n == 2 and count:
        spectrum[HIGHS], spectrum[PROJECTORS + 1] = mean + reach, 1
    elif count == 1:
        spectrum[LOWS + 2] = spectrum[HIGHS + 2] = mean - total
    elif n > 2:
        rest = reach_of(<Py_ssize_t>count, squares / count - (total / count) ** 2)
        spectrum[LOWS + 2] = max(mean - total / count - rest, spectrum[LOWS])
        spectrum[HIGHS + 2] = min(mean - total / count + rest, spectrum[HIGHS + 1])


cdef inline void _split(Waves waves, Py_ssize_t n, Py_ssize_t face) noexcept nogil:
    """A group whose speed changes its sign between the neighbouring faces goes both ways, so that a fan opens."""
    cdef double matrix[MOST * MOST]
    cdef double vector[MOST]
    cdef double parts[3 * MOST]
    cdef double jumps[3 * MOST]
    cdef Py_ssize_t members = waves.states.members, groups = min(n, 3), group, i
    cdef const double* own = &waves.spectra[face, 0]
    cdef const double* before = &waves.spectra[face - members, 0]
    cdef const double* after = &waves.spectra[face + members, 0]
    cdef double* forward = &waves.forward[face, 0]
    cdef double* backward = &waves.backward[face, 0]
    cdef double low, high
    cdef bint has_jumps = False, is_level = True
    for i in range(groups * n):
        forward[i] = backward[i] = 0
    for i in range(n):
        vector[i] = waves.imbalance(i, face)
        is_level &= vector[i] == 0 and waves.states.values[i, face + members] == waves.states.values[i, face]
    if is_level or waves.is_plain[face]:
        return
    centre(n, &waves.jacobian[0, face], waves.states.stride, matrix)
    project(n, matrix, own + PROJECTORS, vector, parts)
    for group in range(groups):
        low = min(before[LOWS + group], own[LOWS + group], after[LOWS + group])
        high = max(before[HIGHS + group], own[HIGHS + group], after[HIGHS + group])
        if low >= 0 < high:
            for i in range(group * n, (group + 1) * n):
                forward[i] = parts[i]
        elif high <= 0 > low:
            for i in range(group * n, (group + 1) * n):
                backward[i] = parts[i]
        else:
            if not has_jumps:
                for i in range(n):
                    vector[i] = waves.states.values[i, face + members] - waves.states.values[i, face]
                project(n, matrix, own + PROJECTORS, vector, jumps)
                has_jumps = True
            for i in range(group * n, (group + 1) * n):
                _both_ways(low, high, parts[i], jumps[i], backward + i, forward + i)


cdef inline void _gather(Waves waves, Py_ssize_t n, Py_ssize_t first, Py_ssize_t count, double weight) noexcept nogil:
    """At some faces, the waves, and with this weight the flux of third order that their limited parabolas add."""
    cdef Py_ssize_t parts = min(n, 3) * n, apart = waves.states.members * parts, face, field, group, i
    cdef const double* forward = &waves.forward[first, 0]
    cdef const double* backward = &waves.backward[first, 0]
    cdef double left[BLOCK * 3 * MOST]
    cdef double right[BLOCK * 3 * MOST]
    cdef double added, to_left, to_right
    for i in range(count * parts):
        added = weight * (to_face(forward[i - apart], forward[i]) - to_face(backward[i + apart], backward[i]))
        left[i], right[i] = backward[i] + added, forward[i] - added
    for field in range(n):
        for face in range(count):
            to_left = to_right = 0
            for group in range(min(n, 3)):
                i = face * parts + group * n + field
                to_left, to_right = to_left + left[i], to_right + right[i]
            waves.to_left[field, first + face], waves.to_right[field, first + face] = to_left, to_right


cdef inline void _both_ways(
    double low, double high, double change, double jump, double* backward, double* forward
) noexcept nogil:
    """Split a `change` of the flux between two waves, of speeds low ≤ 0 ≤ high, that make up a `jump` of the state."""
    cdef double width = high - low
    backward[0] = -low / width * (change - high * jump) if width > 0 else change / 2
    forward[0] = high / width * (change - low * jump) if width > 0 else change / 2
