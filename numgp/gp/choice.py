"""The search among the default priors for those that the evidence supports."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from numgp.arrays import Array
from numgp.gp.family import Family, Member
from numgp.gp.function_model import FunctionModel
from numgp.gp.gaussian_model import default_kernels, margin
from numgp.gp.periods import Season
from numgp.kernels import Kernel, Linear, Logarithmic, Matern, Periodic, Product, SquaredExponential
from numgp.kernels.base import plain, rescaled, stretches

_WINDOW = math.log(10)  # A member that is so much less likely than the best changes the band by a few percent.
_MOST_MEMBERS = 3
_TERM = 2.0  # the prior log odds against each further term, and against a logarithmic axis
_CLEAR = 8.0  # a loss in log evidence that a change in another term seldom makes up
_CERTAIN = 2.0  # times the height that a line needs to be tried: chance then gives it once in 100,000
_READINGS_EACH = 5  # for each hyperparameter of a member, or it is not tried
_DECADES = 2  # that an axis must span to be tried as a logarithmic one
_SLOW = 60  # readings in a period, between which a season's peaks could pass for a fine scale that has yet to come
_SHARPEST = 0.08  # the least angle of a season: a peak that lasts a fortieth of it
_SHAPE = 1.2  # the angle with which a season starts: a sine, and a third as much of its next harmonic

Terms = tuple[Any, ...]
"""The kernels in a sum: up to two scales, then seasons, then a trend."""


class _Move(NamedTuple):
    """The `starts` of a neighbouring member, and the `scale` of its logarithmic axes. Moves of one `name` gain
    alike."""

    name: Any
    starts: Sequence[Terms]
    scale: Any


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
    _found: list[Member] = field(default_factory=list)
    _losses: dict[Any, float] = field(default_factory=dict)

    def members(self) -> list[Member]:
        """Those that the readings do not rule out, the likeliest first."""
        self._found, tried = [Member(self._first, self._first.train())], set[Any]()
        if self.family.kernel:
            return self._found
        while self._improve(self._found[0], tried):
            pass
        distinct = {(_form(each.terms), type(each.kernel)): each for each in reversed(self._found)}.values()
        likely = [each for each in self._found if each in distinct and each.score <= self._found[0].score + _WINDOW]
        return [self._with_faint_seasons(each) for each in likely[:_MOST_MEMBERS]]

    @cached_property
    def _first(self) -> FunctionModel:
        return self.model_of(self.family.first(self.box))

    def _improve(self, best: Member, tried: set[Any]) -> bool:
        """Whether some move does. One that has failed before comes last, and not at all if it failed clearly."""
        tried.add((_form(best.terms), isinstance(best.kernel, Logarithmic)))
        known = set(self._losses)
        for is_known in (False, True) if known else (False,):
            for name, starts, scale in (move for move in self._moves(best) if (move.name in known) == is_known):
                form = _form(starts[0]), bool(scale), *[name] * (name in ("finer", "longer"))
                if form not in tried and self._losses.get(name, 0) < _CLEAR:
                    tried.add(form)
                    self._losses[name] = self._attempt(starts, scale) - best.score
                if self._found[0] is not best:
                    return True
        return False

    def _attempt(self, starts: Sequence[Terms], scale: Any) -> float:
        """Train a member from the best of some starts, unless it has no prospect, and return its score."""
        best, terms, kernels = self._found[0], starts[0], [reduce(operator.add, each) for each in starts]
        kernels = [Logarithmic(each, scale=scale) if scale else each for each in kernels]
        model = self.model_of(kernels[0].periodic_on(self.box, self.family.periodic))
        prior, bounds = model.hyperprior, model.hyperprior.bounds.copy()
        # The first factor of a product carries its size.
        pinned = np.cumsum([len(term.roles) for term in terms])[[isinstance(term, Product) for term in terms]] - 1
        # A line alone denies all curvature, which a few readings cannot show.
        is_bolder = len(prior) > len(self._first.hyperprior) or isinstance(terms[0], Linear)
        if is_bolder and self.count < _READINGS_EACH * (len(prior) - len(pinned)):
            return best.score
        bounds[pinned], is_rounding = 0, prior.roles == "rounding"
        bounds[is_rounding] = np.maximum(bounds[is_rounding], math.log(self.finest + 1e-300))
        angles = [part.start for term, part in stretches(terms) if _periods([term])]
        bounds[angles, 0] = np.maximum(bounds[angles, 0], math.log(_SHARPEST))
        model = replace(model, hyperprior=replace(prior, bounds=bounds))

        is_rough = any(isinstance(term, Matern) for term in terms)
        cost = _TERM * (len(terms) - 1 + bool(scale)) + margin(len(self.box)) * is_rough
        # Each hyperparameter that the best has and this lacks may give back its share of what they cost.
        narrowing = (best.score - best.cost - best.mode.score) * min(len(prior) / len(best.mode.theta), 1) ** 2
        quieter = [0.0] if model.table.leftover.all() else [0.0, 1.0]
        thetas = [np.append(each.parameters, best.log_noise - less) for each in kernels for less in quieter]
        member = Member(model, model.train(thetas, best.score + _WINDOW - cost - narrowing), cost)
        if not _has_twins(member.terms):
            self._found = sorted([*self._found, member], key=lambda each: each.score)
        return member.score

    def _moves(self, best: Member) -> Iterator[_Move]:
        """Those that tend to gain most come first."""
        terms, scale = best.terms, best.kernel.scale if isinstance(best.kernel, Logarithmic) else None
        box = Logarithmic(best.kernel, scale=scale or 0).mapped(self.extent.T).T
        scales = tuple(term for term in terms if not isinstance(term.factors[0], (Periodic, Linear)))
        rest, is_open = terms[len(scales) :], not any(self.family.periodic)
        # What a move is worth depends on the parts that stand beside it, but hardly on their kinds.
        beside = len(scales), len(_periods(terms)), bool(scale)

        def with_seasons(is_slow: bool) -> Iterator[_Move]:
            for season in _new(self.seasons, terms) if is_open and not scale else ():
                if (season.period * self.count > _SLOW * np.ptp(box)) == is_slow:
                    yield _Move((season, beside[1]), list(self._with_season(scales, rest, season)), scale)

        yield from with_seasons(is_slow=False)
        if is_open and len(terms) == 1 and not scale and (other := self._logarithmic_scale):
            spans = np.ptp(Logarithmic(best.kernel, scale=other).mapped(self.extent.T), axis=0)
            lengths = (plain(spans / 2**rung) for rung in range(1, 6))
            yield _Move(
                "axis", [(SquaredExponential(lengthscale=each, amplitude=self.spread),) for each in lengths], other
            )
        for index, term in reversed(list(enumerate(scales))):
            for kinds in self._rougher_and_smoother(term):
                for kind in kinds:
                    name, starts = (index, _form([kind]), beside), self._like(kind, term)
                    yield _Move(name, [(*terms[:index], each, *terms[index + 1 :]) for each in starts], scale)
                    # Where the next kind is worse by itself, so is the one after it.
                    if self._losses.get(name, 0) > margin(len(box)) * all(type(each) is not Matern for each in scales):
                        break
        if len(scales) == 1:
            yield _Move("finer", [(*scales, fine, *rest) for fine in self._finer(best, box)], scale)
        yield from with_seasons(is_slow=True)
        if len(scales) == 1:
            longer = [self._sized(SquaredExponential(), scales[0], factor, 1) for factor in (3, 12)]
            shorter = [_first_times(terms, *each) for each in [(1, 0.7), (0.4, 0.2)]]
            yield _Move("longer", [(long, *others) for long in longer for others in shorter], scale)
        # Conditions on the sides leave a trend nowhere to go.
        if is_open and not (isinstance(terms[-1], Linear) or self.order or self._first.table.given):
            line, factors = Linear().scaled_to(box, self.spread), [(1, 1), (0.5, 0.3), (0.2, 0.05)]
            yield _Move(
                "trend", [(*_first_times(terms, *each), line) for each in factors[: 1 + 2 * len(scales)]], scale
            )
            if scales:
                yield _Move(("line", beside), [(*terms[1:], line)], scale)
        for index, term in enumerate(terms):
            before, after = terms[:index], terms[index + 1 :]
            if isinstance(term, Product):
                yield _Move(("steady", _form([term]), beside), [(*before, term.first, *after)], scale)
            if before or after:
                yield _Move(("drop", _form([term]), index, beside, type(terms[-1])), [(*before, *after)], scale)

    def _with_season(self, scales: Terms, rest: Terms, season: Season) -> Iterator[Terms]:
        """A scale may have stood in for the season, so it is tried longer and fainter too."""
        width = np.ptp(self.extent).item()
        periodic = Periodic(period=season.period, lengthscale=_SHAPE, amplitude=1.5 * season.size)
        own = (periodic * Matern(lengthscale=2 * math.sqrt(season.period * width), amplitude=1), *rest)
        yield (*scales, *own)
        if scales:
            index = int(np.argmin([abs(math.log(6 * each.lengthscale / season.period)) for each in scales]))
            for length, amplitude in itertools.product(3.0 ** np.arange(6), (1, 0.2)):
                if length * scales[index].lengthscale < 2 * width or length == 1:
                    yield (*scales[:index], *_first_times(scales[index:], length, amplitude), *own)

    def _with_faint_seasons(self, member: Member) -> Member:
        """With those that the periodogram of all readings shows beyond doubt, but that blocks are too small to show."""
        model, kernel, levels = member.model, member.model.kernels[0], member.model.sample.levels
        if any(self.family.periodic) or len(levels) == 1 or isinstance(kernel, Logarithmic):
            return member
        noise = np.median(model.table.noise_variance(member.log_noise)[model.table.given :])
        for season in _new(self.seasons, member.terms):
            if season.height > _CERTAIN and season.size**2 * levels[0].rows.size < _CLEAR * noise:
                periodic = Periodic(period=season.period, lengthscale=_SHAPE, amplitude=2 * season.size)
                kernel += (periodic * Matern(lengthscale=2 * np.ptp(self.extent), amplitude=1)).fixed()
        return replace(member, model=replace(model, kernels=(kernel,)))

    def _rougher_and_smoother(self, term: Kernel) -> tuple[list[Kernel], list[Kernel]]:
        """The other kinds of scale in each direction, nearest first."""
        kinds = [
            *default_kernels(self.family.derivatives),
            *(Matern(nu=self.order + nu, rounding=1) for nu in (1.5, 0.5)),
        ]
        place = [_form([kind]) for kind in kinds].index(_form([term]))
        return kinds[place + 1 :], kinds[:place][::-1]

    def _like(self, kind: Any, term: Any) -> list[Kernel]:
        """Starts for another kind of scale. A rougher one that looks alike has a longer length scale."""
        length, rounding = np.exp(np.log(term.lengthscale).mean()), getattr(term, "rounding", None)
        # Of the squared exponential that is as steep.
        steep = (
            1.0 if not isinstance(term, Matern) else 0.65 if term.nu > self.order + 1 else (rounding / length) ** 0.5
        )
        if not isinstance(kind, Matern):
            return [self._sized(kind, term, steep * factor, 0.9) for factor in (0.4, 0.7, 1.2)]
        if kind.nu > self.order + 1:
            kind = replace(kind, rounding=kind.rounding and 0.03 * steep * length)
            return [self._sized(kind, term, steep * factor, 1.2) for factor in (0.7, 1.5, 2.5, 6)]
        pairs = [(1.5, 0.7), (3, 0.3), (3, 0.03), (10, 0.2), (10, 0.01)]
        return [
            self._sized(replace(kind, rounding=inner * steep * length), term, steep * by, 1.1) for by, inner in pairs
        ]

    def _sized(self, kind: Any, term: Any, length: float, amplitude: float) -> Kernel:
        """A kind of scale with multiples of a term's sizes. Those of a potential are about kept in its derivatives."""
        lengths, size = plain(length * np.array(term.lengthscale)), amplitude * term.amplitude
        return replace(kind, lengthscale=lengths, amplitude=size * length ** (self.order / 2))

    def _finer(self, best: Member, box: Array) -> Iterator[Kernel]:
        """Starts for a second scale that takes up a part of what passes for noise, or of the first scale."""
        table, terms = best.model.table, best.terms
        matern: Any = default_kernels(self.family.derivatives)[1]
        noise = math.sqrt(np.median(table.noise_variance(best.log_noise)[table.given :]))
        spacing = np.ptp(box, axis=1) * len(table.values) ** (-1 / len(box))
        for factor in (1.5, 5, 15):
            if factor < 2 or np.any(factor * spacing < getattr(terms[0], "lengthscale", 0)):
                size = max(0.7 * noise * (factor * spacing.min()) ** self.order, 1e-3 * self.spread)
                yield replace(matern, lengthscale=plain(factor * spacing), amplitude=size)

    @cached_property
    def _logarithmic_scale(self) -> Any:
        """For axes on which the readings span decades and lie more evenly in their logarithm, half the least place."""
        table, scales = self._first.table, []
        for line in map(np.unique, table.sites.points[table.given :].T):
            positive = line[line > 0]
            spans = line[0] >= 0 and len(positive) > 3 and positive[-1] > 0.99 * 10**_DECADES * positive[0]
            scales.append(positive[0] / 2 if spans and _unevenness(np.log(positive)) < _unevenness(positive) else 0.0)
        return plain(scales) if any(scales) else None


