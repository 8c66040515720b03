"""The fundamental diagram: a concave flux of the density, with its jam density and its capacity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.optimize

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.parser import Scope
from numgp.problem.program import Program
from numgp.problem.symbols import Larger, Less, Where

_SAMPLES = 1024


@dataclass(frozen=True)
class Diagram:
    """f rises from 0 to its `capacity` at the `critical` density, and is 0 again at `jam`. |f'| is `speed` at most."""

    program: Program
    critical: float
    jam: float
    capacity: float
    speed: float

    def check_density(self, values: Array, what: str) -> None:
        """Refuse exact densities that no road can have."""
        low, high = np.min(values), np.max(values)
        if not (low >= -1e-9 * self.jam and high <= self.jam * (1 + 1e-9)):
            found = f"is {low:.6g}" if low == high else f"runs from {low:.6g} to {high:.6g}"
            raise InputError(f"{what} must be a density in [0, {self.jam:g}], but {found}.")


def diagram(text: str) -> Diagram:
    program = Program([Scope(()).expression(text)])
    if [str(jet) for jet in program.inputs] != ["rho"]:
        raise InputError(
            f"Expected the flux as a formula of rho and numbers alone, such as 'rho*(1 - rho)', but got {text!r}."
        )

    def flux(density: Array | float) -> Array:
        return program({program.inputs[0]: np.asarray(density, float)})[0]

    expected = "Expected a concave flux that is 0 at rho = 0, then positive, and 0 again at the jam density"
    trials = np.geomspace(1e-12, 1e12, 481)
    moving = flux(trials) > 0
    if not moving[0] or moving.all():
        raise InputError(
            f"{expected}, but {text!r} {'never returns to 0' if moving[0] else 'does not start positive'}."
        )
    low, jam = trials[moving.argmin() - 1 : moving.argmin() + 1]
    for _ in range(60):
        middle = (low + jam) / 2
        low, jam = (middle, jam) if flux(middle) > 0 else (low, middle)

    inner = flux(np.linspace(0, jam, _SAMPLES + 1)[1:-1])
    slopes = np.diff(inner, prepend=0, append=0) * _SAMPLES / jam
    speed, ends = float(np.abs(slopes).max()), flux(jam * np.array([1e-9, 1 - 1e-9]))
    if not (np.diff(slopes).max() <= 1e-9 * speed and ends.max() < 1e-3 * inner.max()):
        raise InputError(f"{expected}, but {text!r} is not so between 0 and {jam:g}.")
    peak = scipy.optimize.minimize_scalar(lambda s: -flux(s * jam), bounds=(0, 1), options={"xatol": 1e-12})
    end_speed = float(ends.max() / (1e-9 * jam))
    if end_speed > 1.05 * speed or not np.isfinite(flux(jam * np.array([-1e-9, 0, 1, 1 + 1e-9]))).all():
        program = _cut(program, float(jam), speed)
    else:
        speed = max(speed, end_speed)
    return Diagram(program, peak.x * jam, float(jam), -float(peak.fun), speed)


def _cut(program: Program, jam: float, speed: float) -> Program:
    """A formula such as ρ log(1/ρ) has no greatest slope, or no value at its very ends. There it gets this speed."""
    (flux,), density = program.expressions, program.inputs[0].symbol
    tent = -speed * Larger(-density, density - jam)
    return Program([Where(Less(flux, tent), flux, tent)])
