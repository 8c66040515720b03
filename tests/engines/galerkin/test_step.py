"""The default step is the limit of the slides' dense formulas, as the kernel grows faint beside the splines."""

import numpy as np
import pytest
import scipy.linalg
from scipy.interpolate import BSpline

import numgp as ng
from numgp import schemes

NU, DT = 0.1, 0.05
BURGERS = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": NU})
KERNEL = ng.kernels.Matern(nu=3.5, lengthscale=0.2).fixed()
X = np.linspace(-1, 1, 41)


def splines(breaks):
    knots = np.concatenate([[breaks[0]] * 5, breaks, [breaks[-1]] * 5])
    return BSpline(knots, np.eye(len(knots) - 6), 5)


def averages(breaks):
    """Gauss points, and the weights that make each artificial datum of the values there."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    widths = np.diff(breaks)[:, None]
    points = (breaks[:-1, None] + widths * (nodes + 1) / 2).ravel()
    return points, (splines(breaks)(points)[:, 1:-1] * (widths * weights / 2).reshape(-1, 1)).T


def dense_step(solution, scheme, share):
    """μ = qᵀK⁻¹y and Σ = k - qᵀK⁻¹q + qᵀK⁻¹ Σ_old K⁻¹q at X, for the step linearised about the solution's stages.

    The prior of each stage is white on the step's own splines, plus a share of a kernel as finer splines hold it.
    """
    breaks = solution.posterior.trajectory.polynomials[0].mesh[0].breaks
    points, weights = averages(breaks)
    coarse, fine = splines(breaks), splines(np.union1d(breaks, (breaks[1:] + breaks[:-1]) / 2))
    sites = np.clip(np.convolve(fine.t[1:-1], np.ones(5) / 5, "valid"), -1, 1)
    root = np.linalg.solve(fine(sites), np.linalg.cholesky(KERNEL(sites, sites)))

    def features(x, order=0):
        return np.hstack([coarse(x, order), share * fine(x, order) @ root])

    old, rates, offsets = solution.predict("u", t=0, x=points), [], []
    for c in scheme.c:
        u, u_x = solution.predict(["u", "u_x"], t=c * DT, x=points).mean[:, :, None]
        rates.append(NU * features(points, 2) - u * features(points, 1) - u_x * features(points))
        offsets.append((u * u_x)[:, 0])
    stages, identity = range(scheme.stages), np.eye(scheme.stages)
    interior = np.block(
        [
            [weights @ (identity[i, j] * features(points) - DT * scheme.a[i, j] * rates[j]) for j in stages]
            for i in stages
        ]
    )
    rows, new = (
        np.vstack([np.kron(identity, features(np.array([-1.0, 1.0]))), interior]),
        np.kron(identity[-1], features(X)),
    )
    data = np.append(np.zeros(2 * scheme.stages), (old.mean + DT * scheme.a @ offsets) @ weights.T)
    old_covariance = scipy.linalg.block_diag(
        np.zeros((2 * scheme.stages,) * 2), np.kron(np.ones_like(identity), weights @ old.cov @ weights.T)
    )
    gain = new @ np.linalg.pinv(rows)
    unresolved = new - gain @ rows
    return gain @ data, unresolved @ unresolved.T + gain @ old_covariance @ gain.T


@pytest.mark.parametrize("name", ["backward-euler", "radau-3", "radau-7"])
def test_the_default_step_is_the_limit_of_the_dense_formulas(name, without_error):
    x = np.linspace(-0.95, 0.95, 14)
    data = ng.Data(-np.sin(np.pi * x) + 0.05 * np.cos(17 * x), x=x, noise_std=0.05)
    solution = without_error(ng.solve(BURGERS, {"u": data}, t_end=DT, scheme=name, dt=DT, propagate="tangent"))
    found, gaps = solution.predict("u", t=DT, x=X), []
    for share in (1.0, 1e-2, 1e-4):
        mean, covariance = dense_step(solution, schemes.named(name), share)
        gaps.append([np.abs(mean - found.mean).max(), np.abs(covariance - found.cov).max() / found.cov.max()])
    assert np.all(np.array(gaps[0]) > 1e-5) and np.all(np.diff(gaps, axis=0) < 0)
    assert np.all(np.array(gaps[-1]) < 1e-6)
