"""The band, against the exact evolution of the covariance, against Monte Carlo, and against the truth."""

import numpy as np
import pytest
import scipy.stats
from scipy.interpolate import CubicSpline

import numgp as ng
from benchmarks import cases, peers
from benchmarks.cases import relative_error

PI = np.pi
FINE = (np.arange(200) + 0.5) / 200
WAVES = PI * np.arange(1, 41)
X = np.linspace(0, 1, 21)


def line(equations, boundary, interval=(0, 1), /, **params):
    return ng.Problem(equations, domain={"x": interval}, boundary=boundary, params=params)


def readings(function, count, noise, seed=0, name="x", span=1):
    rng = np.random.default_rng(seed)
    places = span * (np.arange(count) + rng.random(count)) / count
    return ng.Data(function(places) + rng.normal(0, noise, count), **{name: places})


def by_modes(factors, places=X, fine=FINE, waves=WAVES):
    """The matrix that evolves values on a fine grid, if each sine is multiplied by its factor."""
    return np.sin(np.outer(places, waves)) * factors @ np.sin(np.outer(waves, fine)) * 2 / fine.size


HEAT = line("u_t = u_xx", {"x": "u = 0"})


def bump(x):
    return np.sin(PI * x) + np.sin(3 * PI * x) / 2


@pytest.mark.parametrize("t", [0.003, 0.2])
def test_heat_carries_the_covariance_exactly(t):
    solution, evolve = ng.solve(HEAT, {"u": readings(bump, 20, 0.1)}, t_end=0.2), by_modes(np.exp(-(WAVES**2) * t))
    start, later = solution.predict("u", t=0, x=FINE), solution.predict("u", t=t, x=X)
    assert relative_error(later.cov, evolve @ start.cov @ evolve.T) < 0.01


def test_wave_carries_the_covariance_exactly():
    solution = cases.WAVE.solve(cases.WAVE.noisy(0))
    evolve = np.hstack([by_modes(np.cos(1.3 * WAVES)), by_modes(np.sin(1.3 * WAVES) / WAVES)])
    start = solution.predict(["u", "u_t"], t=0, x=FINE)
    assert relative_error(solution.predict("u", t=1.3, x=X).cov, evolve @ start.cov @ evolve.T) < 0.02
    assert solution.noise_std["u"] == pytest.approx(0.1, rel=0.4)
    assert solution.noise_std["u_t"] == pytest.approx(0.5, rel=0.4)


def test_heat_on_a_square_carries_the_covariance_exactly():
    solution, fine, places = cases.HEAT.solve(cases.HEAT.noisy(0)), (np.arange(30) + 0.5) / 30, X[::4]
    evolve = np.kron(*(by_modes(np.exp(-(k**2) * 0.05), places, fine, k) for k in (WAVES[:9], WAVES[:9] - PI / 2)))
    start, later = (
        solution.predict("u", t=0, x=fine[:, None], y=fine),
        solution.predict("u", t=0.05, x=places[:, None], y=places),
    )
    assert relative_error(later.cov, evolve @ start.cov @ evolve.T) < 0.02


def test_advection_keeps_its_band():
    solution = cases.ADVECTION.solve(cases.ADVECTION.noisy(0), keep=[0, 99])
    np.testing.assert_allclose(*solution.predict("u", t=[[0], [99]], x=X).std, rtol=0.05)


def test_taylor_green_against_an_ensemble():
    solution, x = cases.TAYLOR_GREEN.solve(cases.TAYLOR_GREEN.noisy(0)), np.arange(24) * 2 * PI / 24
    starts = solution.predict(["u", "v"], t=0, x=x[:, None], y=x).sample(300)
    u, _, _ = peers.navier_stokes(starts[:, 0], starts[:, 1], [1], nu=0.01, dt=0.1, length=2 * PI)
    assert relative_error(solution.predict("u", t=1, x=x[:, None], y=x).std, u[0].std(axis=0)) < 0.15
    assert np.abs(solution.predict("u_x + v_y", t=0.4, x=x, y=x).sample(3)).max() < 1e-8


def test_draws_at_a_front_are_the_solutions_of_their_own_starts():
    solution, x = cases.BURGERS.solve(cases.BURGERS.noisy(0)), np.linspace(-1, 1, 201)
    assert "shift of the fronts" in repr(solution)
    starts, end = solution.predict("u", t=0, x=x).sample(100, rng=1), solution.predict("u", t=1, x=x)
    members = np.array(
        [peers.burgers_lsoda(CubicSpline(x, u), x, [1], nu=0.01 / PI, cells=600, tolerance=3e-4)[0] for u in starts]
    )
    draws, (lower, upper) = end.sample(100, rng=1), end.interval()
    assert relative_error(draws.std(axis=0), members.std(axis=0)) < 0.1
    assert relative_error(draws.mean(axis=0), members.mean(axis=0)) < 0.03
    assert 0.9 < np.mean((lower <= members) & (members <= upper)) < 0.99
    assert upper.max() < members.max() + 0.1


