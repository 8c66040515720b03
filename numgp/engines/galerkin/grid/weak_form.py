"""A system on one mesh: its integrals, and their derivatives by the weights and by the latent variables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.operators import Coupling, Operator, Sides
from numgp.engines.galerkin.grid.quadrature import Density, parts_within
from numgp.engines.galerkin.grid.terms import GridTerms, grid_terms
from numgp.engines.galerkin.system import Expressions, Region, System, WeakTerm
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.trajectory import Mesh
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet

# The points of a source with a curved edge, if it is integrated once for a mesh, and if at every stage.
_ACROSS_EDGES = {True: 2e7, False: 2e6}


class Values(dict[Jet, Any]):
    """The jets on one region at some times, each of shape (times, *points) or one that broadcasts to it."""

    def __init__(self, form: WeakForm, times: Array, weights: Array, known: dict[Any, Any], region: Region) -> None:
        self.form, self.times, self.weights, self.known, self.region = form, times, weights, known, region

    def __missing__(self, jet: Jet) -> Array:
        form = self.form
        if jet.name in form.system.index:
            orders = jet.orders(form.system.blocks.coordinates)
            value = self[jet] = form.space.evaluate(form.system.index[jet.name], orders, self.region, self.weights)
            return value
        known = self.known if TIME in form.inputs.coordinates(jet.name) else form.steady
        if (jet, self.region) not in known:
            value = form.inputs.on_grid(jet, form.space.grid(self.region, self.times))
            known[jet, self.region] = np.ascontiguousarray(np.moveaxis(value, -1, 0))
        return known[jet, self.region]

    def of(self, program: Program) -> list[Any]:
        """Its results. What the known functions decide is kept for as long as they hold."""
        form, held = self.form, [jet for jet in program.inputs if jet.name not in self.form.system.index]
        for kept, is_steady in ((form.steady, True), (self.known, False)) if held else ():
            if (program, self.region) not in kept:
                jets = (jet for jet in held if (TIME not in form.inputs.coordinates(jet.name)) == is_steady)
                own = {jet: self[jet] for jet in jets}
                kept[program, self.region] = program.given(own) if own else program
            program = kept[program, self.region]
        return program(self)


class Sample(dict[Region, Values]):
    """A state at some times, as the integrands see it. `weights` has the shape (times, size).

    `known` keeps what depends on those times and not on the state.
    """

    def __init__(self, form: WeakForm, times: Array, weights: Array, known: dict[Any, Any]) -> None:
        self.form, self.times, self.weights, self.known = form, times, weights, known

    def __missing__(self, region: Region) -> Values:
        values = self[region] = Values(self.form, self.times, self.weights, self.known, region)
        return values

    def averaged(self) -> Sample:
        return Sample(self.form, self.times.mean(keepdims=True), self.weights.mean(axis=0, keepdims=True), {})

    def moved_to(self, weights: Array) -> Sample:
        return Sample(self.form, self.times, weights, self.known)


class Linearisation(NamedTuple):
    rate: list[Coupling]
    constraints: list[Coupling]


class WeakForm:
    """Evaluates the `terms` of a system on a mesh; by default all but those of a pressure, and in the splines.

    If the problem `has_edges`, its sources get many more points.
    """

    def __init__(
        self,
        system: System,
        inputs: Inputs,
        mesh: Mesh,
        terms: GridTerms | None = None,
        density: Density | None = None,
        has_edges: bool = False,
    ) -> None:
        self.system, self.inputs, self._terms, self.has_edges = system, inputs, terms, has_edges
        self.space = GridSpace(system, mesh, density or (Density(self.terms.density.gauss) if len(mesh) > 1 else None))
        self.steady: dict[Any, Any] = {}

    @cached_property
    def terms(self) -> GridTerms:
        return self._terms or grid_terms(self.system)[0]

    def sample(self, times: Array, weights: Array) -> Sample:
        return Sample(self, times, weights, {})

    @cached_property
    def mass(self) -> Operator:
        """The derivative of what is stored. It is the same at every time and state."""
        anywhere = self.sample(np.zeros(1), np.zeros((1, self.space.size)))
        return Operator(self.space, self._couplings(self.terms.stored, anywhere))

    def rate(self, sample: Sample) -> Array:
        """Shape (times, size)."""
        plain, source = (self._kept(part, sample) for part in (self.terms.plain, self.terms.source))
        if "plain" not in plain:
            plain["plain"] = Operator(self.space, self._couplings(self.terms.plain, sample))
        if "source" not in source:
            times = 1 if source is self.steady else len(sample.times)
            fine = (
                self._across_edges(source is self.steady).sample(sample.times, sample.weights)
                if self.has_edges
                else sample
            )
            source["source"] = fine.form._integrated(self.terms.source, fine, np.zeros((times, self.space.size)))
        total = np.empty(sample.weights.shape)
        total[...] = source["source"]
        return self._integrated(self.terms.rest, sample, plain["plain"](sample.weights, total))

    def violation(self, sample: Sample) -> Sides:
        """The constraints' residuals."""
        pairs = zip(self.terms.constraints.items, self.terms.constraints.values, strict=True)
        return [sample[item.region].of(program)[0] for item, program in pairs]

    def linearise(self, sample: Sample) -> Linearisation:
        return Linearisation(
            *(list(self._couplings(part, sample)) for part in (self.terms.rate, self.terms.constraints))
        )

    def forcing(self, part: Expressions, sample: Sample, columns: Columns) -> Any:
        """The derivative of a part along the tangent columns through the uncertain inputs alone.

        Its shape is (columns, times, size), or it is 0 if the part holds none.
        """
        total = None
        for _, term, jet, slope in self._input_slopes(part, sample):
            total = np.zeros((columns.count, len(sample.times), self.space.size)) if total is None else total
            grid, axes = self.space.grid(term.region, sample.times), self.system.blocks.coordinates
            if slope[0].size == 1:
                # The columns then never stand on the whole grid.
                rules = zip(axes, self.space.rules(term.row, term.region), term.test, strict=True)
                tests = {name: rule.test(order).matrix for name, rule, order in rules}
                moved, change = self.inputs.tangent(jet, grid, columns, tests)
                integrals = slope * _as_rows(change)
            else:
                moved, change = self.inputs.tangent(jet, grid, columns)
                integrals = self.space.integrate(term.row, term.test, term.region, slope * _as_rows(change))
            self.space.tensor(term.row, total)[moved] += integrals
        return 0.0 if total is None else total

    def side_forcing(self, sample: Sample, columns: Columns) -> Sides:
        """The same for the constraints."""
        part, lead = self.terms.constraints, (columns.count, len(sample.times))
        totals = [np.zeros(lead + self.space.shape(item.region)) for item in part.items]
        for number, term, jet, slope in self._input_slopes(part, sample):
            moved, change = self.inputs.tangent(jet, self.space.grid(term.region, sample.times), columns)
            totals[number][moved] += slope * _as_rows(change)
        return totals

    def _input_slopes(self, part: Expressions, sample: Sample) -> Iterator[tuple[int, WeakTerm, Jet, Array]]:
        for number, (term, held) in enumerate(zip(part.items, part.inputs, strict=True)):
            if any(jet.name in self.inputs.random for jet in held):
                for jet, slope in zip(held, sample[term.region].of(part.by_input[number]), strict=True):
                    if jet.name in self.inputs.random:
                        yield number, term, jet, self._on_grid(slope)

    def _across_edges(self, is_steady: bool) -> WeakForm:
        """For a source that may jump within the intervals."""
        if not self.terms.source.items or self.space.waves:
            return self
        if (fine := self.steady.get("fine")) is None:
            density = Density(parts=parts_within(_ACROSS_EDGES[is_steady], self.space.mesh))
            fine = WeakForm(self.system, self.inputs, self.space.mesh, self.terms, density)
        return fine if is_steady else self.steady.setdefault("fine", fine)

    def _kept(self, part: Expressions, sample: Sample) -> dict[Any, Any]:
        """Where the known factors of a part keep: for the mesh, or for these times."""
        if part not in self.steady:
            self.steady[part] = all(TIME not in self.terms.coordinates(item.integrand) for item in part.items)
        return self.steady if self.steady[part] else sample.known

    def _integrated(self, part: Expressions, sample: Sample, total: Array) -> Array:
        for term, program in zip(part.items, part.values, strict=True):
            values = self._on_grid(sample[term.region].of(program)[0])
            self.space.tensor(term.row, total)[...] += self.space.integrate(term.row, term.test, term.region, values)
        return total

    def _couplings(self, part: Expressions, sample: Sample) -> Iterator[Coupling]:
        index, axes = self.system.index, self.system.blocks.coordinates
        for number, (term, held, program) in enumerate(zip(part.items, part.unknowns, part.by_unknown, strict=True)):
            row = number if part is self.terms.constraints else term.row
            for jet, formula, slope in zip(held, program.expressions, sample[term.region].of(program), strict=True):
                column, is_known = index[jet.name], self.system.is_known(formula)
                yield Coupling(row, term.test, term.region, column, jet.orders(axes), self._on_grid(slope), is_known)

    def _on_grid(self, value: Any) -> Array:
        return value if np.ndim(value) else np.full([1] * (1 + len(self.space.mesh)), value)


def _as_rows(change: Array) -> Array:
    """From (*points, times, columns) to (columns, times, *points)."""
    return np.ascontiguousarray(np.moveaxis(change, (-1, -2), (0, 1)))
