"""A network as a model on cells."""

from __future__ import annotations

from functools import partial

import numpy as np

from numgp.engines.finite_volume.cell_model import CellModel, is_curve_of_cells
from numgp.engines.finite_volume.features import cell_rule
from numgp.engines.finite_volume.law import error_order
from numgp.engines.finite_volume.roads.network import Network
from numgp.engines.finite_volume.roads.traffic import Traffic
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.problem.dynamics import PLACE
from numgp.problem.symbols import TIME, names


def traffic_model(ivp: InitialValueProblem) -> CellModel:
    """The model of a network. Exact inflows, and the end of an earlier solution, must be densities."""
    network, inputs = ivp.dynamics, ivp.inputs
    assert isinstance(network, Network)
    ends = sum(len(junction.incoming) for junction in network.junctions)
    is_closed = not (network.inflow or network.sources) and ends == len(network.fields)
    order = error_order(network.diagram.program.expressions, ["rho"])
    model = CellModel(
        ivp,
        list(network.inflow.values()),
        partial(Traffic, network),
        order,
        is_closed=is_closed,
        sources=network.sources,
    )
    upstream = {PLACE: np.array(0.0), TIME: cell_rule(np.linspace(*inputs.span, 513), model.in_time.cuts())[0]}
    for road, value in network.inflow.items():
        if not names(value) & inputs.random.keys():
            network.diagram.check_density(inputs.evaluate([value], upstream), f"The inflow of road {road!r}")
    for item in filter(is_curve_of_cells, inputs.random.values()):
        network.diagram.check_density(item.mean, "The end of the earlier solution")
    return model
