from numgp.engines.galerkin.stepper import Stepper
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs

class GridStepper(Stepper):
    def __init__(self, system: System, inputs: Inputs, allows_waves: bool, has_edges: bool) -> None: ...
