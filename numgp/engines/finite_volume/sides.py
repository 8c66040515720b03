"""Whether the conditions at the sides of a conservation law suit the waves that enter there."""

from __future__ import annotations

import numpy as np

from numgp.arrays import Array
from numgp.engines.finite_volume.law import ConservationLaw
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.problem.symbols import TIME, Jet, names

SLOW = 0.02
"""Of the fastest wave. A slower one stands still, as far as the cells can tell."""

# Of the fastest wave. Rounding splits a double speed into a complex pair that is far closer than this.
_COMPLEX = 1e-3
# The speeds are found at so many places, which show the fastest well enough to tell what is slow.
_PLACES = 100


def check_sides(law: ConservationLaw, partition: Partition, inputs: Inputs, averages: Array, time: float) -> None:
    """Refuse a side at which more waves enter than there are conditions. `averages` has the shape (cells, members)."""
    count, edges = len(law.fields), partition.axes[law.fields[0]].edges
    state = averages.reshape(count, -1, averages.shape[1])
    cells = np.unique(np.linspace(0, state.shape[1] - 1, _PLACES).round().astype(int))
    speeds = _speeds(law, inputs, state[:, cells], np.append(edges[cells[:-1]], edges[-1]), time)
    if np.abs(speeds.imag).max() > _COMPLEX * np.abs(speeds).max():
        raise InputError(f"The equations have no real wave speeds at t = {time:g}, so they cannot be marched.")
    if partition.periodic:
        return
    beyond = _speeds(law, inputs, 1.5 * state[:, [0, -1]] - 0.5 * state[:, [1, -2]], edges[[0, -1]], time)
    slow = SLOW * np.abs(speeds).max()
    for end, sign, side in zip((0, -1), (1, -1), law.sides, strict=True):
        entering = int(min((sign * item[end].real > slow).sum(axis=-1).min() for item in (speeds, beyond)))
        if entering > (given := len(side.values) + len(side.slopes)) and not side.mirrored:
            name, held = law.coordinate + "-+"[end], set().union(*map(names, side.values))
            missing = next((field for field in law.fields if field not in held), law.fields[0])
            needs = "a value" if count == 1 else f"{entering} condition{'s' * (entering > 1)}, and has {given}"
            open_end = [f"{field}_{law.coordinate} = 0" for field in law.fields]
            raise InputError(
                f"The flow enters at {name!r} at t = {time:.6g}, so that side needs {needs}: for instance "
                f"boundary={{{name!r}: '{missing} = ...'}}." + f" An open end is {open_end}." * (count > 1)
            )


def _speeds(law: ConservationLaw, inputs: Inputs, state: Array, x: Array, time: float) -> Array:
    """The eigenvalues of the flux's Jacobian, shape (places, members, fields). An undefined entry counts as 0."""
    program, count, points = law.waves, len(state), {law.coordinate: x, TIME: np.full(x.size, time)}
    values = {jet: np.atleast_2d(inputs.at_points(jet, points)).T for jet in program.inputs if jet.name in inputs}
    values.update(zip(map(Jet, law.fields), state, strict=True))
    entries = np.stack([np.broadcast_to(entry, state.shape[1:]) for entry in program(values)[count:]], axis=-1)
    entries[~np.isfinite(entries)] = 0.0
    if count > 2:
        return np.linalg.eigvals(entries.reshape(*state.shape[1:], count, count))
    if count == 1:
        return entries
    a, b, c, d = np.split(entries, 4, axis=-1)
    return (a + d) / 2 + np.sqrt((a - d) ** 2 / 4 + b * c + 0j) * [-1, 1]
