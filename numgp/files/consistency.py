"""Whether the parts of a loaded solution fit each other. Compiled code trusts their shapes and their indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.files import version_2
from numgp.gp.random_field import RandomField
from numgp.inputs.measurements import Dataset
from numgp.posterior.cell_error import CellError
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.discrepancy import latent_count
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.monotone import Monotone
from numgp.posterior.multi_output import Component, Outputs
from numgp.posterior.result import Result
from numgp.posterior.shape_constrained import ShapeConstrained
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import BlockLayout
from numgp.posterior.windows import LatentWindow
from numgp.problem.clock import Clock, clock_in
from numgp.problem.curves import Curve, Pieces
from numgp.problem.parser import MAX_DERIVATIVES, Scope
from numgp.problem.priors import SCORES
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis


def check(solution: Result) -> None:
    """Raise an error unless each part is whole. A first prediction then tries what NumPy checks for itself."""
    for tag, part in _parts(solution, set()):
        if not _is_consistent(part):
            raise ValueError(f"its {tag} is inconsistent")
    place = {name: high if name == TIME else float(np.clip(0, low, high)) for name, (low, high) in solution.box.items()}
    for name in (*solution.fields, *solution.scope.inputs):
        # A sound solution may be undefined at one place.
        with np.errstate(all="ignore"), suppress(InputError):
            prediction = solution.predict(name, **place)  # type: ignore[arg-type]
            prediction.sample(1)
            if name not in solution.tables and solution.posterior.is_gaussian([Jet(name)]):
                prediction.interval()


def _parts(value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Each stored object with its tag, once, and after those that it holds."""
    if isinstance(value, (tuple, Mapping)):
        for item in value if isinstance(value, tuple) else (*value, *value.values()):
            yield from _parts(item, seen)
    elif id(value) not in seen and (stored := version_2.tag_and_fields(value)):
        seen.add(id(value))
        yield from _parts(tuple(stored[1].values()), seen)
        yield stored[0], value


def _is_consistent(part: Any) -> bool:
    """A field of the wrong type may raise any error."""
    match part:
        case Result():
            is_named = _are_names(part.fields) and _are_names(tuple(part.box)) and isinstance(part.summary, dict)
            is_named &= all(isinstance(item, Dataset) for item in part.datasets.values())
            is_named &= isinstance(part.clock, Clock)
            return is_named and part.times.ndim == 1 and all(low <= high for low, high in part.box.values())
        case Clock():
            return clock_in(part.unit).unit == part.unit and (part.origin is None or bool(part.text(0)))
        case Scope():
            return all(part.is_complex(name) in (True, False) for name in part.definitions)
        case Curve():
            return _are_names(part.arguments) and all(isinstance(item, (Pieces, RandomField)) for item in part.columns)
        case Pieces():
            return (
                part.coefficients.ndim == 2
                and part.coefficients.size > 0
                and part.breaks.shape == part.coefficients.shape[:1]
            )
        case Jet():
            # A fit holds the derivatives of its equations, which are taken of a potential or a side value in turn.
            return isinstance(part.name, str) and len(part.by) <= 3 * MAX_DERIVATIVES
        case Dataset():
            arrays = part.values, np.broadcast_to(part.noise_std, part.values.shape) + 0.0, *part.coordinates.values()
            return all(array.shape == (part.values.size,) for array in arrays) and all(
                row in range(part.values.size) for row in part.outliers
            )
        case Axis():
            return isinstance(part.degree, int) and _rises(part.breaks)
        case RandomField():
            size = math.prod(axis.size for axis in part.axes)
            is_tabulated = part.quantiles is None or part.quantiles.shape == SCORES.shape
            shapes = len(part.coordinates), part.mean.shape, part.factor.shape[:-1]
            return is_tabulated and shapes == (len(part.axes), (size,), (size,))
        case BlockLayout():
            return all(
                block in range(len(part.uniform))
                and len(orders) == len(part.coordinates)
                and all(order in range(MAX_DERIVATIVES) for order in orders)
                for terms in part.outputs.values()
                for _, block, orders in terms
            )
        case StepPolynomial():
            is_timed = math.isfinite(part.start) and 0 < part.step < math.inf and isinstance(part.window, int)
            return is_timed and part.values.size > 0 and part.values.shape[1:-1] == part.nodes.shape
        case SplineTrajectory():
            return _steps_fit(part)
        case LatentWindow():
            if part.shift is None or part.root is None:
                return part.shift is part.root and part.ids.ndim == 1
            return part.ids.shape == part.shift.shape == part.root.shape[:-1] and part.width >= part.ids.size
        case Linearised():
            return _windows_fit(part)
        case Ensemble():
            (runs, _), (members, extras) = part.inputs.nominal.shape, part.extras.shape
            needed = latent_count(part.discrepancies) + (part.error.count if part.error else 0)
            return members > 0 and extras >= needed and 0 < runs <= sum(batch.width for batch in part.batches)
        case ShapeConstrained():
            return part.conditions.shape[::-1] == part.moves.shape == (len(part.moves), *part.limits.shape)
        case Monotone():
            return part.std.shape == (part.axis.size,) and not part.axis.periodic
        case Outputs():
            (places, _), (outputs,) = part.x.shape, part.levels.shape
            found = part.weights.shape, part.pattern.shape, part.amplitudes.shape, part.ratios.shape
            return found == ((places, outputs), (places,), (outputs,), (outputs,))
        case Component():
            return isinstance(part.column, int) and 0 <= part.column < part.outputs.levels.size
        case Partition():
            return all(part.counts[name] > 1 and _rises(np.array(ends)) for name, ends in part.ranges.items())
        case CellTrajectory():
            return part.width > 0 and _on_cells(part.partition, part.knots, [part.frames[:, :, 0]])
        case CellError():
            tables = [item for item in vars(part).values() if np.ndim(item) > 1]
            is_whole = part.lag.shape == tables[0].shape[1:] and len(tables) == part.count
            return is_whole and _on_cells(part.partition, part.times, tables)
    return True


