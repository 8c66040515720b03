"""Timing, memory, tables and plots. A benchmark is a generator `run(quick)` of rows and plots."""

import argparse
import math
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

HEADER = "| figure | measured | goal | met |\n| --- | --- | --- | --- |"


@dataclass(frozen=True)
class Row:
    """A figure, with the bounds that are its goal. In place of a number, text says why there is none."""

    label: str
    value: float | str
    unit: str = ""
    least: float | None = None
    most: float | None = None

    def __str__(self):
        bounds = [(word, bound) for word, bound in [("≥", self.least), ("≤", self.most)] if bound is not None]
        goal = ", ".join(f"{word} {self._show(bound)}" for word, bound in bounds)
        verdict = ("yes" if self.is_met else "**no**") if bounds else ""
        return f"| {self.label} | {self._show(self.value)} | {goal} | {verdict} |"

    @property
    def is_met(self):
        if isinstance(self.value, str):
            return False
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def _show(self, value):
        if isinstance(value, str):
            return " ".join(value.replace("|", "/").split())
        value = 100 * value if self.unit == "%" else value
        return f"{format(value, ',.0f' if 999 <= abs(value) < 1e9 else '.3g')} {self.unit}".strip()


@dataclass(frozen=True)
class Plot:
    """A work-precision plot: each label's list of (error, seconds)."""

    name: str
    title: str
    curves: dict

    def save(self, folder):
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7.5, 4), layout="constrained")
        axes = figure.add_subplot(title=self.title, xlabel="relative error", ylabel="seconds")
        for index, (label, runs) in enumerate(self.curves.items()):
            axes.loglog(*zip(*runs, strict=True), marker="os^"[index % 3], markersize=4, label=label)
        axes.grid(alpha=0.3)
        figure.legend(loc="outside right center", frameon=False, fontsize="small")
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / f"{self.name}.png", dpi=90)


def timed(function, tries=3):
    """The least wall-clock time of `tries` calls, and the result. Of several, the first is in effect the warm-up."""
    least = math.inf
    for _ in range(tries):
        before = time.perf_counter()
        result = function()
        least = min(least, time.perf_counter() - before)
    return least, result


def wall_time(statement, tries, setup="", threads=None):
    """The least time of `statement` in fresh processes, with the default BLAS threads unless `threads` are given."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    if threads:
        environment |= {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
    script = f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    command, root = [sys.executable, "-c", script], Path(__file__).resolve().parents[1]
    return min(float(subprocess.check_output(command, env=environment, cwd=root)) for _ in range(tries))


@dataclass(frozen=True)
class Cost:
    """The `seconds`, the process's `peak` memory and its `growth` since the warm-up, in MB, and the `result`."""

    seconds: float
    peak: float
    growth: float
    result: object


def isolated(function, *arguments, limit=90):
    """The `Cost` of a module-level function in a fresh process, or text if it fails or outlasts `limit` seconds."""
    # A spawned process would inherit this one's peak memory.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        try:
            cost = pool.apply_async(_cost, (function, arguments)).get(limit)
        except multiprocessing.TimeoutError:
            return f"stopped after {limit} s"
        pool.close()
        pool.join()  # a worker that is terminated instead leaves its locks behind
    return cost


def _cost(function, arguments):
    import numgp as ng
    from benchmarks.cases import ADVECTION

    with threadpool_limits(1):
        ADVECTION.solve(ADVECTION.noisy(), t_end=0.01)
        warm = _peak()
        try:
            seconds, result = timed(lambda: function(*arguments), 1)
        except (ng.InputError, ng.SolverError) as error:
            return f"{type(error).__name__}: {error}"
        if seconds < 0.5:
            seconds, _ = timed(lambda: function(*arguments), 2)
    return Cost(seconds, _peak(), _peak() - warm, result)


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def show(run, quick):
    """Print a benchmark's table as its rows come, on one BLAS thread. Returns the table and the plots."""
    lines, plots = [HEADER], []
    print(HEADER)
    with threadpool_limits(1):
        for item in run(quick):
            if isinstance(item, Plot):
                plots.append(item)
            else:
                lines.append(str(item))
                print(item, flush=True)
    return "\n".join(lines), plots


def main(run):
    parser = argparse.ArgumentParser(description=sys.modules[run.__module__].__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, which only show that it runs")
    show(run, parser.parse_args().quick)
