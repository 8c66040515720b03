"""What a run on several axes learns of the cost of its steps, and carries from mesh to mesh.

Work is counted in iterations of one column, so that each choice is the same on every machine.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

# After a step whose iteration has failed, the next keep to this share of it. That limit recovers by the factor with
# each step, and faster while they take few iterations: these with the modes, and with factors.
_SHORT_OF_FAILURE, _RECOVERY, _EASY = 0.6, 1.03, {False: 12, True: 37}
# By less, longer steps would not repay their factors.
_HELD_BACK = 5
# In factorisations. Steps take a few to grow, so a run may go into debt. Credit that is never spent would keep factors
# in use long after they have ceased to pay.
_DEBT, _MOST_CREDIT = 2, 4


@dataclass
class Account:
    """The `credit` is the work that factors would have saved, or have saved.

    `pace` is the work of the modes for a unit of time, and `unpaid` their work on the trials since the last step.
    The next step should not be above the `longest`. If that `holds_back` the run, all work of the modes is waste.
    """

    credit: float = 0.0
    pace: float = 0.0
    unpaid: float = 0.0
    longest: float = math.inf
    holds_back: bool = False
    is_factorising: bool = False

    def can_afford(self, price: float) -> bool:
        return self.credit >= price * (-_DEBT if self.is_factorising else 1)

    def spend(self, price: float) -> None:
        self.credit = max(self.credit, -_DEBT * price) - price

    def book(self, work: int, with_factors: int, span: float) -> None:
        """The work of the modes on a task that would have cost so much with factors, in a step of this span."""
        waste = work - with_factors * (not self.holds_back)
        self.credit, self.unpaid = max(min(self.credit, 0.0), self.credit + waste), self.unpaid + work
        self.pace = max(self.pace, work / (span or math.inf))

    def close_step(self, span: float, price: float) -> None:
        if self.is_factorising:
            self.credit += self.pace * span
        else:
            self.pace, self.unpaid = self.unpaid / (span or math.inf), 0.0
        self.credit = min(self.credit, _MOST_CREDIT * price)

    def refuse(self, dt: float) -> None:
        self.longest = _SHORT_OF_FAILURE * dt

    def accept(self, dt: float, iterations: int) -> None:
        self.longest = max(_RECOVERY * self.longest, dt * _EASY[self.is_factorising] / max(iterations, 1))

    def limit(self, wanted: float) -> float:
        self.holds_back = wanted > _HELD_BACK * self.longest
        return min(wanted, self.longest)
