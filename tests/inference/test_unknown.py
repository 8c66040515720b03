"""Unknown functions of time, of space and of a field."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from scipy.integrate import odeint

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


def test_a_restoring_force_over_several_cycles():
    t, q = np.linspace(0.02, 2, 80), np.linspace(-0.04, 0.045, 12)
    seen = odeint(lambda y, t: [y[1], -0.8 * y[1] - 100 * y[0] - 2e4 * y[0] ** 3], [0.05, 0], np.append(0, t))[1:, 0]
    read = {"q": ng.Data(np.random.default_rng(0).normal(seen, 5e-4), t=t)}
    spring = ng.Problem("q_tt = -0.8*q_t - F", domain={}, params={"F": ng.Unknown("q")})
    force = ng.solve(spring, {"q": 0.05, "q_t": 0}, t_end=2, observations=read).predict("F", q=q)
    assert np.all(np.abs(force.mean - 100 * q - 2e4 * q**3) < 3.5 * force.std)
    assert force.std.max() < 0.3


def test_experiments_share_a_law_of_growth():
    rng, t, n = np.random.default_rng(3), np.linspace(1, 30, 25), np.linspace(3e7, 7e8, 12)
    problem, experiments = ng.Problem("n_t = g", domain={"t": (0, 30)}, params={"g": ng.Unknown("n")}), []
    for start in (2e7, 8e8):
        read = ng.Data(rng.normal(5e8 / (1 + (5e8 / start - 1) * exp(-0.4 * t)), 5e6), t=t)
        experiments.append(ng.Experiment(problem, {"n": start}, observations={"n": read}))
    rate = ng.solve(experiments)[0].predict("g", n=n)
    assert held(rate, 0.4 * n * (1 - n / 5e8)) > 0.85
    assert np.median(rate.std) < 3e6
