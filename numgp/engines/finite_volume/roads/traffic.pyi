from numgp.engines.finite_volume.flow import Flow
from numgp.engines.finite_volume.roads.road_dynamics import Network
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition

class Traffic(Flow):
    def __init__(self, network: Network, partition: Partition, inputs: Inputs) -> None: ...
