"""Whether a step is stable for a given spectrum, and which one would be."""

from decimal import ROUND_FLOOR, Context

import numpy as np
from numpy.typing import ArrayLike

from numgp.schemes.multistep import Multistep
from numgp.schemes.runge_kutta import RungeKutta

Scheme = RungeKutta | Multistep

TOLERATED_GROWTH = 2.0
ROUNDING = 1e-13
"""Growth in one step that is below the accuracy of the amplification itself."""


def stable_step(scheme: Scheme, eigenvalues: ArrayLike, dt: float, duration: float) -> float | None:
    """None if `dt` is stable for u' = lambda u with all these eigenvalues; else a smaller step, of two digits, that is.

    Stable means amplification(lambda dt) ** (duration / dt) <= 2 max(1, exp(Re lambda duration)). An A-stable scheme
    always passes: how well it follows a mode that truly grows is a matter of accuracy.
    """
    rates = np.asarray(eigenvalues, dtype=complex).ravel()
    if not (0 < dt < np.inf and 0 < duration < np.inf):
        raise ValueError(f"dt and duration must be positive and finite; received {dt} and {duration}")
    if not np.isfinite(rates).all():
        raise ValueError(f"the eigenvalues must be finite; received {rates[~np.isfinite(rates)][0]}")
    allowed_rates = np.log(TOLERATED_GROWTH) / duration + np.maximum(rates.real, 0)

    def is_stable(step: float) -> bool:
        growth = np.log(np.maximum(scheme.amplification(step * rates), 1))
        return bool(np.all(growth <= step * allowed_rates + ROUNDING))

    if scheme.a_stable or is_stable(dt):
        return None
    unstable, stable = dt, _two_digits(dt / 4)
    while not is_stable(stable):
        unstable, stable = stable, _two_digits(stable / 4)
    for _ in range(10):
        middle = (stable + unstable) / 2
        if is_stable(_two_digits(middle)):
            stable = middle
        else:
            unstable = middle
    return _two_digits(stable)


def _two_digits(value: float) -> float:
    return float(Context(prec=2, rounding=ROUND_FLOOR).create_decimal(str(value)))
