"""A posterior that also answers for integrals and values at a place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box, Points, point_count, stack
from numgp.errors import InputError
from numgp.posterior.distribution import Form, Posterior
from numgp.posterior.linearised import Linearised
from numgp.problem.dynamics import PLACE, RoadMap
from numgp.problem.symbols import TIME, Jet, flattened, is_affine, jets, names
from numgp.problem.unrolling import Quadrature, Unrolled, Values

# The numbers that one array of a part may hold.
_CHUNK = 4_000_000
# Even intervals on an axis, and in all of space. The latter place a front to a thousandth of the domain.
_FEWEST, _EVEN = 8, 128


@dataclass(frozen=True, eq=False)
class Integrated(Posterior):
    """The jets of the `base`, and one for each of the `nodes`. It lives for one prediction, and is never saved."""

    base: Posterior
    nodes: Mapping[Jet, Expr]
    quadrature: Quadrature

    @property
    def of_solution(self) -> Posterior:
        return self.base

    @property
    def members(self) -> int:
        return self.base.members

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        values = self._values(lambda own, at: self.base.draw(own, at, n, seed))
        return stack([self._evaluate(jet, points, values, n) for jet in jets])

    def for_means(self) -> Integrated:
        return self if (base := self.base.for_means()) is self.base else replace(self, base=base)

    def is_gaussian(self, jets: Sequence[Jet]) -> bool:
        """Only one window of latents holds all times at once."""
        is_whole = isinstance(self.base, Linearised) and len(self.base.windows) == 1
        return is_whole and self.base.is_gaussian(self._uncertain(jets)) and self._are_affine(jets)

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        means, factors = zip(*(self._gaussian(form, points) for form in forms), strict=True)
        return np.array(means), np.square(factors).sum(axis=2)

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        factor = np.vstack([self._gaussian(form, points)[1] for form in forms])
        return factor @ factor.T

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        for jet in jets:
            first = self.quadrature.unrolled(self._expression(jet), {name: line[:1] for name, line in points.items()})
            first.evaluate(self._values(lambda own, at: np.zeros((len(own), 1))))

    def _gaussian(self, form: Form, points: Points) -> tuple[Array, Array]:
        """A mean (p,), and a factor (p, latents)."""
        base = self.base
        assert isinstance(base, Linearised)
        width = base.windows[0].ids.size + base.extra
        total = np.zeros((point_count(points), 1 + width))
        at_zero = self._values(lambda own, at: np.zeros((len(own), 1)))
        for jet, factor in form.items():
            for part, unrolled in self._parts(jet, points, width):
                offset, terms = unrolled.linearise(at_zero, lambda own: own.name not in self.quadrature.known)
                total[part, 0] += factor[part] * offset
                for term in terms:
                    mean, pieces, extra = base.gaussian(term.form, term.points)
                    columns = np.column_stack([mean, extra, np.zeros((mean.size, width - base.extra))])
                    for _, chosen, own in pieces:
                        columns[chosen, 1 + base.extra :] = own
                    total[part] += factor[part, None] * term.gathered(columns)
        return total[:, 0], total[:, 1:]

    def _evaluate(self, jet: Jet, points: Points, values: Values, n: int) -> Array:
        parts = (unrolled for _, unrolled in self._parts(jet, points, n))
        return np.hstack([np.broadcast_to(item.evaluate(values), (n, item.count)) for item in parts])

    def _parts(self, jet: Jet, points: Points, width: int) -> Iterator[tuple[slice, Unrolled]]:
        """Each part shows how many points the next may have. An integral up to here grows, so at most twice as many."""
        start, count = 0, 1
        while start < point_count(points):
            part = slice(start, start := start + count)
            unrolled = self.quadrature.unrolled(self._expression(jet), {name: x[part] for name, x in points.items()})
            yield part, unrolled
            count = max(1, min(2 * count, count * _CHUNK // (unrolled.size * width)))

    def _values(self, of_base: Values) -> Values:
        known = self.quadrature.known

        def values(own: Sequence[Jet], points: Points) -> list[Array]:
            found, asked = {}, [jet for jet in own if jet.name not in known]
            if asked and point_count(points):
                self.base.check(asked, points)
                found = dict(zip(asked, of_base(asked, points), strict=True))
            return [known[jet.name](jet, points) if jet.name in known else found.get(jet, np.empty(0)) for jet in own]

        return values

    def _expression(self, jet: Jet) -> Expr:
        return self.nodes.get(jet, jet.symbol)

    def _uncertain(self, asked: Sequence[Jet]) -> list[Jet]:
        held = jets(sympy.Tuple(*map(self._expression, asked)))
        return [jet for jet in held if jet.name not in self.quadrature.known]

    def _are_affine(self, asked: Sequence[Jet]) -> bool:
        return all(is_affine(flattened(self._expression(jet)), self._uncertain(asked)) for jet in asked)


def quadrature_for(
    posterior: Posterior, box: Box, roads: RoadMap | None, known: Mapping[str, Callable[[Jet, Points], Array]]
) -> Quadrature:
    """One run has breaks wherever its fields need them. Other draws have their fronts elsewhere, or show no breaks."""

    def reach(integrand: Expr) -> Box:
        own = [roads.reach(name) for name in names(integrand) if name in roads.lengths] if roads else []
        if len({item[PLACE] for item in own}) > 1:
            raise InputError(f"The roads in {integrand} differ in length. Integrate along each by itself.")
        return {**box, **(own[0] if own else {})}

    is_one_run = isinstance(posterior, Linearised) and not posterior.shifts
    intervals = _FEWEST if is_one_run else max(_FEWEST, round(_EVEN ** (1 / max(len(box.keys() - {TIME}), 1))))
    return Quadrature(reach, posterior.breaks, known, 1 / intervals)
