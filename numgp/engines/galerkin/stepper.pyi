from collections.abc import Callable
from typing import Protocol, type_check_only

from numgp.arrays import Array
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.posterior.trajectory import Mesh

@type_check_only
class Space(Protocol):
    def project(self, values: Array) -> Array: ...

class Stepper:
    mesh: Mesh
    space: Space
    errors: list[Array]
    size: int
    def use(self, mesh: Mesh) -> None: ...
    def limit(self, wanted: float) -> float: ...
    def rounding(self) -> Array: ...
    def rate_operator(self, formula: StepFormula, time: float, state: Array) -> Callable[[Array], Array]: ...
