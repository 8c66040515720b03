"""Run benchmarks, and rewrite their tables in docs/benchmarks.md and their plots in docs/figures."""

import argparse
import os
import platform
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import scipy

from benchmarks.harness import show

NAMES = [
    "bands",
    "burgers",
    "gallery",
    "grids",
    "inference",
    "measured",
    "fitting",
    "forecasts",
    "fitting_sizes",
    "corridors",
    "simulation",
    "coverage",
    "calibration",
    "manufactured",
    "learning",
    "scale",
    "overheads",
    "time_schemes",
]


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), None)
    return (
        f"{model or platform.machine()}, {os.cpu_count()} cores, {platform.system()}; "
        f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}"
    )


def rewritten(page, name, text):
    """The page with `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    return f"{page[: page.index(opening)]}{opening}\n{text}\n{page[page.index(closing) :]}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES[:1], help=f"of {', '.join(NAMES)}; by default the first")
    parser.add_argument("--quick", action="store_true", help="small sizes; prints the tables and writes nothing")
    arguments, docs = parser.parse_args(), Path(__file__).resolve().parents[1] / "docs"
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"expected names of {NAMES}, but got {sorted(unknown)}")
    for name in arguments.names:
        print(f"\n## {name}\n")
        start = time.perf_counter()
        table, plots = show(import_module(f"benchmarks.{name}").run, arguments.quick)
        footer = f"`python -m benchmarks {name}`: {time.perf_counter() - start:.0f} s on {hardware()}."
        print(f"\n{footer}")
        if not arguments.quick:
            for plot in plots:
                plot.save(docs / "figures")
            images = [f"![{plot.title}: time against error](figures/{plot.name}.png)" for plot in plots]
            page, text = docs / "benchmarks.md", "\n\n".join([table, *images, footer])
            page.write_text(rewritten(page.read_text(encoding="utf-8"), name, text), encoding="utf-8")


if __name__ == "__main__":
    main()
