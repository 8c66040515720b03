cdef int project_lumped(
    const double[::1] knots, Py_ssize_t size, const double* values, Py_ssize_t columns, double* out
) except -1 nogil

cdef int transfer_lumped(
    const double[::1] old_knots, const double* weights, Py_ssize_t old_size, const double[::1] knots, Py_ssize_t size,
    Py_ssize_t columns, double* out,
) except -1 nogil

cdef double restore_total(const double[::1] knots, double[::1] loads, double total) noexcept nogil
