"""The next reading, against solving again with each candidate."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng

PRIORS = {"a": stats.norm(0, 1), "b": stats.norm(0, 2), "c": stats.norm(0, 1)}
SIDES = {"x-": "u = a", "x+": "u_x = b"}
PROBLEM = ng.Problem("u_t = 0.2*u_xx + c*sin(7*x)", domain={"x": (0, 1)}, boundary=SIDES, params=PRIORS)
X, T = np.linspace(0.1, 0.9, 5)[:, None], np.array([0.3, 1.0])
TARGETS = {"parameter": lambda item: item.params["c"], "field": lambda item: item.predict("u", x=X[:, 0], t=0.6)}


def solved(x=(), t=()):
    read = ng.Data(np.zeros(len(x) + 1), x=[0.35, *x], t=[0.5, *t], noise_std=0.1)
    return ng.solve(PROBLEM, {"u": 0}, t_end=1, observations={"u": read}, model_error=False)


@pytest.mark.parametrize("kind", TARGETS)
def test_each_pick_is_the_best_of_all_candidates(kind):
    solution, target, x, t = solved(), TARGETS[kind], [], []
    picks = solution.suggest("u", target="c" if kind == "parameter" else target(solution), noise_std=0.1, n=2, x=X, t=T)
    for number in range(2):
        left = {(a, b) for a in X[:, 0] for b in T} - set(zip(x, t, strict=True))
        stds = {(a, b): np.sqrt(np.mean(target(solved([*x, a], [*t, b])).std ** 2)) for a, b in left}
        best = min(stds, key=stds.get)
        assert (picks["x"][number], picks["t"][number]) == best
        assert picks["std"][number] == pytest.approx(stds[best], rel=0.01)
        x, t = [*x, best[0]], [*t, best[1]]


@pytest.mark.parametrize(
    ("options", "cause"), [({"target": "k"}, "k"), ({"noise_std": -1}, "noise_std"), ({"n": 11}, "exceeds")]
)
def test_what_cannot_be_asked_is_refused(options, cause):
    with pytest.raises(ng.InputError, match=cause):
        solved().suggest("u", x=X, t=T, **{"target": "c", "noise_std": 0.1} | options)


def test_a_constrained_fit_suggests_for_an_integral():
    """The readings leave the right half open, so that is where the integral is learned."""
    x = np.linspace(0, 0.5, 8)
    rising = ng.Problem("u_x >= 0", domain={"x": (0, 1)})
    solution = ng.fit({"u": ng.Data(np.sin(3 * x), x=x, noise_std=0.02)}, rising)
    picks = solution.suggest("u", target=solution.predict("integrate(u, x)"), noise_std=0.02, x=np.linspace(0, 1, 11))
    assert picks["x"][0] > 0.6
