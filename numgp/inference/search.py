"""The modes of the posterior: the one that Gauss–Newton finds from the prior's centre, and those of other starts.

A mode *explains* a point of the prior if its tangent, given the readings predicted there, points towards that point.
Where the readings fold back or repeat, it does not, and there may be another mode. Two rough runs for each scalar look
for that in the tails. If they find it, or the fit is poor, the prior is scanned, and starts are taken from the scan.
A tangent does not see a switch move, so where Gauss–Newton is blind or stalls, a simplex of runs leads on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.optimize
import scipy.special
from scipy.spatial import KDTree

from numgp.arrays import Array, T, split_by
from numgp.engines.base import Engine, Goal, Run, StepFailure, Stopped
from numgp.errors import InputError
from numgp.gp.outliers import Forecast, without_outliers
from numgp.inference.laplace import MAX_LATENTS, GaussNewton, Laplace, has_moved
from numgp.inference.members import normal_design
from numgp.inference.observations import Observed, is_gaussian, residuals_of
from numgp.inputs.latents import Inputs
from numgp.threads import in_parallel

# The rtol of the runs that only have to tell one basin from another, and of those that only give a direction.
_ROUGH, _CRUDE = 1e-2, 0.1
# In prior standard deviations. A mode further out, that fits no better than one at the centre, has 1% of its weight.
_REACH = 3.0
# A scan is spread this much wider than the prior, so that its first points reach two standard deviations.
_WIDER, _FIRST_SCAN = 1.5, 16
# The tangent points towards a point if it covers this share of the way, within this cosine. Readings that merely
# saturate keep above the first, and a mirror image in two scalars falls below the second.
_SHARE, _COSINE = 0.1, 0.6
# A scan is fine enough once neighbours differ by less than this share of what any two points do. For a wave that is a
# sixth of a cycle, well within the reach of Gauss–Newton.
_RESOLVED = 0.7
# Starts are taken in the order of their fit, until so many in a row have led to nothing new that counts.
_FRUITLESS, _MOST_STARTS = 3, 32
# A mode with a smaller share of the probability would get no member of an ensemble.
_LEAST_SHARE = 1e-3
# In prior standard deviations, a simplex starts as wide as the gaps of a first scan. It ends once its misfits agree to
# within a third of a posterior standard deviation, or after so many runs for each direction.
_SIMPLEX, _LEVEL, _SIMPLEX_RUNS = 0.2, 0.1, 60


def first_run(engine: Engine, inputs: Inputs, goal: Goal) -> Run:
    """The run at these latents. If that stops, readings may still favour others, so the scalars' priors are tried."""
    resolution, basis = engine.resolve(goal), inputs.scalar_basis
    try:
        return engine.run(inputs, resolution)
    except Stopped as stop:
        if stop.is_final or not basis.size:
            raise
        for scores in _WIDER * normal_design(_FIRST_SCAN, len(basis), np.random.default_rng(0)):
            if run := _attempt(partial(engine.run, inputs.at(scores @ basis), resolution)):
                return run
        raise


def find_modes(
    engine: Engine, sets: Sequence[Observed], model_error: bool, run: Run
) -> tuple[list[Laplace], list[Array]]:
    """The modes that count, heaviest first, and each set's mask of wild readings.

    Trials without some readings keep to the nearest mode, unless that is lost. The readings that stay are then
    searched. If that finds any other basin, the trials are made again, each with a search.
    """
    fits: dict[bytes, Fit] = {}
    best: Laplace | None = None

    def fit(choose: Callable[[Fit], Laplace], wild: list[Array]) -> tuple[Fit, list[Forecast]]:
        nonlocal run, best
        sound = [item.without(mask) for item, mask in zip(sets, wild, strict=True)]
        found = fits.setdefault(np.concatenate(wild).tobytes(), Fit(GaussNewton(engine, sound, model_error), run, best))
        best = choose(found)
        # The prior of a kernel is read from a run under the untrained one.
        run = run if engine.ivp.untrained else best.run
        return found, [best.forecast(number, item, wild[number]) for number, item in enumerate(sets)]

    suspects = [item.suspects for item in sets]
    found, wild = without_outliers(suspects, partial(fit, lambda it: it.modes[0] if it.is_lost else it.nearest))
    if not found.is_alone:
        found, wild = without_outliers(suspects, partial(fit, lambda it: it.modes[0]))
    return found.modes, wild


