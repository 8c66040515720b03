"""Several experiments that share parameters."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from scipy import stats

import numgp as ng

T = np.linspace(0.02, 0.2, 8)
SIDES = {"domain": {"x": (0, 1)}, "boundary": {"x": "u = 0"}}


def heat(wave, rng, k=stats.uniform(0.1, 1), true=0.4):  # noqa: B008
    read = ng.Data(
        rng.normal(sin(wave * pi * 0.2) * exp(-true * (wave * pi) ** 2 * T), 0.02), x=0.2, t=T, noise_std=0.02
    )
    problem = ng.Problem("u_t = k*u_xx", params={"k": k}, **SIDES)
    return ng.Experiment(problem, {"u": f"sin({wave}*pi*x)"}, t_end=0.2, observations={"u": read})


@pytest.mark.parametrize("inference", ["laplace", "hmc"])
def test_a_shared_parameter_has_the_posterior_of_all_readings(inference, tmp_path):
    rng, k = np.random.default_rng(0), np.linspace(0.1, 1.1, 4001)
    experiments = [heat(wave, rng) for wave in (1, 2, 3)]
    logs = sum(
        stats.norm(sin(wave * pi * 0.2) * exp(-k[:, None] * (wave * pi) ** 2 * T), 0.02).logpdf(
            item.observations["u"].values
        )
        for wave, item in enumerate(experiments, start=1)
    ).sum(axis=1)
    weights = exp(logs) / exp(logs).sum()
    mean, std = weights @ k, np.sqrt(weights @ (k - weights @ k) ** 2)
    for wave, solution in enumerate(ng.solve(experiments, inference=inference), start=1):
        solution.save(tmp_path / "one.npz")
        solution = ng.load(tmp_path / "one.npz")
        assert solution.params["k"].mean == pytest.approx(mean, abs=0.2 * std)
        assert solution.params["k"].std == pytest.approx(std, rel=0.15)
        assert solution.log_evidence == pytest.approx(np.log(exp(logs).mean()), abs=0.1)
        u = solution.predict("u", x=0.1, t=0.05)
        assert abs(u.mean - sin(wave * pi * 0.1) * (weights @ exp(-k * (wave * pi) ** 2 * 0.05))) < 0.3 * u.std


def test_problems_may_differ_and_one_may_go_unread():
    decay = ng.Experiment(
        ng.Problem("y_t = -k*y", domain={}, params={"k": stats.uniform(0.1, 1)}), {"y": 2}, t_start=1, t_end=4
    )
    unread, read = ng.solve([decay, heat(2, np.random.default_rng(0))])
    k, y = read.params["k"], unread.predict("y", t=4)
    assert (y.mean, y.std) == pytest.approx((2 * exp(-3 * k.mean), 6 * exp(-3 * k.mean) * k.std), rel=0.1)


def test_other_priors_are_other_parameters():
    rng = np.random.default_rng(0)
    experiments = [heat(2, rng), heat(2, rng, stats.uniform(0.1, 2), true=0.8)]
    together, apart = ng.solve(experiments), [ng.solve([item])[0] for item in experiments]
    assert [item.params["k"].mean for item in together] == pytest.approx([0.4, 0.8], rel=0.08)
    assert together[0].log_evidence == pytest.approx(sum(item.log_evidence for item in apart), abs=0.05)


def test_noisy_starts_stay_their_own():
    rng, x = np.random.default_rng(1), np.linspace(0.05, 0.95, 15)
    problem, experiments = ng.Problem("u_t = k*u_xx", params={"k": stats.uniform(0.1, 1)}, **SIDES), []
    for size in (1, -3):
        start, later = (rng.normal(size * sin(pi * x) * exp(-0.4 * pi**2 * t), 0.02) for t in (0, 0.2))
        given = {"u": ng.Data(start, x=x)}
        experiments.append(ng.Experiment(problem, given, t_end=0.3, observations={"u": ng.Data(later, x=x, t=0.2)}))
    for size, solution in zip((1, -3), ng.solve(experiments), strict=True):
        u = solution.predict("u", x=x, t=0.3)
        assert np.all(np.abs(u.mean - size * sin(pi * x) * exp(-0.12 * pi**2)) < 3.5 * u.std)
        assert u.std.max() < 0.02


@pytest.mark.parametrize(
    ("more", "options", "cause"), [(["u_t = u"], {}, "ng.Experiment"), ([], {"t_end": 1}, "its own t_end")]
)
def test_what_is_not_an_experiment_is_refused(more, options, cause):
    with pytest.raises(ng.InputError, match=cause):
        ng.solve([heat(1, np.random.default_rng(0)), *more], **options)
