cdef void fill_jumps(
    const double[::1] knots, int degree, bint periodic, const double* weights, Py_ssize_t columns, double* out
) noexcept nogil

cdef void fill_errors(
    const double[::1] knots, int degree, bint periodic, const double* squares, int derivative, double[::1] out
) noexcept nogil
