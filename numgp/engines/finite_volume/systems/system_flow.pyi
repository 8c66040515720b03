from numgp.engines.finite_volume.features import Features
from numgp.engines.finite_volume.flow import Flow
from numgp.engines.finite_volume.systems.system import System
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition

class SystemFlow(Flow):
    def __init__(self, system: System, features: Features, partition: Partition, inputs: Inputs) -> None: ...
