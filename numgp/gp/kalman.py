"""Kalman's filter and the Rauch–Tung–Striebel smoother on a chain of latent vectors, in square-root form.

Each vector is z_{e+1} = (link_eᵀ z_e, new entries), which are standard normal or else have a given root. Readings
Y_e = H_e z_e + standard noise enter through HᵀH and HᵀY alone. Y has several columns, which are filtered together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.gp.training import cholesky


@dataclass(frozen=True)
class Filtered:
    """One vector given the readings so far: z = mean + root ω.

    Before its own readings, its standard variables were gain (shift + ω). `kept` takes ω to the next vector's.
    """

    mean: Array
    root: Array
    gain: Array
    shift: Array
    kept: Array


@dataclass(frozen=True)
class Filter:
    """With Σ the covariance of the readings, noise included: YᵀΣ⁻¹Y = YᵀY - `explained`, and `log_determinant` of Σ."""

    stages: list[Filtered]
    explained: Array
    log_determinant: float


def kalman_filter(
    roots: Mapping[int, Array], links: Sequence[Array | None], grams: Sequence[Array], loads: Sequence[Array]
) -> Filter:
    """`grams` are HᵀH (r, r) and `loads` HᵀY (r, q). The last link is None. A vector's root is square, and is
    the identity on the entries that are carried.
    """
    count = loads[0].shape[1]
    stages, explained, log_determinant = [], np.zeros((count, count)), 0.0
    carried_mean, carried_root = np.zeros((0, count)), np.eye(0)
    for number, (link, gram, load) in enumerate(zip(links, grams, loads, strict=True)):
        mean, root, carried = np.zeros_like(load), roots.get(number, np.eye(len(gram))).copy(), len(carried_root)
        mean[:carried], root[:carried, :carried] = carried_mean, carried_root
        gain, surprise = np.eye(len(gram)), load - gram @ mean
        if len(gram):
            lower = cholesky(gain + root.T @ gram @ root)
            gain = scipy.linalg.lapack.dtrtri(lower, lower=True)[0].T
            log_determinant += 2 * np.log(lower.diagonal()).sum()
        root = root @ gain
        shift = root.T @ surprise
        explained += carried_mean.T @ (load + surprise)[:carried] + shift.T @ shift
        mean = mean + root @ shift
        kept = np.empty((len(gram), 0))
        if link is not None:
            kept, triangle = np.linalg.qr(root.T @ link)
            carried_mean, carried_root = link.T @ mean, triangle.T
        stages.append(Filtered(mean, root, gain, shift, kept))
    return Filter(stages, (explained + explained.T) / 2, log_determinant)


def smooth(stages: Sequence[Filtered]) -> list[tuple[Array, Array, Array | None]]:
    """Given all readings, each z = mean + root ω, with the covariance between its ω and the next; mean is (r, q)."""
    last = stages[-1]
    centre, spread = np.zeros_like(last.mean), np.eye(len(last.mean))
    smoothed: list[tuple[Array, Array, Array | None]] = [(last.mean, last.root, None)]
    for stage, later in zip(stages[-2::-1], stages[:0:-1], strict=True):
        back = stage.kept @ later.gain[: stage.kept.shape[1]]
        centre, inherited = back @ (later.shift + centre), back @ spread
        forgotten = np.eye(len(back)) - stage.kept @ stage.kept.T
        rotation, triangle = np.linalg.qr(np.vstack([inherited.T, forgotten]))
        spread = triangle.T
        smoothed.append((stage.mean + stage.root @ centre, stage.root @ spread, rotation[: inherited.shape[1]].T))
    return smoothed[::-1]
