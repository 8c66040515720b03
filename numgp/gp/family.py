"""The default priors of a regression, and the search for those that the evidence supports. docs/kernels.md states both."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.gp.function_model import FunctionModel, Sample
from numgp.gp.gaussian_model import default_kernels, margin
from numgp.gp.periods import Season
from numgp.gp.training import Mode
from numgp.kernels import Kernel, Linear, Logarithmic, Matern, Periodic, Product, SquaredExponential
from numgp.kernels.base import plain, stretches

_WINDOW = math.log(10)  # A member that is so much less likely than the best changes the band by a few percent.
_MOST_MEMBERS = 3
_CERTAIN = 2.0  # times the height that a line needs to be tried: chance then gives it once in 100,000
_CLEAR = 8.0  # a loss in log evidence that a change in another term seldom makes up
_TERM = 2.0  # the prior log odds against each further term, and against a logarithmic axis
_READINGS_EACH = 5  # for each hyperparameter of a member, or it is not tried
_DECADES = 2  # that an axis must span to be tried as a logarithmic one

Terms = tuple[Kernel, ...]
"""The terms of a sum: one or two scales, then seasons, then a trend."""


@dataclass(frozen=True, eq=False)
class Member:
    """A trained model, and its prior's `cost` in log odds."""

    model: FunctionModel
    mode: Mode
    cost: float = 0.0

    @cached_property
    def kernel(self) -> Kernel:
        return self.model.kernels_at(self.mode.theta)[0]

    @cached_property
    def score(self) -> float:
        """-log p(member | readings), up to a constant."""
        return self.mode.evidence_score(self.model.hyperprior) + self.cost

    @property
    def log_noise(self) -> Array:
        return self.mode.theta[self.model.kernel_parameters :]

    @property
    def terms(self) -> Terms:
        return (self.kernel.kernel if isinstance(self.kernel, Logarithmic) else self.kernel).terms

    def with_drift(self, trained: Member) -> Kernel:
        """The `trained` kernel averaged over the doubt in its periods, where no importance points stand for that.

        A wave whose frequency has the variance 1 / l² has the covariance cos(ω τ) exp(-τ² / (2 l²)). The blocks of a search
        share their errors in a period, so the doubt is that which one block leaves, and at most that of the periodogram.
        """
        sample, terms = self.model.sample.for_search, []
        blocks, widths = sum(len(level.rows) for level in sample.levels), np.ptp(self.model.table.sites.points, axis=0)
        if blocks == 1 or self.mode.information is None:
            return trained.kernel
        for term, part in stretches(trained.kernel.terms):
            is_period = np.array(term.roles) == "period"
            if is_period.any() and not any(getattr(factor, "wrap", None) for factor in term.factors):
                cycles = np.sqrt(self.mode.information.diagonal()[part][is_period].min() / blocks) / (2 * np.pi)
                lengths = np.maximum(cycles * np.exp(term.parameters[is_period].min()), widths / 2)
                term = term * SquaredExponential(lengthscale=plain(lengths), amplitude=1).fixed()
            terms.append(term)
        return reduce(operator.add, terms)

    def on(self, sample: Sample) -> Member:
        """The same member, trained on other rows."""
        model = replace(self.model, sample=sample)
        return replace(self, model=model, mode=model.train([self.mode.theta]))


@dataclass(frozen=True)
class Family:
    """The user's `kernel` alone, or else the default priors, with so many `derivatives` at least."""

    kernel: Kernel | None = None
    derivatives: int = 0
    periodic: Sequence[bool] = ()

    @property
    def is_fixed(self) -> bool:
        return self.kernel is not None and not self.kernel.roles

    @property
    def periods(self) -> list[float]:
        """Those that the user's kernel starts from."""
        kernel = self.kernel or SquaredExponential()
        return np.exp(kernel.parameters[np.array(kernel.roles) == "period"]).tolist() if kernel.roles else []

    def first(self, box: Array) -> Kernel:
        return (self.kernel or SquaredExponential()).periodic_on(box, self.periodic)


