"""What is done to a settled fit so that its band is honest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from numgp.fitting.collocation import Outcome
from numgp.fitting.learning import widened


def revised(outcome: Outcome, model_error: bool, refine: bool, report: Callable[[int], object]) -> Outcome:
    return replace(outcome, estimate=widened(outcome.model, outcome.estimate))
