"""Kernels' hyperparameters and noises as one vector, with a weak prior in the units of the problem."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array
from numgp.collocation.model import Linear, Model, Setting
from numgp.errors import SolverError
from numgp.kernels import RationalQuadratic
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior, Process
from numgp.problem.symbols import Jet

MODEL_ERROR = "model error"
"""How the name of a process begins that stands for the error of an equation."""

_WIDTHS = {"lengthscale": 1.5, "amplitude": 2.5, "period": 10.0, "shape": 2.5, "noise": 3.0}
_ALPHAS = np.log([0.5, 50])  # Below, the kernel is a spike on a constant; above, nothing changes any more.
_PER_CELL = 2.0  # collocation points in a cell of one length scale
_LEVEL_STD = 2.0  # in spreads
_ERROR_SHARE = 0.1  # of the terms of an equation, typically
_PERIODS = np.log(1 / np.arange(0.6, 20, 0.08))  # in widths of the box, evenly in frequency


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """theta holds the logarithms of each process's free hyperparameters, and then those of the learned noises.

    Its prior is normal about `centre`, within `bounds`. `unset` marks the entries for which no start was given.
    """

    prior: Prior
    noises: tuple[str, ...]
    roles: Array
    start: Array
    centre: Array
    bounds: Array
    unset: Array

    def setting(self, theta: Array, scores: Array) -> Setting:
        sources, used = dict(self.prior.sources), 0
        for name, process in _processes(self.prior).items():
            size = len(process.kernel.roles)
            sources[name] = replace(process, kernel=process.kernel.with_parameters(theta[used : used + size]))
            used += size
        noise_std = {name: anp.exp(theta[used + index]) for index, name in enumerate(self.noises)}
        return Setting(replace(self.prior, sources=sources), noise_std, scores)

    @property
    def widths(self) -> Array:
        return np.array([_WIDTHS[role] for role in self.roles])

    def penalty(self, theta: Array) -> Any:
        return anp.sum(((theta - self.centre) / self.widths) ** 2) / 2

    def sparseness(self, theta: Array, points: int) -> Any:
        """A penalty on length scales so short that equations at this many points would not hold between them."""
        total, used = 0.0, 0
        for process in _processes(self.prior).values():
            kernel = process.kernel
            lengths = used + np.flatnonzero(np.array(kernel.roles) == "lengthscale")
            used += len(kernel.roles)
            if points and len(lengths) and "period" not in kernel.roles:
                per_cell = np.log(points) + len(process.box) * (
                    anp.mean(theta[lengths] - self.centre[lengths]) - np.log(4)
                )
                total = total + points * anp.maximum(np.log(_PER_CELL) - per_cell, 0.0) ** 2
        return total

    def candidates(self, objective: Callable[[Array], float]) -> Iterator[Array]:
        """Starts for training: longer and shorter length scales, much and little noise, and the likeliest period."""
        lengths, noises = self.roles == "lengthscale", self.roles == "noise"
        start = self.start
        if (periods := self.unset & (self.roles == "period")).any():
            start = min((start + periods * shift for shift in _PERIODS), key=objective)
        for length, noise in itertools.product([1, 2.5, 0.4, 0.15, 0.05], [1, 0.1] if noises.any() else [1]):
            yield np.clip(start + lengths * np.log(length) + noises * np.log(noise), *self.bounds.T)


def hyperparameters(model: Model, scores: Array) -> Hyperparameters:
    """Give each process a level and a spread, from what is observed of it or else from the equations."""
    observed = model.with_sites([site for site in model.sites if not site.interior])
    prior = model.prior
    try:
        linear = _at_prior_mean(observed, prior, scores)
    except SolverError:
        # Readings of log(u), say, cannot be linearised at zero.
        prior = _with_processes(prior, {name: replace(each, level=1.0) for name, each in _processes(prior).items()})
        linear = _at_prior_mean(observed, prior, scores)
    prior = _with_processes(prior, {name: _levelled(name, prior, linear) for name in _processes(prior)})
    linear = _at_prior_mean(model.with_sites([site for site in model.sites if not site.given]), prior, scores)
    spreads = _spreads(prior, linear, {})
    if len(spreads) < len(_processes(prior)):
        spreads = _spreads(prior, _at_prior_mean(model, prior, scores), spreads)

    entries: list[tuple[Any, ...]] = []
    scaled = {}
    for name, process in _processes(prior).items():
        # Equal readings have no scale of their own. Three or more are taken to mean a constant; fewer, to say little.
        constant = len(linear.targets) >= 3 and not model.collocation_points
        spread = spreads.setdefault(name, (abs(process.level) or 1.0) * (1e-9 if constant else 1.0))
        is_error = name.startswith(MODEL_ERROR)
        spread *= _ERROR_SHARE if is_error else 1.0
        kernel = process.kernel.scaled_to(process.box, spread)
        level_std = _LEVEL_STD * spread if kernel.roles and not is_error else 0.0
        scaled[name] = replace(process, kernel=kernel, level_std=level_std)
        centre, bounds = kernel.typical_parameters(process.box, spread), kernel.bounds(process.box, spread)
        # What the user left unset follows the box.
        probe = process.kernel.scaled_to(2 * process.box, spread).parameters
        for role, start, middle, (low, high), other in zip(
            kernel.roles, kernel.parameters, centre, bounds, probe, strict=True
        ):
            unset = start != other
            if role == "shape" and isinstance(kernel, RationalQuadratic):
                low, high = min(start, _ALPHAS[0]), max(start, _ALPHAS[1])
            entries.append((role, start, middle, low - 3 * (unset and role == "period"), high, unset))

    sizes: dict[str, float] = {}
    for form, targets, noise in _forms(linear):
        if isinstance(noise, str):
            size = _rms(targets) + 0.01 * sum(
                _gain(prior, j, c) * spreads.get(prior.source_of(j), 0) for j, c in form.items()
            )
            sizes[noise] = max(sizes.get(noise, 0.0), size or 1.0)
    entries += [("noise", *np.log(size * np.array([0.15, 0.1, 1e-7, 10])), True) for size in sizes.values()]
    roles, start, centre, low, high, unset = (np.array([entry[i] for entry in entries]) for i in range(6))
    bounds = np.column_stack([low, high])
    return Hyperparameters(
        _with_processes(prior, scaled), tuple(sizes), roles, start, centre, bounds, unset.astype(bool)
    )


def _processes(prior: Prior) -> dict[str, Process]:
    return {name: source for name, source in prior.sources.items() if isinstance(source, Process)}


def _with_processes(prior: Prior, processes: Mapping[str, Process]) -> Prior:
    return replace(prior, sources={**prior.sources, **processes})


def _at_prior_mean(model: Model, prior: Prior, scores: Array) -> Linear:
    return model.linearise(Setting(prior, {}, scores), model.state(Fitted(prior)))


def _forms(linear: Linear) -> Iterator[tuple[Mapping[Jet, Array], Array, Any]]:
    start = 0
    for rows, noise in zip(linear.rows, linear.noises, strict=True):
        for form in rows.forms:
            yield form, linear.targets[start : start + rows.count], noise
            start += rows.count


def _levelled(name: str, prior: Prior, linear: Linear) -> Process:
    """The process about the constant that best fits its undifferentiated values. A fixed kernel keeps mean zero."""
    process = _processes(prior)[name]
    pairs = [
        (factor, targets)
        for form, targets, _ in _forms(linear)
        for jet, factor in form.items()
        if len(form) == 1 and not jet.by and prior.source_of(jet) == name
    ]
    if not (pairs and process.kernel.roles) or name.startswith(MODEL_ERROR):
        return process
    factors, targets = np.hstack(pairs)
    return replace(process, level=process.level + float(factors @ targets / (factors @ factors)))


def _spreads(prior: Prior, linear: Linear, known: Mapping[str, float]) -> dict[str, float]:
    """How large each process must be to balance the rest of the rows in which it stands, those alone in one first."""
    spreads, processes = dict(known), _processes(prior)
    for most_unknown in [1] * len(processes) + [len(processes)] * 2:
        found: dict[str, float] = {}
        for form, targets, noise in _forms(linear):
            gains: dict[str, float] = {}
            for jet, factor in form.items():
                if (name := prior.source_of(jet)) in processes:
                    gains[name] = gains.get(name, 0.0) + _gain(prior, jet, factor)
            unknown = [name for name in gains if name not in spreads]
            size = _rms(targets) + sum(gain * spreads.get(name, 0.0) for name, gain in gains.items())
            size = max(size, 0.0 if isinstance(noise, str) else float(np.median(noise)))
            for name in unknown if len(unknown) <= most_unknown else ():
                if size / gains[name] > 1e-13 * abs(processes[name].level):
                    found[name] = max(found.get(name, 0.0), size / gains[name])
        spreads |= found
    return spreads


def _gain(prior: Prior, jet: Jet, factor: Array) -> float:
    """The size of factor * jet, for a function of size 1 that varies over a quarter of its box."""
    source = prior.sources[prior.source_of(jet)]
    lengths = np.ptp(source.box, axis=1) / 4 if isinstance(source, Process) else 1.0
    return _rms(factor) / float(np.prod(lengths ** np.array(prior.ansatz.terms[jet.name].orders(jet))))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