@dataclass(eq=False)
class Search:
    """From the smooth kernel, one term is changed, added or dropped at a time, for as long as that raises the evidence.

    `model_of` makes the model of a kernel, for `count` readings that are derivatives of this `order`, span the `extent`
    (d, 2) of the `box` and vary by `spread`. No member may be rough below the length `finest`.
    """

    family: Family
    model_of: Callable[[Kernel], FunctionModel]
    box: Array
    extent: Array
    spread: float
    count: int
    order: int
    seasons: Sequence[Season]
    finest: float

    def members(self) -> list[Member]:
        """Those that the readings do not rule out, the likeliest first.

        A move that has failed is made again only from the member that no other move improves, and not if it failed clearly.
        """
        self.first = self.model_of(self.family.first(self.box))
        self.found, self.losses, tried = [Member(self.first, self.first.train())], dict[Any, float](), set[Any]()
        losses = self.losses
        while self.family.kernel is None:
            best = self.found[0]
            tried.add((_form(best.terms), isinstance(best.kernel, Logarithmic)))
            again = set(losses)
            new = (each for each in self._moves(best) if each[0] not in again)
            for move, starts, scale in itertools.chain(
                new, (each for each in self._moves(best) if again and each[0] in again)
            ):
                form = _form(starts[0]), bool(scale), *[move] * (move in ("finer", "longer"))
                if form not in tried and losses.get(move, 0) < _CLEAR:
                    tried.add(form)
                    losses[move] = self._attempt(starts, scale) - best.score
                if self.found[0] is not best:
                    break
            else:
                break
        forms = {(_form(each.terms), type(each.kernel) is Logarithmic): each for each in reversed(self.found)}
        likely = [each for each in forms.values() if each.score <= self.found[0].score + _WINDOW]
        return [self._with_faint_seasons(each) for each in sorted(likely, key=lambda each: each.score)[:_MOST_MEMBERS]]

    def _with_faint_seasons(self, member: Member) -> Member:
        """With the seasons that the periodogram of all readings shows beyond doubt, but blocks of them are too small to."""
        model, kernel = member.model, member.model.kernels[0]
        if (
            self.family.kernel
            or any(self.family.periodic)
            or len(model.sample.levels) == 1
            or isinstance(kernel, Logarithmic)
        ):
            return member
        noise = np.median(model.table.noise_variance(member.log_noise)[model.table.given :])
        for season in _new(self.seasons, member.terms):
            if season.height > _CERTAIN and season.size**2 * model.sample.levels[0].rows.size < _CLEAR * noise:
                periodic = Periodic(period=season.period, lengthscale=1.2, amplitude=2 * season.size)
                kernel += (periodic * Matern(lengthscale=2 * np.ptp(self.extent), amplitude=1)).fixed()
        return replace(member, model=replace(model, kernels=(kernel,)))

    def _attempt(self, starts: Sequence[Terms], scale: Any) -> float:
        """Train a member from the best of some starts, unless it has no prospect, and return its score."""
        box, best = self.box, self.found[0]
        kernels: list[Kernel] = [reduce(operator.add, terms) for terms in starts]
        kernels = [Logarithmic(each, scale=scale) if scale else each for each in kernels]
        model = self.model_of(kernels[0].periodic_on(box, self.family.periodic))
        prior, sizes = model.hyperprior, [len(term.roles) for term in starts[0]]
        # The first factor of a product carries its size.
        pinned = np.cumsum(sizes)[[isinstance(term, Product) for term in starts[0]]] - 1
        if self.count < _READINGS_EACH * (len(prior) - len(pinned)) and len(prior) > len(self.first.hyperprior):
            return best.score
        bounds = prior.bounds.copy()
        bounds[pinned] = 0
        bounds[prior.roles == "rounding"] = np.maximum(
            bounds[prior.roles == "rounding"], math.log(self.finest + 1e-300)
        )
        model = replace(model, hyperprior=replace(prior, bounds=bounds))
        cost = _TERM * (len(sizes) - 1 + bool(scale)) + margin(len(box)) * any(isinstance(t, Matern) for t in starts[0])
        # Each hyperparameter that the best has and this lacks may give back its share of what they cost.
        least_cost = cost + (best.score - best.cost - best.mode.score) * min(len(prior) / len(best.mode.theta), 1) ** 2
        noises = [0.0] if model.table.leftover.all() else [0.0, -1.0]
        thetas = [np.append(each.parameters, best.log_noise + lower) for each in kernels for lower in noises]
        member = Member(model, model.train(thetas, best.score + _WINDOW - least_cost), cost)
        if not _has_twins(member.terms):
            self.found = sorted([*self.found, member], key=lambda each: each.score)
        return member.score

    def _moves(self, best: Member) -> Iterator[tuple[Any, list[Terms], Any]]:
        """Each neighbour of a member: the move that leads to it, its starts, and the scale of its logarithmic axes."""
        terms, scale = best.terms, best.kernel.scale if isinstance(best.kernel, Logarithmic) else None
        box = Logarithmic(best.kernel, scale=scale or 0).mapped(self.extent.T).T
        scales = tuple(term for term in terms if not isinstance(term, (Periodic, Product, Linear)))
        rest, is_open = terms[len(scales) :], not any(self.family.periodic)
        periods = [_period(term) for term in rest if not isinstance(term, Linear)]
        # What a move is worth depends on the parts that stand beside it, but hardly on their kinds.
        beside = len(scales), len(periods), bool(scale)

        for season in _new(self.seasons, terms) if is_open and not scale else ():
            yield (season, len(periods)), list(self._with_season(scales, rest, season)), scale
        if is_open and len(terms) == 1 and not scale and (other := self._logarithmic_scale()):
            spans = np.ptp(Logarithmic(best.kernel, scale=other).mapped(self.extent.T), axis=0)
            lengths = (plain(spans / 2**rung) for rung in range(1, 6))
            yield "axis", [(SquaredExponential(lengthscale=each, amplitude=self.spread),) for each in lengths], other
        for index, term in reversed(list(enumerate(scales))):
            for kind in self._other_kinds(term):
                starts = [(*terms[:index], each, *terms[index + 1 :]) for each in kind]
                yield (move := (index, _form(kind[:1]), beside)), starts, scale
                # Where the next rougher or smoother kind is worse by itself, so is the one after it.
                if self.losses.get(move, 0) > margin(len(box)) * all(type(each) is not Matern for each in scales):
                    break
        if len(scales) == 1:
            yield "finer", [(*scales, fine, *rest) for fine in self._finer(best, box)], scale
            longer = [self._like(SquaredExponential(), scales[0], factor, 1) for factor in (3, 12)]
            shorter = [_first_times(terms, *each) for each in [(1, 0.7), (0.4, 0.2)]]
            yield "longer", [(long, *others) for long in longer for others in shorter], scale
        # Conditions on the sides leave a trend nowhere to go.
        if is_open and not (isinstance(terms[-1], Linear) or self.order or self.first.table.given):
            line, factors = (
                Linear().scaled_to(box, self.spread),
                [(1, 1), (0.5, 0.3), (0.2, 0.05)][: 1 + 2 * len(scales)],
            )
            yield "trend", [(*_first_times(terms, *each), line) for each in factors], scale
            if scales:
                yield ("line", beside), [(*terms[1:], line)], scale
        for index, term in enumerate(terms):
            if isinstance(term, Product):
                yield ("steady", _form([term]), beside), [(*terms[:index], term.first, *terms[index + 1 :])], scale
            if len(terms) > 1:
                move = "drop", _form([term]), index, beside, type(terms[-1])
                yield move, [(*terms[:index], *terms[index + 1 :])], scale

    def _with_season(self, scales: Terms, rest: Terms, season: Season) -> Iterator[Terms]:
        """The finest scale may have stood in for the season, so it is tried longer and fainter too."""
        width = np.ptp(self.extent).item()
        periodic = Periodic(period=season.period, lengthscale=1.2, amplitude=1.5 * season.size)
        own = (periodic * Matern(lengthscale=2 * math.sqrt(season.period * width), amplitude=1), *rest)
        yield (*scales, *own)
        for length, amplitude in itertools.product(3.0 ** np.arange(6), (1, 0.2)) if scales else ():
            if length * scales[-1].lengthscale < 2 * width or length == 1:  # type: ignore[attr-defined]
                yield (*scales[:-1], *_first_times(scales[-1:], length, amplitude), *own)

    def _other_kinds(self, term: Any) -> Iterator[list[Kernel]]:
        """Starts for each other kind of scale. A rougher one that looks alike has a longer length scale."""
        smooth, matern = default_kernels(self.family.derivatives)
        rounding, rough = getattr(term, "rounding", None), Matern(nu=self.order + 0.5)
        length = np.exp(np.log(term.lengthscale).mean())
        # Of the squared exponential that is as steep.
        steep = (rounding / length) ** 0.5 if rounding and not self.order else 0.7 if isinstance(term, Matern) else 1.0
        if rounding or not isinstance(term, Matern):
            yield [self._like(matern, term, steep * factor, 1.2) for factor in (0.6, 1.3, 2.5, 6)]
        if not rounding:
            pairs = [(1.5, 0.7), (3, 0.3), (3, 0.03), (10, 0.2), (10, 0.01)]
            yield [
                self._like(replace(rough, rounding=inner * steep * length), term, steep * factor, 1.1)
                for factor, inner in pairs
            ]
        if isinstance(term, Matern):
            yield [self._like(smooth, term, steep * factor, 0.9) for factor in (0.25, 0.5, 1)]

    def _finer(self, best: Member, box: Array) -> Iterator[Kernel]:
        """Starts for a second scale that takes up a part of what passes for noise, or of the first scale."""
        table, matern = best.model.table, default_kernels(self.family.derivatives)[1]
        noise = math.sqrt(np.median(table.noise_variance(best.log_noise)[table.given :]))
        spacing, first = np.ptp(box, axis=1) * len(table.values) ** (-1 / len(box)), best.terms[0]
        for factor in (1.5, 5, 15):
            if factor < 2 or np.any(factor * spacing < first.lengthscale):  # type: ignore[attr-defined]
                size = max(0.7 * noise * (factor * spacing.min()) ** self.order, 1e-3 * self.spread)
                yield replace(matern, lengthscale=plain(factor * spacing), amplitude=size)  # type: ignore[call-arg]

    def _like(self, kind: Kernel, term: Any, length: float, amplitude: float) -> Kernel:
        """A kind of scale with multiples of a term's sizes. Those of a potential are kept in its derivatives."""
        sizes = plain(length * np.array(term.lengthscale)), amplitude * term.amplitude * length ** (self.order / 2)
        return kind._with(lengthscale=sizes[0], amplitude=sizes[1])

    def _logarithmic_scale(self) -> Any:
        """For axes on which the readings span decades and lie more evenly in their logarithm, half the least place."""
        table, scales = self.first.table, []
        for line in map(np.unique, table.sites.points[table.given :].T):
            positive = line[line > 0]
            spans = line[0] >= 0 and len(positive) > 3 and positive[-1] > 0.99 * 10**_DECADES * positive[0]
            scales.append(positive[0] / 2 if spans and _unevenness(np.log(positive)) < _unevenness(positive) else 0.0)
        return plain(scales) if any(scales) else None