def test_derivatives_of_shifted_draws_belong_to_those_draws():
    solution, x = cases.BURGERS.solve(cases.BURGERS.noisy(1), t_end=0.6), np.linspace(-0.3, 0.3, 3001)
    u, u_x, u_t = solution.predict(["u", "u_x", "u_t"], t=0.55, x=x).sample(4).swapaxes(0, 1)
    assert relative_error(u_x, np.gradient(u, x, axis=1)) < 0.01
    later = solution.predict("u", t=0.5501, x=x).sample(4)
    assert relative_error(u_t, (later - u) / 1e-4) < 0.05


def test_near_a_tipping_point_an_ensemble_takes_over():
    """Without diffusion worth the name, each place follows the logistic equation for u²."""
    problem = line("u_t = 1e-4*u_xx + 5*u - 5*u**3", {"x": "periodic"})
    solution = ng.solve(problem, {"u": readings(np.zeros_like, 12, 0.05)}, t_end=0.8)
    starts = solution.predict("u", t=0, x=X).sample(256)
    assert "ensemble" in repr(solution)
    assert (
        relative_error(
            solution.predict("u", t=0.8, x=X).sample(256), starts / np.sqrt(starts**2 + (1 - starts**2) * np.exp(-8))
        )
        < 0.03
    )


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (cases.ADVECTION, {"scheme": "gauss-legendre-4", "dt": 0.1}),
        (cases.WAVE, {"scheme": "backward-euler", "dt": 0.05}),
        (cases.WAVE, {"points": 5}),
        (cases.BURGERS, {"points": 12}),
        (cases.BURGERS, {"points": 25}),
    ],
)
def test_the_band_of_a_given_step_or_number_of_points_holds_its_share_of_the_truth(case, options):
    solution, x = case.solve(**options), np.linspace(*case.problem.domain["x"], 402)[1:-1]
    found, truth = solution.predict("u", t=case.t_end, x=x), case.exact["u"](x, case.t_end)
    scores = np.abs(found.mean - truth) / found.std
    assert 0.25 < np.mean(scores < 0.6745) < 0.75
    assert np.mean(scores < 1.96) > 0.95
    assert np.linalg.norm(found.std) < 2 * np.linalg.norm(found.mean - truth)


def test_few_data_give_intervals_that_hold():
    held = []
    for seed in range(25):
        lower, upper = (
            ng.solve(HEAT, {"u": readings(bump, 12, 0.15, seed)}, t_end=0.01).predict("u", t=0.01, x=X[1:-1]).interval()
        )
        truth = by_modes(np.exp(-(WAVES**2) * 0.01), X[1:-1]) @ bump(FINE)
        held.append((lower <= truth) & (truth <= upper))
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("count", [15, 1500])
def test_noisy_boundary_data_travel_with_the_flow(count):
    """Advection copies the record: u(x, t) = left(t - x), over many epochs of a long record too."""
    left = readings(lambda t: np.sin(t) ** 2 * np.sin(count / 500 * t + 1), count, 0.05, name="t", span=6 + count / 50)
    t_end = left.coordinates["t"].max()
    solution = ng.solve(line("u_t + u_x = 0", {"x-": "u = left"}, left=left), {"u": 0}, t_end=t_end, dt=0.1, points=30)
    t = np.linspace(3, t_end, 40)
    copy, record = solution.predict("u", t=t, x=0.7), solution.predict("left", t=t - 0.7)
    assert relative_error(copy.cov, record.cov) < 0.05
    assert relative_error(copy.sample(20) - copy.mean, record.sample(20) - record.mean) < 0.1
    assert count < 100 or len(solution.posterior.windows) > 1


def test_samples_of_a_long_record_have_its_covariance():
    left = readings(lambda t: np.sin(5 * t), 1000, 0.1, name="t", span=40)
    solution = ng.solve(line("u_t = 0.1*u_xx", {"x-": "u_x = left", "x+": "u_x = 0"}, left=left), {"u": 0}, t_end=40)
    found = solution.predict("u", t=[5, 6, 20, 39], x=0.5)
    assert len(solution.posterior.windows) > 2
    assert relative_error(np.cov(found.sample(20_000).T), found.cov) < 0.04


def test_a_source_given_as_data():
    solution = ng.solve(line("u_t = u_xx + f", {"x": "u = 0"}, f=readings(bump, 15, 0.1)), {"u": 0}, t_end=0.1)
    evolve = by_modes(-np.expm1(-(WAVES**2) * 0.1) / WAVES**2)
    assert (
        relative_error(solution.predict("u", t=0.1, x=X).cov, evolve @ solution.predict("f", x=FINE).cov @ evolve.T)
        < 0.01
    )


