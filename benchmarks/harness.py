"""Timing, memory, tables and plots. A benchmark is a generator `run(quick)` of rows and plots."""

import argparse
import math
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits


def row(**cells):
    """One line of a table, by column. An underscore in a column's name stands for a space."""
    return {name.replace("_", " "): cell for name, cell in cells.items()}


def number(value, digits=2):
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{float(f'{value:.{digits}g}'):g}"


def seconds_text(seconds):
    return f"{number(seconds)} s"


def percent(share):
    return f"{100 * share:.1f}%"


def race(seconds, peer, its_seconds):
    """The cells that set numgp's time beside a peer's. Below 1, numgp is the faster."""
    times = {"time": seconds_text(seconds), "peer": peer, "its_time": seconds_text(its_seconds)}
    return times | {"ratio": number(seconds / its_seconds)}


def table(rows):
    """Markdown, with the columns in the order of the fullest row."""
    columns = list(dict.fromkeys(name for each in sorted(rows, key=len, reverse=True) for name in each))
    cells = [[each.get(name, "") for name in columns] for each in rows]
    lines = [columns, ["---"] * len(columns), *([_text(cell) for cell in line] for line in cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(cell):
    return " ".join(cell.replace("|", "/").split()) if isinstance(cell, str) else number(cell)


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


def isolated(function, *arguments):
    """The `Cost` of a module-level function in a fresh process."""
    # A spawned process would inherit this one's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_cost, function, arguments).result()


def _cost(function, arguments):
    from benchmarks.cases import ADVECTION

    with threadpool_limits(1):
        ADVECTION.solve(ADVECTION.noisy(), t_end=0.01)
        warm = _peak()
        seconds, result = timed(lambda: function(*arguments), 1)
        if seconds < 0.5:
            seconds, _ = timed(lambda: function(*arguments), 2)
    return Cost(seconds, _peak(), _peak() - warm, result)


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def show(run, quick):
    """Run a benchmark on one BLAS thread, and print its table. Returns that and the plots."""
    with threadpool_limits(1):
        items = list(run(quick))
    print(text := table([item for item in items if not isinstance(item, Plot)]))
    return text, [item for item in items if isinstance(item, Plot)]


def main(run):
    parser = argparse.ArgumentParser(description=sys.modules[run.__module__].__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, which only show that it runs")
    show(run, parser.parse_args().quick)
