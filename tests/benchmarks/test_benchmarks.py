"""The benchmarks' own instruments, against exact answers."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import monte_carlo
from benchmarks.__main__ import NAMES, rewritten
from benchmarks.burgers import against
from benchmarks.cases import HEAT, relative_error
from benchmarks.harness import Row
from benchmarks.peers import burgers_ensemble, cole_hopf
from benchmarks.planar import heat_propagator


def test_reference_ensemble_follows_cole_hopf():
    x, start = np.linspace(-1, 1, 401), -np.sin(np.pi * np.linspace(-1, 1, 501))
    assert relative_error(burgers_ensemble(start[None], x, 1.0)[0], cole_hopf(x, 1.0)) < 2e-3


def test_heat_propagator_is_exact():
    start, end = (HEAT.exact["u"](*HEAT.grid(9).values(), t).ravel() for t in (0, 0.2))
    assert relative_error(heat_propagator(9, 0.2) @ start, end) < 1e-12


@pytest.mark.parametrize("target", [0.1, 0.01])
def test_gaussian_members_need_the_count_of_theory(target):
    members = np.random.default_rng(0).standard_normal((2048, 100))
    assert monte_carlo.random_count(members, target) == pytest.approx(1 / (2 * target**2), rel=0.15)
    assert monte_carlo.own_error(members, 8) == pytest.approx(1 / np.sqrt(2 * 2048), rel=0.15)


def test_a_peer_is_timed_on_its_best_runs():
    runs = [(1e-2, 1.0), (1e-3, 500.0), (1e-4, 100.0)]
    assert against("peer", runs, error=1e-3, seconds=20).value == pytest.approx(2)
    assert "only reached" in against("peer", runs, error=1e-6, seconds=20).label


@pytest.mark.parametrize("value", [3.1, np.nan, "stopped"])
def test_a_missed_goal_is_marked(value):
    assert str(Row("ratio", value, most=3)).endswith("| **no** |")


@pytest.mark.parametrize("name", NAMES)
def test_a_table_replaces_the_last(name):
    page = (Path(__file__).resolve().parents[2] / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    once = rewritten(page, name, "second table")
    assert rewritten(rewritten(page, name, "first table"), name, "second table") == once
    assert "second table" in once and once.count("<!--") == page.count("<!--")
