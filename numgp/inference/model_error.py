"""The model error: a random forcing in each equation, and an offset for each sensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from numgp.arrays import Array, grid_points
from numgp.engines.base import Engine, Goal, Run, unless_stopped
from numgp.gp.random_field import RandomField
from numgp.inference.error_prior import LASTING, LENGTH, UNSEEN, ErrorPrior, Source
from numgp.inference.observations import Comparison, Observed, sets_of
from numgp.inputs.forcings import Forcing, forcing_jet
from numgp.inputs.measurements import Sensors
from numgp.kernels.persistent import IN_SPACE
from numgp.posterior.discrepancy import Discrepancy, Offsets, Response, sensor_jet
from numgp.posterior.trajectory import unit
from numgp.problem.dynamics import Dynamics
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis

# The weights are solved for densely at every trial of their sizes, and each has a column for every reading.
# A few for each reading are as many as those can tell apart.
_MOST_WEIGHTS, _MOST_ENTRIES, _PER_READING = 700, 3e7, 3
# Of a forcing along an axis: the fewest splines, a number that holds two waves, and the most by the number of axes.
_CUBIC, _USUAL_SPLINES, _MOST_SPLINES = 4, 8, {1: 12, 2: 6, 3: 4}
_FEWEST_KNOTS = 4
# The response needs to be no truer than a band does.
_ROUGH = Goal(1e-2)
# Of the readings' size, over the run. The tangent is linear, and one far larger than the fields is resolved for itself.
_STRONG = 1e8
# Across jumps each weight takes two runs, whose difference is a thousandth of this: enough to move a shock by cells.
_MOST_SECANTS, _SECANT = 128, 200.0
# They give a spread to a tenth.
_SAMPLES = 128


@dataclass(frozen=True, eq=False)
class ModelError:
    """Its `prior`, what each source does with weights of mean zero and no `root`, and Φ for each set.

    The forcings of a run are neighbours among the sources, and share one of the `effects`. Each of those has the number
    of its experiment in `owners`. The sets with the numbers in `series` may have a noise that is correlated in time.
    """

    prior: ErrorPrior
    effects: Sequence[Discrepancy]
    owners: Sequence[int]
    series: Sequence[int]
    features: Sequence[Array] = ()

    def seen_by(self, sets: Sequence[Observed], run: Run, comparisons: Sequence[Comparison]) -> ModelError:
        """With the Φ of these sets."""
        bare, features = self.with_weights(np.zeros(self.prior.size), np.eye(self.prior.size)), []
        for observed, comparison in zip(sets, comparisons, strict=True):
            blocks = run.parts[observed.experiment].trajectory.blocks
            features.append(comparison.added(observed, blocks, self.of(bare, observed.experiment))[:, 1:])
        return replace(self, features=features)

    def with_weights(self, mean: Array, root: Array) -> tuple[Discrepancy, ...]:
        ends = np.cumsum([0, *(effect.mean.size for effect in self.effects)])
        return tuple(
            replace(effect, mean=mean[start:end], root=root[start:end])  # type: ignore[type-var]
            for effect, start, end in zip(self.effects, ends, ends[1:], strict=False)
        )

    def of(self, effects: Sequence[Discrepancy], experiment: int) -> tuple[Discrepancy, ...]:
        return tuple(effect for effect, owner in zip(effects, self.owners, strict=True) if owner == experiment)

    def forcings(self, experiment: int, theta: Array) -> tuple[Forcing, ...]:
        """Those of one experiment, with these sizes."""
        ends, found = np.cumsum([effect.mean.size for effect in self.effects]), list[Forcing]()
        for source, part in zip(self.prior.sources, self.prior.slices, strict=True):
            number, row = np.searchsorted(ends, part.stop), theta[self.prior.row(source)]
            if isinstance(effect := self.effects[number], Response) and self.owners[number] == experiment:
                found.append(Forcing(effect.names[len(found)], effect.axes, source.in_space(row), np.exp(row[:LENGTH])))
        # Training moves the size of one that no reading feels by a few powers of ten at most.
        return tuple(item for item in found if item.sizes[LASTING] > UNSEEN**0.5)

    def sensors(self, observed: Observed, theta: Array, passing: float) -> Sensors | None:
        jet = sensor_jet(observed.name)
        for effect in self.of(self.effects, observed.experiment):
            if isinstance(effect, Offsets) and effect.jet == jet:
                spread = float(np.exp(theta[self.prior.names.index(jet.name), LASTING]))
                return Sensors(jet, effect.places, spread, passing)
        return None


def model_error_about(engine: Engine, sets: Sequence[Observed], run: Run) -> ModelError | None:
    """With the response of the equations as they are linearised at this run. None if nothing could be in error.

    Experiments have errors of their own, whose sizes are the same for fields of the same name.
    """
    sources, effects, owners = list[Source](), list[Discrepancy](), list[int]()
    readings, size = sum(item.count for item in sets), max(item.size for item in sets)
    most = min(_MOST_WEIGHTS, _MOST_ENTRIES / readings, _PER_READING * max(readings, 60)) / len(run.parts)
    for number, (part, own) in enumerate(zip(engine.parts, run.parts, strict=True)):
        found = [*_forcing(part, sets_of(sets, number), own, most, size), *_offsets(sets_of(sets, number))]
        found = found or [([], Offsets(sensor_jet(""), {}, *_no_weights(0)))]
        sources += [source for each, _ in found for source in each]
        effects, owners = effects + [effect for _, effect in found], owners + [number] * len(found)
    series = [number for number, item in enumerate(sets) if item.layout.is_series]
    return ModelError(ErrorPrior(tuple(sources)), effects, owners, series) if sources else None


def _offsets(sets: Sequence[Observed]) -> Iterator[tuple[list[Source], Discrepancy]]:
    for observed in (item for item in sets if item.layout.has_sensors):
        jet, places, count = sensor_jet(observed.name), observed.layout.places, observed.layout.counts.size
        yield [Source(jet.name, np.empty((count, 0)), None, None)], Offsets(jet, places, *_no_weights(count))


def _forcing(
    engine: Engine, sets: Sequence[Observed], run: Run, most: float, size: float
) -> Iterator[tuple[list[Source], Discrepancy]]:
    """On about the `most` weights, for readings of this size. There is none if the forced run fails."""
    dynamics, names, inputs = engine.ivp.dynamics, engine.forceable, run.inputs.frozen()
    most = most if engine.is_smooth else min(most, _MOST_SECANTS)
    if not names or len(names) * _FEWEST_KNOTS * _CUBIC > _MOST_WEIGHTS:
        return
    mesh = _mesh(dynamics, sets, most / len(names) / _FEWEST_KNOTS)
    knots = int(most / len(names) / math.prod(axis.size for axis in mesh.values()))
    clock = None if dynamics.is_steady else _clock(sets, inputs.span, max(knots, _FEWEST_KNOTS))
    axes: dict[str, Axis] = {**mesh, **({TIME: clock} if clock else {})}
    count = math.prod(axis.size for axis in axes.values())
    size = size / inputs.duration * (_STRONG if engine.is_smooth else _SECANT)
    factor = size * (scipy.sparse.eye_array(count, format="csc") if clock else np.eye(count))
    sources = {name: forcing_jet(name) for name in names}
    for jet in sources.values():
        inputs = inputs.with_random({jet.name: RandomField(tuple(axes), tuple(axes.values()), np.zeros(count), factor)})
    forced = engine.forced(inputs, sources)
    if found := unless_stopped(forced.run, inputs, forced.resolve(_ROUGH)):
        response = Response(found.trajectory.scaled(1 / size), found.windows, names, axes, *_no_weights(inputs.count))
        lines = [(axis.sites - axis.breaks[0]) / np.ptp(axis.breaks) for axis in mesh.values()] or [np.zeros(1)]
        sites = grid_points(lines)
        box, wraps = np.array([[0.0, 1.0]] * len(lines)), [axis.periodic for axis in mesh.values()]
        kernel = IN_SPACE.periodic_on(box, wraps)
        pairs = zip(sources.values(), _own(response, names, run, dynamics), strict=True)
        yield [Source(jet.name, sites, kernel, clock, own) for jet, own in pairs], response


def _mesh(dynamics: Dynamics, sets: Sequence[Observed], most: float) -> dict[str, Axis]:
    """Cubic splines along each of the user's axes, about the `most` in all. Half of them go where the readings are."""
    mesh, axes = {}, [name for name in dynamics.space if name not in dynamics.hidden]
    for name in axes:
        (low, high), wraps = dynamics.domain[name], name in dynamics.periodic
        marks = np.unique(np.concatenate([[low, high], *(item.points[name] for item in sets)]))
        count = int(
            np.clip(min(max(marks.size + 2, _USUAL_SPLINES), most ** (1 / len(axes))), _CUBIC, _MOST_SPLINES[len(axes)])
        )
        ranks = (marks - low) / (high - low) + np.linspace(0, 1, marks.size)
        mesh[name] = Axis(np.interp(np.linspace(0, 2, count + 1 - 3 * (not wraps)), ranks, marks), wraps, 3)
    return mesh


