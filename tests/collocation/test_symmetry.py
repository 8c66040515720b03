"""Lie symmetries: the prolongation, canonical coordinates, and the three published studies at a small size."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng
from demos import fisher, travelling_wave
from numgp.collocation.construction import parameter_functions
from numgp.collocation.statement import read_statement
from numgp.collocation.symmetry import check_prolongation, read_generators

LINE = np.linspace(0, 1, 12)
FLOW = ["u_t + u*u_x + v*u_y + p_x = u_xx + u_yy", "v_t + u*v_x + v*v_y + p_y = v_xx + v_yy", "u_x + v_y = 0"]


@pytest.mark.parametrize(
    ("equations", "right", "wrong"),
    [
        ("u_t = u_xx", {"x": "x", "t": "2*t"}, {"t": "t"}),
        ("u_t = u_xx", {"x": "2*t", "u": "-x*u"}, {"u": "x*u"}),
        ("u_t + u*u_x = 1e-3*u_xx", {"x": "t", "u": "1"}, {"u": "0"}),
        ("u_t + 6*u*u_x + u_xxx = 0", {"x": "x", "t": "3*t", "u": "-2*u"}, {"u": "-u"}),
        ("u_xx + u_yy = x**2 + y**2", {"x": "-y", "y": "x"}, {"x": "y"}),
        ("u_t = diff(sqrt(u)*u_x, x)", {"x": "x", "u": "4*u"}, {"u": "2*u"}),
        (FLOW, {"x": "-y", "y": "x", "u": "-v", "v": "u"}, {"v": "-u"}),
    ],
)
def test_prolongation(equations, right, wrong):
    statement = read_statement({}, ng.Problem(equations, domain=dict.fromkeys("xyt", (1, 2))), True, None)
    good, bad = read_generators([ng.Symmetry(**right), ng.Symmetry(**right | wrong)], statement)
    known = parameter_functions(statement).prior()
    check_prolongation(good, statement, known)
    with pytest.raises(ng.InputError, match="no symmetry"):
        check_prolongation(bad, statement, known)


@pytest.mark.parametrize(
    ("exact", "components", "condition"),
    [
        (lambda x, t: np.cos(3 * np.hypot(x - 1.5, t - 1)), {"x": "1 - t", "t": "x - 1.5"}, "(1-t)*u_x + (x-1.5)*u_t"),
        (lambda x, t: np.exp(-(x**2) / t) / t**0.5, {"x": "x", "t": "2*t", "u": "-u"}, "x*u_x + 2*t*u_t + u"),
        (lambda x, t: np.sin(3 * x + t) + t, {"x": -1, "t": 3, "u": 3}, "3*u_t - u_x - 3"),
    ],
)
def test_samples_are_invariant_in_canonical_coordinates(exact, components, condition):
    rng = np.random.default_rng(0)
    x, t = rng.uniform(1, 2, (2, 30))
    data = {"u": ng.Data(exact(x, t) + 0.003 * rng.standard_normal(30), x=x, t=t)}
    solution = ng.fit(data, symmetries=[ng.Symmetry(**components)])
    grid = {"x": 1 + LINE[:, None], "t": 1 + LINE}
    assert np.abs(solution.predict("u", **grid).mean - exact(**grid)).mean() < 0.005
    assert np.abs(solution.predict(condition, **grid).sample(3)).max() < 1e-8


def test_fisher_with_its_symmetry():
    x, t = 10 * LINE[:, None] - 5, 10 * LINE
    u = ng.fit({}, fisher.PROBLEM, points=16, symmetries=[fisher.SYMMETRY]).predict("u", x=x, t=t)
    assert np.abs(u.mean - fisher.exact(x, t)).mean() < 3e-5
    assert np.abs(u.sample(2) - fisher.exact(x, t))[:, :, 0].max() < 1e-12


def test_the_wave_is_not_taken_for_noise():
    solution = ng.fit({"u": travelling_wave.readings(64, 3)}, travelling_wave.PROBLEM)
    x, t = 10 * LINE[:, None], 10 * LINE
    assert np.abs(solution.predict("u", x=x, t=t).mean - travelling_wave.exact(x, t)).mean() < 0.12
    assert solution.noise_std["u"] == pytest.approx(0.073, rel=0.3)


def test_a_parameter_in_the_generator():
    rng = np.random.default_rng(0)
    x, t = rng.uniform(0, 1, (2, 25))
    data = {"u": ng.Data(np.sin(4 * (x - 0.7 * t)) + 0.01 * rng.standard_normal(25), x=x, t=t)}
    problem = ng.Problem([], domain={"x": (0, 1), "t": (0, 1)}, params={"c": stats.uniform(0.1, 2)})
    solution = ng.fit(data, problem, symmetries=[ng.Symmetry(t="1", x="c")], points=32)
    assert solution.params["c"].mean == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(
    ("data", "problem", "components", "words"),
    [
        ({"u": travelling_wave.readings(40, 0)}, travelling_wave.PROBLEM, {"t": 1, "x": -1}, "contradict"),
        ({}, fisher.PROBLEM, {"t": 1, "x": 1}, "contradict"),
        ({}, fisher.PROBLEM, {"y": 1}, "moves 'y'"),
        ({}, fisher.PROBLEM, {"x": "u_x"}, "may depend"),
        ({}, fisher.PROBLEM, {"x": "c"}, "'c'"),
        ({}, fisher.PROBLEM, {"u": 1}, "no coordinate"),
    ],
)
def test_bad_symmetries_are_refused(data, problem, components, words):
    with pytest.raises(ng.InputError, match=words):
        ng.fit(data, problem, symmetries=[ng.Symmetry(**components)])
