"""The slowest and the fastest wave of a small Jacobian A, and a vector's parts along them.

All is found from B = A - mean speed, through its characteristic polynomial, so nothing depends on the fields' units.
"""

from libc.math cimport fabs, sqrt

cdef enum:
    # As many fields as `solve` takes.
    MOST = 12


cdef inline double reach_of(Py_ssize_t n, double variance) noexcept nogil:
    """No one of n real speeds lies further than this from their mean (Samuelson). For two it is exact."""
    return sqrt((n - 1) * fabs(variance))


cdef inline double centre(Py_ssize_t n, const double* entries, Py_ssize_t stride, double* matrix) noexcept nogil:
    """Write B, row by row, from entries of A that lie `stride` apart, and return the mean speed."""
    cdef double mean = 0
    cdef Py_ssize_t i
    for i in range(n * n):
        matrix[i] = entries[i * stride]
    for i in range(n):
        mean += matrix[i * (n + 1)]
    mean *= 1.0 / n
    for i in range(n):
        matrix[i * (n + 1)] -= mean
    return mean


cdef inline double characteristic(Py_ssize_t n, const double* b, double* factors) noexcept nogil:
    """det(λ - B) = Σ factors[k] λⁿ⁻ᵏ, by the recursion of Faddeev and LeVerrier from four fields on.

    Returns the sum of the squares of the eigenvalues.
    """
    cdef double power[MOST * MOST]
    cdef double product[MOST * MOST]
    cdef double total
    cdef Py_ssize_t i, j, k, degree
    factors[0], factors[1] = 1, 0
    if n == 2:
        factors[2] = b[0] * b[3] - b[1] * b[2]
        return -2 * factors[2]
    if n == 3:
        total = b[4] * b[8] - b[5] * b[7]
        factors[2] = total + b[0] * (b[4] + b[8]) - b[1] * b[3] - b[2] * b[6]
        factors[3] = b[1] * (b[3] * b[8] - b[5] * b[6]) - b[2] * (b[3] * b[7] - b[4] * b[6]) - b[0] * total
        return -2 * factors[2]
    for i in range(n * n):
        power[i] = b[i]
    for degree in range(2, max(n, 2) + 1):
        for i in range(n):
            for j in range(n):
                total = 0
                for k in range(n):
                    total += b[i * n + k] * power[k * n + j]
                product[i * n + j] = total
        total = 0
        for i in range(n):
            total += product[i * (n + 1)]
        factors[degree] = -total / degree
        for i in range(n * n):
            power[i] = product[i]
        for i in range(n):
            power[i * (n + 1)] += factors[degree]
    return -2 * factors[2]


cdef inline bint outermost(Py_ssize_t n, const double* factors, double* root, double* projector) noexcept nogil:
    """Move `root` from a bound to the nearest eigenvalue of B, by Halley's method, and say if that stands apart.

    If it does, Σ projector[k] Bⁿ⁻¹⁻ᵏ projects on its wave. One within a twentieth of the bound of another has a
    projector so large that it would magnify what the limiter does.
    """
    cdef double place = root[0], reach = fabs(place), value, slope = 1, bend = 0, step
    cdef Py_ssize_t k, _turn
    for _turn in range(20 * (n > 2)):
        value, slope, bend = 1, 0, 0
        for k in range(1, n + 1):
            value, slope, bend = value * place + factors[k], slope * place + value, bend * place + slope
        if slope * slope <= value * bend:
            return False
        step = value * slope / (slope * slope - value * bend)
        place -= step
        # The error is then the cube of this.
        if fabs(step) < 0.005 * reach:
            break
    root[0] = place
    if fabs(slope) < 0.05 * reach * fabs(bend):
        return False
    projector[0] = slope = 1
    for k in range(1, n):
        projector[k] = projector[k - 1] * place + factors[k]
        slope = slope * place + projector[k]
    slope = 1 / slope
    for k in range(n):
        projector[k] *= slope
    return True


cdef inline void project(
    Py_ssize_t n, const double* b, const double* projectors, const double* vector, double* parts
) noexcept nogil:
    """The parts (3, n) of a vector: by each of two `projectors` (2, n), and the rest."""
    cdef double power[MOST]
    cdef double product[MOST]
    cdef Py_ssize_t i, j, k
    for i in range(n):
        power[i] = vector[i]
        parts[i], parts[n + i] = projectors[n - 1] * vector[i], projectors[2 * n - 1] * vector[i]
    for k in range(2, n + 1):
        for i in range(n):
            product[i] = 0
            for j in range(n):
                product[i] += b[i * n + j] * power[j]
        for i in range(n):
            power[i] = product[i]
            parts[i] += projectors[n - k] * product[i]
            parts[n + i] += projectors[2 * n - k] * product[i]
    for i in range(n):
        parts[2 * n + i] = vector[i] - parts[i] - parts[n + i]
