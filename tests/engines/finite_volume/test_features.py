"""Narrow features and bounds on cells. The expected values are integrals of the formulas, or exact solutions."""

import numpy as np
import pytest
import scipy.stats

import numgp as ng

STEP = "where(x < -0.5, 1, 0)"
ROOT_PI = np.sqrt(np.pi)


def ring(source, *bounds, **params):
    equations = [f"u_t + diff(u**2/2, x) = {source}", *bounds]
    return ng.Problem(equations, domain={"x": (-1, 1)}, boundary={"x": "periodic"}, params=params)


def road(inflow):
    return ng.RoadNetwork({"u": 2.0}, inflow={"u": inflow})


def narrows(width):
    """A road of half the capacity from x = 0.301 on."""
    equation = f"u_t + diff(where(0.301 < x < 0.301 + {width}, 0.5, 1)*u*(1 - u), x) = 0"
    return ng.Problem(equation, domain={"x": (-1, 1)}, boundary={"x-": "u = 0.4"})


def total(solution, t):
    assert "cell averages" in repr(solution)
    x = np.linspace(*solution.box["x"], 4001)
    return np.trapezoid(solution.predict("u", t=t, x=x).mean, x)


@pytest.mark.parametrize(
    ("stated", "start", "expected", "rel"),
    [
        (ring(0), "where(0.3 < x < 0.30001, 1e4, 0)", 0.1, 1e-6),
        (ring(0), f"{STEP} + 1e4*exp(-((x - 0.31)/1e-5)**2)", 0.5 + 0.1 * ROOT_PI, 1e-5),
        (road(0), "0.5/(1 + exp((x - 0.7431)/1e-7))", 0.5 * 0.7431, 1e-6),
        (road("where(mod(t, 0.1) < 1e-5, 0.5, 0)"), 0, 5 * 1e-5 * 0.25, 1e-6),
        (road("0.01*exp(-((t - 0.4321)/1e-5)**2)"), 0, 1e-7 * ROOT_PI * (1 - 0.01 / np.sqrt(2)), 1e-3),
        (ring("where(0.55 < x < 0.5501 & 0.29 < t < 0.2901, 1e7, 0)"), STEP, 0.6, 1e-6),
        (ring("1e7*exp(-((x - 0.3)/1e-4)**2 - ((t - 0.2)/1e-4)**2)"), STEP, 0.5 + 0.1 * np.pi, 1e-3),
        (ring("-where(0.2 < t < 0.2001, 1e4, 0)*u"), STEP, 0.5 / np.e, 3e-3),
    ],
    ids=["box", "peak", "front", "bursts", "inflow peak", "source box", "source peak", "brief decay"],
)
def test_a_narrow_feature_brings_its_mass(stated, start, expected, rel):
    assert total(ng.solve(stated, {"u": start}, t_end=0.5, points=50), 0.5) == pytest.approx(expected, rel=rel)


def test_a_burst_far_from_the_origin_of_time():
    solution = ng.solve(
        road("where(1e9 + 0.3 < t < 1e9 + 0.31, 0.5, 0)"), {"u": 0}, t_start=1e9, t_end=1e9 + 1, points=50
    )
    assert total(solution, 1e9 + 1) == pytest.approx(0.01 * 0.25, rel=1e-4)


def test_a_dose_shows_at_once_and_not_before():
    solution = ng.solve(ring("diff(heaviside(t - 0.3071), t)"), {"u": STEP}, t_end=0.5, points=50)
    assert [total(solution, t) for t in (0.307, 0.3072)] == pytest.approx([0.5, 2.5], rel=1e-6)


@pytest.mark.parametrize(
    ("source", "start", "expected"),
    [
        (0, "where(c < x < c + 1e-4, 1e3, 0)", 0.1),
        (0, "where(abs(x - c) < 5e-5, 1e3, 0)", 0.1),
        ("where(c/50 < t < c/50 + 1e-6, 1e5, 0)", STEP, 0.7),
    ],
)
def test_a_release_at_an_uncertain_place_or_time_is_whole_in_every_run(source, start, expected):
    stated = ring(source, c=scipy.stats.uniform(0, 0.5))
    solution = ng.solve(stated, {"u": start}, t_end=0.011, points=20, keep=[0.011])
    assert total(solution, 0.011) == pytest.approx(expected, rel=1e-6)


def test_a_brief_inflow_must_be_a_density_too():
    with pytest.raises(ng.InputError, match="from 0 to 5"):
        ng.solve(road("where(0.3 < t < 0.30001, 5, 0)"), {"u": 0}, t_end=1)


@pytest.mark.parametrize(("width", "options"), [(0.002, {}), (0.04, {"points": 256}), (0.3, {"points": 100})], ids=str)
def test_narrows_of_any_length_pass_their_capacity(width, options):
    """Before them stands the queue whose flux is 1/8."""
    solution = ng.solve(narrows(width), {"u": "where(x < 0.95, 0.4, 0.3)"}, t_end=0.4, keep=[0.4], **options)
    assert solution.predict("u", t=0.4, x=0.26).mean == pytest.approx(0.5 + np.sqrt(1 / 8), abs=1e-3)


def test_a_thin_absorber_lets_through_its_exponential():
    stated = ng.Problem("u_t + u_x = -where(0.3 < x < 0.302, 500, 0)*u", domain={"x": (0, 1)}, boundary={"x-": "u = 1"})
    passed = ng.solve(stated, {"u": "x < 0.2"}, t_end=0.25, keep=[0.25]).predict("u", t=0.25, x=0.35)
    assert abs(passed.mean - 1 / np.e) < min(2 * passed.std, 0.02)


@pytest.mark.parametrize(("width", "options"), [(1e-6, {}), (0.002, {"points": 100})], ids=str)
def test_a_coefficient_that_cells_cannot_show_is_refused(width, options):
    with pytest.raises(ng.InputError, match="so narrow"):
        ng.solve(narrows(width), {"u": "where(x < 0.95, 0.4, 0.3)"}, t_end=0.4, **options)


@pytest.mark.parametrize(
    ("source", "bound", "expected"),
    [
        ("where(t < 1, -1, 1)", "u >= 0", 0.5),
        ("where(t < 1, 1, -1)", "u <= 0.3", -0.2),
        ("where(t < 1, -1 - sqrt(u), 2)", "u >= 0", 1),
    ],
)
def test_a_bound_is_an_obstacle_from_which_the_solution_sets_out_again(source, bound, expected):
    solution = ng.solve(ring(source, bound), {"u": "where(x < 0, 0.2, 0)"}, t_end=1.5, points=50)
    assert total(solution, 1.5) == pytest.approx(2 * expected, abs=1e-6)
