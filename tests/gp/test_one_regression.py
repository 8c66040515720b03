"""The same readings give the same band, whichever verb regresses them."""

import numpy as np
import pytest

import numgp as ng


def wave(x, y=0.0):
    return np.sin(6 * x) + np.cos(3 * y)


def step(x):
    return 300 + 20.0 * (x > 0.4)


CASES = {
    "few": (wave, 6, 0.1, False, None),
    "given noise": (wave, 24, 0.1, True, None),
    "little noise": (wave, 24, 1e-3, False, None),
    "rough": (step, 60, 0.5, False, None),
    "many": (wave, 1500, 0.3, False, None),
    "a kernel": (wave, 24, 0.1, False, ng.kernels.Matern(nu=1.5)),
    "two axes": (wave, 30, 0.1, False, None),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", CASES)
def test_fit_an_idle_bound_and_solve_agree(case, seed):
    truth, count, noise, is_given, kernel = CASES[case]
    axes, rng = "xy" if case == "two axes" else "x", np.random.default_rng(seed)
    at = dict(zip(axes, rng.uniform(0, 1, (len(axes), count)), strict=True))
    box = {axis: (x.min(), x.max()) for axis, x in at.items()}
    probes = {axis: rng.uniform(*ends, 40) for axis, ends in box.items()}
    data = {"u": ng.Data(rng.normal(truth(**at), noise), noise_std=noise if is_given else None, **at)}

    plain = ng.fit(data, kernel=kernel).predict("u", **probes)
    bounded = ng.fit(data, "u <= 1e6", kernel=kernel).predict("u", **probes)
    start = ng.solve(ng.Problem("u_t = -u", domain=box), data, t_end=0.01, kernel=kernel).predict("u", t=0, **probes)
    for other in (bounded, start):
        np.testing.assert_allclose(other.std, plain.std, rtol=0.1)
        assert np.all(np.abs(other.mean - plain.mean) < 0.1 * plain.std)
