"""Cars that move with the traffic of one road, between frames of its density and its flux."""

from libc.math cimport fabs

cdef enum:
    # A captured shock is spread over about this many cells to each side.
    SHOCK_CELLS = 3

# Of a cell. The midpoint rule then follows a speed that is linear in each.
cdef double STRIDE = 0.5
# Of a jump. The states on either side of it are level to so much.
cdef double SLACK = 0.1


cdef struct Frames:
    const double* density
    const double* flux
    Py_ssize_t cells


def drive(
    const double[:, :, ::1] density,
    const double[:, :, ::1] flux,
    const double[::1] times,
    double[:, ::1] clocks,
    double[:, ::1] places,
):
    """Advance the cars of each member until they reach the road's end, or the last of the times.

    The frames are (members, times, cells), and the cars (members, cars). Places count cells, and so do speeds.
    """
    cdef Py_ssize_t cells = density.shape[2], member, car, frame
    cdef double clock, place, gap, step, speed, share
    cdef Frames frames
    with nogil:
        for member in range(clocks.shape[0]):
            for car in range(clocks.shape[1]):
                clock, place, frame = clocks[member, car], places[member, car], 0
                while place < cells and clock < times[times.shape[0] - 1]:
                    while times[frame + 1] <= clock:
                        frame += 1
                    frames = Frames(&density[member, frame, 0], &flux[member, frame, 0], cells)
                    gap, step = times[frame + 1] - times[frame], times[frame + 1] - clock
                    share = 1 - step / gap
                    speed = _speed(frames, share, place)
                    while True:
                        step = STRIDE / speed if speed * step > STRIDE else step
                        speed = _speed(frames, share + step / gap / 2, place + speed * step / 2)
                        if speed * step <= 2 * STRIDE:
                            break
                    if place + speed * step >= cells:
                        clock, place = clock + (cells - place) / speed, cells
                    else:
                        clock, place = min(clock + step, times[frame + 1]), place + speed * step
                clocks[member, car], places[member, car] = clock, place


cdef inline double _speed(Frames frames, double share, double place) noexcept nogil:
    """The flux over the density, each linear between the centres of cells and between this frame and the next."""
    cdef double centre = min(max(place - 0.5, 0.0), frames.cells - 1.0), flux = 0, density = 0, weight
    cdef Py_ssize_t cell = min(<Py_ssize_t>centre, frames.cells - 2), later, side, first
    for later in range(2):
        first = later * frames.cells
        for side in range(2):
            weight = fabs(1 - later - share) * fabs(1 - side - (centre - cell))
            density += weight * frames.density[first + cell + side]
            flux += weight * _conserved(frames.density + first, frames.flux + first, cell + side, frames.cells)
    return flux / density


cdef inline double _conserved(
    const double* density, const double* flux, Py_ssize_t cell, Py_ssize_t cells
) noexcept nogil:
    """The states inside a smeared jump are mixtures of its two sides, so their flux lies on the chord between those.

    Under one concave diagram, that makes a difference only where the density rises, and then of second order if it
    rises smoothly. A flux below that of both sides belongs to a state that has been smeared onto another diagram.
    """
    cdef Py_ssize_t behind = max(cell - 2 * SHOCK_CELLS, 0), ahead = min(cell + 2 * SHOCK_CELLS, cells - 1)
    cdef double share = (density[cell] - density[behind]) / (density[ahead] - density[behind])
    if flux[cell] < min(flux[behind], flux[ahead]) and -SLACK <= share <= 1 + SLACK:
        return flux[behind] + min(max(share, 0.0), 1.0) * (flux[ahead] - flux[behind])
    behind, ahead = max(cell - SHOCK_CELLS, 0), min(cell + SHOCK_CELLS, cells - 1)
    if not density[behind] < density[cell] < density[ahead]:
        return flux[cell]
    share = (density[cell] - density[behind]) / (density[ahead] - density[behind])
    return min(flux[cell], flux[behind] + share * (flux[ahead] - flux[behind]))
