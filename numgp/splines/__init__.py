"""B-splines: the local features on which a marching solution lives, and their tensor products."""

from numgp.splines.axis import DEGREE, Axis, gauss_rule
from numgp.splines.tensors import along, along_axis, design_matrix, interpolation, sparse_design

__all__ = ["DEGREE", "Axis", "along", "along_axis", "design_matrix", "gauss_rule", "interpolation", "sparse_design"]
