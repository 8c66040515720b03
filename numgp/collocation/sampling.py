"""Hamiltonian Monte Carlo on the uncertain scalars and the learned noises, with the fields integrated out.

An exact likelihood costs a whole fit. So the chains run on an emulator, which is checked against exact values at their
own draws and given those as further nodes until it agrees.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from numgp.arrays import Array, split_by
from numgp.collocation.conditions import CollocationModel, LearnedNoise, State
from numgp.collocation.emulator import Emulator, interpolation
from numgp.collocation.hyperparameters import Setting
from numgp.collocation.learning import Difference, Estimate
from numgp.collocation.refinement import Outcome
from numgp.collocation.statement import Statement
from numgp.errors import InputError, SolverError
from numgp.gp.training import whiten
from numgp.inference.chains import chain_diagnostics, chain_summary
from numgp.inference.hmc import Chains, sample_hmc
from numgp.posterior.distribution import standard_normal
from numgp.posterior.fitted import Fitted, unit_rows
from numgp.posterior.scalars import KernelExpansion, SampledScalars
from numgp.problem.priors import Uncertain

MAX_SCALARS = 12  # The emulator's first nodes, each a whole fit, grow with the square of their number.
_ROUNDS = 16
_AGREEMENT = 0.15  # the standard deviation of the emulator's error at outlying places, in log probability
_STEPS = 8


@dataclass(frozen=True, eq=False)
class Node:
    """The fit at x = (scores, log noises). Its log likelihood is -|residuals|² / 2 - rest."""

    x: Array
    fitted: Fitted
    residuals: Array
    rest: float

    @property
    def score(self) -> float:
        return float(self.residuals @ self.residuals / 2 + self.rest)


@dataclass(frozen=True, eq=False)
class ScalarDensity:
    """The posterior of x at the estimate's kernels. `noises` marks the hyperparameters that x holds."""

    model: CollocationModel
    estimate: Estimate
    noises: Array

    @property
    def mode(self) -> Array:
        return np.append(self.estimate.scores, self.estimate.theta[self.noises])

    def node(self, x: Array, state: State) -> Node:
        """The exact values at x, by Gauss–Newton steps from a state until the likelihood stands still."""
        model, theta = self.model, self.estimate.theta.copy()
        scores, theta[self.noises] = np.split(x, [len(model.scalars)])
        setting, previous = Setting(self.estimate.space, theta, scores), np.inf
        for _ in range(_STEPS):
            linear = model.linearise(setting.prior, scores, state)
            conditioning = linear.factorise(setting)
            lower, white = conditioning.lower, whiten(conditioning.lower, linear.targets)
            fitted = Fitted(setting.prior, linear.rows, conditioning.noise_variance, conditioning.weights)
            residuals = white if model.overdetermined else white[linear.given :]
            node = Node(x, fitted, residuals, np.log(lower.diagonal()[linear.given :]).sum())
            if model.is_linear or abs(node.score - previous) < _AGREEMENT / 3:
                break
            state, previous = model.state(fitted), node.score
        return node

    def emulator(self, nodes: Sequence[Node]) -> Emulator:
        bounded = [prior.is_bounded for prior in self.model.scalars.values()]
        bounded += [False] * self.noises.sum()
        between = interpolation(np.array([node.x for node in nodes]), self.mode, np.array(bounded))
        # Only the norm of the residuals counts, so they are turned into as few as there are nodes.
        residuals = np.linalg.qr(np.array([node.residuals for node in nodes]).T)[1].T
        rest = np.array([node.rest - nodes[0].rest for node in nodes])
        noise_prior = self.estimate.space.hyperprior.select(self.noises)
        return Emulator(between, between.inverse @ residuals, between.inverse @ rest, noise_prior)


def check_scalars(statement: Statement) -> None:
    count = sum(isinstance(value, Uncertain) for value in statement.params.values())
    if not 0 < count <= MAX_SCALARS:
        raise InputError(
            f"inference='hmc' needs 1 to {MAX_SCALARS} parameters that are given as distributions, but got {count}. "
            "Use 'laplace'."
        )


def with_chains(outcome: Outcome, seed: int, executor: Executor | None) -> Outcome:
    """The outcome with chains, and with draws from them in place of Laplace's approximation."""
    model, estimate, space = outcome.model, outcome.estimate, outcome.estimate.space
    if not (model.has_readings or model.overdetermined):
        raise InputError("inference='hmc' needs readings, but got none. Use 'laplace'.")
    is_noise = space.hyperprior.roles == "noise"
    # A noise at its floor stands for exact readings.
    target = ScalarDensity(model, estimate, is_noise & (estimate.theta > space.hyperprior.bounds[:, 0] + 2))
    learned = [site for site in model.sites if isinstance(site.noise, LearnedNoise)]
    names = np.array(space.noises)[target.noises[is_noise]]
    counts = [sum(site.count for site in learned if site.noise.name == name) for name in names]
    root = block_diag(estimate.root, np.diag((2.0 * np.array(counts)) ** -0.5))
    rng = np.random.default_rng(seed)
    chains, nodes, error = _chains(target, root, rng, executor)

    scores = chains.draws[..., : len(model.scalars)]
    by_name = {name: prior.value(scores[..., index]) for index, (name, prior) in enumerate(model.scalars.items())}
    notes = {
        "inference": chain_summary(chains),
        "likelihood": f"interpolated between {len(nodes)} fits, to {error:.2g} in its logarithm",
    }
    draws = _draws(target, nodes, np.concatenate(chains.draws), np.concatenate(scores), outcome.errors)
    diagnostics = chain_diagnostics(chains, by_name)
    return replace(outcome, notes=outcome.notes | notes, chains=by_name, diagnostics=diagnostics, draws=draws)


