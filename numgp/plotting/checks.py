"""Pictures by which to judge what was learned: residuals, and parameters beside their priors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.inputs.measurements import Dataset
from numgp.plotting.pictures import label_time
from numgp.plotting.styles import BLUE, INK, PLAIN
from numgp.posterior.result import Result
from numgp.problem.priors import SCORES
from numgp.problem.symbols import TIME

# The colours of the cycle tell so many sensors apart. More are shown as a map.
_MOST_LINES = 10
_DRAWS, _BINS, _MOST_PARAMETERS = 2048, 30, 12


def plot_residuals(solution: Result, name: str | None, ax: Any) -> Axes:
    """Readings less the mean: a line in time for each sensor beside the band of the noise, or else a map.

    Without a name, the last data set is taken, which is of observations if there are any. Outliers are left out.
    """
    sets = [item for key, item in solution.datasets.items() if name in (key, item.group)]
    if not (sets := sets if name is not None else list(solution.datasets.values())[-1:]):
        raise InputError(f"Expected one of the data sets {list(solution.datasets)}, but got {name!r}.")
    ax = ax or plt.figure(figsize=(7.2, 3.8), layout="constrained").subplots()
    for dataset in sets:
        _draw_residuals(ax, solution, dataset)
    return ax


def _draw_residuals(ax: Axes, solution: Result, dataset: Dataset) -> None:
    left, label = solution.residuals_of(dataset).copy(), f"{dataset.expression}: reading less mean"
    left[list(dataset.outliers)] = np.nan
    lines = {name: line for name, line in dataset.coordinates.items() if np.ptp(line)}
    lines = lines or {"reading": np.arange(left.size)}
    along = TIME if TIME in lines else next(iter(lines))
    others, places = [name for name in lines if name != along], lines[along]
    places = solution.clock.dates(places) if along == TIME and solution.clock.origin else places
    sites = np.column_stack([np.zeros(left.size), *(lines[name] for name in others)])
    sensors, which = np.unique(sites, axis=0, return_inverse=True)
    if len(sensors) > _MOST_LINES:
        size = np.nanmax(np.abs(left))
        across = lines[others[0]] if len(others) == 1 else which.ravel()
        dots = ax.scatter(places, across, c=left, cmap="RdBu_r", vmin=-size, vmax=size, edgecolors="0.6", lw=0.3)
        ax.figure.colorbar(dots, ax=ax).set_label(label, **PLAIN)
        label = others[0] if len(others) == 1 else f"sensors, in the order of {' and '.join(others)}"
    else:
        noise = 1.96 * np.sqrt(np.mean(np.square(dataset.noise_std)))
        ax.axhspan(-noise, noise, label="95% of the white noise", color=INK, alpha=0.12, linewidth=0)
        for number, sensor in enumerate(sensors):
            rows = np.flatnonzero(which.ravel() == number)
            rows = rows[lines[along][rows].argsort()]
            text = ", ".join(f"{name} = {place:.4g}" for name, place in zip(others, sensor[1:], strict=True))
            ax.plot(places[rows], left[rows], marker="o" * (rows.size < 60), ms=3, linewidth=0.9, label=text)
        for entry in ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
            entry.set(**PLAIN)
    ax.set_xlabel(along, **PLAIN)
    if along == TIME and solution.clock.unit:
        label_time(ax.xaxis, solution.clock)
    ax.set_ylabel(label, **PLAIN)


def plot_parameters(solution: Result, names: Sequence[str] | None) -> Array:
    """A row and a column for each parameter, and return their axes.

    The diagonal has the posterior, and the prior where a solution keeps it; each is scaled to its own height. Below
    stand draws of each pair with their correlation, and above the same draws within the whole of their priors.
    """
    chosen = list(solution.params) if names is None else [names] if isinstance(names, str) else list(names)
    if not (0 < len(chosen) <= _MOST_PARAMETERS and set(chosen) <= solution.params.keys()):
        raise InputError(
            f"Expected 1 to {_MOST_PARAMETERS} of the parameters {list(solution.params)}, but got {chosen}."
        )
    draws, count = solution.predict(chosen).sample(_DRAWS).T, len(chosen)
    scalars = getattr(getattr(solution.posterior, "inputs", None), "scalars", {})
    priors = [
        scalars[name].quantiles[np.abs(SCORES) < 2.6] if name in scalars else own
        for name, own in zip(chosen, draws, strict=True)
    ]
    figure = plt.figure(figsize=(1.6 + 2.3 * count, 1 + 2 * count), layout="constrained")
    axes: Any = figure.subplots(count, count, squeeze=False)
    for row, column in np.ndindex(count, count):
        ax = axes[row, column]
        if row == column:
            _draw_marginal(ax, draws[row], priors[row], chosen[row] in scalars)
        else:
            ax.plot(draws[column], draws[row], ".", ms=2, alpha=0.3, color=BLUE)
            ax.set_ylabel(chosen[row], **PLAIN)
            if row > column:
                ax.set_title(f"correlation {np.corrcoef(draws[column], draws[row])[0, 1]:.2f}", fontsize="medium")
                ax.xaxis.set_major_locator(MaxNLocator(3))
            else:
                ax.set(xscale=_scale(priors[column]), yscale=_scale(priors[row]))
                ax.set(xlim=_reach(priors[column], draws[column]), ylim=_reach(priors[row], draws[row]))
                ax.set_title("on the priors' ranges", fontsize="medium")
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_xlabel(chosen[column], **PLAIN)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return axes


def _draw_marginal(ax: Axes, draws: Array, prior: Array, has_prior: bool) -> None:
    warp, back = (np.log, np.exp) if _scale(prior) == "log" else (np.positive, np.positive)
    counts, edges = np.histogram(warp(draws), _BINS)
    ax.stairs(counts / counts.max(), back(edges), fill=True, facecolor=BLUE, edgecolor=BLUE, label="posterior")
    if has_prior:
        density = np.gradient(scipy.special.ndtr(SCORES[np.abs(SCORES) < 2.6]), warp(prior))
        ax.plot(prior, density / density.max(), color=INK, linewidth=1.1, label="prior")
    ax.set(xscale=_scale(prior), yticks=[], ylim=(0, 1.35))
    ax.set_title(f"{draws.mean():.4g} ± {draws.std():.2g}", fontsize="medium")


def _scale(values: Array) -> Any:
    """Logarithmic if that makes them more symmetric about their median, and they span over a decade."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return "log" if low > 0 and high > 10 * low and middle - low < 0.5 * (high - middle) else "linear"


def _reach(*values: Array) -> tuple[float, float]:
    return float(np.concatenate(values).min()), float(np.concatenate(values).max())
