from numgp.arrays import Array
from numgp.engines.finite_volume.cell_model import CellModel
from numgp.engines.finite_volume.flow import Flow
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition

MAX_STEPS: int

class March:
    flow: Flow
    frames: Array
    probes: Array
    reached: int
    filled: int
    steps: int
    time: float
    longest_step: float
    crossed: float
    greatest_pace: float
    def __init__(
        self,
        model: CellModel,
        partition: Partition,
        inputs: Inputs,
        times: Array,
        stored: Array,
        dt: float | None = None,
        fewest: int = 1,
        probed: int = 0,
    ) -> None: ...
    @property
    def is_done(self) -> bool: ...
    @property
    def state(self) -> Array: ...
    def speed(self, width: float) -> float: ...
    def advance(self) -> None: ...
