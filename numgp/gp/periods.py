"""The periods that a series may have, from its periodogram. The evidence decides on them later."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.fft

from numgp.arrays import Array

_FEWEST = 14  # places: three cycles of four readings, and the trend
_FEWEST_CYCLES = 2.4  # Any bump is one cycle, and two bumps are little more.
_MOST = 3
_CHEAP = 30_000  # cells, whose transform takes a millisecond or two
_PADDING = 4  # The peak then lies within a hundredth of a cycle over the whole series.
_HARMONICS = 8  # that are taken out with a period
_OVERTONES = 4  # The strongest line may be one of these, and not the fundamental.
_ODDS = 3.0  # the log odds against a chance peak anywhere. A false one only costs a trial.


@dataclass(frozen=True)
class Season:
    """A period, and the root mean square of what repeats with it. The `height` of its line is 1 if it is barely
    seen."""

    period: float
    size: float
    height: float


def seasons(x: Array, values: Array) -> list[Season]:
    """Of values at sorted places (n,), the clearest first."""
    gaps = np.diff(x)
    if np.count_nonzero(gaps) + 1 < _FEWEST:
        return []
    # Scattered places resolve waves shorter than their spacing, and crowded ones would ask for too fine a grid.
    step, width = np.median(gaps[gaps > 0]), x[-1] - x[0]
    is_even = np.abs(gaps / step - np.round(gaps / step)).max() < 0.1
    cells = int(min(round(width / step) * (1 if is_even else 32), 4 * len(x) + _CHEAP))
    share, size = (x - x[0]) / width, scipy.fft.next_fast_len(_PADDING * cells, real=True)
    places, cycles = np.round(share * cells).astype(int), np.arange(size // 2 + 1) * cells / size
    taper = np.sin(np.pi * np.minimum(np.minimum(share, 1 - share) + 0.5 / len(x), 0.2) / 0.4) ** 2
    basis = np.vander(share, 3)
    most_cycles = cells / 2 if is_even else max(cells / 8, min(cells, width / step) / 2)
    is_open, found = (cycles >= _FEWEST_CYCLES) & (cycles <= most_cycles), list[Season]()
    left = _less_fit(values, basis)
    while len(found) < _MOST and left.std() > 1e-9 * np.abs(values).max():
        power = np.abs(scipy.fft.rfft(np.bincount(places, taper * left), size)) ** 2 + 1e-300
        padded = np.concatenate([power[1:2], power, power[-2:-1]])
        is_peak = is_open & (power >= padded[:-2]) & (power >= padded[2:])
        heights = is_peak * power / _background(power) / (np.log(np.count_nonzero(is_open) / _PADDING + 1) + _ODDS)
        if heights.max() < 1:
            break
        # Among the lines that are about as clear, the one that matters most.
        peak = int(np.argmax(power * (heights >= max(heights.max() ** 0.5, 1))))
        # Taking out the trend leaves a hump just above the lowest frequencies, which is no line.
        if power[peak] < 3 * np.median(power[peak // 2 : max(peak - 3 * _PADDING // 2, peak // 2 + 1)]):
            is_open &= np.abs(cycles - cycles[peak]) > 1
            continue
        before, at, after = np.log(padded[peak : peak + 3])
        frequency = cycles[1] * (peak + (before - after) / (2 * (before + after - 2 * at) - 1e-300))
        frequency /= max(n for n in range(1, _OVERTONES + 1) if heights[max(round(peak / n) - 1, 0) :][:3].max() >= 1)
        multiples = np.arange(1, max(min(_HARMONICS, int(cycles[is_open][-1] / frequency + 0.01)), 1) + 1)
        angles = 2 * np.pi * frequency * share[:, None] * multiples[: max(len(x) // _FEWEST, 2)]
        rest = _less_fit(left, np.hstack([basis, np.cos(angles), np.sin(angles)]))
        found.append(Season(width / frequency, float((left - rest).std()), float(heights[peak])))
        nearest = np.maximum(np.round(cycles / frequency), 1)
        left, is_open = rest, is_open & (np.abs(cycles - nearest * frequency) > min(2 + frequency / 50, frequency / 3))
        if not is_open.any():
            break
    return found


def _less_fit(values: Array, basis: Array) -> Array:
    return values - basis @ np.linalg.lstsq(basis.T @ basis, values @ basis, rcond=1e-12)[0]


def _background(power: Array) -> Array:
    """The mean power without the lines: from medians over bands, which are about even in the logarithm of the
    frequency. Each reaches as far to either side of its middle, so that a slope does not move its median."""
    middles = np.unique(
        np.geomspace(_PADDING * _FEWEST_CYCLES, len(power) - 1, int(4 * np.log(len(power)))).astype(int)
    )
    reaches = np.maximum(middles // 3, 10 * _PADDING)
    bands = (
        power[max(middle - reach, _PADDING) : middle + reach : 2]
        for middle, reach in zip(middles, reaches, strict=True)
    )
    medians = np.log([np.partition(band, len(band) // 2)[len(band) // 2] for band in bands])
    return np.exp(np.interp(np.arange(len(power)), middles, medians)) / np.log(2)
