"""Time-stepping schemes as data: their coefficients, order and stability. Bad input raises ValueError."""

from numgp.schemes.families import gauss_legendre, named, radau
from numgp.schemes.multistep import Multistep
from numgp.schemes.runge_kutta import RungeKutta
from numgp.schemes.stability import Scheme, stable_step

__all__ = ["Multistep", "RungeKutta", "Scheme", "gauss_legendre", "named", "radau", "stable_step"]
