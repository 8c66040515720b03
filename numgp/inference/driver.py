"""The passes of one `solve` with one engine: run, learn from observations, choose the band, measure the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import (
    DEFAULT_RTOL,
    Checked,
    Discontinuity,
    Engine,
    Goal,
    Inaccurate,
    Pilot,
    Run,
    Stopped,
    as_member,
)
from numgp.errors import InputError, SolverError
from numgp.inference.aiming import most_typical
from numgp.inference.ensemble_smoother import Smoothed, Smoother
from numgp.inference.importance import Weighting
from numgp.inference.laplace import MAX_LATENTS, Laplace
from numgp.inference.latent_hmc import NORMAL, RIDGE, Sampler, sample_members
from numgp.inference.members import Members, check_extremes, posterior_latents, prior_latents, run_members
from numgp.inference.observations import Observed, compare, is_gaussian, linearised, sets_of
from numgp.inference.probes import probe
from numgp.inference.pulling import pulled_members
from numgp.inference.report import Answer, Learned, report
from numgp.inference.search import find_modes, first_run
from numgp.inference.surrogate import MOST_CURVED
from numgp.posterior.discrepancy import latent_count
from numgp.posterior.discretisation_error import bounds_with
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
    """The solution has a jump that this engine cannot hold, in the `experiment` of this number."""

    experiment = 0


@dataclass
class Driver:
    """The arguments are those of `solve`, checked, with the times that each experiment `keeps`.

    `latest` is the last whole run, which an error hands back.
    """

    engine: Engine
    sets: Sequence[Observed]
    model_error: bool
    inference: str
    keeps: Sequence[Array | None]
    executor: Executor | None
    seed: int
    latest: Run | None = None
    learned: Learned = field(default_factory=Learned)

    def results(self) -> list[Result]:
        """One for each experiment, or a `SolverError` that holds as much of a lone one as there is."""
        try:
            return self._solve()
        except KeyboardInterrupt as interrupt:
            reached = self.engine.ivp.inputs.span[self.latest is not None]
            raise self._error(Stopped(interrupt, reached, None)) from None
        except Stopped as stop:
            raise self._error(stop) from None
        except Inaccurate as miss:
            raise _missed(miss, self._of_gaussians(miss.best)[0]) from None

    @property
    def keep(self) -> Array | None:
        """The times to which runs may confine themselves."""
        return self.keeps[0] if len(self.keeps) == 1 else None

    def _solve(self) -> list[Result]:
        engine, ivp, propagate = self.engine, self.engine.ivp, self.engine.options.propagate
        if self.inference == "hmc" and not engine.has_gradient:
            raise InputError(f"inference='hmc' needs an exact gradient, which propagate={propagate!r} does not give.")
        if self.inference == "hmc" and propagate == "tangent":
            raise InputError("inference='hmc' gives an ensemble of runs, and no tangent. Leave out one of the two.")
        if not engine.is_smooth and propagate in ("auto", "ensemble") and self.inference == "laplace":
            return self._across_jumps()
        run = self._most_probable_run() if self.sets else self._central_run()
        if self.inference == "hmc":
            return self._by_chains(run, [NORMAL, RIDGE])
        if propagate not in ("auto", "ensemble") or not ivp.inputs.count:
            return self._of_gaussians(engine.error(run))
        if ivp.design is not None and len(ivp.design) > 1 and not self.sets:
            return self._of_members(self._ensemble(prior_latents(ivp, engine.ensemble_size, self.seed), run))
        laplace = self.learned.laplace
        if len(self.learned.modes) > 1 or (laplace and laplace.loose_noises):
            return self._by_weights(run)
        central = laplace.posterior if laplace else linearised(run)
        if is_gaussian(engine, self.sets):
            if propagate == "auto":
                return self._of_gaussians(engine.error(run))
        elif laplace or propagate == "auto":
            probes = probe(
                engine, laplace.evidence.sets if laplace else (), run, central, self._gaussians(Checked(run))
            )
            probes = probes.weighed(laplace) if probes and laplace else probes
            if propagate == "auto" and probes and (bands := probes.true_bands()):
                return self._of_gaussians(engine.error(run), bands)
            # What is trained stays at its mode, so chains under it would not repay their minutes.
            is_curved = probes.is_pulled if probes else ivp.inputs.count > MOST_CURVED
            is_trained = laplace and is_curved and (laplace.evidence.error or laplace.hyper.kernels)
            if laplace and is_trained and (pulled := pulled_members(engine, laplace, self.seed, self.executor)):
                return self._of_true_members(*pulled)
            if laplace and (probes is None or probes.is_pulled):
                return self._by_weights(run)
        # Here the probes have shown that a defect matters. One latent alone is evenly spread in any design.
        has_choice = propagate == "auto" and ivp.inputs.count > 1 and not run.each
        choose = partial(most_typical, ivp, central) if has_choice else None
        latents, extras = posterior_latents(central, engine.ensemble_size, self.seed, choose)
        return self._of_members(self._ensemble(latents, run), extras)

    def _central_run(self) -> Run:
        engine, inputs, keep = self.engine, self.engine.ivp.inputs, self.keep
        if keep is not None and engine.options.propagate == "auto" and not is_gaussian(engine, ()):
            keep = np.union1d(keep, np.linspace(*inputs.span, _TESTED_TIMES))
        self.latest = engine.run(inputs, engine.resolve(Goal(engine.options.rtol, keep)))
        return self.latest

    def _most_probable_run(self) -> Run:
        engine, inputs = self.engine, self.engine.ivp.inputs
        if not engine.is_smooth:
            # A tangent cannot move a jump far, so it starts where an ensemble has brought it.
            inputs = inputs.at(self._smoothed(model_error=False).rows.mean(axis=0))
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
        gaps = []
        for number, checked in enumerate(self.engine.error(mode.run).parts):
            both = (checked.error.run, checked.error.reference) if checked.error else (checked.run.trajectory,) * 2
            own, finer = (
                compare(sets_of(self.sets, number), as_member(replace(checked.run, trajectory=item))) for item in both
            )
            gaps += [first.residuals - second.residuals for first, second in zip(own, finer, strict=True)]
        moves = zip(gaps, self.sets, np.hypot(mode.noise_std, mode.passing), strict=True)
        if sum(np.sum(((gap - item.shortfall) / noise) ** 2) for gap, item, noise in moves) < _UNSEEN:
            return None
        return [replace(item, shortfall=gap) for item, gap in zip(self.sets, gaps, strict=True)]

    def _smoothed(self, model_error: bool) -> Smoothed:
        """Rows of latents from the prior, moved by the observations. Those need twice the rows to find their way."""
        latents = prior_latents(self.engine.ivp, 2 * self.engine.ensemble_size, self.seed)
        return Smoother(self.engine, self.sets, latents, self.seed, self.executor).smoothed(model_error)

    def _across_jumps(self) -> list[Result]:
        engine = self.engine
        if not self.sets:
            return self._of_members(self._ensemble(prior_latents(engine.ivp, engine.ensemble_size, self.seed), None))
        found = self._smoothed(self.model_error)
        self.learned = Learned(self.sets, found.noise_std, found.wild, [found.mode])
        if found.residuals is None:
            return self._of_members(self._ensemble(found.rows, None))
        return self._of_true_members(self._ensemble(found.rows, None), found.residuals)

    def _gaussians(self, checked: Checked) -> list[Linearised]:
        """For each experiment, its run with its derivative and its error, given the observations."""
        laplace, found = self.learned.laplace and self.learned.laplace.on(checked.run), []
        for number, (engine, run) in enumerate(zip(self.engine.parts, checked.run.parts, strict=True)):
            error = checked.parts[number if checked.each else 0].error
            posterior = laplace.part(number) if laplace else linearised(run)
            found.append(replace(posterior, bounds=bounds_with(error, engine.ivp.dynamics.bounds), error=error))
        return found

    def _of_gaussians(self, checked: Checked, bands: Sequence[Linearised] = ()) -> list[Result]:
        """Each is bent or shifted as one of the `bands` is."""
        posteriors = self._gaussians(checked)
        for number, band in enumerate(bands):
            posteriors[number] = replace(posteriors[number], shifts=band.shifts, bends=band.bends)
        return self._reports(
            [Answer(item, own.run, own.size) for item, own in zip(posteriors, checked.parts, strict=True)]
        )

    def _ensemble(self, latents: Array, about: Run | None) -> Members:
        engine = self.engine
        inputs = (about or engine.ivp).inputs.at(latents)
        check_extremes(engine, inputs)
        pilot = engine.pilot(
            inputs, Goal(about.resolution.goal.rtol if about else engine.options.rtol, self.keep), about
        )
        try:
            return run_members(engine, inputs, pilot, self.executor)
        except KeyboardInterrupt as interrupt:
            raise Stopped(interrupt, inputs.span[bool(about or pilot.runs)], next(iter(pilot.runs), None)) from None

    def _by_weights(self, run: Run) -> list[Result]:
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
            self._of_gaussians(engine.error(run))[0],
        )

    def _by_chains(self, run: Run, samplers: Sequence[Sampler]) -> list[Result]:
        checked, (best, *others) = self.engine.error(run), self.learned.modes
        each = tuple(Pilot(run.resolution, (), own.error, own.size) for own in checked.each)
        pilot = Pilot(run.resolution, (), checked.error, checked.size, each=each)
        modes = [best.on(checked.run), *others]
        sampled = sample_members(self.engine, modes, samplers, pilot, self.seed, self.executor)
        self.learned = replace(self.learned, modes=modes, sampled=sampled)
        return self._of_true_members(sampled.members, sampled.residuals)

    def _of_true_members(self, members: Members, residuals: Array) -> list[Result]:
        """Members that are drawn from the true posterior, each with a model error that suits its residuals."""
        best, rng = self.learned.modes[0], np.random.default_rng(self.seed)
        extras = rng.permutation(standard_normal(len(residuals), latent_count(best.posterior.discrepancies), None))
        return self._of_members(members, best.suited_extras(residuals, extras))

    def _of_members(self, every: Members, extras: Array | None = None) -> list[Result]:
        """The `extras` are the members' latents of the model error."""
        (members, is_kept), laplace, answers = every.without_rare_stops(), self.learned.laplace, []
        stop, extras = members.stop, None if extras is None else extras[is_kept]
        for number, engine in enumerate(self.engine.parts):
            own = members.part(self.engine, number)
            discrepancies = laplace.part(number).discrepancies if laplace else ()
            ensemble = own.ensemble(engine.ivp, discrepancies, extras)
            answers.append(Answer(ensemble, own.runs[0], own.pilot.size, stop.time if stop else math.inf, every.stop))
        results = self._reports(answers)
        if stop:
            raise SolverError(f"The run stopped at t = {stop.time:.12g}: {stop.cause}.", results[0])
        if members.pilot.miss:
            raise _missed(members.pilot.miss, results[0])
        return results

    def _reports(self, answers: Sequence[Answer]) -> list[Result]:
        return [report(self.engine, k, answer, self.learned, self.keeps[k]) for k, answer in enumerate(answers)]

    def _error(self, stop: Stopped) -> SolverError:
        """The error for a run that stopped, with the last whole run, or else with what there is of the first."""
        ivp, is_interrupt, solved = self.engine.ivp, isinstance(stop.cause, KeyboardInterrupt), None
        if (run := self.latest or stop.run) and not run.each:
            end = math.inf if is_interrupt or stop.time <= ivp.inputs.span[0] else stop.time
            members = None if run.windows else Members(run.inputs, Pilot(run.resolution), [run])
            posterior = members.ensemble(ivp) if members else self._gaussians(Checked(run))[0]
            (solved,) = self._reports([Answer(posterior, run, end=end)])
        kind = Interrupted if is_interrupt else JumpError if isinstance(stop.cause, Discontinuity) else SolverError
        number, cause = getattr(stop.cause, "experiment", None), "it was interrupted" if is_interrupt else stop.cause
        what = "The run" if number is None else f"The experiment with the index {number}"
        error = kind(f"{what} stopped at t = {stop.time:.12g}: {cause}.", solved)
        if isinstance(error, JumpError):
            error.experiment = number or 0
        return error


def _missed(miss: Inaccurate, solution: Result) -> SolverError:
    return SolverError(
        f"The run cannot meet rtol from t = {miss.onset:.6g} on: its error is still {miss.best.size:.2g} of "
        "the field's spread. The solution may be discontinuous or chaotic. Loosen rtol, or fix dt and points; "
        "the error then enters the band, as it does in this error's .solution.",
        solution,
    )
