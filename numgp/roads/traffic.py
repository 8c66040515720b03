"""A road network as a model on cells: its inputs, and the flow along its roads and through its junctions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.regression import Readings, regress, regress_record
from numgp.kernels import Kernel, as_kernel
from numgp.marching import options
from numgp.marching.cells.continuation import end_state
from numgp.marching.cells.model import Draws, Model
from numgp.marching.cells.pipeline import Options, solve_model
from numgp.marching.cells.scheme import reconstruct
from numgp.marching.givens import dataset, input_process, record_span
from numgp.marching.inputs import Inputs
from numgp.marching.options import progress_bar
from numgp.posterior.cell_trajectory import Cells, Partition
from numgp.posterior.process import InputProcess
from numgp.posterior.result import Dataset, Result
from numgp.problem.data import Data, as_seed
from numgp.problem.known import Known, PythonFunction, as_known
from numgp.problem.problem import check_names
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, names
from numgp.roads.junctions import Rule
from numgp.roads.network import PLACE, SCOPE, RoadNetwork
from numgp.threads import one_thread

_ALLOWED = {"scheme": (None,), "propagate": ("auto", "ensemble"), "inference": ("laplace",), "executor": (None,)}


def solve_network(network: RoadNetwork, initial: Any, **given: Any) -> Result:
    """`solve` for a network, with all its options by name."""
    for name, allowed in _ALLOWED.items():
        if given[name] not in allowed:
            raise InputError(
                f"{name}={given[name]!r} does not apply to a road network, which is marched on cell averages by one "
                f"explicit scheme, as one ensemble. Leave {name} out."
            )
    resumed = initial.box.get(TIME, (None, None))[1] if isinstance(initial, Result) else None
    span = options.time_span({}, given["t_start"], given["t_end"], resumed)
    checked = options.tolerance(given["rtol"]), options.fixed_step(given["dt"], span)
    keep, seed = options.kept_times(given["keep"], span), as_seed(given["rng"])
    kernels = {
        road: as_kernel(item) for road, item in options.by_field(given["kernel"], "kernel", network.roads).items()
    }
    with one_thread(), np.errstate(all="ignore"), progress_bar(given["progress"], span) as report:
        chosen = Options(*checked, given["points"], keep, given["observations"], given["model_error"], seed, report)
        return solve_model(_model(network, initial, span, kernels), chosen)


class Traffic:
    """The flow of a network. Every face passes the lesser of the demand behind it and the supply ahead."""

    def __init__(self, network: RoadNetwork, inflow: Mapping[str, Expr], partition: Partition, draws: Draws) -> None:
        self.diagram, self.partition = network.diagram, partition
        first, last = (dict(zip(network.roads, cells, strict=True)) for cells in partition.ends)
        self.entries = np.array([first[road] for road in inflow], int)
        self.inflow = draws.formulas(list(inflow.values()), PLACE, np.zeros(1))
        self.steady = not any(names(expression) for expression in inflow.values())
        self.upstream = np.zeros((len(inflow), draws.count))
        self.offered = self._offered(draws.inputs.box[TIME][0])
        self.per_width = np.repeat(1 / partition.widths[:, None], draws.count, axis=1)
        self.pace = 2 * self.diagram.speed / partition.widths.min()
        by_shape = defaultdict(list)
        for junction in network.junctions:
            by_shape[junction.split.shape].append(junction)
        self.groups = [
            (
                np.array([[last[road] for road in junction.incoming] for junction in group]),
                np.array([[first[road] for road in junction.outgoing] for junction in group]),
                Rule(
                    np.array([item.split for item in group]), np.array([item.priority for item in group]), draws.count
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


@dataclass
class _Densities:
    """Collects the inputs that the initial and inflow densities need."""

    network: RoadNetwork
    box: Mapping[str, tuple[float, float]]
    functions: dict[str, PythonFunction] = field(default_factory=dict)
    processes: dict[str, InputProcess] = field(default_factory=dict)
    datasets: dict[str, Dataset] = field(default_factory=dict)

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.box, self.functions, self.processes)

    def add(self, known: Known, road: str, axis: str, kernel: Kernel | None = None) -> Expr:
        """The initial density of a road, along x, or its inflow, along t."""
        key, what = (f"({road})", "initial density") if axis == PLACE else (f"({road} inflow)", "inflow")
        what, ends = (
            f"The {what} of road {road!r}",
            (0.0, self.network.roads[road]) if axis == PLACE else self.box[TIME],
        )
        expression = Jet(key).symbol
        if isinstance(known, Data):
            if known.noise is not None and not known.noise.all():
                self.network.check_density(known.values[known.noise == 0], what)
            self._regress(known, key, road, axis, ends, kernel)
            return expression
        if isinstance(known, PythonFunction):
            self.functions[key] = known
        else:
            expression = SCOPE.expression(known if isinstance(known, str) else repr(known))
            check_names(expression, str(known), SCOPE, ())
        points = {PLACE: np.array(0.0), TIME: np.array(self.box[TIME][0]), axis: np.linspace(*ends, 2049)}
        program = Program([expression])
        self.network.check_density(
            program({jet: self.inputs.at_points(jet, points) for jet in program.inputs})[0], what
        )
        return expression

    def _regress(
        self, data: Data, key: str, road: str, axis: str, ends: tuple[float, float], kernel: Kernel | None
    ) -> None:
        start, jam, middle = self.box[TIME][0], self.network.diagram.jam, float(np.median(data.values))
        if not -jam / 2 < middle < 1.5 * jam:
            raise InputError(
                f"The readings for road {road!r} lie around {middle:.4g}, far outside [0, {jam:g}]. "
                "Check their units, and the flux."
            )
        if axis == TIME:
            ends = record_span(data, ends, f"The inflow data of road {road!r}")
        box = {axis: ends} | ({TIME: (start, start)} if axis == PLACE and TIME in data.coordinates else {})
        readings = Readings(data.points(box, road)[:, :1], {(0,): 1.0}, data.values, data.noise)
        if axis == TIME:
            regression = regress_record(readings, ends)
            self.datasets[f"inflow {road}"] = dataset(road, data, regression.noise_std[0], {PLACE: 0.0})
        else:
            regression = regress([readings], np.array([ends]), kernel=kernel)
            self.datasets[road] = dataset(road, data, regression.noise_std[0], {TIME: start})
        self.processes[key] = input_process((axis,), regression, self.inputs.count)


def _model(network: RoadNetwork, initial: Any, span: tuple[float, float], kernels: Mapping[str, Kernel]) -> Model:
    ranges = {road: (0.0, length) for road, length in network.roads.items()}
    densities = _Densities(network, {PLACE: (0.0, max(network.roads.values())), TIME: span})
    design = lag = None
    if isinstance(initial, Result):
        earlier = initial.posterior
        if not isinstance(earlier, Cells) or dict(earlier.partition.ranges) != ranges:
            raise InputError(f"To continue, the earlier solution must be of a network with the roads {network.roads}.")
        network.check_density(earlier.frames[-1], "The end of the earlier solution")
        processes, design, lag = end_state(earlier)
        densities.processes = {f"({road})": process for road, process in processes.items()}
    else:
        initial = network.by_road({} if initial is None else initial, "initial")
        for road in network.roads:
            if road not in initial:
                raise InputError(f"The initial density of road {road!r} is missing. Pass initial={{{road!r}: ...}}.")
    inflow = {road: densities.add(known, road, TIME) for road, known in network.inflow.items()}
    start = {
        road: Jet(f"({road})").symbol
        if isinstance(initial, Result)
        else densities.add(as_known(initial[road], road, [PLACE, TIME]), road, PLACE, kernels.get(road))
        for road in network.roads
    }
    return Model(
        coordinate=PLACE,
        ranges=ranges,
        periodic=False,
        bounds=dict.fromkeys(ranges, (0.0, network.diagram.jam)),
        scope=SCOPE,
        inputs=densities.inputs,
        initial=start,
        forcing=list(inflow.values()),
        flow=partial(Traffic, network, inflow),
        datasets=densities.datasets,
        junctions=tuple((junction.incoming, junction.outgoing) for junction in network.junctions),
        design=design,
        lag=lag,
    )
