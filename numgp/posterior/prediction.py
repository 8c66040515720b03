"""`Prediction`: the distribution of expressions at points."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from sympy import Expr

from numgp.arrays import Array, Points, point_count, stack
from numgp.errors import InputError
from numgp.posterior.distribution import MAX_SAMPLE_SIZE, Form, Posterior
from numgp.posterior.html_tables import table
from numgp.posterior.summaries import sample_moments, tail_quantiles
from numgp.problem.clock import Clock
from numgp.problem.data import as_count, as_number, as_seed
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, is_affine, partial
from numgp.threads import one_thread

MAX_COVARIANCE_SIZE = 20_000
MAX_DRAWS = 10_000_000
_CHUNK = 4_000_000
_TABLE_ROWS = 10
# Entries whose covariance among themselves is worked out on the way to that with others.
_BLOCK = 500


class Labels(NamedTuple):
    """What the user asked for: the `texts` of the expressions, and the names of the `coordinates`."""

    texts: Sequence[str]
    coordinates: Sequence[str]
    clock: Clock

    def place(self, name: str, value: Any) -> str:
        return self.clock.text(value) if name == TIME and self.clock.origin else f"{value:.6g}"


class Prediction:
    """The joint distribution of one or several expressions at some points. `Solution.predict` makes it.

    A linear expression of a Gaussian solution has exact moments and quantiles. All others take theirs from a fixed,
    balanced set of draws.
    """

    def __init__(
        self,
        posterior: Posterior,
        expressions: Sequence[Expr],
        points: Points,
        known: Mapping[Jet, Array],
        noise_std: Array,
        shape: tuple[int, ...],
        labels: Labels,
    ) -> None:
        self._posterior, self._expressions, self._points, self._known = posterior, expressions, points, known
        self._count, self._shape, self._labels = point_count(points), shape, labels
        self._noise_std = np.broadcast_to(noise_std, (len(expressions), self._count))
        self._program = Program(expressions)
        self._jets = [jet for jet in self._program.inputs if jet not in known]
        posterior.check(self._jets, points)
        self._is_gaussian = not (self._jets and self._count) or (
            posterior.is_gaussian(self._jets) and all(is_affine(expression, self._jets) for expression in expressions)
        )

    @property
    def mean(self) -> Array:
        """The mean, in the broadcast shape of the coordinates."""
        return self._moments[0].reshape(self._shape)[()].copy()

    @property
    def std(self) -> Array:
        """The standard deviation, in the same shape."""
        return np.sqrt(self._moments[1] + self._noise_std**2).reshape(self._shape)[()]

    @cached_property
    def cov(self) -> Array:
        """The covariance between all flattened entries."""
        size = len(self._expressions) * self._count
        if size > MAX_COVARIANCE_SIZE:
            raise InputError(f"A covariance may have {MAX_COVARIANCE_SIZE} rows at most, not {size}. Use .sample().")
        if not (self._jets and size):
            covariance = np.zeros((size, size))
        elif self._is_gaussian:
            covariance = self._posterior.covariance(self._forms(slice(None))[1], self._points)
        else:
            members = np.concatenate(list(self._members()), axis=2).swapaxes(1, 2).reshape(size, -1)
            covariance = np.atleast_2d(np.cov(members, bias=True))
        covariance[np.diag_indices(size)] += self._noise_std.ravel() ** 2
        return covariance

    def interval(self, p: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper quantile that hold the probability `p` between them."""
        p = as_number(p, "p")
        if not 0 < p < 1:
            raise InputError(f"Expected a probability between 0 and 1, such as 0.95, but got {p:g}.")
        if self._is_gaussian:
            half_width = scipy.special.ndtri((1 + p) / 2) * self.std
            return self.mean - half_width, self.mean + half_width
        scores = _shuffled_scores(self._posterior.members)
        parts = [
            [
                tail_quantiles(draws, scores, std[part].copy(), (1 - p) / 2)
                for draws, std in zip(members, self._noise_std, strict=True)
            ]
            for members, part in zip(self._members_apart(), self._parts(len(scores)), strict=True)
        ]
        lower, upper = np.concatenate(parts, axis=2).swapaxes(0, 1).reshape(2, *self._shape)
        return lower, upper

    def sample(self, n: int, rng: Any = None) -> Array:
        """n draws, shape (n, *shape). For equal `n` and seed, draw i is the same solution in every prediction."""
        n, seed = as_count(n, "n"), as_seed(rng)
        if n > MAX_DRAWS or n * self._count * len(self._expressions) > MAX_SAMPLE_SIZE:
            raise InputError(
                f"Samples may hold {MAX_DRAWS:,} draws and {MAX_SAMPLE_SIZE:,} numbers at most. Ask for fewer."
            )
        draws = np.concatenate([self._draw(part, n, seed) for part in self._parts(n)], axis=2).swapaxes(0, 1)
        if self._noise_std.any():
            draws = draws + self._noise_std * np.random.default_rng([seed, 2**31]).standard_normal(draws.shape)
        return draws.reshape(n, *self._shape)

    def covariance_with(self, other: Prediction, entries: Array | None = None) -> Array:
        """Of each of its own entries with some of the other's. Both must be of one solution, and leave out the noise.

        It is exact for Gaussian fields, and for scalars as far as they are linear in their normal scores.
        """
        if (whole := self._posterior.of_solution) is not other._posterior.of_solution:
            raise InputError("The target must be a prediction of the same solution.")
        entries = np.arange(len(other._expressions) * other._count) if entries is None else entries
        own, others = self._linear(), other._linear()
        if own is None or others is None or whole is not self._posterior or whole is not other._posterior:
            ours, theirs = (
                np.concatenate(list(item._members()), axis=2).swapaxes(0, 1).reshape(whole.members, -1)
                for item in (self, other)
            )
            return (ours - ours.mean(axis=0)).T @ (theirs - theirs.mean(axis=0))[:, entries] / whole.members
        second = _entries(*others, entries)
        starts = range(0, len(self._expressions) * self._count, _BLOCK)
        firsts = (_entries(*own, np.arange(start, min(start + _BLOCK, starts.stop))) for start in starts)
        with one_thread():
            return np.vstack([_cross(whole, first, second) for first in firsts])

    def _linear(self) -> tuple[list[Form], Points] | None:
        """Its forms, if the posterior has an exact covariance for them. A scalar stands as its score."""
        scores = {jet: slope for jet in self._jets if (slope := self._posterior.slope_of(jet)) is not None}
        is_linear = all(is_affine(expression, self._jets) for expression in self._expressions)
        if not (self._jets and is_linear and self._posterior.is_gaussian([j for j in self._jets if j not in scores])):
            return None
        forms = self._forms(slice(None))[1]
        return [{jet: factor * scores.get(jet, 1) for jet, factor in form.items()} for form in forms], self._points

    def __repr__(self) -> str:
        if self._shape:
            return f"Prediction(shape={self._shape})"
        return f"Prediction(mean={self.mean:.6g}, std={self.std:.3g})"

    def _repr_html_(self) -> str:
        """The first few entries. Only they are worked out, so a large prediction shows at once."""
        count, size = max(1, _TABLE_ROWS // len(self._expressions)), len(self._expressions) * self._count
        first, labels = self._part(self._posterior, slice(_TABLE_ROWS), slice(count)), self._labels
        numbers = np.stack([first.mean, first.std, *first.interval()], axis=-1)
        rows = [
            [
                labels.texts[row],
                *(labels.place(name, self._points[name][point]) for name in labels.coordinates),
                *map(str.format, ("{:.6g}", "{:.3g}", "{:.6g}", "{:.6g}"), numbers[row, point]),
            ]
            for row, point in np.ndindex(first.mean.shape)
        ]
        caption = f"Prediction of shape {self._shape}" if self._shape else "Prediction"
        caption += f": {len(rows)} of {size:,} entries" if len(rows) < size else ""
        return table(caption, rows, ["", *labels.coordinates, "mean", "std", "2.5%", "97.5%"])

    def _part(self, posterior: Posterior, rows: slice, part: slice) -> Prediction:
        """Some expressions at some points, in the shape (expressions, points)."""
        noise_std, points, known = self._noise_std[rows, part], _take(self._points, part), _take(self._known, part)
        return Prediction(posterior, self._expressions[rows], points, known, noise_std, noise_std.shape, self._labels)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """Mean and variance without the noise, each of shape (expressions, points)."""
        if self._is_gaussian:
            parts = [self._gaussian_moments(part) for part in self._parts(200)]
        else:
            parts = [sample_moments(members) for members in self._members_apart()]
        mean, variance = (np.concatenate(pieces, axis=1) for pieces in zip(*parts, strict=True))
        if (plain := self._posterior.for_means()) is not self._posterior:
            mean = self._part(plain, slice(None), slice(None)).mean
        if self._jets and self._count and (centre := self._posterior.centre(self._jets, self._points)) is not None:
            for row, expression in enumerate(self._expressions):
                if is_affine(expression, self._jets):
                    mean[row] = Program([expression])({**self._known, **dict(zip(self._jets, centre, strict=True))})[0]
        return mean, np.maximum(variance, 0)

    def _gaussian_moments(self, part: slice) -> tuple[Array, Array]:
        offset, forms = self._forms(part)
        if not (self._jets and self._count):
            return offset, np.zeros_like(offset)
        with one_thread():
            mean, variance = self._posterior.moments(forms, _take(self._points, part))
        return offset + mean, variance

    def _forms(self, part: slice) -> tuple[Array, list[Form]]:
        """Affine expressions as their value at zero, shape (expressions, points), and their linear part."""
        values = {**_take(self._known, part), **dict.fromkeys(self._jets, np.float64(0))}
        shape = (len(range(self._count)[part]),)
        forms: list[Form] = []
        for expression in self._expressions:
            jets = [jet for jet in self._jets if expression.has(jet.symbol)]
            factors = Program(partial(expression, jet) for jet in jets)(values)
            forms.append({jet: self._defined([factor], shape)[0] for jet, factor in zip(jets, factors, strict=True)})
        return self._defined(self._program(values), shape), forms

    def _members(self) -> Iterator[Array]:
        """The balanced draws, part by part of the points, each of shape (expressions, members, points)."""
        return (self._draw(part, self._posterior.members, None) for part in self._parts(self._posterior.members))

    def _members_apart(self) -> Iterator[Array]:
        """The same, as far as each point by itself can tell."""
        parts = self._parts(self._posterior.members)
        return iter([self._all_apart]) if len(parts) == 1 else map(self._apart, parts)

    @cached_property
    def _all_apart(self) -> Array:
        return self._apart(slice(None))

    def _apart(self, part: slice) -> Array:
        return self._evaluated(part, self._posterior.members, self._posterior.draw_apart)

    def _draw(self, part: slice, n: int, seed: int | None) -> Array:
        return self._evaluated(part, n, lambda jets, points, n: self._posterior.draw(jets, points, n, seed))

    def _evaluated(self, part: slice, n: int, draw: Callable[[Sequence[Jet], Points, int], Array]) -> Array:
        values = _take(self._known, part)
        if self._jets and self._count:
            with one_thread():
                draws = draw(self._jets, _take(self._points, part), n)
            values.update(zip(self._jets, draws, strict=True))
        values = {jet: values.get(jet, 0.0) for jet in self._program.inputs}
        return self._defined(self._program(values), (n, len(range(self._count)[part])))

    def _parts(self, width: int) -> list[slice]:
        size = max(1, _CHUNK // (width * max(len(self._expressions), len(self._jets))))
        return [slice(start, start + size) for start in range(0, max(1, self._count), size)]

    def _defined(self, results: Sequence[Any], shape: tuple[int, ...]) -> Array:
        stacked = stack([np.broadcast_to(result, shape) for result in results])
        if not np.isfinite(stacked).all():
            raise InputError(
                "The expression is undefined at some of these points, or for some values within the band, as the "
                "root of a negative number is. Guard it, for instance as sqrt(max(u, 0))."
            )
        return stacked


@lru_cache(maxsize=8)
def _shuffled_scores(n: int) -> Array:
    """n evenly spread quantiles of the standard normal, in an order that has nothing to do with that of the draws."""
    return np.random.default_rng(0).permutation(scipy.special.ndtri((np.arange(n) + 0.5) / n))


def _entries(forms: Sequence[Form], points: Points, entries: Array) -> tuple[Form, Points]:
    """Some flattened entries of several forms, as one form."""
    rows, places = np.divmod(entries, point_count(points))
    form: dict[Jet, Array] = {}
    for row, own in enumerate(forms):
        for jet, factor in own.items():
            form[jet] = form.get(jet, 0) + (rows == row) * factor[places]
    return form, {name: line[places] for name, line in points.items()}


def _cross(posterior: Posterior, first: tuple[Form, Points], second: tuple[Form, Points]) -> Array:
    (form, points), (other, others) = first, second
    ours, theirs = (np.zeros(point_count(item)) for item in (points, others))
    joined = {jet: np.append(form.get(jet, ours), other.get(jet, theirs)) for jet in {**form, **other}}
    places = {name: np.append(points[name], others[name]) for name in points.keys() & others.keys()}
    return posterior.covariance([joined], places)[: ours.size, ours.size :]


def _take(arrays: Mapping[Any, Array], part: slice) -> dict[Any, Any]:
    return {key: array[part] for key, array in arrays.items()}
