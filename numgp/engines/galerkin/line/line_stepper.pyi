from numgp.engines.galerkin.line.assembly import LineForm
from numgp.engines.galerkin.stepper import Stepper

class LineStepper(Stepper):
    def __init__(self, form: LineForm) -> None: ...
