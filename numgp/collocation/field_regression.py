"""Fields that are only read, each by the regression that `solve` applies to its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array, Box, Orders
from numgp.collocation.statement import ExpressionReadings, Statement
from numgp.errors import InputError
from numgp.gp.compression import compress
from numgp.gp.family import Family
from numgp.gp.mixture import Regressed
from numgp.gp.outliers import Suspects
from numgp.gp.readings import Readings, tidy
from numgp.gp.task import MOST_DENSE, RegressionTask, by_exactness
from numgp.gp.trained import noises, robust, train
from numgp.posterior.ansatz import Ansatz, Term, to_tree
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior
from numgp.problem.potentials import Potential
from numgp.problem.symbols import Jet

_QUICK = 300  # readings, on which training takes a fraction of a second
_ROOM = 1000  # conditions that must fit beside the readings in a collocation
_CONDENSED = 1600  # rows in all, on which each of a collocation's many conditionings takes a fraction of a second


@dataclass(frozen=True)
class Function:
    """A function to be regressed. Each of the `fields` is a factor times one of its derivatives."""

    name: str
    fields: Mapping[str, tuple[float, Orders]]
    family: Family

    @classmethod
    def of_field(cls, statement: Statement, name: str, derivatives: int = 0) -> Function:
        return cls(name, {name: (1.0, (0,) * len(statement.box))}, Family(statement.kernels.get(name), derivatives))

    @classmethod
    def of_flow(cls, statement: Statement, potential: Potential, derivatives: int) -> Function:
        """For a flow that has a single potential."""
        given = [statement.kernels[name] for name in potential.table if name in statement.kernels]
        if any(each != given[0] for each in given):
            raise InputError(
                f"The kernel of {list(potential.table)[-1]} cannot be honoured: {' and '.join(potential.table)} follow "
                "from one potential. Give one kernel for them all."
            )
        fields = {
            name: (factor, tuple(int(axis == along) for axis in statement.box))
            for name, ((factor, _, along),) in potential.table.items()
        }
        return cls(
            f"potential of ({', '.join(fields)})", fields, Family(next(iter(given), None), max(derivatives, 2) + 1)
        )

    @property
    def has_slopes(self) -> bool:
        """A uniform stream costs a potential nothing."""
        return self.name not in self.fields

    def readings(self, statement: Statement) -> list[Readings]:
        own = [(statement.readings_of(name), factor, orders) for name, (factor, orders) in self.fields.items()]
        return [replace(as_readings(each), terms={orders: factor}) for each, factor, orders in own if each]


def as_readings(readings: ExpressionReadings) -> Readings:
    """Readings of an expression as those of a function, in the form that regression takes."""
    points = np.column_stack(list(readings.points.values()))
    return Readings(points, {(0,) * points.shape[1]: 1.0}, readings.values, readings.noise_std)


def quick_posterior(statement: Statement, function: Function) -> Regressed:
    """Given some of a field's readings without the glaring ones, for a check or a start."""
    (readings,) = map(tidy, function.readings(statement))
    some = tidy(readings.select(np.random.default_rng(0).permutation(len(readings))[:_QUICK]))
    sound = some.select(~Suspects(some.values, some.points, some.noise_std).glaring)
    return train(RegressionTask.of([sound], np.array([*statement.box.values()]), function.family)).posterior()


def joint(box: Box, functions: Sequence[Function], posteriors: Sequence[Regressed]) -> Fitted:
    """The posterior of the fields of independent functions."""
    formulas, terms = {}, {f"#{index}": Term(each.name, tuple(box)) for index, each in enumerate(functions)}
    for term, function in zip(terms, functions, strict=True):
        for name, (factor, orders) in function.fields.items():
            jet = Jet(term, tuple(str(axis) for axis, order in enumerate(orders) if order)).symbol
            formulas[name] = to_tree(jet if factor == 1 else factor * jet)
    sources = {function.name: each for function, each in zip(functions, posteriors, strict=True)}
    return Fitted(Prior(Ansatz(formulas, terms), sources, {}))


def is_too_many(statement: Statement) -> bool:
    """Whether the readings leave a collocation no room."""
    return statement.reading_count > MOST_DENSE - _ROOM


def condensed(statement: Statement) -> tuple[Statement, dict[str, Array], dict[str, float | Array]]:
    """With few rows for the many readings of each expression. A regression of each finds its outliers and its noise,
    which are returned in the order of its `Data`. Detail that the rows cannot hold adds to their noise."""
    box, rows, wild, learned = np.array([*statement.box.values()]), [], {}, {}
    for each in statement.readings:
        readings, given = as_readings(each), each.rows.argsort()
        found = robust([readings], lambda sound: RegressionTask.of(sound, box, Family()))
        (noise_std,), (mask,) = noises([readings], found), found.wild
        sound = replace(readings, noise_std=np.asarray(noise_std)).select(~mask)
        most, spread = _CONDENSED / len(statement.readings), found.model.task.spread
        parts = [compress(sound.select(some), spread, most_rows=most) for some in by_exactness(sound)]
        x, values, variance = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "values", "variance")
        )
        order = np.lexsort([values, *x.T])
        points = dict(zip(statement.box, x[order].T, strict=True))
        rows.append(replace(each, points=points, values=values[order], noise_std=np.sqrt(variance[order]), rows=order))
        wild[each.text], learned[each.text] = mask[given], in_order(noise_std, given)
    return replace(statement, readings=tuple(rows)), wild, learned


def in_order(noise_std: float | Array, order: Array) -> float | Array:
    return noise_std[order] if isinstance(noise_std, np.ndarray) else noise_std
