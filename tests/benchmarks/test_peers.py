"""The classical reference solvers, against exact solutions and public data."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.special import ive

from benchmarks import peers

TIMES = np.array([0, 0.1, 0.25, 1])


@pytest.mark.parametrize("nu", [0.05, 1])
def test_cole_hopf_equals_its_bessel_series(nu):
    x, t, n = np.linspace(-1, 1, 41)[:, None], TIMES[:, None, None], np.arange(1, 60)
    terms = 2 * (-1) ** n * ive(n, 1 / (2 * pi * nu)) * exp(-nu * (n * pi) ** 2 * t)
    potential = ive(0, 1 / (2 * pi * nu)) + (terms * cos(n * pi * x)).sum(-1)
    exact = 2 * pi * nu * (n * terms * sin(n * pi * x)).sum(-1) / potential
    assert_allclose(peers.cole_hopf(x[:, 0], TIMES[:, None], nu), exact, atol=1e-11)


def test_cole_hopf_equals_the_public_data(shared_data):
    data = loadmat(shared_data / "burgers_shock.mat")
    assert_allclose(peers.cole_hopf(data["x"], data["t"].T), data["usol"], atol=1e-9)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_burgers_converges_at_its_order(order):
    x, errors = np.linspace(-1, 1, 101), []
    for cells in 200, 400:
        u = peers.burgers_lsoda(lambda x: -sin(pi * x), x, TIMES, nu=0.05, cells=cells, tolerance=1e-13, order=order)
        errors.append(np.linalg.norm(u - peers.cole_hopf(x, TIMES[:, None], 0.05)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    "boundary",
    [
        "periodic",
        (peers.Dirichlet(lambda t: sin(-t)), peers.Neumann(cos)),
        (peers.Neumann(cos), peers.Dirichlet(lambda t: sin(-t))),
    ],
)
def test_reaction_diffusion_follows_a_forced_wave(boundary):
    def source(u, x, t):
        return u / 2 - cos(x - t)

    x = np.linspace(0, 2 * pi, 30)
    u = peers.reaction_diffusion(sin, x, TIMES, domain=(0, 2 * pi), boundary=boundary, diffusivity=0.5, source=source)
    assert_allclose(u, sin(x - TIMES[:, None]), atol=1e-4)


def test_a_wall_of_two_layers_reaches_its_steady_state():
    wall = {"boundary": (peers.Dirichlet(0), peers.Dirichlet(10)), "diffusivity": lambda x: np.where(x < 1, 9, 1)}
    assert_allclose(peers.reaction_diffusion(0, [0.5, 1.5], [50], domain=(0, 2), **wall), [[0.5, 5.5]], rtol=1e-6)


def test_heat_modes_decay_alone_and_in_a_batch():
    x, y, times = np.linspace(0, 1, 25)[:, None], np.linspace(0, 1, 21), np.array([0, 0.05, 0.2])
    modes = np.array([sin(pi * x) * sin(pi * y / 2), sin(2 * pi * x) * sin(3 * pi * y / 2)])
    exact = exp(-np.outer(times, [1.25, 6.25]) * pi**2)[..., None, None] * modes
    assert_allclose(peers.heat_2d(modes, times, dt=0.001), exact, atol=2e-6)
    assert_allclose(peers.heat_2d(modes[0], times), exact[:, 0], atol=1e-4)


def test_taylor_green_drifts_with_the_mean_flow():
    grid, t = 2 * pi * np.arange(16) / 16, TIMES[:, None, None]
    x, y, decay = grid[:, None] - 0.7 * t, grid + 0.3 * t, exp(-0.2 * t)
    u, v = 0.7 + decay * sin(x) * cos(y), -0.3 - decay * cos(x) * sin(y)
    p = decay**2 * (cos(2 * x) + cos(2 * y)) / 4
    assert_allclose(peers.navier_stokes(u[0], v[0], TIMES, nu=0.1, dt=0.1), [u, v, p], atol=1e-12)


def test_interacting_vortices_satisfy_the_momentum_equation():
    y = 2 * pi * np.arange(48) / 48
    x, sizes = y[:, None], np.array([1, -0.5])[:, None, None]
    start = sizes * (sin(y) + cos(x + 2 * y)), sizes * (1 + sin(2 * x) - cos(x + 2 * y) / 2)
    u, v, p = peers.navier_stokes(*start, [0.199, 0.2, 0.201], nu=0.05, dt=0.01)

    def slope(field, axis):
        wavenumbers = np.fft.fftfreq(48, 1 / 48).reshape((48, 1) if axis == 1 else 48)
        return np.fft.ifft(1j * wavenumbers * np.fft.fft(field, axis=axis), axis=axis).real

    for axis, (before, now, after) in (1, u), (2, v):
        forces = 0.05 * (slope(slope(now, 1), 1) + slope(slope(now, 2), 2)) - slope(p[1], axis)
        assert_allclose((after - before) / 0.002 + u[1] * slope(now, 1) + v[1] * slope(now, 2), forces, atol=1e-4)


def test_a_kdv_soliton_keeps_its_shape():
    def soliton(x, t=0):
        return 2 / np.cosh(x - 4 * t) ** 2

    x, kdv = np.linspace(-10, 10, 77), {"linear": {3: -1}, "nonlinear": {1: lambda u: -3 * u**2}}
    u = peers.spectral_etdrk4(soliton, x, TIMES, domain=(-15, 20), dt=1e-3, **kdv)
    assert_allclose(u, soliton(x, TIMES[:, None]), atol=1e-6)