def _has_twins(terms: Terms) -> bool:
    """Whether two scales of one kind have come so close that they are one."""
    first, second, *_ = (*terms, None)
    if _form(terms[:1]) != _form(terms[1:2]) or "period" in first.roles:
        return False
    return bool(np.abs(np.log(np.divide(first.lengthscale, second.lengthscale))).max() < math.log(2))


def _unevenness(line: Array) -> float:
    return float(np.mean(((line - line[0]) / np.ptp(line) - np.linspace(0, 1, len(line))) ** 2))


def _first_times(terms: Terms, length: float, amplitude: float) -> Terms:
    """With the first term's length scale and amplitude times these."""
    first = terms[0]
    factors = [{"lengthscale": length, "amplitude": amplitude}.get(role, 1.0) for role in first.roles]
    return (first.with_parameters(first.parameters + np.log(factors)), *terms[1:])


def _new(seasons: Sequence[Season], terms: Terms) -> list[Season]:
    periods = [_period(term) for term in terms if isinstance(term, (Periodic, Product))]
    return [season for season in seasons if all(abs(math.log(season.period / period)) > 0.05 for period in periods)]


def _period(season: Any) -> float:
    return (season.first if isinstance(season, Product) else season).period


def _form(terms: Sequence[Kernel]) -> tuple[Any, ...]:
    """What tells members apart, whatever their hyperparameters are."""
    return tuple(
        (type(term), getattr(term, "nu", round(3 * math.log(_period(term))) if "period" in term.roles else None))
        for term in terms
    )
