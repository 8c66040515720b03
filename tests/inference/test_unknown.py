"""Unknown functions of time, of space and of a field."""

import numpy as np
import pytest
from numpy import exp, pi, sin

import numgp as ng
from benchmarks import learning
from benchmarks.learning import held


@pytest.mark.parametrize(
    ("case", "inference"),
    [*((case.__name__, "laplace") for case in learning.UNKNOWN_FUNCTIONS), ("source_history", "hmc")],
)
def test_it_is_recovered_saved_and_loaded(case, inference, tmp_path):
    solution, name, where, truth = getattr(learning, case)(0, inference=inference)
    solution.save(tmp_path / "unknown.npz")
    found, loaded = (item.predict(name, **where) for item in (solution, ng.load(tmp_path / "unknown.npz")))
    assert held(found, truth) >= 0.85
    assert np.median(found.std) < 0.2 * truth.std()
    np.testing.assert_allclose([loaded.mean, loaded.std], [found.mean, found.std], rtol=1e-10)


def test_the_history_of_a_side():
    rng, x, t = np.random.default_rng(0), np.array([0.1, 0.3])[:, None], np.linspace(0, 1, 41)

    def wave(x, t):
        return 22 + 3 * exp(-np.sqrt(pi) * x) * sin(2 * pi * t - np.sqrt(pi) * x)

    sides = {"x-": "T = 22 + f", "x+": "T = 22"}
    problem = ng.Problem("T_t = T_xx", domain={"x": (0, 5)}, boundary=sides, params={"f": ng.Unknown("t")})
    read = {"T": ng.Data(rng.normal(wave(x, t), 0.05), x=x, t=t)}
    f = ng.solve(problem, {"T": lambda x: wave(x, 0)}, t_end=1, observations=read).predict("f", t=t)
    assert held(f, 3 * sin(2 * pi * t)) > 0.85
    assert np.median(f.std) < 0.1


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_a_diffusivity_finds_its_own_level(scale):
    """The readings are of a solve in which D is the formula scale*(1 + u)."""
    rng, x = np.random.default_rng(0), np.linspace(0.05, 0.95, 19)
    problem = ng.Problem(
        "u_t = diff(D*u_x, x)", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"D": ng.Unknown("u")}
    )
    true = ng.Problem(f"u_t = diff({scale}*(1 + u)*u_x, x)", domain={"x": (0, 1)}, boundary={"x": "u = 0"})
    t = np.linspace(0.01, 0.15, 8)[:, None] / scale
    seen = ng.solve(true, {"u": "sin(pi*x)"}, t_end=t.max()).predict("u", x=x, t=t).mean
    read = {"u": ng.Data(rng.normal(seen, 0.003), x=x, t=t)}
    u = np.linspace(0.1, 0.9, 9)
    found = ng.solve(problem, {"u": "sin(pi*x)"}, t_end=t.max(), observations=read).predict("D", u=u)
    np.testing.assert_allclose(found.mean, scale * (1 + u), rtol=0.05)


def test_a_fixed_kernel_and_a_mean_give_the_prior_that_they_state():
    kernel = ng.kernels.SquaredExponential(lengthscale=0.5, amplitude=0.3).fixed()
    problem = ng.Problem("u_t = f", domain={}, params={"f": ng.Unknown("t", kernel=kernel, mean="2*t")})
    f = ng.solve(problem, {"u": 0}, t_end=1).predict("f", t=[0.2, 0.7])
    np.testing.assert_allclose(f.mean, [0.4, 1.4], atol=1e-3)
    np.testing.assert_allclose(f.cov, 0.09 * exp([[0, -0.5], [-0.5, 0]]), rtol=0.01)


def test_one_that_nothing_tells_of_is_refused():
    with pytest.raises(ng.InputError, match="no observations tell of it"):
        ng.solve(ng.Problem("u_t = f", domain={}, params={"f": ng.Unknown("t")}), {"u": 0}, t_end=1)
