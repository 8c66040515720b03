"""The passes of one `solve` with one engine: run, learn from observations, choose the band, measure the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL, Discontinuity, Engine, Goal, Inaccurate, Pilot, Run, Stopped, as_member
from numgp.errors import InputError, SolverError
from numgp.inference.aiming import most_typical
from numgp.inference.ensemble_smoother import smooth_latents
from numgp.inference.importance import Weighting
from numgp.inference.laplace import MAX_LATENTS, Laplace
from numgp.inference.latent_hmc import NORMAL, RIDGE, Sampler, sample_members
from numgp.inference.members import Members, check_extremes, posterior_latents, prior_latents, run_members
from numgp.inference.model_error import halfway
from numgp.inference.observations import Observed, compare, is_gaussian, linearised
from numgp.inference.probes import probe
from numgp.inference.report import Answer, Learned, report
from numgp.inference.search import find_modes, first_run
from numgp.posterior.discrepancy import Discrepancy, latent_count
from numgp.posterior.discretisation_error import Difference, bounds_with
from numgp.posterior.distribution import standard_normal
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result

# A run that keeps only some times is tested at so many more.
_TESTED_TIMES = 17
# The error of a given step changes with the latents that it has moved, less with each correction. One whose squares sum
# to this, in units of the noise, moves nothing by over a third of its standard deviation.
_CORRECTIONS, _UNSEEN = 6, 0.1


class Interrupted(SolverError, KeyboardInterrupt):
    """An interrupt, with what was solved before it."""


class JumpError(SolverError):
    """The solution has a jump that this engine cannot hold."""


@dataclass
class Driver:
    """The arguments are those of `solve`, checked. `latest` is the last whole run, which an error hands back."""

    engine: Engine
    sets: Sequence[Observed]
    model_error: bool
    inference: str
    keep: Array | None
    executor: Executor | None
    seed: int
    latest: Run | None = None
    learned: Learned = field(default_factory=Learned)

    def result(self) -> Result:
        """The solution, or a `SolverError` that holds as much of it as there is."""
        try:
            return self._solve()
        except KeyboardInterrupt as interrupt:
            reached = self.engine.ivp.inputs.span[self.latest is not None]
            raise self._error(Stopped(interrupt, reached, None)) from None
        except Stopped as stop:
            raise self._error(stop) from None
        except Inaccurate as miss:
            best = miss.best
            raise _missed(
                miss, self._report(Answer(self._gaussian(best.run, best.error), best.run, best.size))
            ) from None

    def _solve(self) -> Result:
        engine, ivp, propagate = self.engine, self.engine.ivp, self.engine.options.propagate
        if self.inference == "hmc" and not engine.has_gradient:
            raise InputError(f"inference='hmc' needs an exact gradient, which propagate={propagate!r} does not give.")
        if self.inference == "hmc" and propagate == "tangent":
            raise InputError("inference='hmc' gives an ensemble of runs, and no tangent. Leave out one of the two.")
        if not engine.is_smooth and propagate in ("auto", "ensemble") and self.inference == "laplace":
            return self._by_ensemble(self._latents_across_jumps(), None)
        run = self._most_probable_run() if self.sets else self._central_run()
        if self.inference == "hmc":
            return self._by_chains(run, [NORMAL, RIDGE])
        if propagate not in ("auto", "ensemble") or not ivp.inputs.count:
            return self._by_tangent(run)
        if ivp.design is not None and len(ivp.design) > 1 and not self.sets:
            return self._by_ensemble(prior_latents(ivp, engine.ensemble_size, self.seed), run)
        if len(self.learned.modes) > 1:
            return self._by_weights(run)
        central, laplace = self._gaussian(run), self.learned.laplace
        if is_gaussian(ivp, self.sets):
            if propagate == "auto":
                return self._by_tangent(run)
        elif laplace or propagate == "auto":
            probes = probe(engine, laplace.evidence.sets if laplace else (), run, central)
            probes = probes.weighed(laplace) if probes and laplace else probes
            if propagate == "auto" and probes and (band := probes.true_band()):
                return self._by_tangent(run, band.shifts, band.bends)
            if laplace and (probes is None or probes.pulls):
                return self._by_weights(run)
        # Here the probes have shown that a defect matters. One latent alone is evenly spread in any design.
        choose = partial(most_typical, ivp, central) if propagate == "auto" and ivp.inputs.count > 1 else None
        latents, extras = posterior_latents(central, engine.ensemble_size, self.seed, choose)
        return self._by_ensemble(latents, run, central.discrepancies, extras)

    def _central_run(self) -> Run:
        engine, ivp, keep = self.engine, self.engine.ivp, self.keep
        if keep is not None and engine.options.propagate == "auto" and not is_gaussian(ivp, ()):
            keep = np.union1d(keep, np.linspace(*ivp.inputs.span, _TESTED_TIMES))
        self.latest = engine.run(ivp.inputs, engine.resolve(Goal(engine.options.rtol, keep)))
        return self.latest

    def _most_probable_run(self) -> Run:
        engine, inputs = self.engine, self.engine.ivp.inputs
        if not engine.is_smooth:
            # A tangent cannot move a jump far, so it starts where an ensemble has brought it.
            inputs = inputs.at(self._latents_across_jumps().mean(axis=0))
        # Readings lie between the times to keep, and the band that rtol could follow is not yet known.
        self.latest = first_run(engine, inputs, Goal(engine.options.rtol or DEFAULT_RTOL))
        modes, wild = find_modes(engine, self.sets, self.model_error, self.latest)
        # Across jumps, the error is measured on fewer cells, which says nothing of its sign.
        for _ in range(_CORRECTIONS if engine.is_smooth and (engine.options.dt or engine.options.points) else 0):
            if (sets := self._with_shortfall(modes[0])) is None:
                break
            self.sets, start = sets, self.latest if engine.ivp.untrained else modes[0].run
            modes, wild = find_modes(engine, sets, self.model_error, start)
        self.latest, self.learned = modes[0].run, Learned(self.sets, modes[0].noise_std, wild, modes)
        return self.latest

    def _with_shortfall(self, mode: Laplace) -> list[Observed] | None:
        """The sets with the error of the user's steps or points at this mode, unless that changes nothing."""
        if (error := self.engine.error(mode.run).error) is None:
            return None
        runs = (as_member(replace(mode.run, trajectory=item)) for item in (error.run, error.reference))
        own, finer = (compare(self.sets, run) for run in runs)
        gaps = [first.residuals - second.residuals for first, second in zip(own, finer, strict=True)]
        moves = zip(gaps, self.sets, mode.noise_std, strict=True)
        if sum(np.sum(((gap - item.shortfall) / noise) ** 2) for gap, item, noise in moves) < _UNSEEN:
            return None
        return [replace(item, shortfall=gap) for item, gap in zip(self.sets, gaps, strict=True)]

    def _latents_across_jumps(self) -> Array:
        """Rows of latents from the prior, moved by the observations. Those need twice the rows to find their way."""
        latents = prior_latents(self.engine.ivp, self.engine.ensemble_size * (2 if self.sets else 1), self.seed)
        if self.sets:
            latents, noise_std, wild = smooth_latents(
                self.engine, self.sets, latents, self.model_error, self.seed, self.executor
            )
            self.learned = Learned(self.sets, noise_std, wild)
        return latents

    def _gaussian(self, run: Run, error: Difference | None = None) -> Linearised:
        """A run with its derivative, given the observations."""
        prior = replace(linearised(run), bounds=bounds_with(error, self.engine.ivp.dynamics.bounds), error=error)
        if self.learned.laplace is None:
            return prior
        laplace = self.learned.laplace.on(run)
        posterior = replace(prior, windows=laplace.posterior.windows, discrepancies=laplace.posterior.discrepancies)
        return posterior if laplace.best_fit is None else halfway(posterior, laplace.best_fit)

    def _by_tangent(self, run: Run, shifts: bool = False, bends: bool = False) -> Result:
        checked = self.engine.error(run)
        posterior = replace(self._gaussian(checked.run, checked.error), shifts=shifts, bends=bends)
        return self._report(Answer(posterior, checked.run, checked.size))

    def _by_ensemble(
        self,
        latents: Array,
        about: Run | None,
        discrepancies: tuple[Discrepancy, ...] = (),
        extras: Array | None = None,
    ) -> Result:
        engine = self.engine
        inputs = (about or engine.ivp).inputs.at(latents)
        check_extremes(engine, inputs)
        pilot = engine.pilot(
            inputs, Goal(about.resolution.goal.rtol if about else engine.options.rtol, self.keep), about
        )
        try:
            members = run_members(engine, inputs, pilot, self.executor)
        except KeyboardInterrupt as interrupt:
            raise Stopped(interrupt, inputs.span[bool(about or pilot.runs)], next(iter(pilot.runs), None)) from None
        return self._of_members(members, discrepancies, extras)

    def _by_weights(self, run: Run) -> Result:
        """Laplace's approximation does not hold. Weights correct it, or else chains replace it."""
        engine, modes, reason = self.engine, self.learned.modes, f"it has over {MAX_LATENTS} latent variables"
        if run.inputs.count <= MAX_LATENTS:
            latents = posterior_latents(modes[0].posterior, engine.ensemble_size, self.seed)[0]
            pilot = engine.pilot(run.inputs.at(latents), run.resolution.goal, run)
            if weighted := Weighting(engine, modes, pilot, np.random.default_rng(self.seed), self.executor).members():
                self.learned = replace(self.learned, weighted=weighted)
                return self._of_true_members(weighted.members, weighted.residuals)
            try:
                return self._by_chains(run, [RIDGE])
            except SolverError as failure:
                if failure.solution is not None:
                    raise
                reason = str(failure)
        raise SolverError(
            f"The posterior is far from normal, and cannot be sampled: {reason}. This error's .solution is Laplace's "
            "approximation, which propagate='tangent' accepts.",
            self._by_tangent(run),
        )

    def _by_chains(self, run: Run, samplers: Sequence[Sampler]) -> Result:
        checked, (best, *others) = self.engine.error(run), self.learned.modes
        pilot, modes = Pilot(run.resolution, (), checked.error, checked.size), [best.on(checked.run), *others]
        sampled = sample_members(self.engine, modes, samplers, pilot, self.seed, self.executor)
        self.learned = replace(self.learned, modes=modes, sampled=sampled)
        return self._of_true_members(sampled.members, sampled.residuals)

    def _of_true_members(self, members: Members, residuals: Array) -> Result:
        """Members that are drawn from the true posterior, each with a model error that suits its residuals."""
        best = self.learned.modes[0]
        discrepancies, rng = best.posterior.discrepancies, np.random.default_rng(self.seed)
        extras = rng.permutation(standard_normal(len(residuals), latent_count(discrepancies), None))
        return self._of_members(members, discrepancies, best.evidence.suited_extras(best.hyper, residuals, extras))

    def _of_members(self, every: Members, discrepancies: tuple[Discrepancy, ...], extras: Array | None) -> Result:
        members, is_kept = every.without_rare_stops()
        ensemble = members.ensemble(self.engine.ivp, discrepancies, None if extras is None else extras[is_kept])
        pilot, stop = members.pilot, members.stop
        result = self._report(
            Answer(ensemble, members.runs[0], pilot.size, stop.time if stop else math.inf, every.stop)
        )
        if stop:
            raise SolverError(f"The run stopped at t = {stop.time:.12g}: {stop.cause}.", result)
        if pilot.miss:
            raise _missed(pilot.miss, result)
        return result

    def _report(self, answer: Answer) -> Result:
        return report(self.engine, answer, self.learned, self.keep)

    def _error(self, stop: Stopped) -> SolverError:
        """The error for a run that stopped, with the last whole run, or else with what there is of the first."""
        ivp, is_interrupt, solved = self.engine.ivp, isinstance(stop.cause, KeyboardInterrupt), None
        if run := self.latest or stop.run:
            end = math.inf if is_interrupt or stop.time <= ivp.inputs.span[0] else stop.time
            members = None if run.windows else Members(run.inputs, Pilot(run.resolution), [run])
            solved = self._report(Answer(members.ensemble(ivp) if members else self._gaussian(run), run, end=end))
        kind = Interrupted if is_interrupt else JumpError if isinstance(stop.cause, Discontinuity) else SolverError
        cause = "it was interrupted" if is_interrupt else stop.cause
        return kind(f"The run stopped at t = {stop.time:.12g}: {cause}.", solved)


def _missed(miss: Inaccurate, solution: Result) -> SolverError:
    return SolverError(
        f"The run cannot meet rtol from t = {miss.onset:.6g} on: its error is still {miss.best.size:.2g} of "
        "the field's spread. The solution may be discontinuous or chaotic. Loosen rtol, or fix dt and points; "
        "the error then enters the band, as it does in this error's .solution.",
        solution,
    )
