"""A network as a model on cells, and the checks that need its inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from numgp.arrays import Array, Box
from numgp.engines.finite_volume.cell_model import CellModel, is_curve_of_cells
from numgp.engines.finite_volume.features import Features, cell_rule
from numgp.engines.finite_volume.law import error_order
from numgp.engines.finite_volume.roads.diagram import Diagram, check_density
from numgp.engines.finite_volume.roads.road_dynamics import Network
from numgp.engines.finite_volume.roads.traffic import Traffic
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.inputs.start import check_bounds, start_of
from numgp.posterior.distribution import standard_normal
from numgp.problem.dynamics import DENSITY, PLACE
from numgp.problem.program import Program
from numgp.problem.symbols import TIME

# Twice so many balanced draws reach nearly five standard deviations, which no member passes.
_DRAWS, _WIDENED = 64, 2
# Even intervals along each axis, beside those of the features, and the sets of coefficients that are kept of them.
_INTERVALS, _KEPT = 32, 200
# A jam density that varies may peak so far above its samples.
_BETWEEN_SAMPLES = 1.05


def traffic_model(ivp: InitialValueProblem) -> CellModel:
    """The model of a network, whose bounds are the most cars that each road can hold."""
    network, jams, bounds = ivp.dynamics, dict[str, float](), dict[str, tuple[float, float]]()
    assert isinstance(network, Network)
    for diagram, roads in network.alike:
        jam, most = _jams(diagram, ivp.inputs, {**ivp.inputs.box, **network.reach(roads[0])})
        jams |= dict.fromkeys(roads, jam)
        bounds |= dict.fromkeys(roads, (0.0, most))
    network = replace(network, bounds=bounds, roads=replace(network.roads, jams=jams))
    ivp = replace(ivp, dynamics=network)
    _check_densities(network, ivp)
    _check_junctions(network, ivp.inputs)
    ends = sum(len(junction.incoming) for junction in network.junctions)
    coefficients = [item for diagram, _ in network.alike for item in diagram.coefficients.values()]
    return CellModel(
        ivp,
        [*network.settings.program.expressions, *coefficients],
        partial(Traffic, network),
        min(error_order([diagram.flux], [DENSITY.name]) for diagram, _ in network.alike),
        coefficients,
        is_closed=not (network.inflow or network.sources) and ends == len(network.fields),
        sources=tuple(network.sources.items()),
        scheme_name="Godunov's flux with a limited correction of order 3",
        # A longer step is no less exact, so the run on half the cells need not take one.
        fewest_steps=1,
        # Each signal makes queues and platoons that begin at no length.
        always_blurs=bool(network.roads.signals),
    )


def _jams(diagram: Diagram, inputs: Inputs, box: Box) -> tuple[float, float]:
    """The greatest jam density along a road and over time: with the inputs at their medians, and for any member."""
    program = diagram.programs[0]
    usual = _typical(_samples(program, inputs, box))
    jams = diagram.checked_jams(usual)
    drawn = diagram.jams(_typical(_samples(program, _wide_draws(inputs), box))) if _is_random(program, inputs) else jams
    found = np.append(jams, drawn[np.isfinite(drawn)])
    most = found.max() * (_BETWEEN_SAMPLES if np.ptp(found[found > 0]) > 1e-9 * found.max() else 1)
    diagram.check_standstill(usual, jams, most)
    return float(jams.max()), float(most)


def _check_densities(network: Network, ivp: InitialValueProblem) -> None:
    """Exact values must be densities, and readings near that. So must the end of an earlier solution."""
    inputs = ivp.inputs
    check_bounds(ivp)
    for what, given in (("inflow", network.inflow), ("outflow", network.outflow)):
        for road, value in given.items():
            if not _is_random(program := Program([value]), inputs):
                values = _samples(program, inputs, inputs.box)
                check_density(values, network.bounds[road][1], f"The {what} of road {road!r}")
    for road, (_, most) in network.bounds.items():
        if (item := inputs.random.get(start_of(road).name)) and is_curve_of_cells(item):
            check_density(item.mean, most, "The end of the earlier solution")
    for data in (item for item in ivp.datasets.values() if item.expression in network.bounds):
        road, jam = data.expression, network.roads.jams[data.expression]
        if (is_exact := np.broadcast_to(data.noise_std == 0, data.values.shape)).any():
            check_density(data.values[is_exact], network.bounds[road][1], f"An exact reading of road {road!r}")
        if not -jam / 2 < (middle := float(np.median(data.values))) < 1.5 * jam:
            raise InputError(
                f"The readings for road {road!r} lie around {middle:.4g}, far outside [0, {jam:g}]. "
                "Check their units, and the flux."
            )


def _check_junctions(network: Network, inputs: Inputs) -> None:
    """With their signals. An uncertain share may leave its range now and then, if the shares still sum to one."""
    settings = network.settings
    formulas = settings.program.expressions

    def values(rows: Array, drawn: Inputs) -> Array:
        varying = np.unique(rows[rows < len(formulas)])
        found = _samples(Program(formulas[row] for row in varying), drawn, inputs.box)
        table = np.repeat(settings.values[rows][..., None], found.shape[1], axis=-1)
        table[rows < len(formulas)] = found[varying.searchsorted(rows[rows < len(formulas)])]
        return table

    def usual(rows: Array) -> Array:
        is_random = _is_random(Program(formulas[row] for row in rows[rows < len(formulas)]), inputs)
        return values(rows, inputs).mean(axis=-1, keepdims=True) if is_random else values(rows, inputs)

    times = {TIME: cell_rule(np.linspace(*inputs.span, _INTERVALS + 1), np.empty(0))[0]}
    for road, row in zip(network.fields, settings.ends[:, 2], strict=True):
        if np.any((inputs.evaluate([formulas[row]], times) if row < len(formulas) else settings.values[row]) % 1):
            raise InputError(
                f"Expected a condition such as 'mod(t, 90) < 40' as the signal of {road!r}, but got "
                f"{network.roads.signals[road]!r}, which is a number."
            )
    for junction, split, priority in zip(network.junctions, settings.splits, settings.priorities, strict=True):
        if junction.split.dtype == object:
            junction.check_split(usual(split))
            drawn = values(split, _wide_draws(inputs))
            junction.check_split(drawn[..., (drawn >= 0).all(axis=(0, 1))])
        if junction.priority.dtype == object:
            junction.check_priority(usual(priority))


def _samples(program: Program, inputs: Inputs, box: Box) -> Array:
    """Formulas for all members, all over the box and within each of their features; shape (formulas, values)."""
    varied, points = {axis for jet in program.inputs for axis in inputs.coordinates(jet.name)}, {}
    for axis, shape in ((PLACE, (-1, 1)), (TIME, (1, -1))):
        line = np.array(box[axis][:1])
        if axis in varied:
            cuts = Features(program.expressions, inputs.at(None), box, axis).cuts()
            line = cell_rule(np.linspace(*box[axis], _INTERVALS + 1), cuts)[0]
        points[axis] = line.reshape(shape)
    results = program({jet: inputs.at_points(jet, points) for jet in program.inputs})
    return np.reshape(np.broadcast_arrays(*results), (len(results), -1)) if results else np.empty((0, 1))


def _typical(values: Array) -> Array:
    """A few of the columns, with those in which a row is least or greatest."""
    if not len(values):
        return values
    spread = np.linspace(0, values.shape[1] - 1, _KEPT).astype(int)
    return np.unique(values[:, np.hstack([spread, values.argmin(axis=1), values.argmax(axis=1)])], axis=1)


def _wide_draws(inputs: Inputs) -> Inputs:
    return inputs.at(_WIDENED * standard_normal(_DRAWS, inputs.count, None)) if inputs.count else inputs


def _is_random(program: Program, inputs: Inputs) -> bool:
    return any(jet.name in inputs.random for jet in program.inputs)
