"""The step that `solve` takes equals the slides' dense formulas, for the same kernel and the same data."""

import numpy as np
import pytest
import scipy.linalg
from scipy.interpolate import BSpline

import numgp as ng
from numgp import schemes

NU, DT, POINTS = 0.1, 0.05, 9
BURGERS = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": NU})
KERNEL = ng.kernels.Matern(nu=3.5, lengthscale=0.5).fixed()
X = np.linspace(-1, 1, 41)


def one_step(scheme, propagate, kernel=KERNEL):
    x = np.linspace(-0.95, 0.95, 14)
    data = ng.Data(-np.sin(np.pi * x) + 0.05 * np.cos(17 * x), x=x, noise_std=0.05)
    options = {"scheme": scheme, "dt": DT, "points": POINTS, "kernel": kernel, "propagate": propagate}
    return ng.solve(BURGERS, {"u": data}, t_end=DT, **options)


def splines(breaks):
    knots = np.concatenate([[breaks[0]] * 5, breaks, [breaks[-1]] * 5])
    return BSpline(knots, np.eye(len(knots) - 6), 5)


def averages(breaks):
    """Gauss points, and the weights that make each artificial datum of the values there."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    widths = np.diff(breaks)[:, None]
    points = (breaks[:-1, None] + widths * (nodes + 1) / 2).ravel()
    return points, (splines(breaks)(points)[:, 1:-1] * (widths * weights / 2).reshape(-1, 1)).T


def slides_formulas(big_k, q, k, data, old_covariance):
    """μ = qᵀK⁻¹ y and Σ = k - qᵀK⁻¹q + qᵀK⁻¹ Σ_old K⁻¹q, with the middle term apart."""
    gain = np.linalg.solve(big_k, q).T
    return gain @ data, k - gain @ q, gain @ old_covariance @ gain.T


@pytest.mark.parametrize("propagate", ["frozen", "tangent"])
@pytest.mark.parametrize("name", ["backward-euler", "radau-3"])
def test_step_equals_the_dense_formulas(name, propagate, without_error):
    solution, scheme = without_error(one_step(name, propagate)), schemes.named(name)
    breaks = solution.posterior.meshes[0][0].breaks
    points, weights = averages(breaks)
    assert len(weights) == POINTS

    # The prior of each stage: τ² on the splines of the data, plus the kernel as the splines of a finer mesh hold it.
    coarse, fine = splines(breaks), splines(np.union1d(breaks, (breaks[1:] + breaks[:-1]) / 2))
    sites = np.clip(np.convolve(fine.t[1:-1], np.ones(5) / 5, "valid"), -1, 1)
    tau = solution.diagnostics["nuggets"][0] if propagate == "frozen" else 300.0
    root = np.linalg.solve(fine(sites), np.linalg.cholesky(KERNEL(sites, sites)))

    def features(x, order=0):
        return np.hstack([tau * coarse(x, order), fine(x, order) @ root])

    old, rates, offsets = solution.predict("u", t=0, x=points), [], []
    for c in scheme.c:
        u, u_x = solution.predict(["u", "u_x"], t=0 if propagate == "frozen" else c * DT, x=points).mean[:, :, None]
        rates.append(NU * features(points, 2) - u * features(points, 1))
        offsets.append(np.zeros(points.size))
        if propagate == "tangent":
            rates[-1], offsets[-1] = rates[-1] - u_x * features(points), (u * u_x)[:, 0]
    stages, identity = range(scheme.stages), np.eye(scheme.stages)
    interior = np.block(
        [
            [weights @ (identity[i, j] * features(points) - DT * scheme.a[i, j] * rates[j]) for j in stages]
            for i in stages
        ]
    )
    rows = np.vstack([np.kron(identity, features(np.array([-1.0, 1.0]))), interior])
    new = np.kron(identity[-1], features(X))
    data = np.append(np.zeros(2 * scheme.stages), (old.mean + DT * scheme.a @ offsets) @ weights.T)
    old_covariance = scipy.linalg.block_diag(
        np.zeros((2 * scheme.stages,) * 2), np.kron(np.ones_like(identity), weights @ old.cov @ weights.T)
    )
    mean, unresolved, carried = slides_formulas(rows @ rows.T, rows @ new.T, new @ new.T, data, old_covariance)

    found = solution.predict("u", t=DT, x=X)
    assert np.abs(unresolved).max() > 0.01 * np.abs(carried).max()
    np.testing.assert_allclose(found.mean, mean, atol=1e-5)
    np.testing.assert_allclose(found.cov, unresolved + carried, atol=1e-3 * np.abs(unresolved).max())


def test_step_is_a_conditioning_under_the_step_kernel(without_error):
    """With the kernel itself in place of its splines, the two agree to the splines' accuracy."""
    kernel = ng.kernels.SquaredExponential(lengthscale=0.3).fixed()
    solution = without_error(one_step("backward-euler", "frozen", kernel))
    breaks, ends = solution.posterior.meshes[0][0].breaks, np.array([-1.0, 1.0])
    (points, weights), coarse = averages(breaks), splines(breaks)
    old = solution.predict("u", t=0, x=points)
    around = {"u": lambda x: solution.predict("u", t=0, x=x).mean}
    step = ng.StepKernel(BURGERS, scheme="backward-euler", dt=DT, kernel=kernel, around=around)

    sets = [("u[n]", ends, np.eye(2)), ("u[n-1]", points, weights), ("u[n]", X, np.eye(X.size))]
    joint = np.block([[w @ step.block(a, b, x, x2) @ w2.T for b, x2, w2 in sets] for a, x, w in sets])
    stepped = coarse(points) + DT * (old.mean[:, None] * coarse(points, 1) - NU * coarse(points, 2))
    nugget = solution.diagnostics["nuggets"][0] * np.vstack([coarse(ends), weights @ stepped, coarse(X)])
    joint, n = joint + nugget @ nugget.T, 2 + POINTS
    old_covariance = scipy.linalg.block_diag(np.zeros((2, 2)), weights @ old.cov @ weights.T)
    data = np.append([0, 0], weights @ old.mean)
    mean, unresolved, carried = slides_formulas(joint[:n, :n], joint[:n, n:], joint[n:, n:], data, old_covariance)

    found = solution.predict("u", t=DT, x=X)
    np.testing.assert_allclose(found.mean, mean, atol=1e-3)
    np.testing.assert_allclose(found.cov, unresolved + carried, atol=0.03 * np.abs(carried).max())


@pytest.mark.parametrize("propagate", ["frozen", "auto"])
def test_two_kernels_give_different_bands_from_an_exact_start(propagate):
    def band(kernel):
        options = {"scheme": "radau-3", "dt": DT, "points": POINTS, "kernel": kernel.fixed(), "propagate": propagate}
        return ng.solve(BURGERS, {"u": "-sin(pi*x)"}, t_end=DT, **options).predict("u", t=DT, x=X).std.mean()

    assert band(ng.kernels.Matern(nu=2.5, lengthscale=0.3)) > 3 * band(ng.kernels.SquaredExponential(lengthscale=1))
