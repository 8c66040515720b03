"""A field that is fixed only up to a constant exists only if its sources and its side fluxes balance.

The step pins such a field at one place, and that pin would take up any imbalance as a point source.
"""

from __future__ import annotations

import numpy as np

from numgp.engines.galerkin.grid.weak_form import WeakForm
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.system import System
from numgp.errors import InputError

# Of the sources, or of the fluxes. The error of a run and of a start on splines is well below this.
_IMBALANCE = 0.01
# Noisy inputs are out of balance by about their band, and rarely by this many times as much.
_BANDS = 3


def check_balance(system: System, run: SplineRun) -> None:
    """At the end of the first step and of the last. A flow's own are in balance by construction."""
    blocks = [block for block in system.floating if not (system.unknowns[block].evolves or system.evolution.flow)]
    for step in (run.watched.polynomials[0], run.watched.polynomials[-1]) if blocks else ():
        form, time = WeakForm(system, run.inputs, step.mesh), step.start + step.step
        parts, (first, *_) = form.space.slices, step.mesh
        wave = np.cos(2 * np.pi * (first.sites - first.edges[0]) / np.ptp(first.edges))
        for block in blocks:
            # As it is; with a wave as high as it varies; and without each block in turn.
            weights, own = np.tile(step.values[:, -1, :1], 2 + len(parts)), parts[block]
            weights[own, 1] += np.ptp(weights[own, 0]) * wave.repeat((own.stop - own.start) // wave.size)
            for number, part in enumerate(parts):
                weights[part, 2 + number] = 0
            rates = np.nan_to_num(form.rate(form.sample(np.full(weights.shape[1], time), weights.T)).T[own])
            changes = np.abs(rates[:, 1:] - rates[:, :1]).sum(axis=0)
            size = np.abs(rates[:, 2 + block]).sum() + changes[0] / (2 * np.pi) ** 2
            # Sources that cancel are each known only to the tolerance, and to their band.
            heights = np.array([np.abs(weights[part, 0]).max() or 1.0 for part in parts])
            doubts = 10 * run.scale.rtol + _BANDS * run.scale.band / heights
            allowed = (_IMBALANCE + _BANDS * run.scale.relative_band) * size + doubts @ changes[1:]
            if abs(rates[:, 0].sum()) > allowed:
                name = system.unknowns[block].name
                raise InputError(
                    f"{system.evolution.equations[name].text!r} has no solution: no side fixes the value of {name}, so "
                    "its sources and side fluxes must add up to zero, but they do not. Fix its value on a side, or "
                    "take the mean out of the source."
                )
