"""What a solution says of its Markov chains, whichever verb has run them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numgp.arrays import Array
from numgp.inference.diagnostics import effective_sample_size, split_r_hat
from numgp.inference.hmc import Chains


def chain_summary(chains: Chains) -> str:
    return (
        f"HMC, {chains.gradients} gradients, R-hat at most {chains.r_hat.max():.3f}, effective sample size at least "
        f"{chains.ess.min():.0f}, {chains.divergences} divergences"
    )


def chain_diagnostics(chains: Chains, draws: Mapping[str, Array]) -> dict[str, Any]:
    """How well the `draws` of each parameter, of shape (chains, draws), have mixed."""
    return {
        "r_hat": {name: float(split_r_hat(values[..., None])[0]) for name, values in draws.items()},
        "ess": {name: float(effective_sample_size(values[..., None])[0]) for name, values in draws.items()},
        "divergences": chains.divergences,
        "gradients": chains.gradients,
    }
