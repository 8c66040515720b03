"""A system on one mesh: its integrals, and their derivatives by the weights and by the latent variables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace, local_splines
from numgp.engines.galerkin.grid.pattern import Pattern, pattern_of
from numgp.engines.galerkin.system import Expressions, Region, System, WeakTerm
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.trajectory import Mesh
from numgp.problem.symbols import TIME, Jet
from numgp.splines import along


class Values(dict[Jet, Any]):
    """The jets on one region at some times, each of shape (*points, times) or one that broadcasts to it."""

    def __init__(self, sample: Sample, region: Region) -> None:
        self.sample, self.region = sample, region

    def __missing__(self, jet: Jet) -> Array:
        sample = self.sample
        form = sample.form
        if jet.name in form.system.index:
            orders = jet.orders(form.system.blocks.coordinates)
            value = self[jet] = form.space.evaluate(form.system.index[jet.name], orders, self.region, sample.weights)
            return value
        known = sample.known if TIME in form.inputs.coordinates(jet.name) else form.steady
        if (jet, self.region) not in known:
            known[jet, self.region] = form.inputs.on_grid(jet, form.space.grid(self.region, sample.times))
        return known[jet, self.region]


class Sample(dict[Region, Values]):
    """A state at some times, as the integrands see it. `weights` has the shape (size, times)."""

    def __init__(self, form: WeakForm, times: Array, weights: Array, known: dict[Any, Array]) -> None:
        self.form, self.times, self.weights, self.known = form, times, weights, known

    def __missing__(self, region: Region) -> Values:
        values = self[region] = Values(self, region)
        return values

    def averaged(self) -> Sample:
        times, weights = self.times.mean(keepdims=True), self.weights.mean(axis=1, keepdims=True)
        return Sample(self.form, times, weights, {})

    def moved_to(self, weights: Array) -> Sample:
        return Sample(self.form, self.times, weights, self.known)


@dataclass(frozen=True)
class Linearisation:
    """The entries of a `Pattern`, each of shape (entries, times), or (entries, 1) if they are the same at all times."""

    rate: Array
    constraints: Array


class WeakForm:
    """Evaluates a system on a mesh."""

    def __init__(self, system: System, inputs: Inputs, mesh: Mesh) -> None:
        self.system, self.inputs, self.space = system, inputs, GridSpace(system, mesh)
        self.steady: dict[Any, Array] = {}
        self._products: dict[Any, Any] = {}
        self._plain: dict[Any, Array] = {}

    @cached_property
    def pattern(self) -> Pattern:
        return pattern_of(self.space)

    def sample(self, times: Array, weights: Array) -> Sample:
        return Sample(self, times, weights, {})

    @cached_property
    def mass_entries(self) -> Array:
        """The derivative of what is stored. It is the same at every time and state."""
        return self._entries(self.system.stored, self.sample(np.zeros(1), np.zeros((self.space.size, 1))))

    @cached_property
    def mass(self) -> Any:
        return self.pattern.matrix(self.mass_entries[:, 0])

    def rate(self, sample: Sample) -> Array:
        """Shape (size, times)."""
        total = np.zeros(sample.weights.shape)
        for term, program in zip(self.system.rate.items, self.system.rate.values, strict=True):
            (values,) = program(sample[term.region])
            total[self.space.slices[term.row]] += self._integrate(term, values, total.shape[1:])
        return total

    def violation(self, sample: Sample) -> Array:
        """The constraints' residuals, shape (constraint points, times)."""
        total = np.empty((self.pattern.constraint_count, len(sample.times)))
        part = self.system.constraints
        for item, program, points in zip(part.items, part.values, self.pattern.points, strict=True):
            total[points].reshape(*self.space.shape(item.region), -1)[...] = program(sample[item.region])[0]
        return total

    def linearise(self, sample: Sample) -> Linearisation:
        is_constant = not any(program.inputs for program in self.system.constraints.by_unknown)
        constraints = self._constant_constraints if is_constant else self._constraint_entries(sample)
        return Linearisation(self._entries(self.system.rate, sample), constraints)

    @cached_property
    def _constant_constraints(self) -> Array:
        return self._constraint_entries(self.sample(np.zeros(1), np.zeros((self.space.size, 1))))

    def _constraint_entries(self, sample: Sample) -> Array:
        part, pattern = self.system.constraints, self.pattern
        entries = np.zeros((pattern.constraint_rows.size, len(sample.times)))
        for number, (item, held, program) in enumerate(zip(part.items, part.unknowns, part.by_unknown, strict=True)):
            for jet, slope in zip(held, program(sample[item.region]), strict=True):
                block = self.system.index[jet.name]
                if (jet, item.region) not in self._plain:
                    orders = jet.orders(self.system.blocks.coordinates)
                    self._plain[jet, item.region] = local_splines(self.space.rules(block, item.region), orders)[1]
                splines = self._plain[jet, item.region].reshape(*self.space.shape(item.region), -1, 1)
                slope = slope[..., None, :] if np.ndim(slope) else slope
                entries[pattern.touched[number, block]].reshape(*splines.shape[:-1], -1)[...] += splines * slope
        return entries

    def forcing(self, part: Expressions, sample: Sample, columns: Columns) -> Array | None:
        """The derivative of a part along the tangent columns through the uncertain inputs alone, if it holds any.

        Its shape is (rows, times, columns).
        """
        if not any(jet.name in self.inputs.random for held in part.inputs for jet in held):
            return None
        is_constraint, times = part is self.system.constraints, len(sample.times)
        total = np.zeros((self.pattern.constraint_count if is_constraint else self.space.size, times, columns.count))
        for number, (term, jets, program) in enumerate(zip(part.items, part.inputs, part.by_input, strict=True)):
            for jet, slope in zip(jets, program(sample[term.region]), strict=True):
                if jet.name not in self.inputs.random:
                    continue
                moved, change = self.inputs.tangent(jet, self.space.grid(term.region, sample.times), columns)
                values, shape = np.asarray(slope)[..., None] * change, (times, moved.size)
                if is_constraint:
                    rows = self.pattern.points[number]
                    values = np.broadcast_to(values, self.space.shape(term.region) + shape)
                else:
                    rows, values = self.space.slices[term.row], self._integrate(term, values, shape)
                total[rows, :, moved] += values.reshape(-1, *shape)
        return total

    def _integrate(self, term: WeakTerm, values: Any, trailing: tuple[int, ...]) -> Array:
        points = self.space.shape(term.region)
        if np.shape(values) != points + trailing:
            values = np.broadcast_to(values, points + trailing)
        return self.space.integrate(term.row, term.test, term.region, values.reshape(*points, -1))

    def _entries(self, part: Expressions, sample: Sample) -> Array:
        steady, varying = np.zeros((self.pattern.rows.size, 1)), []
        for term, held, program in zip(part.items, part.unknowns, part.by_unknown, strict=True):
            for jet, slope in zip(held, program(sample[term.region]), strict=True):
                place = self.pattern.pairs[term.row, self.system.index[jet.name]]
                if np.ndim(slope):
                    varying.append((place, self._assemble(term, jet, slope)))
                    continue
                if (key := (term.row, term.test, term.region, jet)) not in self._plain:
                    self._plain[key] = self._assemble(term, jet, None)
                steady[place] += slope * self._plain[key]
        entries = steady.repeat(max((piece.shape[1] for _, piece in varying), default=1), axis=1)
        for place, piece in varying:
            entries[place] += piece
        return entries

    def _assemble(self, term: WeakTerm, jet: Jet, slope: Array | None) -> Array:
        """∫ D^a φ_i c D^b φ_j for all overlapping tensor-product splines, one axis after another. None is c = 1."""
        block, uniform = self.system.index[jet.name], self.system.blocks.uniform
        tests, trials = self.space.rules(term.row, term.region), self.space.rules(block, term.region)
        matrices = []
        for axis, orders in enumerate(zip(term.test, jet.orders(self.system.blocks.coordinates), strict=True)):
            key = (uniform[term.row], uniform[block], axis, term.region[axis])
            if (key, orders) not in self._products:
                self._products[key, orders] = self.pattern.products(key, tests[axis], trials[axis], orders)
            matrices.append(self._products[key, orders])
        if slope is None:
            return reduce(np.multiply.outer, (matrix @ np.ones(matrix.shape[1]) for matrix in matrices)).reshape(-1, 1)
        shape = (*self.space.shape(term.region), slope.shape[-1])
        return along(matrices, slope if slope.shape == shape else np.broadcast_to(slope, shape)).reshape(-1, shape[-1])
