"""The engines on adaptive splines, in the order in which they are offered a problem."""

from numgp.engines.galerkin.engine import for_smooth

BY_DEGREE = (for_smooth,)
