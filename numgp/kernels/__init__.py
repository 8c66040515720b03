"""Covariance functions, with their derivatives in both arguments."""

from numgp.kernels.base import Custom, Kernel, Product, Sum, as_kernel
from numgp.kernels.linear import Linear
from numgp.kernels.logarithmic import Logarithmic
from numgp.kernels.neural_network import NeuralNetwork
from numgp.kernels.stationary import Matern, Periodic, RationalQuadratic, SquaredExponential

__all__ = [
    "Custom",
    "Kernel",
    "Linear",
    "Logarithmic",
    "Matern",
    "NeuralNetwork",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "SquaredExponential",
    "Sum",
    "as_kernel",
]
