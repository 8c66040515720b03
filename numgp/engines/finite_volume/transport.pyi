from numgp.engines.finite_volume.features import Features
from numgp.engines.finite_volume.flow import Flow
from numgp.engines.finite_volume.scalar import Scalar
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition

class Transport(Flow):
    def __init__(self, scalar: Scalar, sources: Features, partition: Partition, inputs: Inputs) -> None: ...
