"""Hamiltonian Monte Carlo on the uncertain scalars and the noises."""

from __future__ import annotations

from concurrent.futures import Executor

from numgp.errors import InputError
from numgp.fitting.collocation import Outcome


def sampled(outcome: Outcome, seed: int, executor: Executor | None) -> Outcome:
    raise InputError("fit cannot use inference='hmc' yet.")
