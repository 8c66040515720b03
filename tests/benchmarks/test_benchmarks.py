"""The benchmarks' own instruments, against exact answers."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.__main__ import NAMES, rewritten
from benchmarks.burgers import against
from benchmarks.cases import HEAT, relative_error
from benchmarks.peers import burgers_ensemble, cole_hopf
from benchmarks.planar import heat_propagator


def test_reference_ensemble_follows_cole_hopf():
    x, start = np.linspace(-1, 1, 401), -np.sin(np.pi * np.linspace(-1, 1, 501))
    assert relative_error(burgers_ensemble(start[None], x, 1.0)[0], cole_hopf(x, 1.0)) < 2e-3


def test_heat_propagator_is_exact():
    start, end = (HEAT.exact["u"](*HEAT.grid(9).values(), t).ravel() for t in (0, 0.2))
    assert relative_error(heat_propagator(9, 0.2) @ start, end) < 1e-12


def test_a_peer_is_timed_on_its_best_runs():
    runs = [(1e-2, 1.0), (1e-3, 500.0), (1e-4, 100.0)]
    assert against("peer", runs, error=1e-3, seconds=20)["ratio"] == "2"
    assert against("peer", runs, error=1e-6, seconds=20)["its error"] == 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_a_table_replaces_the_last(name):
    page = (Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    once = rewritten(page, name, "second table")
    assert rewritten(rewritten(page, name, "first table"), name, "second table") == once
    assert "second table" in once and once.count("<!--") == page.count("<!--")