def _chains(
    target: ScalarDensity, root: Array, rng: np.random.Generator, executor: Executor | None
) -> tuple[Chains, list[Node], float]:
    """Chains on an emulator that has passed its check; all nodes; and the error that the check found.

    Short chains show where to check, until the emulator passes once.
    """
    mode, dim, state = target.mode, len(root), target.model.state(target.estimate.fitted)
    cloud = standard_normal(512, dim, None) @ root.T + mode
    first = _farthest(cloud, mode[None], root, (dim + 1) * (dim + 2) // 2 + 2 * dim)
    nodes, gradients, error = [target.node(x, state) for x in (mode, *first)], 0, np.inf
    for _ in range(_ROUNDS):
        emulator, chains = target.emulator(nodes), None
        if error < _AGREEMENT:
            chains = sample_hmc(
                emulator, mode, root @ root.T, rng=rng, draws=200, min_ess=500, max_gradients=30_000, executor=executor
            )
            places, cost = np.concatenate(chains.draws), chains.gradients
        else:
            places, cost = _explore(emulator, mode, root, rng)
        gradients += cost
        known = np.array([node.x for node in nodes])
        checks = [target.node(x, state) for x in _farthest(rng.permutation(places)[:200], known, root, 2 + 2 * dim)]
        error = float(np.std([node.score + emulator.log_likelihood(node.x) for node in [nodes[0], *checks]]))
        nodes += checks
        if chains and error < 2 * _AGREEMENT:
            return replace(chains, gradients=gradients), nodes, error
    raise SolverError(
        f"The likelihood is too irregular for HMC: interpolated between {len(nodes)} fits, its logarithm is still off "
        f"by {error:.2g} (expected at most {2 * _AGREEMENT}). Narrow the priors, or use inference='laplace'."
    )


def _explore(emulator: Emulator, mode: Array, root: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """The plausible places that short chains pass, mixed or not, and the gradients that this took."""
    visits = []

    def watched(x: Array) -> tuple[float, Array]:
        value, gradient = emulator(x)
        visits.append((value, *x))
        return value, gradient

    with suppress(SolverError):
        sample_hmc(watched, mode, root @ root.T, rng=rng, draws=20, warmup=20, max_gradients=0)
    table = np.array(visits)
    return table[table[:, 0] > table[0, 0] - 6 - len(mode), 1:], len(visits)


def _farthest(candidates: Array, known: Array, root: Array, count: int) -> Array:
    """The candidates that lie farthest from the known points and from each other, in the metric of root root^T."""
    white, chosen = np.linalg.solve(root, candidates.T).T, []
    gaps = cdist(white, np.linalg.solve(root, known.T).T).min(axis=1)
    for _ in range(count):
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, np.linalg.norm(white - white[chosen[-1]], axis=1))
    return candidates[chosen]


def _draws(
    target: ScalarDensity, nodes: Sequence[Node], points: Array, scores: Array, errors: Sequence[Difference]
) -> SampledScalars:
    """Each draw's mean of the latent functions, interpolated between the nodes, as a shift from the mode's. Each draw
    has its own size of the errors."""
    between, sizes = target.emulator(nodes).interpolation, standard_normal(len(points), len(errors), None)
    scores = scores + sizes @ np.reshape([each.scores for each in errors], (-1, scores.shape[1]))
    values = np.column_stack([prior.value(z) for prior, z in zip(target.model.scalars.values(), scores.T, strict=True)])
    central, rows, weights = nodes[0].fitted, [], []
    for latent, places in target.model.latent:
        if random := [jet for jet in latent if central.prior.is_random(jet)]:
            rows.append(unit_rows(random, places))
            block = np.zeros((len(random), rows[-1].count, len(nodes)))
            for column, fitted in enumerate(node.fitted for node in nodes):
                parts = split_by(fitted.weights, [len(each) for each in fitted.rows])
                for each, part in zip(fitted.rows, parts, strict=True):
                    if each.places is places:
                        for form, weight in zip(each.forms, part.reshape(-1, each.count), strict=True):
                            block[:, :, column] += [form.get(jet, 0.0) * weight for jet in random]
            weights.append(np.concatenate(block - block[:, :, :1]))
    # In order, so that stratified normal numbers give stratified draws.
    order = np.argsort(values[:, 0])
    shares = np.vstack([between.shares(part) for part in np.array_split(points[order], 1 + len(points) // 1000)])
    return SampledScalars(
        tuple(target.model.scalars),
        values[order],
        KernelExpansion(central.prior, tuple(rows), np.vstack(weights)),
        np.hstack([shares, sizes[order]]),
        tuple(each.secant for each in errors),
    )
