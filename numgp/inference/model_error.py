"""The model error under Laplace's approximation: whether there is one, and on which splines.

Two rules here are choices and no posterior of a stated model: `_FEW_SENSORS`, and `halfway`.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from numgp.arrays import Array
from numgp.gp.hyperprior import Hyperprior
from numgp.inference.evidence import ErrorSplines, Evidence, Hyperparameters
from numgp.inference.evidence_training import train
from numgp.posterior.linearised import Linearised
from numgp.problem.dynamics import Dynamics
from numgp.splines import Axis

# The log evidence that a model error must gain before it is believed: odds of about 50 to 1.
_CONVINCING = 4.0
# The weights are solved for densely at every trial of the hyperparameters, which bounds their number.
_MOST_WEIGHTS = 400
_FINEST = {1: 32, 2: 8, 3: 2}
# So few sensors along an axis cannot show that the error is smooth between them, so each gets an error of its own.
_FEW_SENSORS = 10


def with_model_error(dynamics: Dynamics, plain: Evidence, hyper: Hyperparameters) -> tuple[Evidence, Hyperparameters]:
    """The splines and spectra of the model error with the best evidence, or no model error if none convinces.

    The splines in space are refined for as long as that pays or the readings keep a pattern. Those in time are as fine
    as the number of weights allows, since the spectrum decides how smooth the error is.
    """
    sets, finest = plain.sets, _FINEST[len(dynamics.space)]
    readings, periodic = sum(item.count for item in sets), [name in dynamics.periodic for name in dynamics.space]
    budget = min(_MOST_WEIGHTS, readings, 1e8 / readings) / len(plain.blocks)
    places = [np.unique(np.concatenate([item.points[name] for item in sets])).size for name in dynamics.space]
    best, best_score = (plain, hyper), plain.score(hyper) - _CONVINCING
    last_score, last_counts = np.inf, list[int]()
    for intervals in (2**power for power in range(finest.bit_length())):
        counts = [
            min(3 * (n + 1), finest) if n <= _FEW_SENSORS else max(intervals, 4 * wraps)
            for n, wraps in zip(places, periodic, strict=True)
        ]
        cosines = budget // math.prod(min(count + 3, n) for count, n in zip(counts, places, strict=True))
        if counts == last_counts or (last_counts and cosines < 4):
            continue
        axes = zip(dynamics.domain.values(), counts, periodic, strict=True)
        mesh = tuple(Axis(np.linspace(*ends, count + 1), wraps, 3) for ends, count, wraps in axes)
        clock = Axis(np.linspace(*plain.run.inputs.span, int(np.clip(cosines, 4, 128)) - 2), degree=3)
        evidence = Evidence(sets, plain.run, plain.comparisons, ErrorSplines(mesh, clock))
        found, score = train(evidence, _with_first_spectra(evidence, hyper))
        if score < best_score:
            best, best_score = (evidence, found), score
        if score > last_score - 0.5 and not _has_pattern(*best):
            break
        last_score, last_counts = score, counts
    return best


def halfway(posterior: Linearised, best_fit: Array) -> Linearised:
    """The posterior, averaged over two meanings that the scalars can have when the model is wrong.

    The evidence takes the model error to be independent of them, and so trusts whichever time scales it finds quiet.
    The other meaning is the latents of the `best_fit` without it. No data can tell the two apart, so the mean moves
    halfway, and one more latent spans the gap; all else follows by its regression on the scalars.
    """
    directions = posterior.inputs.scalar_directions
    if not directions.size:
        return posterior
    padded, windows = np.pad(directions, ((0, 0), (0, 1))), []
    for window in posterior.windows:
        assert window.shift is not None and window.root is not None
        scalars = padded[:, window.ids]
        gap = directions @ (best_fit - posterior.inputs.nominal) - scalars @ window.shift
        towards = np.linalg.lstsq(scalars @ window.root, gap / 2)[0]
        change = window.root @ towards
        windows.append(replace(window, shift=window.shift + change, root=np.column_stack([window.root, change])))
    changes = ((item, item.root @ towards[window.ids.size :]) for item in posterior.discrepancies)
    moved = (replace(item, mean=item.mean + move, root=np.column_stack([item.root, move])) for item, move in changes)
    return replace(posterior, windows=tuple(windows), discrepancies=tuple(moved))


def model_error_sizes(evidence: Evidence, hyper: Hyperparameters) -> dict[str, float]:
    """The prior standard deviation of the model error, by the fields that share it."""
    layout, sizes = evidence.run.trajectory.blocks, {}
    for block, row in zip(evidence.blocks, hyper.amplitudes, strict=False):
        fields = " and ".join(name for name, terms in layout.outputs.items() if terms[0][1] == block)
        # Cubic splines with independent unit weights have the variance 0.48, and a cosine the mean square 0.5.
        sizes[fields] = math.sqrt(0.48 ** len(layout.coordinates) * (row @ row + row[0] ** 2) / 2)
    return sizes


def _with_first_spectra(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """For each block, a slow error about as large as what the run leaves of the readings that see it most."""
    columns = evidence.whitened(hyper, [comparison.residuals for comparison in evidence.comparisons])
    assert evidence.splines is not None
    cosines, left = evidence.splines.clock.size, max(float(np.linalg.norm(columns[:, -1])), 1.0)
    parts = np.split(columns[:, :-1], np.cumsum([seen.shape[1] * cosines for seen, _ in evidence.seen])[:-1], axis=1)
    prior = Hyperprior.joint(
        Hyperprior.of_sizes("shape", left / (np.linalg.norm(part[:, ::cosines]) or 1.0) * np.array([0.5, 0.3]))
        # The corner may lie at any cosine. The slope runs from rougher than a random walk to smooth.
        + Hyperprior.of_sizes("shape", [2.0], (0.15, 50))
        + Hyperprior.of_sizes("shape", [2.0], (0.5, 2))
        for part in parts
    )
    spectra = np.exp(prior.start).reshape(-1, 4)
    return replace(hyper, prior=hyper.prior + prior, splines=evidence.splines, spectra=spectra)


def _has_pattern(evidence: Evidence, hyper: Hyperparameters) -> bool:
    """Whether readings that are neighbours in space and time miss the posterior mean on the same side."""
    box = evidence.run.inputs.box
    for observed, left in zip(evidence.sets, evidence.leftovers(hyper), strict=True):
        if left.size > 8:
            points = np.column_stack([observed.points[name] / np.ptp(box[name]) for name in box])
            nearest = KDTree(points).query(points, 2)[1]
            neighbour = np.where(nearest[:, 0] == np.arange(left.size), nearest[:, 1], nearest[:, 0])
            if left @ left[neighbour] > 3 * math.sqrt(2 / left.size) * (left @ left):
                return True
    return False
