"""The loops of `Ripple` over all cells and members."""

from libc.math cimport M_PI, cos, sin

from numgp.posterior.nearby cimport REACH, greatest_nearby

import numpy as np

# In cells: short beside the reach of an error, and long enough for the curve to show it.
cdef double WAVELENGTH = 10
# A draw may pass the nearby extremes by this many of their standard deviations.
cdef double LEEWAY = 3


def rippled(
    const double[:, ::1] averages,
    const double[:] sizes,
    const double[:] extremes,
    const double[:, :] scores,
    bounds,
    bint periodic,
):
    """Averages (cells, members) with a Gaussian ripple of these `sizes`, from two `scores` for each member.

    It keeps the bounds, the nearby extremes and the integral.
    """
    cdef Py_ssize_t cells = averages.shape[0], members = averages.shape[1], cell, i
    if not (sizes.shape[0] == extremes.shape[0] == cells and scores.shape[0] == members and scores.shape[1] == 2):
        raise ValueError("the ripple does not match its cells and members")
    result = np.empty((cells, members))
    cdef double[:, ::1] change = result, lows, highs
    cdef double[::1] gained, lost, first, second
    cdef double low, high, even, odd, slack, value, moved
    lows, highs = np.empty((2, cells + REACH, members))
    gained, lost = np.zeros((2, members))
    first, second = np.array(np.transpose(scores), order="C")
    low, high = bounds
    with nogil:
        greatest_nearby(-1, &averages[0, 0], cells, members, periodic, &lows[0, 0])
        greatest_nearby(1, &averages[0, 0], cells, members, periodic, &highs[0, 0])
        for cell in range(cells):
            even, odd = sizes[cell] * cos(2 * M_PI / WAVELENGTH * cell), sizes[cell] * sin(2 * M_PI / WAVELENGTH * cell)
            slack = LEEWAY * extremes[cell]
            for i in range(members):
                value = max(averages[cell, i] + (even * first[i] + odd * second[i]), max(-lows[cell, i] - slack, low))
                change[cell, i] = min(value, min(highs[cell, i] + slack, high)) - averages[cell, i]
            for i in range(members):
                gained[i] += max(change[cell, i], 0.0)
                lost[i] -= min(change[cell, i], 0.0)
        for i in range(members):
            # From here on, they are the shares of the gains and of the losses that balance.
            moved = min(gained[i], lost[i])
            gained[i], lost[i] = (moved / gained[i], moved / lost[i]) if moved else (0.0, 0.0)
        for cell in range(cells):
            for i in range(members):
                change[cell, i] = averages[cell, i] + change[cell, i] * (gained[i] if change[cell, i] > 0 else lost[i])
    return result


def moments(
    const double[:, :, ::1] frames, const Py_ssize_t[::1] index, const double[::1] share, const double[:, ::1] centre
):
    """Over the members, the sums of the distances from `centre` (times, cells), and of their squares.

    At each time, the members lie a `share` of the way from the frame at `index` to the next.
    """
    result = np.empty((2, centre.shape[0], centre.shape[1]))
    cdef double[:, :, ::1] sums = result
    cdef const double* before
    cdef const double* after
    cdef double distance, total, squares, way
    cdef Py_ssize_t time, cell, i
    with nogil:
        for time in range(centre.shape[0]):
            way = share[time]
            for cell in range(centre.shape[1]):
                before, after, total, squares = &frames[index[time], cell, 0], &frames[index[time] + 1, cell, 0], 0, 0
                for i in range(frames.shape[2]):
                    distance = before[i] + way * (after[i] - before[i]) - centre[time, cell]
                    total, squares = total + distance, squares + distance * distance
                sums[0, time, cell], sums[1, time, cell] = total, squares
    return result