def test_a_coefficient_given_as_data():
    """In the steady state, u is the running integral of 1/k."""
    k = readings(lambda x: 1 + x**2, 15, 0.03)
    solution = ng.solve(line("u_t = diff(k*u_x, x)", {"x-": "u = 0", "x+": "u = 1"}, k=k), {"u": "x"}, t_end=3)
    resistance = np.cumsum(1 / solution.predict("k", x=FINE).sample(4000), axis=1)
    members = resistance[:, 19::20] / resistance[:, -1:]
    assert relative_error(solution.predict("u", t=3, x=X[2::2]).std, members.std(axis=0)) < 0.05


@pytest.mark.parametrize("prior", [scipy.stats.norm(1, 0.01), scipy.stats.lognorm(0.7)])
def test_a_parameter_given_as_a_distribution(prior):
    solution = ng.solve(line("u_t = k*u_xx", {"x": "u = 0"}, k=prior), {"u": "sin(pi*x)"}, t_end=0.1)
    found, exact = (
        solution.predict("u", t=0.1, x=0.5),
        np.exp(-(PI**2) * 0.1 * prior.ppf((np.arange(4000) + 0.5) / 4000)),
    )
    assert found.std == pytest.approx(exact.std(), rel=0.03)
    np.testing.assert_allclose(
        [found.mean, *found.interval()], [exact.mean(), *np.quantile(exact, [0.025, 0.975])], atol=0.1 * exact.std()
    )
    np.testing.assert_allclose(
        found.sample(50, 3), np.exp(-(PI**2) * 0.1 * solution.params["k"].sample(50, 3)), atol=0.06 * exact.std()
    )


def test_no_sample_passes_a_bound():
    fisher = line(["u_t = 0.05*u_xx + 3*u*(1 - u)", "u >= 0"], {"x": "u_x = 0"})
    solution = ng.solve(fisher, {"u": readings(lambda x: np.maximum(0, 0.8 - 2 * x), 20, 0.03)}, t_end=0.3)
    starts, found = solution.predict("u", t=0, x=FINE).sample(12), solution.predict("u", t=[[0], [0.01], [0.3]], x=X)
    assert found.sample(500).min() == 0
    sides = (peers.Neumann(0), peers.Neumann(0))
    options = {
        "domain": (0, 1),
        "boundary": sides,
        "diffusivity": 0.05,
        "source": lambda u, x, t: 3 * u * (1 - u),
        "cells": 100,
    }
    members = np.array(
        [peers.reaction_diffusion(lambda x, u=u: np.interp(x, FINE, u), X, [0.3], **options)[0] for u in starts]
    )
    assert np.abs(found.sample(12)[:, 2] - members).max() < 0.01


def test_a_skewed_parameter_beside_a_wider_one():
    priors = {"b": scipy.stats.norm(1, 0.5), "a": scipy.stats.lognorm(0.4)}
    solution = ng.solve(line("u_t = u_xx", {"x": "u = b"}, **priors), {"u": "b + a*sin(pi*x)"}, t_end=0.1)
    found, decay = solution.predict("u - b", t=0.05, x=0.5), np.exp(-(PI**2) * 0.05)
    assert "ensemble" not in repr(solution)
    np.testing.assert_allclose(found.sample(20), decay * solution.params["a"].sample(20), rtol=1e-3)
    np.testing.assert_allclose(found.interval(), decay * np.array(priors["a"].interval(0.95)), rtol=0.03)


def test_noisy_inflow_that_meets_the_start_only_on_average():
    left = readings(lambda t: np.sin(3 * t), 40, 0.05, name="t", span=2)
    solution, t = (
        ng.solve(line("u_t + u_x = 0", {"x-": "u = left"}, left=left), {"u": 0}, t_end=2),
        np.linspace(1, 2, 20),
    )
    assert "radau" in repr(solution)
    assert relative_error(solution.predict("u", t=t, x=0.7).std, solution.predict("left", t=t - 0.7).std) < 0.03


def test_a_wave_from_readings_that_look_rough_is_carried_to_its_end():
    """On this draw the evidence takes some of the noise for detail of the string."""
    solution, x = cases.WAVE.solve(cases.WAVE.noisy(4)), np.linspace(0.02, 0.98, 49)
    assert "rounding" in repr(solution)
    u = solution.predict("u", t=cases.WAVE.t_end, x=x)
    assert np.all(np.abs(u.mean - cases.WAVE.exact["u"](x, cases.WAVE.t_end)) < 3.5 * u.std)
