"""The weak form of an evolution: what the artificial data average, and what the boundary data fix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Orders
from numgp.errors import InputError
from numgp.posterior.trajectory import BlockLayout
from numgp.problem.curves import Lookup
from numgp.problem.evolution import Evolution
from numgp.problem.integrals import axes_of, is_running
from numgp.problem.problem import Condition
from numgp.problem.program import Program
from numgp.problem.storage import Equation, conserving
from numgp.problem.symbols import (
    TIME,
    Diff,
    Jet,
    Larger,
    Magnitude,
    Stepwise,
    at_zero,
    calls,
    clip,
    curved_parts,
    hidden,
    is_affine,
    jets,
    names,
    partial,
    solved_for,
    total_derivative,
)

STREAM = "(stream)"
INVERSE_REACH = Jet("(inverse reach)")
"""On lumped splines: 1 / the way from the break of a point to the other end of its interval."""

KINKS = (Stepwise, Larger, Magnitude, Lookup)
"""The functions whose slope may jump."""

Region = tuple[int | None, ...]
"""For each axis: None for all of it, or the end, 0 or 1."""


@dataclass(frozen=True)
class Block:
    """One block of weights. Its error is controlled in the derivative of order `measured`, if that is not None.

    A `uniform` one is constant in space, and its equation holds on average. On one axis it has a weight for each spline
    all the same. So has one that is constant along the `level` ones of several axes.
    """

    name: str
    evolves: bool
    measured: int | None = 0
    uniform: bool = False
    level: tuple[int, ...] = ()


@dataclass(frozen=True)
class WeakTerm:
    """∫ D^test φ · integrand over a region, for each spline φ of the block `row`.

    As a constraint it means integrand = 0 at every point of the region, in the place of equations of the `leading`
    blocks.
    """

    region: Region
    integrand: Expr
    row: int = 0
    test: Orders = ()
    leading: frozenset[int] = frozenset()


class Expressions:
    """Terms, compiled one by one with their derivatives by the unknowns and by the inputs."""

    def __init__(self, items: Sequence[WeakTerm], blocks: Mapping[str, int], inputs: Iterable[str]) -> None:
        self.items, inputs = items, set(inputs)
        self.unknowns = [[jet for jet in jets(item.integrand) if jet.name in blocks] for item in items]
        self.inputs = [[jet for jet in jets(item.integrand) if jet.name in inputs] for item in items]

    @cached_property
    def values(self) -> list[Program]:
        return [Program([item.integrand]) for item in self.items]

    @cached_property
    def by_unknown(self) -> list[Program]:
        return self._derivatives(self.unknowns)

    @cached_property
    def by_input(self) -> list[Program]:
        return self._derivatives(self.inputs)

    def _derivatives(self, by: Sequence[Sequence[Jet]]) -> list[Program]:
        pairs = zip(self.items, by, strict=True)
        return [Program(partial(item.integrand, jet) for jet in held) for item, held in pairs]


@dataclass(frozen=True, eq=False)
class System:
    """d/dt Σ stored = Σ rate on the evolving blocks, 0 = Σ rate on the others, under the constraints.

    The `floating` blocks are determined only up to a constant.

    One that `is_monotone` lives on lumped linear splines. Newton's method is kept from leaping over its `steep`
    formulas, and the steps from passing over a peak of its smooth `sources`. Its `limits` must not turn negative. The
    fields of the `kinked` formulas whose gradients drive it may jump.
    """

    evolution: Evolution
    unknowns: tuple[Block, ...]
    blocks: BlockLayout
    stored: Expressions
    rate: Expressions
    constraints: Expressions
    floating: tuple[int, ...]
    has_obstacles: bool = False
    is_monotone: bool = False
    steep: tuple[Expr, ...] = ()
    limits: Mapping[Expr, str] = field(default_factory=dict)
    sources: tuple[Expr, ...] = ()
    kinked: tuple[Expr, ...] = ()

    @cached_property
    def index(self) -> dict[str, int]:
        return {unknown.name: block for block, unknown in enumerate(self.unknowns)}

    @cached_property
    def integrands(self) -> list[Expr]:
        return [item.integrand for part in (self.stored, self.rate, self.constraints) for item in part.items]

    @cached_property
    def used_names(self) -> set[str]:
        return set().union(*map(names, self.integrands))

    def is_known(self, expression: Expr) -> bool:
        """Whether it holds no unknown."""
        return names(expression).isdisjoint(self.index)

    @cached_property
    def is_linear(self) -> bool:
        return all(is_affine(item, [jet for jet in jets(item) if jet.name in self.index]) for item in self.integrands)

    @cached_property
    def has_fixed_mass(self) -> bool:
        """Whether what is stored is linear in the unknowns."""
        return all(
            is_affine(item.integrand, held) for item, held in zip(self.stored.items, self.stored.unknowns, strict=True)
        )

    @cached_property
    def is_polynomial(self) -> bool:
        """In the unknowns."""
        return all(self.is_known(item) for part in self.integrands for item in curved_parts(part))

    @cached_property
    def has_kinks(self) -> bool:
        """Whether the Jacobian can jump with the unknowns, so that an old one may hide a large residual."""
        rates = (self.evolution.strong(item.rate) for item in self.evolution.equations.values())
        switches = (item for rate in rates for item in calls(rate, KINKS))
        return self.has_obstacles or not all(map(self.is_known, switches))

    @cached_property
    def has_jumps(self) -> bool:
        """Whether the rate itself can jump with the unknowns. In a monotone system every jump is spread."""
        switches = (item for part in self.integrands for item in calls(part, Stepwise))
        return not self.is_monotone and not all(map(self.is_known, switches))

    @cached_property
    def has_fixed_operator(self) -> bool:
        """Whether the linearised equations are the same at every step."""
        arguments = self.evolution.problem.scope.arguments
        used = {jet.name for part in (self.rate, self.constraints) for item in part.by_unknown for jet in item.inputs}
        return self.is_linear and all(TIME not in (name, *arguments.get(name, (TIME,))) for name in used)

    @cached_property
    def continuity(self) -> int:
        """How many derivatives must stay continuous where a coefficient jumps."""
        orders = [1]
        for part in (self.stored, self.rate):
            for term, held in zip(part.items, part.unknowns, strict=True):
                if set(term.region) == {None}:
                    orders += [*term.test, *(max(jet.orders(self.evolution.space)) for jet in held)]
        return max(orders) - 1


def weak_system(evolution: Evolution) -> System:
    """Derive the weak form."""
    return Builder(evolution).system()


class Builder:
    def __init__(self, evolution: Evolution) -> None:
        self.evolution, self.space = evolution, evolution.space
        self.arguments = evolution.arguments
        self.fields = {*evolution.fields, *evolution.equations}
        self.zero: Orders = (0,) * len(self.space)
        self.volume: Region = (None,) * len(self.space)
        self.unknowns: list[Block] = []
        self.outputs: dict[str, list[tuple[float, int, Orders]]] = defaultdict(list)
        self.sums: dict[bool, dict[tuple[int, Orders, Region], Expr]] = {True: {}, False: {}}
        self.has_flux = any(
            item.rate.has(Diff) for name, item in evolution.equations.items() if name not in evolution.integrals
        )

    def system(self) -> System:
        evolution = self.evolution
        for name, equation in evolution.equations.items():
            if name not in evolution.flow:
                # A plucked string's velocity jumps, so only the fields that the user named are held to the tolerance.
                measured = 0 if name in evolution.fields else None
                unknown = Block(name, equation.evolves, measured, uniform=name in evolution.scope.lumped)
                if len(self.space) > 1:
                    unknown = replace(unknown, uniform=False, level=self.level_axes(name))
                self.outputs[name].append((1.0, self.block(unknown), self.zero))
        if evolution.flow:
            self.add_flow()
        running = {
            name: self.space.index(node.args[1].name)
            for name, node in evolution.integrals.items()
            if is_running(node) and name not in evolution.states
        }
        for name, equation in evolution.equations.items():
            if name in running:
                # Its flux is zero on the sides too.
                row, test = self.outputs[name][0][1], self.raised(self.zero, running[name])
                self.add(False, row, test, self.volume, -evolution.strong(equation.rate.args[0]))
            elif name not in evolution.flow:
                is_mean = name in evolution.integrals
                self.add_equation(equation if is_mean else self.conservative(equation), self.outputs[name])

        index = {unknown.name: block for block, unknown in enumerate(self.unknowns)}
        constraints = self.constraints(index)
        stored, rate = (
            [
                WeakTerm(region, total, row, test)
                for (row, test, region), total in self.sums[is_stored].items()
                if total != 0
            ]
            for is_stored in (True, False)
        )
        present = {jet for items in (stored, rate, constraints) for item in items for jet in jets(item.integrand)}
        present |= {Jet(name) for name in (*running, *evolution.scope.lumped)}
        floating = tuple(block for name, block in index.items() if Jet(name) not in present)
        zeros = {index[name]: self.side(axis, 0) for name, axis in running.items()}
        for block, region in (zeros | dict.fromkeys(floating, self.zero)).items():
            constraints.append(WeakTerm(region, Jet(self.unknowns[block].name).symbol, leading=frozenset([block])))
        uniform = tuple(unknown.uniform and len(self.space) > 1 for unknown in self.unknowns)
        blocks = BlockLayout(self.space, uniform, {name: tuple(terms) for name, terms in self.outputs.items()})
        parts = (Expressions(items, index, evolution.scope.inputs) for items in (stored, rate, constraints))
        return System(evolution, tuple(self.unknowns), blocks, next(parts), next(parts), next(parts), floating)

    def level_axes(self, name: str) -> tuple[int, ...]:
        """Those along which a lumped field or an integral is constant."""
        evolution = self.evolution
        if name not in evolution.integrals:
            return tuple(range(len(self.space))) * (name in evolution.scope.lumped)
        varying = axes_of(evolution.integrals[name], evolution.integrals, self.arguments, self.space)
        return tuple(index for index, axis in enumerate(self.space) if axis not in varying)

    def block(self, unknown: Block) -> int:
        self.unknowns.append(unknown)
        return len(self.unknowns) - 1

    def add_flow(self) -> None:
        """(u, v) = (ψ_y + U, -ψ_x + V), tested with fields of the same form, on which the pressure does no work."""
        evolution, (u, v), pressure = self.evolution, self.evolution.flow, self.evolution.pressure
        evolves = evolution.equations[u].evolves
        stream = self.block(Block(STREAM, evolves, measured=1))
        for name, (sign, orders) in evolution.stream.items():
            self.outputs[name].append((float(sign), stream, orders))
        if pressure is None:
            self.add_equation(evolution.equations[u], [(1.0, stream, self.zero)])
            return
        for name, across in zip((u, v), reversed(self.space), strict=True):
            if across in evolution.periodic:
                mean = self.block(Block(f"(mean {name})", evolves, None, uniform=True))
                self.outputs[name].append((1.0, mean, self.zero))
        row = self.block(Block(pressure, False, None))
        self.outputs[pressure].append((1.0, row, self.zero))
        for axis, name in enumerate((u, v)):
            equation, gradient = evolution.equations[name], Jet(pressure, (self.space[axis],))
            strong = evolution.strong(equation.rate)
            push, density = -partial(strong, gradient), partial(equation.stored, Jet(name))
            rest = at_zero(equation.rate, [gradient])
            if (
                push == 0
                or pressure in names(rest)
                or names(push) & self.fields
                or equation.stored != density * Jet(name).symbol
            ):
                raise InputError(f"Expected {equation.text!r} in the form {name}_t + ... = -{gradient}/density + ...")
            self.add_equation(Equation(equation.text, equation.stored / push, rest / push), self.outputs[name])
            # The divergence of the momentum equation: ∫ ∇q · u_t is what flows through the sides, which is known.
            self.add(False, row, self.raised(self.zero, axis), self.volume, strong / (density if evolves else push))
            for end in () if self.space[axis] in evolution.periodic else (0, 1):
                side, sign = self.side(axis, end), 1 - 2 * end
                if (through := self.given_on(Jet(name), axis, end)) is not None:
                    acceleration = total_derivative(through, TIME, self.arguments)
                    self.add(False, row, self.zero, side, sign * int(evolves) * acceleration)
                elif (outside := self.given_on(Jet(pressure), axis, end)) is not None:
                    # On an open side the pressure does work.
                    for factor, block, test in self.outputs[name]:
                        self.add(False, block, test, side, sign * int(factor) * outside)
                else:
                    along = evolution.flow[1 - axis]
                    raise InputError(
                        f"Too few boundary conditions at '{self.space[axis]}{'-+'[end]}': a flow needs 'periodic', or "
                        f"the velocity through the side or the pressure, and one more condition. A wall is "
                        f"['{name} = 0', '{along} = 0'], and an outlet ['{pressure} = 0', '{along} = 0']."
                    )

    def given_on(self, jet: Jet, axis: int, end: int) -> Expr | None:
        """Its value on a side, if a condition there states that."""
        for condition in self.evolution.problem.conditions:
            residual = condition.relation.residual
            held = [item for item in jets(residual) if item.name in self.fields]
            if (condition.axis, condition.end) == (self.space[axis], end) and held == [jet]:
                return solved_for(residual, jet)
        return None

    def conservative(self, equation: Equation) -> Equation:
        """Divide by what multiplies the flux, so that u_t = diff(k u_x, x)/c conserves c u where c jumps.

        On one axis, a formula under diff(..., t) is stored as it stands, and so conserved by steps of any length.
        """
        if len(self.space) == 1 and not self.evolution.velocities:
            equation = conserving(equation, self.fields, self.arguments)
        steady = {*self.space, *(name for name, by in self.arguments.items() if TIME not in (name, *by))}
        factors = [factor for flux, factor in split_fluxes(equation.rate)[0].items() if names(flux) & self.fields]
        parts = sympy.Mul.make_args(sympy.factor_terms(factors[0])) if factors else ()
        divisor = sympy.Mul(*(part for part in parts if jets(part) and names(part) <= steady))
        return Equation(equation.text, equation.stored / divisor, equation.rate / divisor)

    def add_equation(self, equation: Equation, tests: Sequence[tuple[float, int, Orders]]) -> None:
        for factor, row, test in tests:
            self.add(True, row, test, self.volume, int(factor) * equation.stored)
            for raised, region, integrand in self.by_parts(equation.rate, test):
                self.add(False, row, raised, region, int(factor) * integrand)

    def by_parts(self, expression: Expr, test: Orders) -> Iterator[tuple[Orders, Region, Expr]]:
        """∫ φ c G_x = [φ c G] - ∫ φ_x c G - ∫ φ c_x G, for every flux G that may hide a jump."""
        fluxes, rest = split_fluxes(expression)
        rest = self.evolution.strong(rest)
        for jet in jets(rest) if self.has_flux else ():
            # Beside a flux the splines may have a kink, where a plain second derivative has no meaning.
            is_plain = jet.name in self.fields and len(jet.by) == 2 and test == self.zero
            if is_plain and self.is_level(partial(rest, jet)):
                flux = Diff(Jet(jet.name, jet.by[:1]).symbol, Jet(jet.by[1]).symbol)
                fluxes[flux], rest = partial(rest, jet), at_zero(rest, [jet])
        for flux, factor in fluxes.items():
            inner, name = flux.args[0], flux.args[1].name
            if not inner.has(Diff) and all(jet.name in self.fields and not jet.by for jet in jets(inner)):
                rest += factor * self.evolution.strong(flux)
                continue
            axis, whole = self.space.index(name), factor * self.evolution.strong(inner)
            rest -= total_derivative(factor, name, self.arguments) * self.evolution.strong(inner)
            yield from self.by_parts(-factor * inner, self.raised(test, axis))
            for end in () if name in self.evolution.periodic else (0, 1):
                yield test, self.side(axis, end), (2 * end - 1) * whole
        yield test, self.volume, rest

    def is_level(self, expression: Expr) -> bool:
        """Whether it is the same everywhere in space."""
        return self.evolution.scope.coordinates_of(expression) <= {TIME}

    def add(self, is_stored: bool, row: int, test: Orders, region: Region, integrand: Expr) -> None:
        if not (self.unknowns[row].uniform and any(test)):
            sums, key = self.sums[is_stored], (row, test, region)
            sums[key] = sums.get(key, sympy.S.Zero) + self.in_unknowns(
                integrand if is_stored else self.within_bounds(integrand)
            )

    def within_bounds(self, integrand: Expr) -> Expr:
        """Keep nonlinear terms from feeding on a rounding error past a bound."""
        held = [jet for jet in jets(integrand) if jet.name in self.fields]
        # A root or a logarithm has no finite slope at zero itself.
        bounds = self.evolution.bounds.items()
        clipped = {Jet(name).symbol: clip(Jet(name).symbol, low or 1e-250, high) for name, (low, high) in bounds}
        return integrand.xreplace(clipped) if clipped and not is_affine(integrand, held) else integrand

    def in_unknowns(self, expression: Expr) -> Expr:
        """Write the fields of a flow through the stream function."""
        replaced = {
            jet.symbol: sum(
                int(factor) * self.jet(block, orders).derivative(*jet.by).symbol
                for factor, block, orders in self.outputs[jet.name]
                if not (jet.by and self.unknowns[block].uniform)
            )
            for jet in jets(expression)
            if jet.name in self.evolution.flow
        }
        return expression.xreplace(replaced)

    def jet(self, block: int, orders: Orders) -> Jet:
        return Jet(self.unknowns[block].name).derivative(*np.repeat(self.space, orders).tolist())

    def constraints(self, index: Mapping[str, int]) -> list[WeakTerm]:
        return [self.constraint(condition, index) for condition in self.evolution.conditions]

    def constraint(self, condition: Condition, index: Mapping[str, int]) -> WeakTerm:
        residual, velocities = self.in_unknowns(condition.relation.residual), self.evolution.velocities.values()
        held = (jet for jet in jets(residual) if jet.name in index and jet.name not in self.evolution.scope.lumped)
        rank = {
            jet: (jet.name not in self.evolution.integrals, jet.name in velocities, jet.by.count(condition.axis))
            for jet in held
        }
        leading = {index[jet.name] for jet in rank if rank[jet] == max(rank.values())}
        if index.get(STREAM) in leading:
            leading |= {block for block, unknown in enumerate(self.unknowns) if unknown.uniform}
        region = self.side(self.space.index(condition.axis), condition.end)
        for name, ends in self.evolution.bounds.items():
            # A side value is held within the bounds, as the start is.
            if list(rank) == [Jet(name)] and (value := solved_for(residual, Jet(name))) is not None:
                residual = Jet(name).symbol - clip(value, *ends)
        return WeakTerm(region, residual, leading=frozenset(leading))

    @staticmethod
    def raised(orders: Orders, axis: int) -> Orders:
        return (*orders[:axis], orders[axis] + 1, *orders[axis + 1 :])

    def side(self, axis: int, end: int) -> Region:
        return (*self.volume[:axis], end, *self.volume[axis + 1 :])


def split_fluxes(expression: Expr) -> tuple[dict[Expr, Expr], Expr]:
    """An expression as Σ factor · Diff(...) + rest, as far as it is linear in its outermost `Diff`."""
    plain, outermost = hidden(expression, Diff)
    if not outermost or not is_affine(plain, list(outermost)):
        return {}, expression
    rest = at_zero(plain, outermost)
    return {flux: partial(plain, jet) for jet, flux in outermost.items()}, rest
