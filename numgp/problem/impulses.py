"""The derivative of a jump, as a pulse of the right area that is too short for any tolerance to tell from an instant."""

from __future__ import annotations

import math

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Box
from numgp.errors import InputError
from numgp.problem.parser import Scope
from numgp.problem.program import Program
from numgp.problem.symbols import Diff, Floor, Jet, Stepwise, Where, expand_derivatives, jets, names, solved_for

# Of the length of its axis: a thousandth of the default rtol.
_WIDTH = 1e-7
# Far from the origin a pulse is wider, so that rounding its ends changes its area by a millionth at most.
_ROUNDINGS = 1e6


def with_impulses(typed: Expr, text: str, scope: Scope, box: Box) -> Expr:
    """Add to each `Diff` along an axis of the box the pulses that follow its jumps.

    They are (f - f with its switches as they stood ε before)/ε. A jump whose size or place depends on a field has no
    such form, and is refused.
    """

    def complete(inner: Expr, coordinate: Expr) -> Expr:
        whole, axis = Diff(inner, coordinate), coordinate.name
        inner, arguments = expand_derivatives(inner, scope.arguments), scope.arguments
        varying = {name for name in names(inner) if axis in (name, *arguments.get(name, (axis,)))}
        switches = [item for item in inner.atoms(Stepwise) if names(item) & varying]
        if axis not in box or not switches:
            return whole
        typed_alone = [item for item in switches if names(item) & varying == {axis}]
        low, high = box[axis]
        width = max(_WIDTH * (high - low), _ROUNDINGS * math.ulp(max(abs(low), abs(high))))
        pulses = sympy.S.Zero
        for term in sympy.Add.make_args(inner):
            own = typed_alone if names(term) <= arguments.keys() else []
            if any(term.has(item) and item not in own and _jumps_at(term, item) for item in switches):
                raise InputError(
                    f"{text!r} differentiates by {axis} across a jump that depends on a field or on a function. Name "
                    "what is differentiated as a field of its own, or make the jump a steep tanh."
                )
            change = term - term.xreplace({item: item.xreplace({coordinate: coordinate - width}) for item in own})
            # Where keeps the two large halves from being multiplied out among small terms.
            pulses += Where(change, 1 / width, 0) * Where(change, change, 0) if change != 0 else 0
        return whole + pulses

    return typed.replace(Diff, complete)


def _jumps_at(expression: Expr, switch: Expr) -> bool:
    """Whether it differs across the switch, at arbitrary values of all else. In doubt it does."""
    level = switch.args[0] - (switch.args[1] if len(switch.args) > 1 else int(isinstance(switch, Floor)))
    values = dict(zip(jets(expression), 1 + np.euler_gamma / np.arange(1, 1 + len(jets(expression))), strict=True))
    for jet in jets(level):
        if (root := solved_for(level, jet)) is not None:
            (place,) = Program([root])(values)
            # A kink makes a difference that shrinks with the distance from it, and a jump one that does not.
            steps = (abs(place) or 1) * np.array([-1e-12, 1e-12, -1e-9, 1e-9])
            (sides,) = Program([expression])({**values, Jet(jet.name, jet.by): place + steps})
            near, far = np.abs(np.diff(np.reshape(sides, (2, 2)))).ravel()
            return not near <= 0.1 * far + 1e-14 * np.abs(sides).max()
    return True
