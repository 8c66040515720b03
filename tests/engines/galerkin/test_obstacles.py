"""Bounds that act in the equation."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng


def solved(equations, initial, t_end, boundary=None, length=1, params=None, **options):
    problem = ng.Problem(equations, domain={"x": (0, length)}, boundary=boundary or {"x": "u_x = 0"}, params=params)
    return ng.solve(problem, initial, t_end=t_end, **options)


@pytest.mark.parametrize(("sign", "bound", "start", "end"), [(1, "u >= 0", 0.2, 0.5), (-1, "u <= 300.3", 300, 299.8)])
def test_a_field_leaves_its_bound_when_the_source_turns(sign, bound, start, end):
    solution = solved([f"u_t = u_xx + {sign}*where(t < 1, -1, 1)", bound], {"u": start}, 1.5)
    assert solution.predict("u", x=0.5, t=1.5).mean == pytest.approx(end, abs=1e-4)


@pytest.mark.parametrize("options", [{"t_end": 3}, {"t_end": 3000}, {"t_end": 3, "dt": 0.05}])
def test_a_sink_leaves_a_dead_core(options):
    x, solution = (
        np.linspace(0, 1, 21),
        solved(["u_t = u_xx - 8", "u >= 0"], {"u": 1}, boundary={"x": "u = 1"}, length=2, **options),
    )
    np.testing.assert_allclose(
        solution.predict("u", x=x, t=options["t_end"]).mean, np.maximum(1 - 2 * x, 0) ** 2, atol=2e-4
    )


@pytest.mark.parametrize("reaction", ["u*(1 - u) - where(t < 5, 0.5, 0)", "-sqrt(u)"])
def test_what_has_died_out_stays_so(reaction):
    solution = solved([f"u_t = u_xx + {reaction}", "u >= 0"], {"u": 0.5}, 40)
    np.testing.assert_allclose(solution.predict("u", x=0.5, t=[5, 20, 40]).mean, 0, atol=1e-4)


def test_oxygen_in_tissue_agrees_with_projected_differences():
    x = np.linspace(0, 1, 101)
    u = (1 - x) ** 2 / 2
    for _ in range(3750):
        u = np.maximum(u + 0.4 * np.diff(np.pad(u, 1, mode="reflect"), 2) - 4e-5, 0)
    solution = solved(["u_t = u_xx - 1", "u >= 0"], {"u": "(1 - x)**2/2"}, 0.15)
    np.testing.assert_allclose(solution.predict("u", x=x, t=0.15).mean, u, atol=5e-5)


@pytest.mark.parametrize("drain", ["u = -0.1", "u_x = -2"])
def test_a_side_cannot_pull_a_field_past_its_bound(drain):
    solution = solved(["u_t = u_xx", "u >= 0"], {"u": 1}, 5, {"x-": "u = 1", "x+": drain})
    assert solution.predict("u", x=0.5, t=5).mean == pytest.approx(0.5, abs=1e-4)


def test_only_the_members_that_reach_a_bound_are_held():
    equations, params = ["u_t = u_xx + where(t < 1, -a, 1)", "u >= 0"], {"a": stats.uniform(0, 1)}
    u = solved(equations, {"u": 0.5}, 1.5, params=params).predict("u", x=0.5, t=1.5)
    np.testing.assert_allclose([u.mean, u.std], [0.625, np.sqrt(1 / 24 - 1 / 64)], atol=5e-3)


def test_the_kernel_engine_refuses_a_bound_that_is_met():
    with pytest.raises(ng.InputError, match="meets a bound"):
        solved(["u_t = u_xx - 1", "u >= 0"], {"u": 0.2}, 1, propagate="frozen")


def test_a_string_cannot_be_held_by_a_bound():
    with pytest.raises(ng.SolverError, match="first order in time"):
        solved(["u_tt = u_xx - 1", "u >= 0"], {"u": 0.1, "u_t": 0}, 1)
