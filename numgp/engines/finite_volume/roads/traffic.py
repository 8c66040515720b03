"""The flow along the roads of a network, and through its junctions."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.finite_volume.cell_model import CellModel, Flow, formulas_at, is_curve_of_cells
from numgp.engines.finite_volume.roads.junctions import JunctionRule
from numgp.engines.finite_volume.roads.network import Network
from numgp.engines.finite_volume.scheme import reconstruct
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.problem.dynamics import PLACE
from numgp.problem.symbols import TIME, names


def traffic_model(ivp: InitialValueProblem) -> CellModel:
    """The model of a network. Exact inflows, and the end of an earlier solution, must be densities."""
    network, inputs = ivp.dynamics, ivp.inputs
    assert isinstance(network, Network)
    upstream = {PLACE: np.array(0.0), TIME: np.linspace(*inputs.span, 2049)}
    for road, value in network.inflow.items():
        if not names(value) & inputs.random.keys():
            network.diagram.check_density(inputs.evaluate([value], upstream), f"The inflow of road {road!r}")
    for item in filter(is_curve_of_cells, inputs.random.values()):
        network.diagram.check_density(item.mean, "The end of the earlier solution")
    return CellModel(ivp, list(network.inflow.values()), partial(Traffic, network))


class Traffic(Flow):
    """Every face passes the lesser of the demand behind it and the supply ahead."""

    def __init__(self, network: Network, partition: Partition, inputs: Inputs) -> None:
        self.diagram, self.partition, inflow, runs = network.diagram, partition, network.inflow, len(inputs.nominal)
        first, last = (dict(zip(network.fields, cells, strict=True)) for cells in partition.ends)
        self.entries = np.array([first[road] for road in inflow], int)
        self.inflow = formulas_at(inputs, list(inflow.values()), PLACE, np.zeros(1))
        self.steady = not any(names(expression) for expression in inflow.values())
        self.upstream = np.zeros((len(inflow), runs))
        self.offered = self._offered(inputs.span[0])
        self.per_width = np.repeat(1 / partition.widths[:, None], runs, axis=1)
        self.pace = 2 * self.diagram.speed / partition.widths.min()
        by_shape = defaultdict(list)
        for junction in network.junctions:
            by_shape[junction.split.shape].append(junction)
        self.groups = [
            (
                np.array([[last[road] for road in junction.incoming] for junction in group]),
                np.array([[first[road] for road in junction.outgoing] for junction in group]),
                JunctionRule(
                    np.array([item.split for item in group]), np.array([item.priority for item in group]), runs
                ),
            )
            for group in by_shape.values()
        ]

    def __call__(self, density: Array, time: float) -> tuple[Array, float]:
        left, right = reconstruct(density, self.partition)
        demand, supply, capacity = self.diagram.demand(right), self.diagram.supply(left), self.diagram.capacity
        last = self.partition.ends[1]
        leaving, entering = right, left
        np.minimum(demand[:-1], supply[1:], out=leaving[:-1])
        entering[1:] = leaving[:-1]
        leaving[last] = demand[last]
        entering[self.entries] = np.minimum(self.offered if self.steady else self._offered(time), supply[self.entries])
        for ends, starts, rule in self.groups:
            out, into = rule(demand[ends] / capacity, supply[starts] / capacity)
            leaving[ends], entering[starts] = capacity * out, capacity * into
        entering -= leaving
        entering *= self.per_width
        return entering, self.pace

    def _offered(self, time: float) -> Array:
        for row, value in enumerate(self.inflow(time)):
            self.upstream[row] = value
        return self.diagram.demand(np.maximum(self.upstream, 0.0))
