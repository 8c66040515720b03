"""Time-stepping schemes as data: their coefficients, order and stability. Bad input raises ValueError."""

from schemes.families import gauss_legendre, named, radau
from schemes.multistep import Multistep
from schemes.runge_kutta import RungeKutta
from schemes.stability import Scheme, stable_step

__all__ = ["Multistep", "RungeKutta", "Scheme", "gauss_legendre", "named", "radau", "stable_step"]