@dataclass(frozen=True)
class Fit:
    """The modes for one choice of readings, from a `start`. No search is made until its result is asked for.

    The `earlier` mode is that of the choice before.
    """

    solver: GaussNewton
    start: Run
    earlier: Laplace | None

    @cached_property
    def plain(self) -> Laplace:
        return self.solver.descend(self.start)

    @cached_property
    def nearest(self) -> Laplace:
        return self.solver.with_model_error(self.plain, self.earlier)

    @cached_property
    def basins(self) -> list[Laplace]:
        """All modes that are found without a model error, however light; the best first."""
        if not is_gaussian(self.solver.engine, self.solver.sets) and (directions := _directions(self.plain)).size:
            search = Search(self.solver, directions, self.plain)
            if self.nearest.is_poor or search.is_folded():
                found = sorted(search.modes(), key=_rank)
                # Without the model error, many readings make two runs of one basin look far apart.
                if not self.nearest.evidence.error or any(
                    has_moved(self.plain.run.inputs, item.run.inputs) for item in found
                ):
                    return found
        return [self.plain]

    @cached_property
    def modes(self) -> list[Laplace]:
        """Those that count, heaviest first. All have the hyperparameters of the one with the best evidence."""
        first, *others = self.basins
        best = self.nearest if first is self.plain else self.solver.with_model_error(first)
        if not best.is_settled:
            cause = "the fit to the observations does not settle; solve a shorter stretch, and continue from it"
            raise Stopped(StepFailure(cause), self.start.inputs.span[1], best.run)
        modes = [best]
        for other in others:
            mode = _attempt(partial(self.solver.under, best, other.run)) if _counts(other, self.basins) else None
            if mode and mode.is_settled and _is_new(mode, modes):
                modes.append(mode)
        return sorted((mode for mode in modes if _counts(mode, modes)), key=_rank)

    @property
    def is_lost(self) -> bool:
        """Whether the nearest mode fits poorly, and for another reason than a model error that was found before."""
        return self.nearest.is_poor and not (self.nearest.is_settled and self.earlier and self.earlier.evidence.error)

    @property
    def is_alone(self) -> bool:
        """Whether the search leads nowhere but to the nearest mode."""
        return all(mode is self.plain for mode in self.basins)


def mode_shares(modes: Sequence[Laplace]) -> Array:
    """The probability of each, by Laplace's approximation of its evidence."""
    return scipy.special.softmax([-mode.score for mode in modes])


