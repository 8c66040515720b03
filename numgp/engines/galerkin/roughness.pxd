cpdef top_jumps(axis, const double[:, ::1] weights)
cpdef errors_of_jumps(axis, const double[::1] squares, int derivative)
