"""Whether a run will ever reach its end, judged by how far its trials have brought it."""

from __future__ import annotations

import math
from collections import Counter

from numgp.engines.base import MAX_STEPS

# A smooth solution has a tenth or two of its trials refused. From this share on, error control chases something that
# no step or mesh removes.
_CHATTER = 0.3
# A run that chatters on one spot is judged from the first of these counts of trials on. Any other may be in a burst
# before a long rest, and is given the second.
_FIRST_VERDICT = {True: 256, False: 4096}
_FIRST_LOOK = 8
# By so many trials a first step has been shortened as far as it can be, and a front that has just formed is under way.
_STUCK, _PATIENCE = 32, 128
# The trials in all at which smooth splines take seconds. Around a corner that they can follow they need a few hundred.
_SLOW = 2_000
# The same where no diffusivity vanishes, and so the pace alone must tell.
_HOPELESS = 20_000


class Pace:
    """Looks back whenever the count of trials has doubled. Then `refusals` are those since the last look, by cause."""

    def __init__(self, span: tuple[float, float]) -> None:
        self.end, self.times, self.trials = span[1], [span[0]] * 3, 0
        self.refusals: Counter[str] = Counter()
        self._counted: Counter[str] = Counter()

    def note(self, time: float, refusal: str | None) -> bool:
        """Count a trial that has left the run at this time. Return whether a look is due."""
        self.trials += 1
        if refusal:
            self._counted[refusal] += 1
        if self.trials < _FIRST_LOOK or self.trials & (self.trials - 1):
            return False
        self.times, self.refusals, self._counted = [*self.times[1:], time], self._counted, Counter()
        return True

    @property
    def chatters(self) -> bool:
        return self.refusals.total() >= _CHATTER * self.trials / 2

    @property
    def needed(self) -> float:
        """The trials of the whole run, if the time goes on as the power of their count that it has been.

        Steps that still grow, as they do after a sudden start, thus say little of how many there will be.
        """
        first, second, last = self.times
        if last == second:
            return math.inf
        growth = max(2.0, (last - second) / (second - first)) if second > first else math.inf
        return self.trials * (1 + (self.end - last) / (last - second) * (1 - 1 / growth)) ** (1 / math.log2(growth))

    @property
    def is_slow(self) -> bool:
        return (self.trials >= _PATIENCE and self.needed > _SLOW) or (self.trials >= _STUCK and self.needed == math.inf)

    @property
    def is_hopeless(self) -> bool:
        return self.chatters and self.trials >= _PATIENCE and self.needed > _HOPELESS

    def has_stalled(self, is_still: bool) -> bool:
        """The solution `is_still` if it has hardly changed since the last look."""
        return self.trials >= _FIRST_VERDICT[self.chatters and is_still] and self.needed > MAX_STEPS

    def verdict(self) -> str:
        covered, count = self.times[2] - self.times[1], self.trials // 2
        text = f"it stalls. Its last {count} trials covered {covered:.2g}, "
        text += f"so rtol would take more than {MAX_STEPS:,} steps"
        if not self.chatters:
            return text
        ((cause, times),) = self.refusals.most_common(1)
        return f"{text}. In {times} of them {cause}"