@dataclass(frozen=True)
class Search:
    """Moves the latents of the `first` mode along orthonormal `directions`, whose normal scores are its coordinates."""

    solver: GaussNewton
    directions: Array
    first: Laplace

    def is_folded(self) -> bool:
        """Whether the first mode leaves either tail of any direction unexplained."""
        return not self._explains(self.first, *self._tails).all()

    @cached_property
    def _reach(self) -> Array:
        return np.hypot(_REACH, self._scores(self.first))

    @cached_property
    def _tails(self) -> tuple[Array, Array]:
        here, axes = self._scores(self.first), np.eye(len(self.directions))
        scores = np.vstack([here + axes * (end - here) for end in (-self._reach, self._reach)])
        return self._rough_residuals(scores, _CRUDE)

    def modes(self) -> list[Laplace]:
        """Descend from the points of a scan that fit better than their neighbours, or than the unexplained ones."""
        scores, residuals = self._scan()
        found, is_open, fruitless = [self.first], ~self._explains(self.first, scores, residuals), 0
        # Sizes of residuals and not their squares, so that no wild reading decides; each set with a noise of its own.
        parts = split_by(np.abs(residuals), [item.count for item in self.solver.sets], axis=1)
        misfits = np.sum([part.shape[1] * np.log(part.mean(axis=1) + 1e-300) for part in parts], axis=0)
        untried, neighbours = np.ones(len(scores), bool), _neighbours(scores, 2 * len(self.directions))
        is_lowest = misfits <= misfits[neighbours].min(axis=1)
        for _ in range(_MOST_STARTS if len(scores) else 0):
            # A low point beside a known mode leads to that mode.
            is_lowest[neighbours[np.linalg.norm(scores - self._scores(found[-1]), axis=1).argmin()]] = False
            open_misfits = np.where(is_open, misfits, np.inf)
            starts = np.flatnonzero(
                untried & (is_lowest | (is_open & (misfits <= open_misfits[neighbours].min(axis=1))))
            )
            if not starts.size or fruitless == _FRUITLESS:
                break
            start = starts[misfits[starts].argmin()]
            untried[start], fruitless = False, fruitless + 1
            if (mode := self._descend(scores[start])) and _is_new(mode, found):
                found.append(mode)
                is_open &= ~self._explains(mode, scores, residuals)
                fruitless = 0 if _counts(mode, found) else fruitless
        best = min(found, key=lambda mode: mode.score)
        # Each gain lowers a learned noise, under which the readings may pull further.
        while self._is_misled(best) and (better := self._by_simplex(best)) and better.score < best.score - _LEVEL:
            found, best = [mode for mode in found if mode is not best] + [better], better
        return found

    def _is_misled(self, mode: Laplace) -> bool:
        """Whether its tangent promises a fit that runs do not give, or misses nearly all that a direction does."""
        seen = np.linalg.norm(mode.jacobian(self.directions) / mode.noise[:, None], axis=0)
        scores, residuals = self._tails
        moves = np.abs(scores - self._scores(self.first))
        true = np.linalg.norm((residuals - self.first.residuals) / mode.noise, axis=1)
        is_blind = ~self._explains(self.first, scores, residuals) & (moves @ seen < _SHARE * true)
        return mode.distance(mode.run) > 1 or bool(is_blind.any())

    def _by_simplex(self, mode: Laplace) -> Laplace | None:
        """The mode that is reached from where Nelder and Mead's method ends, which needs no derivative."""
        engine, run, count = self.solver.engine, mode.run, len(self.directions)

        def at(move: Array) -> Inputs:
            return run.inputs.at(run.inputs.nominal + move @ self.directions)

        def misfit(move: Array) -> float:
            residuals = residuals_of(self.solver.sets, _attempt(lambda: engine.values(at(move), run.resolution)))
            return float(
                np.nan_to_num(np.sum(at(move).nominal ** 2) + np.sum((residuals / mode.noise) ** 2), nan=np.inf)
            )

        simplex = _SIMPLEX * np.eye(count + 1, count, -1)
        options = {"initial_simplex": simplex, "xatol": _SIMPLEX / 10, "fatol": _LEVEL, "maxfev": _SIMPLEX_RUNS * count}
        move = scipy.optimize.minimize(misfit, simplex[0], method="Nelder-Mead", options=options).x
        return _attempt(lambda: self.solver.descend(engine.run(at(move), run.resolution))) if move.any() else None

    def _scan(self) -> tuple[Array, Array]:
        """Sobol points of the prior with their residuals, doubled until neighbours predict much the same readings."""
        from scipy.stats import qmc

        count, edge = len(self.directions), scipy.special.ndtr(-self._reach / _WIDER)
        sobol, most = qmc.Sobol(count, scramble=False), 4 * self.solver.engine.ensemble_size
        scores, residuals = self._tails
        while sobol.num_generated < most:
            shares = (sobol.random(max(sobol.num_generated, _FIRST_SCAN)) + 0.5 / _FIRST_SCAN) % 1
            more = _WIDER * scipy.special.ndtri(edge + (1 - 2 * edge) * shares)
            scores, residuals = map(
                np.vstack, zip((scores, residuals), self._rough_residuals(more, _ROUGH), strict=True)
            )
            white = residuals / self.first.noise
            if len(scores) < 2:
                break
            gaps = np.sum((white - white[_neighbours(scores, 1)[:, -1]]) ** 2, axis=1)
            if np.quantile(gaps, 0.75) <= _RESOLVED**2 * 2 * white.var(axis=0).sum():
                break
        return scores, residuals

    def _rough_residuals(self, scores: Array, rtol: float) -> tuple[Array, Array]:
        """The rows of scores at which a run reaches the end, and its residuals."""
        engine, rough = self.solver.engine, self.solver.engine.resolve(Goal(rtol))

        def residuals(row: Array) -> Array:
            inputs = self.first.run.inputs.at(self._latents(row))
            return residuals_of(self.solver.sets, _attempt(lambda: engine.values(inputs, rough)))

        found = np.array(list(in_parallel([partial(residuals, row) for row in scores])))
        is_whole = np.isfinite(found).all(axis=1)
        return scores[is_whole], found[is_whole]

    def _explains(self, mode: Laplace, scores: Array, residuals: Array) -> Array:
        """For each row, whether the move that the mode's tangent reads from the readings is like the true move."""
        slopes = mode.jacobian(self.directions)
        true, linear = mode.residuals - residuals, (scores - self._scores(mode)) @ slopes.T
        white = slopes / mode.noise[:, None]
        gain = np.linalg.pinv(np.vstack([white, np.eye(white.shape[1])]))[:, : len(white)] / mode.noise
        read, expected = true @ gain.T, linear @ gain.T
        lengths = np.linalg.norm([read, expected], axis=2)
        least = lengths[1] * np.maximum(_SHARE * lengths[1], _COSINE * lengths[0])
        sizes = np.concatenate([np.full(item.count, item.size) for item in self.solver.sets])
        # A scalar that the readings do not see moves them by no more than the error of a rough run.
        is_linear = np.mean(((true - linear) / sizes) ** 2, axis=1) < _ROUGH**2
        return is_linear | (np.sum(read * expected, axis=1) > least + 1e-6)

    def _descend(self, scores: Array) -> Laplace | None:
        """A far start trains kernels to nonsense, so it keeps those of a first mode that fits. Else it starts anew."""
        engine, first = self.solver.engine, self.first
        descend: Callable[[Run], Laplace] = self.solver.descend
        start = first.run.inputs.at(self._latents(scores))
        if engine.ivp.untrained and first.is_poor:
            start = engine.ivp.inputs.at(scores @ self.directions)
        elif engine.ivp.untrained:
            descend = partial(self.solver.under, first)
        return _attempt(lambda: descend(engine.run(start, first.run.resolution)))

    def _scores(self, mode: Laplace) -> Array:
        return self.directions @ mode.run.inputs.nominal

    def _latents(self, scores: Array) -> Array:
        return self.first.run.inputs.nominal + (scores - self._scores(self.first)) @ self.directions