def _unevenness(line: Array) -> float:
    return float(np.mean(((line - line[0]) / np.ptp(line) - np.linspace(0, 1, len(line))) ** 2))


def _has_twins(terms: Terms) -> bool:
    """Whether two scales of one kind have come so close that they are one."""
    if _form(terms[:1]) != _form(terms[1:2]) or _periods(terms[:1]):
        return False
    return bool(np.abs(np.log(np.divide(terms[0].lengthscale, terms[1].lengthscale))).max() < math.log(2))


def _first_times(terms: Terms, length: float, amplitude: float) -> Terms:
    """With the first term's length scale and amplitude times these."""
    return (rescaled(terms[0], length, amplitude), *terms[1:])


def _periods(terms: Sequence[Kernel]) -> list[float]:
    return [first.period for term in terms if isinstance(first := term.factors[0], Periodic)]


def _new(seasons: Sequence[Season], terms: Terms) -> list[Season]:
    return [each for each in seasons if all(abs(math.log(each.period / period)) > 0.05 for period in _periods(terms))]


def _form(terms: Sequence[Kernel]) -> tuple[Any, ...]:
    """What tells members apart, whatever their hyperparameters are."""
    return tuple(
        (
            type(term),
            getattr(term, "nu", None),
            len(set(term.roles)),
            *(round(3 * math.log(p)) for p in _periods([term])),
        )
        for term in terms
    )
