from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.error_scale import ErrorScale
from numgp.engines.galerkin.history import History
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.engines.galerkin.stepper import Stepper
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Columns
from numgp.posterior.spline_trajectory import StepPolynomial

class Trials:
    history: History
    polynomial: StepPolynomial
    failure: StepFailure | None
    totals: Array | None
    order: int
    def __init__(
        self,
        stepper: Stepper,
        scale: ErrorScale,
        system: System,
        *,
        rtol: float,
        rounding: float,
        is_rigid: bool,
        judges_steps: bool,
        judges_meshes: bool,
    ) -> None: ...
    @property
    def excess(self) -> float: ...
    def begin(self, watched: Array, time: float) -> None: ...
    def amplify(self, values: Array, gains: Array) -> None: ...
    def completed(self, states: Array, time: float, columns: Columns | None) -> Array: ...
    def prepare(
        self,
        history: History,
        formula: StepFormula,
        time: float,
        dt: float,
        columns: Columns | None,
        guide: StepPolynomial | None,
        is_first: bool,
    ) -> None: ...

def take(runs: list[Trials]) -> None: ...