def _attempt(work: Callable[[], T]) -> T | None:
    """Far from the readings a run may fail in any way, even by a jump, and that says nothing of the posterior."""
    try:
        return work()
    except InputError:
        return None
    except Stopped as stop:
        if isinstance(stop.cause, KeyboardInterrupt):
            raise
        return None


def _directions(mode: Laplace) -> Array:
    """Those of the scalars, or without any the one of which the readings say most."""
    inputs = mode.run.inputs
    if inputs.scalars or inputs.count > MAX_LATENTS:
        return inputs.scalar_basis
    return np.linalg.eigh(mode.precision)[1].T[-1:]


def _neighbours(scores: Array, count: int) -> Array:
    """Each point and those nearest to it in the scan's probability, shape (points, 1 + count)."""
    places = scipy.special.ndtr(scores / _WIDER)
    return KDTree(places).query(places, k=list(range(1, max(1, min(count + 1, len(scores))) + 1)))[1]


def _rank(mode: Laplace) -> tuple[bool, float]:
    return not mode.is_settled, mode.score


def _counts(mode: Laplace, modes: Sequence[Laplace]) -> bool:
    return mode.is_settled and mode.score <= min(modes, key=_rank).score - np.log(_LEAST_SHARE)


def _is_new(mode: Laplace, known: Sequence[Laplace]) -> bool:
    """Whether it lies over two standard deviations from each of the others, or fits clearly better."""
    return all(item.distance(mode.run) > 2 or _rank(mode) < (not item.is_settled, item.score - 2) for item in known)
