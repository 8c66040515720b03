"""Wild readings: the mixture likelihood of every noisy `Data`, and the search for the likeliest set of them.

A reading is sound, the truth plus Gaussian noise, or with probability ε wild: Cauchy about the median of its set, with
the set's spread, whatever the truth. ε is 0 with probability 0.9 and else Beta(1, 9), and is integrated out. Exact
readings are never wild. Nor are those that a local feature of the signal may explain, such as a layer, a narrow peak or
a shower: a model is smooth and stationary for want of better knowledge, which is no reason to lose data.

The posterior is reported given the likeliest set of wild readings. They say nothing of the truth, so it is the Gaussian
posterior of the others, and for clean data that of all. A model therefore only has to leave readings out:

    def fit(wild):  # one mask for each set; scales and hyperpriors too are read from the other readings
        model = ...
        return model, [Forecast.of_posterior(values - mean, variance, noise_std**2, mask), ...]

    model, wild = without_outliers([Suspects(values, points, noise_std), ...], fit)

`fit` is called once if nothing stands out. A model that is dear to train can start from `Suspects.glaring`, which
needs no model, and let `fit` solve only its linearisation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import betaln

from numgp.arrays import Array

Model = TypeVar("Model")

_CLEAN = 0.9  # the prior probability that a set holds no wild reading
_SOUND_TO_WILD = 9  # the prior odds within a set that may hold some
_FEWEST = 5  # readings: among fewer, no majority says what is normal
_NEIGHBOURS = 16  # They give a local scale to a fifth.
_WINDOW = 11  # readings, whose median withstands five wild ones in a row
_GLARING = 8.0  # median deviations, or 5.4 standard ones
_FIELD_TAILS = 4  # degrees of freedom of a field's own error, as in the hyperprior: a kernel is only roughly right
_WITNESSES = 3  # Two wild readings often meet by chance.
_STRAY = 3.0  # standard deviations: chance puts one neighbour in 700 so far to a given side
_ALIKE = 10.0  # the ratio within which two readings stray by about as much
_STEEPEST = 100.0  # the fall from a peak to its flank. Any chance stray would else speak for a logger's code.
_FLANK = 2.5  # the least that a flank then falls again: by 4 if it is an inverse square, and others by more
_FEW = 12  # readings for each axis: of so few, a peak a tenth as wide as the record meets only one
_ONE_SIDED = 5  # showers to each spike on the other side: chance does as much in a quarter of small sets, or fewer
_ROUNDS = 3  # of finding suspects. Each unmasks those that the last ones hid.
_SPARSE = 2e-3  # the share of the readings at which one in thirty has another among its neighbours
_SUSPECT = 2.0  # standard deviations, at which a reading has half its weight in a local polynomial
_HUGE = 1e100  # A logger may write the largest float, whose square overflows.
_QUARTILE = 0.6745  # of the standard normal


@dataclass(frozen=True, eq=False)
class Forecast:
    """Each reading (n,) less its prediction from the other sound ones, and the variances of prediction and noise."""

    residual: Array
    variance: Array
    noise_variance: Array

    @classmethod
    def of_posterior(cls, residual: Array, variance: Array, noise_variance: Array | float, wild: Array) -> Forecast:
        """From the posterior given the readings that are not `wild`: all less its mean, and its variance at them."""
        noise_variance = np.broadcast_to(noise_variance, residual.shape)
        leverage = np.divide(variance, noise_variance, out=np.zeros(len(wild)), where=~wild & (noise_variance > 0))
        # Where a reading alone decides the posterior, rounding hides what the others say.
        rest = np.maximum(1 - leverage, 1e-6)
        return cls(np.clip(residual, -_HUGE, _HUGE) / rest, np.maximum(variance, 0) / rest, noise_variance)

    def times(self, factor: Array | float) -> Forecast:
        """Of the readings times a factor."""
        return Forecast(factor * self.residual, factor**2 * self.variance, factor**2 * self.noise_variance)

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self.variance + self.noise_variance) + 1e-150

    @cached_property
    def scores(self) -> Array:
        """The size of the residuals, in standard deviations. It is capped so that squares stay finite."""
        return np.minimum(np.abs(self.residual), _HUGE * np.minimum(1e50 * self.std, 1)) / self.std


@dataclass(frozen=True, eq=False)
class Suspects:
    """One set of readings: `values` (n,) at `points` (n, d), with the noise (n,) if that is given."""

    values: Array
    points: Array
    noise_std: Array | None

    def __post_init__(self) -> None:
        vars(self)["values"] = np.clip(self.values, -_HUGE, _HUGE)

    @cached_property
    def glaring(self) -> Array:
        """Which readings stand out from their neighbours, unsupported. It takes no model, and may hold sound ones."""
        lone = self._hampel[0]
        if not self._eligible.any():
            return lone
        # Unlike a trained kernel, a local polynomial cannot turn rough to explain a wild reading.
        weights, near = 1.0 * ~lone, self.values[self._neighbours[:, : _WINDOW - 1]]
        # Even without noise, it misses a few hundredths of what the neighbours differ by.
        floor = np.maximum(self._noise, 0.02 * _middle(np.abs(near - self.values[:, None]))) + 1e-150
        for _ in range(_ROUNDS):
            residual, sizes = self._off_polynomial(np.where(lone, 0.0, self.values - _middle(self.values)), weights)
            scores = np.where(lone, 0.0, sizes) / np.maximum(self._scale(sizes), floor)
            if scores.max() < _SUSPECT:
                return lone
            weights = ~lone / (1 + np.minimum(scores / _SUSPECT, 1e3) ** 4)
        return lone | self._unbacked(residual, scores > self._usual + 1)

    def doubtful(self, forecast: Forecast, wild: Array) -> Array:
        """Further readings that are worth leaving out for a trial: about the worst of each neighbourhood, and the
        flanks of those that are out. A model bends to a flank that it holds, and so hides how far that strays."""
        scores = np.where(wild | ~self._is_noisy, 0.0, forecast.scores)
        flanks = self._flanks(forecast.residual, wild) & (scores > _SUSPECT)
        if scores.max(initial=0) < self._usual:
            return flanks
        is_worst = scores >= 0.8 * scores[self._neighbours[:, : self._adjacent]].max(axis=1)
        stands_out = scores > self._usual * np.maximum(1.2 * self._scale(scores), 1)
        return flanks | self._unbacked(forecast.residual, is_worst & stands_out)

    def likeliest(self, forecast: Forecast, wild: Array) -> Array:
        """The likeliest set of wild readings among those that were left out."""
        if not wild.any():
            return wild
        rows = np.flatnonzero(wild & ~self._features(forecast, wild))
        gains = self._log_wild(forecast, wild)[rows] - self._log_sound(forecast, wild, rows)
        # A logger repeats its code at will, but a sound reading repeats a value only as often as the others do.
        gains -= self._is_repeated[rows] * np.log(np.mean(np.append(self._is_repeated[~wild], True)))
        order, count = np.argsort(-gains), int(np.count_nonzero(self._is_noisy))
        totals = np.append(0, np.cumsum(gains[order])) + _log_prior(np.arange(len(rows) + 1), count)
        return np.isin(np.arange(len(wild)), rows[order[: np.argmax(totals)]])

    def _flanks(self, residual: Array, wild: Array) -> Array:
        """Which readings touch a wild one, and lie to its side by enough to speak for it."""
        flanks, rows = np.zeros(len(wild), bool), np.flatnonzero(wild)
        if len(rows):
            around, own = self._neighbours[rows], residual[rows, None]
            flanks[around[self._touch(rows) & (_STEEPEST * np.sign(own) * residual[around] > np.abs(own))]] = True
        return flanks

    def _log_wild(self, forecast: Forecast, wild: Array) -> Array:
        centre = np.median(self.values)
        spread = max(self.values[~wild].std(), np.median(forecast.std), float(np.median(self._noise)))
        return np.log(spread / np.pi) - 2 * np.log(np.hypot(spread, self.values - centre))

    def _log_sound(self, forecast: Forecast, wild: Array, rows: Array) -> Array:
        """The density of a sound reading given the others. Student's stands for the average over hyperparameters.

        Where the model misses the sound neighbours too, as at a step or where the noise is larger, its scale is theirs.
        """
        around = self._neighbours[rows]
        sound = ~wild[around]
        means = np.cumsum(sound * forecast.scores[around] ** 2, axis=1) / np.maximum(np.cumsum(sound, axis=1), 1)
        excess = means - 2 * np.sqrt(2 / np.arange(1, around.shape[1] + 1))  # over what chance adds to a mean square
        scale = np.sqrt(excess[:, min(2 * self._adjacent, around.shape[1]) - 1 :].max(axis=1, initial=1.0))
        # A model that cannot follow the signal may miss the neighbours by more than they differ.
        differ = np.ptp(np.where(sound, self.values[around], _middle(self.values[~wild])), axis=1)
        std = np.clip(differ, forecast.std[rows], scale * forecast.std[rows])
        std = np.maximum(std, np.broadcast_to(self._noise, wild.shape)[rows])
        share = forecast.variance[rows] / forecast.std[rows] ** 2
        tails = 1 / (share**2 / _FIELD_TAILS + (1 - share) ** 2 / np.count_nonzero(~wild))  # by Satterthwaite's rule
        misfit = (tails + 1) / 2 * np.log1p((forecast.scores[rows] * forecast.std[rows] / std) ** 2 / tails)
        return -misfit - np.log(std * np.sqrt(tails)) - betaln(0.5, tails / 2)

    @cached_property
    def _is_noisy(self) -> Array:
        noisy = np.ones(len(self.values), bool) if self.noise_std is None else self.noise_std > 0
        return noisy & (len(noisy) >= _FEWEST)

    @cached_property
    def _eligible(self) -> Array:
        return self._is_noisy & ~self._hampel[1]

    @cached_property
    def _noise(self) -> Array | float:
        """The least noise to reckon with. Counts, rounded readings and showers may be mostly equal, and so show none;
        but it is no surprise if one moves by the step that the others take."""
        if self.noise_std is not None:
            return self.noise_std
        distinct, _, counts = self._distinct
        if len(self.values) - counts.max() < _WITNESSES:
            return 0.0
        if 2 * counts.max() > len(self.values):
            # The root mean square of exponential steps is twice their median.
            return 2 * float(np.sort(np.abs(distinct - distinct[counts.argmax()]))[len(distinct) // 2])
        return float(np.diff(distinct).min()) if 2 * len(distinct) <= len(self.values) else 0.0

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """The distinct values, which of them each reading has, and how often each occurs."""
        return np.unique(self.values, return_inverse=True, return_counts=True)

    @cached_property
    def _is_repeated(self) -> Array:
        _, which, counts = self._distinct
        return counts[which] > 1

    @property
    def _usual(self) -> float:
        """The largest of so many Gaussian scores is seldom above this."""
        return math.sqrt(2 * math.log(len(self.values) + 1)) + 0.4

    @cached_property
    def _places(self) -> Array:
        """The points, without the axes along which they do not vary."""
        varies = np.ptp(self.points, axis=0) > 0
        return self.points[:, varies if varies.any() else [0]]

    @cached_property
    def _ranks(self) -> Array:
        """The places by their order along each axis, in a unit box: neighbours then lie on all sides of a reading."""
        ranks = np.column_stack([np.unique(line, return_inverse=True)[1] for line in self._places.T])
        return ranks / (ranks.max(axis=0) + 1)

    @property
    def _adjacent(self) -> int:
        """About how many neighbours touch a reading."""
        return 2 * self._places.shape[1]

    @cached_property
    def _neighbours(self) -> Array:
        """The nearest other readings (n, k), nearest first."""
        count = len(self.points)
        nearest = KDTree(self._ranks).query(self._ranks, k=min(_NEIGHBOURS + 1, count))[1]
        # Among readings at one place, the first need not be the reading itself.
        return np.where(nearest == np.arange(count)[:, None], nearest[:, :1], nearest)[:, 1:]

    @cached_property
    def _hampel(self) -> tuple[Array, Array]:
        """Of the readings that stand out, by Hampel's filter: the lone ones, and those that support each other."""
        values, none = self.values, np.zeros(len(self.values), bool)
        if not self._is_noisy.any():
            return none, none
        floor = _QUARTILE * self._noise
        window = np.column_stack([values, values[self._neighbours[:, : _WINDOW - 1]]])
        centres = _middle(window)
        deviations = _middle(np.abs(window - centres[:, None]))
        residual = values - centres
        stands_out = np.abs(residual) > _GLARING * np.maximum(np.maximum(deviations, _middle(deviations)), floor)
        # A logger may be stuck for longer than the window.
        distinct, which, counts = self._distinct
        far = values - _middle(distinct)
        is_stuck = self._is_repeated & (np.abs(far) > _GLARING * _middle(np.abs(distinct - _middle(distinct))))
        is_stuck &= (2 * counts[which] < len(values)) & (len(distinct) >= _FEWEST)
        if not (stands_out := (stands_out | is_stuck) & self._is_noisy).any():
            return none, none
        residual = np.where(is_stuck, far, residual)
        supported = self._supported(residual, stands_out | (np.abs(residual) > _GLARING / 2 * deviations))
        return stands_out & ~supported, supported

    def _scale(self, sizes: Array) -> Array:
        """The standard deviation that most residuals of these sizes show, about each reading or else in all."""
        return np.maximum(_middle(sizes[self._neighbours]), _middle(sizes)) / _QUARTILE

    @cached_property
    def _monomials(self) -> Array:
        """(n, k, terms) at the neighbours of each reading, about it: quadratic on a line or a plane, else linear."""
        axes = self._places.shape[1]
        offsets = self._places[self._neighbours[:, : _WINDOW - 1 if axes == 1 else None]] - self._places[:, None]
        offsets /= np.abs(offsets).max(axis=1, keepdims=True) + 1e-300
        squares = [offsets[..., i:] * offsets[..., i, None] for i in range(axes if axes < 3 else 0)]
        return np.concatenate([np.ones_like(offsets[..., :1]), offsets, *squares], axis=-1)

    def _off_polynomial(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Each value less the weighted least-squares polynomial of its neighbours, and its size as of noise alone."""
        monomials = self._monomials
        around, identity = self._neighbours[:, : monomials.shape[1]], np.eye(monomials.shape[2])
        weighted = monomials * weights[around][..., None]
        normal = weighted.swapaxes(1, 2) @ monomials + 1e-9 * identity
        shares = (weighted @ np.linalg.solve(normal, identity[None, :, :1]))[..., 0]
        residual = values - np.sum(shares * values[around], axis=1)
        return residual, np.abs(residual) / np.sqrt(1 + np.sum(shares**2, axis=1))

    def _unbacked(self, residual: Array, missed: Array) -> Array:
        """Those of the missed readings that have no support, and whose value no neighbours share as beside a step."""
        rows, unbacked = np.flatnonzero(missed), missed & self._eligible & ~self._supported(residual, missed)
        gaps = np.abs(self.values[self._neighbours[rows]] - self.values[rows, None])
        shares = (gaps < np.abs(residual[rows, None]) / 5)[:, : 2 * self._adjacent]
        touching = shares & self._touch(rows)[:, : 2 * self._adjacent]
        unbacked[rows] &= ~touching.any(axis=1) | (shares.sum(axis=1) < _WITNESSES - 1)
        return unbacked

    def _touch(self, rows: Array) -> Array:
        """Which neighbours touch each of these readings: no third lies in the ball between the two."""
        offsets = self._ranks[self._neighbours[rows]] - self._ranks[rows, None]
        products = offsets @ offsets.swapaxes(1, 2)
        return np.all(products <= (1 + 1e-6) * np.einsum("ikk->ik", products)[:, None], axis=2)

    def _features(self, forecast: Forecast, wild: Array) -> Array:
        """Which readings a local feature of the signal may explain, although the model does not.

        Three witnesses prove a feature of any height, and two one of a plausible height. An end counts as a witness.
        """
        values, axes, strays = self.values, self._places.shape[1], forecast.scores > _STRAY
        sound = values[~wild]
        # A signal may go twice its range beyond the readings, and further where they are too few to show that range.
        reach = (2 + 2 * _FEW / len(sound)) * np.ptp(sound)
        is_plausible = (sound.min() - reach < values) & (values < sound.max() + reach)
        is_code = wild & self._is_repeated & (self._is_repeated[~wild].mean() < 0.5)
        groups, witnesses = self._groups(forecast.residual, strays, peaks=~is_code)
        with_end = witnesses + (np.bincount(groups, self._is_end)[groups] > 0)

        # Lone wild readings elsewhere make it likelier that one lies at an end, or beside another.
        is_lone = strays & wild & is_plausible & (with_end < _WITNESSES)
        lone = np.count_nonzero(is_lone) - np.bincount(groups, is_lone)[groups]
        narrow = (1 - _CLEAN) ** axes  # the prior probability of a feature that is so narrow along every axis
        is_pair = (witnesses > 1) & (self._by_chance(lone, witnesses) < narrow)
        is_open = self._is_end & (lone * self._is_end.mean() < narrow) | (len(values) <= _FEW * axes)
        features = (with_end >= _WITNESSES) & (self._by_chance(lone, with_end) < 1 - _CLEAN)
        features |= is_plausible & ~is_code & (is_pair | is_open)

        # A signal that rings strays to either side. So do a wild reading that the model still holds and its neighbours.
        ringing = self._groups(np.abs(forecast.residual), strays & ~is_code)[1]
        features |= (ringing > 1 + self._adjacent) & (self._by_chance(2 * lone, ringing) < 1 - _CLEAN)

        # A level record shows nothing of the signal's range: its spikes are all the signal that there is.
        calm = values[~wild & ~strays]
        if len(calm) and calm.var() <= _SUSPECT**2 * np.median(forecast.noise_variance):
            features |= ~is_code & (is_pair | self._showers(forecast, ~is_code & (forecast.scores > self._usual)))
        return features

    def _showers(self, forecast: Forecast, spikes: Array) -> Array:
        """The spikes of a series, if they are many, to one side, and of heights that differ by more than noise."""
        showers, sizes = np.zeros(len(spikes), bool), np.abs(forecast.residual)
        for side in (forecast.residual > 0, forecast.residual < 0) if self._places.shape[1] == 1 else ():
            heights = np.sort(sizes[spikes & side])
            # Spikes that dwarf all the others are of another kind.
            gaps = np.flatnonzero(heights[2:] > _ALIKE * heights[1:-1])
            heights = heights[: gaps[0] + 2] if len(gaps) else heights
            if len(heights) < _WITNESSES or heights.std() < _SUSPECT * np.median(forecast.std):
                continue
            against = spikes & ~side & (heights[0] / _ALIKE < sizes) & (sizes < 2 * heights[-1])
            if _ONE_SIDED * np.count_nonzero(against) <= len(heights):
                showers |= side & (sizes <= heights[-1])
        return showers

    @cached_property
    def _is_end(self) -> Array:
        """Which readings only one side can contradict: those alone in a corner, or alone at the end of an axis."""
        places = self._places
        first, last = places == places.min(axis=0), places == places.max(axis=0)
        outermost = np.any(first & (first.sum(axis=0) == 1) | last & (last.sum(axis=0) == 1), axis=1)
        return outermost | np.all(first | last, axis=1) & np.any(places != places[self._neighbours[:, 0]], axis=1)

    def _supported(self, residual: Array, strays: Array) -> Array:
        """Which of the stray readings lie in a group that strays to one side, and is too large for chance."""
        if np.count_nonzero(strays) < _WITNESSES:
            return np.zeros(len(strays), bool)
        witnesses = self._groups(residual, strays)[1]
        lone = int(np.count_nonzero(strays & (witnesses < _WITNESSES)))
        return (witnesses >= _WITNESSES) & (self._by_chance(lone, witnesses) < 1 - _CLEAN)

    def _by_chance(self, lone: Array | int, witnesses: Array) -> Array:
        """How many groups of so many witnesses chance would form of so many lone strays."""
        touching = 3 ** self._places.shape[1] - 1
        return lone * np.minimum(lone / len(self.values) * touching / 2, 1.0) ** np.maximum(witnesses - 1.0, 0)

    def _groups(self, residual: Array, strays: Array, peaks: Array | None = None) -> tuple[Array, Array]:
        """The group of each reading, and its number of witnesses: strays that touch, to one side and by about as much.

        Those that may be `peaks` also join flanks that stray by far less, if the highest falls on steeply.
        """
        count, values, rows = len(strays), self.values, np.flatnonzero(strays)
        own, others = np.broadcast_arrays(rows[:, None], self._neighbours[rows])
        sizes, side, touch = np.abs(residual), np.sign(residual[rows, None]), self._touch(rows)
        heights, fall = side * (strays * residual)[others] * touch, np.full(len(rows), _ALIKE)
        if peaks is not None:
            flanks = others[np.arange(len(rows)), heights.argmax(axis=1)]
            beyond = self._neighbours[flanks]
            is_near = (beyond[..., None] == np.where(touch, others, own)[:, None]).any(axis=2) | (beyond == own)
            rest = np.max(side * (strays * residual)[beyond] * (self._touch(flanks) & ~is_near), axis=1)
            fall[peaks[rows] & (sizes[flanks] > _FLANK * rest)] = _STEEPEST
        linked = (heights <= sizes[own]) & (sizes[own] < fall[:, None] * heights)
        graph = sparse.coo_array((np.ones(linked.sum()), (own[linked], others[linked])), shape=(count, count))
        groups = connected_components(graph, directed=False)[1]
        members = np.bincount(groups)
        joined = np.unique(np.column_stack([groups, values])[members[groups] > 1], axis=0)[:, 0].astype(int)
        distinct = np.maximum(np.bincount(joined, minlength=len(members)), 1)
        # Noise would part equal values, so they count once, unless they are many and the others show no noise either.
        has_noise = np.mean(values == values[self._neighbours[:, 0]]) < 0.9
        return groups, np.where(has_noise | (members < _WITNESSES), distinct, members)[groups]


def without_outliers(
    sets: Sequence[Suspects], fit: Callable[[list[Array]], tuple[Model, Sequence[Forecast]]]
) -> tuple[Model, list[Array]]:
    """The model of the sound readings, and for each set the mask of the wild ones.

    Wild readings hide each other, so all that are in doubt are left out first. Then those return that the rest explain.
    """
    wild = [each.glaring for each in sets]
    model, forecasts = fit(wild)
    clean = None if any(mask.any() for mask in wild) else model
    for _ in range(_ROUNDS):
        more = [each.doubtful(forecast, mask) for each, forecast, mask in zip(sets, forecasts, wild, strict=True)]
        if not any(mask.any() for mask in more):
            break
        wild = [mask | further for mask, further in zip(wild, more, strict=True)]
        model, forecasts = fit(wild)
        if _are_few(more):
            break
    while True:
        fewer = [each.likeliest(forecast, mask) for each, forecast, mask in zip(sets, forecasts, wild, strict=True)]
        if all(map(np.array_equal, fewer, wild)):
            return model, wild
        if clean is not None and not any(mask.any() for mask in fewer):
            return clean, fewer
        returned, wild = [mask & ~left for mask, left in zip(wild, fewer, strict=True)], fewer
        model, forecasts = fit(wild)
        if _are_few(returned):
            return model, wild


def _are_few(masks: Sequence[Array]) -> bool:
    """Whether readings are so sparse that hardly any lies near another, and so changes the verdict on it."""
    return all(mask.mean() < _SPARSE for mask in masks)


def _log_prior(wild: Array, count: int) -> Array:
    """The log probability that so many given readings are wild, and the rest of the `count` sound."""
    some = math.log(1 - _CLEAN) + betaln(1 + wild, _SOUND_TO_WILD + count - wild) - betaln(1, _SOUND_TO_WILD)
    return np.where(wild > 0, some, np.logaddexp(some, math.log(_CLEAN)))


def _middle(values: Array) -> Array:
    """The upper median along the last axis. `np.median` costs ten times as much on a few readings."""
    return np.sort(values)[..., values.shape[-1] // 2]


def wild_evidence(values: Array, wild: Array) -> float:
    """What the wild readings of a set add to the log evidence of the others, spread evenly over its range."""
    if not wild.any():
        return 0.0
    return float(wild.sum() * np.log(wild.mean() / np.ptp(values)) + (~wild).sum() * np.log1p(-wild.mean()))