def _are_names(names: Any) -> bool:
    return isinstance(names, tuple) and bool(names) and all(isinstance(name, str) for name in names)


def _rises(line: Array) -> bool:
    return bool(line.ndim == 1 and np.isfinite(line).all() and (line[1:] >= line[:-1]).all() and line[-1] > line[0])


def _on_cells(partition: Partition, times: Array, tables: Sequence[Array]) -> bool:
    shape = times.size, sum(partition.counts[name] for name in partition.ranges)
    return _rises(times) and all(table.shape == shape for table in tables)


def _steps_fit(trajectory: SplineTrajectory) -> bool:
    """Each step has the weights of its mesh, and at least the columns of the one before it in its window."""
    steps, blocks, ends = trajectory.polynomials, trajectory.blocks, trajectory.ends
    return bool(
        ends.shape == (len(steps),)
        and np.isfinite(ends[-1])
        and (ends[1:] >= ends[:-1]).all()
        and all(len(step.mesh) == len(blocks.coordinates) for step in steps)
        and all(len(step.values) == blocks.slices(step.mesh)[-1].stop for step in steps)
        and all(before <= after for before, after in pairwise((step.window, step.values.shape[2]) for step in steps))
    )


def _windows_fit(posterior: Linearised) -> bool:
    """Each column of the trajectory has its latent, and each window leads to the next."""
    trajectory, windows = posterior.trajectory, posterior.windows
    uses = [(0, trajectory.width)]
    if isinstance(trajectory, SplineTrajectory):
        uses = [(step.window, step.values.shape[2]) for step in trajectory.polynomials]
    return (
        (posterior.can_shift or not posterior.shifts)
        and all(number >= 0 and width <= 1 + windows[number].ids.size for number, width in uses)
        and all(window.width <= window.ids.size + posterior.extra for window in windows)
        and all(
            window.link is not None and len(window.link) == window.ids.size and window.link.shape[1] <= later.ids.size
            for window, later in pairwise(windows)
        )
    )
