"""Numerical Gaussian processes: time-dependent PDEs from noisy data, with error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numgp import kernels
    from numgp.errors import InputError, SolverError
    from numgp.fitting.fit import fit
    from numgp.fitting.symmetry import Symmetry
    from numgp.marching.solve import solve
    from numgp.marching.step_kernel import StepKernel
    from numgp.problem.data import Data
    from numgp.problem.problem import Problem
    from numgp.results.files import load
    from numgp.results.prediction import Prediction
    from numgp.results.solution import Solution
    from numgp.roads.network import Junction, RoadNetwork
    from schemes import Multistep, RungeKutta

__all__ = [
    "Data",
    "InputError",
    "Junction",
    "Multistep",
    "Prediction",
    "Problem",
    "RoadNetwork",
    "RungeKutta",
    "Solution",
    "SolverError",
    "StepKernel",
    "Symmetry",
    "fit",
    "kernels",
    "load",
    "solve",
]

# Each name is imported at its first use, since SymPy alone takes longer to import than the rest of a small run.
_HOMES = {
    "Data": "numgp.problem.data",
    "InputError": "numgp.errors",
    "Junction": "numgp.roads.network",
    "Multistep": "schemes",
    "Prediction": "numgp.results.prediction",
    "Problem": "numgp.problem.problem",
    "RoadNetwork": "numgp.roads.network",
    "RungeKutta": "schemes",
    "Solution": "numgp.results.solution",
    "SolverError": "numgp.errors",
    "StepKernel": "numgp.marching.step_kernel",
    "Symmetry": "numgp.fitting.symmetry",
    "fit": "numgp.fitting.fit",
    "load": "numgp.results.files",
    "solve": "numgp.marching.solve",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'numgp' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name) if name in _HOMES else import_module(f"numgp.{name}")


def __dir__() -> list[str]:
    return __all__
