"""Numerical Gaussian processes: time-dependent PDEs from noisy data, with error bars."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numgp import kernels
    from numgp.collocation.symmetry import Symmetry
    from numgp.engines.finite_volume.roads.junction import Junction
    from numgp.engines.finite_volume.roads.network import RoadNetwork
    from numgp.engines.kernel.step_kernel import StepKernel
    from numgp.errors import InputError, SolverError
    from numgp.experiment import Experiment
    from numgp.fit import fit
    from numgp.posterior.prediction import Prediction
    from numgp.problem.data import Data
    from numgp.problem.known import Unknown
    from numgp.problem.problem import Problem
    from numgp.schemes import Multistep, RungeKutta
    from numgp.solution import Solution, load
    from numgp.solve import solve

__all__ = [
    "Data",
    "Experiment",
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
    "Unknown",
    "fit",
    "kernels",
    "load",
    "solve",
]

# Each name is imported at its first use, since SymPy alone takes longer to import than the rest of a small run.
_HOMES = {
    "Data": "numgp.problem.data",
    "InputError": "numgp.errors",
    "Experiment": "numgp.experiment",
    "Unknown": "numgp.problem.known",
    "Junction": "numgp.engines.finite_volume.roads.junction",
    "Multistep": "numgp.schemes",
    "Prediction": "numgp.posterior.prediction",
    "Problem": "numgp.problem.problem",
    "RoadNetwork": "numgp.engines.finite_volume.roads.network",
    "RungeKutta": "numgp.schemes",
    "Solution": "numgp.solution",
    "SolverError": "numgp.errors",
    "StepKernel": "numgp.engines.kernel.step_kernel",
    "Symmetry": "numgp.collocation.symmetry",
    "fit": "numgp.fit",
    "load": "numgp.solution",
    "solve": "numgp.solve",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'numgp' has no attribute {name!r}")
    # The imports make many objects and no garbage, and searching them for some takes a sixth of their time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        found = getattr(import_module(_HOMES[name]), name) if name in _HOMES else import_module(f"numgp.{name}")
    finally:
        # This pair moves them to the oldest generation unsearched.
        gc.freeze()
        gc.unfreeze()
        if was_collecting:
            gc.enable()
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing solve.py or fit.py binds the module here, under the name that belongs to its function.
        is_home = isinstance(value, ModuleType) and _HOMES.get(name) == value.__name__
        super().__setattr__(name, getattr(value, name) if is_home else value)


sys.modules[__name__].__class__ = _Package
