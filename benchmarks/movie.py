"""The README's movie by the wall clock, beside a plain Matplotlib animation of the same curves.

numgp's time counts the prediction of every frame. The peer is handed its curves.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import numgp as ng
from benchmarks.cases import BURGERS
from benchmarks.harness import race, row

X = np.linspace(-1, 1, 401)


def readme_solution():
    rng = np.random.default_rng(0)
    positions = rng.uniform(-1, 1, 24)
    measured = -np.sin(np.pi * positions) + rng.normal(0, 0.15, 24)
    return BURGERS.solve({"u": ng.Data(measured, x=positions)})


def by_numgp(solution, frames):
    return partial(solution.animate, frames=frames)


def by_matplotlib(solution, frames):
    times = np.linspace(0, 1, frames)
    u = solution.predict("u", t=times[:, None], x=X)
    mean, (lower, upper) = u.mean, u.interval()

    def write(path):
        from matplotlib.animation import FuncAnimation, PillowWriter
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7.2, 3.8), dpi=100)
        ax = figure.add_subplot(xlim=(-1, 1), ylim=(lower.min(), upper.max()), xlabel="x", ylabel="u")
        (line,), (band,) = ax.plot(X, mean[0], label="mean"), ax.fill(X, mean[0], alpha=0.2, label="95% band")
        ax.legend(loc="upper right")

        def update(frame):
            line.set_ydata(mean[frame])
            band.set_xy(np.column_stack([np.append(X, X[::-1]), np.append(lower[frame], upper[frame, ::-1])]))
            ax.set_title(f"t = {times[frame]:.4g}")

        FuncAnimation(figure, update, frames).save(path, writer=PillowWriter(fps=15))

    return write


def two_movies(method, frames):
    """The seconds of a process's first movie, which imports Matplotlib, and of its second."""
    write, seconds = method(readme_solution(), frames), []
    with TemporaryDirectory() as folder:
        for _ in range(2):
            start = time.perf_counter()
            write(Path(folder) / "burgers.gif")
            seconds.append(time.perf_counter() - start)
    return seconds


def movie(quick):
    frames, tries = (3, 1) if quick else (51, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        runs = [
            [fresh.submit(two_movies, method, frames).result() for method in (by_numgp, by_matplotlib)]
            for _ in range(tries)
        ]
    jobs = ["The README's movie, with importing Matplotlib", "A second such movie"]
    for job, ours, theirs in zip(jobs, *np.min(runs, axis=0), strict=True):
        yield row(job=job, **race(ours, "`FuncAnimation` of curves that are given", theirs))
