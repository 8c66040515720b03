from collections.abc import Callable

from numgp.arrays import Array
from numgp.engines.galerkin.line.assembly import LineForm
from numgp.engines.galerkin.line.line_space import LineSpace
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.engines.galerkin.stepper import Precision
from numgp.inputs.latents import Columns

class LineStepper:
    space: LineSpace
    def __init__(self, form: LineForm, space: LineSpace) -> None: ...
    def step(
        self,
        formula: StepFormula,
        time: float,
        dt: float,
        past: Array,
        guess: Array,
        columns: Columns | None,
        precision: Precision,
    ) -> Array: ...
    def rounding(self) -> Array: ...
    def rate_operator(self, formula: StepFormula, time: float, state: Array) -> Callable[[Array], Array]: ...
