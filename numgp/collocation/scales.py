"""The level and the spread of each process of a fit, which put the hyperprior in the units of the problem."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from numgp.arrays import Array, rms
from numgp.collocation.conditions import CollocationModel, LearnedNoise, LinearConditions
from numgp.collocation.hyperparameters import HyperparameterSpace
from numgp.errors import SolverError
from numgp.gp.gaussian_model import OFFSET_STD
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.task import flat_spread
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior, Process
from numgp.problem.symbols import Jet

_ERROR_SHARE = 0.1  # of the terms of an equation: one that is worth stating is mostly right
_GROWTH = 1e3  # of the largest amplitude: an equation can amplify the sides and sources that give the spread


def hyperparameter_space(model: CollocationModel, scores: Array) -> HyperparameterSpace:
    """Give each process a level and a spread, from what is observed of it or else from the equations."""
    observed = model.without_interior()
    prior = model.prior
    try:
        linear = _at_prior_mean(observed, prior, scores)
    except SolverError:
        # Readings of log(u), say, cannot be linearised at zero.
        prior = prior.with_processes({name: replace(each, level=1.0) for name, each in prior.processes.items()})
        linear = _at_prior_mean(observed, prior, scores)
    prior = prior.with_processes(
        {name: _with_level(name, prior, linear) for name in prior.processes.keys() - model.forcings}
    )
    linear = _at_prior_mean(model.with_sites([site for site in model.sites if not site.given]), prior, scores)
    spreads = _spreads(prior, linear, {})
    if len(spreads) < len(prior.processes):
        spreads = _spreads(prior, _at_prior_mean(model, prior, scores), spreads)

    # Under equations, the points limit the length scales, and equal readings do not mean a constant.
    count = None if model.collocation_points else len(linear.targets)
    parts, scaled = [], {}
    for name, process in prior.processes.items():
        spread = spreads.setdefault(name, flat_spread(abs(process.level), count or 0))
        spread *= _ERROR_SHARE if name in model.forcings else 1.0
        level_std = OFFSET_STD * spread if process.kernel.roles and name not in model.forcings else 0.0
        scaled[name] = replace(process, kernel=process.kernel.scaled_to(process.box, spread), level_std=level_std)
        parts.append(Hyperprior.of_kernel(process.kernel, process.box, spread, count))

    sizes: dict[str, float] = {}
    for form, targets, noise in _forms(linear):
        if isinstance(noise, LearnedNoise):
            # The second part gives a size to readings that equal the prior's mean.
            terms = sum(_gain(prior, jet, c) * spreads.get(prior.source_of(jet), 0) for jet, c in form.items())
            sizes[noise.name] = max(sizes.get(noise.name, 0.0), rms(targets) + 0.01 * terms or 1.0)
    hyperprior = Hyperprior.joint([*parts, Hyperprior.of_noises(list(sizes.values()))])
    if model.collocation_points:
        hyperprior.bounds[hyperprior.roles == "amplitude", 1] += np.log(_GROWTH)
    return HyperparameterSpace(prior.with_processes(scaled), tuple(sizes), hyperprior)


def _at_prior_mean(model: CollocationModel, prior: Prior, scores: Array) -> LinearConditions:
    return model.linearise(prior, scores, model.state(Fitted(prior)))


def _forms(linear: LinearConditions) -> Iterator[tuple[Mapping[Jet, Array], Array, Any]]:
    start = 0
    for rows, noise in zip(linear.rows, linear.noises, strict=True):
        for form in rows.forms:
            yield form, linear.targets[start : start + rows.count], noise
            start += rows.count


def _with_level(name: str, prior: Prior, linear: LinearConditions) -> Process:
    """The process about the constant that best fits its undifferentiated values. A fixed kernel keeps mean zero."""
    process = prior.processes[name]
    pairs = [
        (factor, targets)
        for form, targets, _ in _forms(linear)
        for jet, factor in form.items()
        if len(form) == 1 and not jet.by and prior.source_of(jet) == name
    ]
    if not (pairs and process.kernel.roles):
        return process
    factors, targets = np.hstack(pairs)
    return replace(process, level=process.level + float(factors @ targets / (factors @ factors)))


def _spreads(prior: Prior, linear: LinearConditions, known: Mapping[str, float]) -> dict[str, float]:
    """How large each process must be to balance the rest of the rows in which it stands, those alone in one first."""
    spreads, processes = dict(known), prior.processes
    for most_unknown in [1] * len(processes) + [len(processes)] * 2:
        found: dict[str, float] = {}
        for form, targets, noise in _forms(linear):
            gains: dict[str, float] = {}
            for jet, factor in form.items():
                if (name := prior.source_of(jet)) in processes:
                    gains[name] = gains.get(name, 0.0) + _gain(prior, jet, factor)
            unknown = [name for name in gains if name not in spreads]
            size = rms(targets) + sum(gain * spreads.get(name, 0.0) for name, gain in gains.items())
            size = max(size, 0.0 if isinstance(noise, LearnedNoise) else float(np.median(noise)))
            for name in unknown if len(unknown) <= most_unknown else ():
                if size / gains[name] > 1e-13 * abs(processes[name].level):
                    found[name] = max(found.get(name, 0.0), size / gains[name])
        spreads |= found
    return spreads


def _gain(prior: Prior, jet: Jet, factor: Array) -> float:
    """The size of factor * jet, for a function of size 1 that varies over a quarter of its box."""
    source = prior.sources[prior.source_of(jet)]
    lengths = np.ptp(source.box, axis=1) / 4 if isinstance(source, Process) else 1.0
    return rms(factor) / float(np.prod(lengths ** np.array(prior.ansatz.terms[jet.name].orders(jet))))