def _own(response: Response, names: Sequence[str], run: Run, dynamics: Dynamics) -> Iterator[Array | None]:
    """As `Source.own`. A field that is level, or no output of the run, gives no measure."""
    box, count, blocks = run.inputs.box, response.mean.size, run.trajectory.blocks
    shares = np.random.default_rng(0).random((len(box), _SAMPLES))
    for name, columns in zip(names, np.split(np.eye(count), len(names), axis=1), strict=True):
        ends = {**box, **(dynamics.reach(name) if name in dynamics.fields else {})}
        points = {axis: np.interp(share, (0, 1), ends[axis]) for axis, share in zip(box, shares, strict=True)}
        form = unit(Jet(name), points)
        if name in blocks.outputs and (spread := run.trajectory.mean(form, points).std()):
            phi = replace(response, root=columns).at(blocks, form, points)[1] / spread
            yield phi.T @ phi / _SAMPLES
        else:
            yield None


def _no_weights(count: int) -> tuple[Array, Array]:
    return np.zeros(count), np.empty((count, 0))


def _clock(sets: Sequence[Observed], span: tuple[float, float], most: int) -> Axis:
    """Linear splines with knots at the times of readings, and some more wherever those leave a long gap."""
    times = np.unique(np.concatenate([span, *(item.points[TIME] for item in sets)]))
    times = times[np.diff(times, append=np.inf) > 1e-9 * np.ptp(span)]
    picks = times[np.unique(np.linspace(0, times.size - 1, math.ceil(0.85 * most)).round().astype(int))]
    parts = np.ceil(np.diff(picks) / np.ptp(span) * min(8, most // 2) - 1e-9).astype(int)
    inner = [
        np.linspace(low, high, number, endpoint=False)
        for low, high, number in zip(picks, picks[1:], parts, strict=False)
    ]
    return Axis(np.concatenate([span[:1], np.concatenate(inner)[1:], span[1:]]), degree=1)
