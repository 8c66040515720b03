"""The passes of one `solve` with one engine: run, learn from observations, choose the band, measure the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL, Checked, Discontinuity, Engine, Goal, Inaccurate, Pilot, Run, Stopped
from numgp.errors import InputError, SolverError
from numgp.inference.ensemble_smoother import smooth_latents
from numgp.inference.laplace import GaussNewton
from numgp.inference.latent_hmc import sample_members
from numgp.inference.members import Members, check_extremes, posterior_latents, prior_latents, run_members
from numgp.inference.model_error import halfway
from numgp.inference.observations import Observed, linearised
from numgp.inference.probes import true_to_probes
from numgp.inference.report import Answer, Learned, report
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result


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
            raise SolverError(
                f"The run cannot meet rtol from t = {miss.onset:.6g} on: its error is still {miss.best.size:.2g} of "
                "the field's spread. The solution may be discontinuous or chaotic. Loosen rtol, or fix dt and points; "
                "the error then enters the band, as it does in this error's .solution.",
                self._report(Answer(self._gaussian(miss.best.run, miss.best.error), miss.best.run, miss.best.size)),
            ) from None

    def _solve(self) -> Result:
        engine, ivp, propagate = self.engine, self.engine.ivp, self.engine.options.propagate
        if self.inference == "hmc" and not engine.has_gradient:
            raise InputError(f"inference='hmc' needs an exact gradient, which propagate={propagate!r} does not give.")
        if not engine.is_smooth and propagate in ("auto", "ensemble") and self.inference == "laplace":
            return self._by_ensemble(self._latents_across_jumps(), None)
        run = self._most_probable_run()
        if self.inference == "hmc":
            return self._by_chains(engine.error(run))
        band: Linearised | None = self._gaussian(run)
        continues_members = ivp.design is not None and len(ivp.design) > 1 and not self.sets
        if ivp.inputs.count and (propagate == "ensemble" or (propagate == "auto" and continues_members)):
            band = None
        elif propagate == "auto":
            laplace = self.learned.laplace
            band = true_to_probes(engine, run, self._gaussian(run), laplace.is_plausible if laplace else lambda _: True)
        if band is not None:
            checked = engine.error(run)
            posterior = replace(self._gaussian(checked.run, checked.error), shifts=band.shifts, bends=band.bends)
            return self._report(Answer(posterior, checked.run, checked.size))
        if continues_members:
            return self._by_ensemble(prior_latents(ivp, engine.ensemble_size, self.seed), run)
        central = self._gaussian(run)
        latents, extras = posterior_latents(central, engine.ensemble_size, self.seed)
        return self._by_ensemble(latents, run, central.discrepancies, extras)

    def _most_probable_run(self) -> Run:
        engine, inputs, rtol = self.engine, self.engine.ivp.inputs, self.engine.options.rtol
        if not self.sets:
            self.latest = engine.run(inputs, engine.resolve(Goal(rtol, self.keep)))
            return self.latest
        if not engine.is_smooth:
            # A tangent cannot move a jump far, so it starts where an ensemble has brought it.
            inputs = inputs.at(self._latents_across_jumps().mean(axis=0))
        # Readings lie between the times to keep, and the band that rtol could follow is not yet known.
        self.latest = engine.run(inputs, engine.resolve(Goal(rtol or DEFAULT_RTOL)))
        laplace = GaussNewton(engine, self.sets, self.model_error).laplace(self.latest)
        self.latest, self.learned = laplace.run, Learned(self.sets, laplace.noise_std, laplace)
        return laplace.run

    def _latents_across_jumps(self) -> Array:
        """Rows of latents from the prior, moved by the observations. Those need twice the rows to find their way."""
        latents = prior_latents(self.engine.ivp, self.engine.ensemble_size * (2 if self.sets else 1), self.seed)
        if self.sets:
            latents, noise_std = smooth_latents(self.engine, self.sets, latents, self.model_error, self.executor)
            self.learned = Learned(self.sets, noise_std)
        return latents

    def _gaussian(self, run: Run, error: Difference | None = None) -> Linearised:
        """A run with its derivative, given the observations."""
        prior = replace(linearised(run), bounds=self.engine.ivp.dynamics.bounds, error=error)
        if self.learned.laplace is None:
            return prior
        self.learned = replace(self.learned, laplace=(laplace := self.learned.laplace.on(run)))
        posterior = laplace.evidence.posterior(laplace.hyper, prior)
        return (
            posterior if laplace.best_fit is None or self.inference == "hmc" else halfway(posterior, laplace.best_fit)
        )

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
        return self._of_members(run_members(engine, inputs, pilot, self.executor), discrepancies, extras)

    def _by_chains(self, checked: Checked) -> Result:
        central = self._gaussian(checked.run)
        assert self.learned.laplace is not None
        pilot = Pilot(self.engine.repeat(checked.run), (), checked.error, checked.size)
        sampled = sample_members(
            self.engine, self.learned.laplace, central.discrepancies, pilot, self.seed, self.executor
        )
        self.learned = replace(self.learned, sampled=sampled)
        return self._of_members(sampled.members, central.discrepancies, sampled.extras)

    def _of_members(self, members: Members, discrepancies: tuple[Discrepancy, ...], extras: Array | None) -> Result:
        ensemble, stop = members.ensemble(self.engine.ivp, discrepancies, extras), members.stop
        result = self._report(Answer(ensemble, members.runs[0], members.pilot.size, stop.time if stop else math.inf))
        if stop:
            raise SolverError(f"The run stopped at t = {stop.time:.12g}: {stop.cause}.", result)
        return result

    def _report(self, answer: Answer) -> Result:
        return report(self.engine, answer, self.learned, self.keep)

    def _error(self, stop: Stopped) -> SolverError:
        """The error for a run that stopped, with the last whole run, or else with what there is of the first."""
        ivp, is_interrupt, solved = self.engine.ivp, isinstance(stop.cause, KeyboardInterrupt), None
        if run := self.latest or stop.run:
            end = math.inf if is_interrupt or stop.time <= ivp.inputs.span[0] else stop.time
            members = None if run.windows else Members(run.inputs, Pilot(run.resolution), [run], None)
            solved = self._report(Answer(members.ensemble(ivp) if members else self._gaussian(run), run, end=end))
        kind = Interrupted if is_interrupt else JumpError if isinstance(stop.cause, Discontinuity) else SolverError
        cause = "it was interrupted" if is_interrupt else stop.cause
        return kind(f"The run stopped at t = {stop.time:.12g}: {cause}.", solved)
