"""Classical solvers that numgp is tested and timed against. They share no code with it.

Every run starts at t = 0. `times` rise from there, need not include it, and form the first axis of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import factorial

import numpy as np
from scipy import fft, sparse
from scipy.integrate import odeint
from scipy.interpolate import make_interp_spline
from scipy.sparse.linalg import splu

CENTRAL_DIFFERENCES = {
    2: (np.array([-1, 0, 1]) / 2, np.array([1.0, -2, 1])),
    4: (np.array([1, -8, 0, 8, -1]) / 12, np.array([-1, 16, -30, 16, -1]) / 12),
    6: (np.array([-1, 9, -45, 0, 45, -9, 1]) / 60, np.array([2, -27, 270, -490, 270, -27, 2]) / 180),
}
"""Order of accuracy to the stencils of the first and second derivative."""


def cole_hopf(x, t, nu=0.01 / np.pi):
    """The exact solution of u_t + u u_x = nu u_xx from -sin(pi x); `x` and `t` broadcast.

    u is the mean of -sin(pi y), y = x - s sqrt(4 nu t), under the weight exp(-s^2 - cos(pi y) / (2 pi nu)). The
    trapezoidal rule in s converges geometrically, and shifting the exponent keeps the weight from overflowing.
    """
    x, t = np.broadcast_arrays(np.asarray(x, float), np.asarray(t, float))
    reach = np.sqrt(40 + 1 / (np.pi * nu))
    spacing = 0.35 / np.sqrt(1 + np.pi * t.max() * (1 + 4 * np.pi * nu))
    s = np.arange(-reach, reach, spacing)
    u = np.empty(x.size)
    for block in np.array_split(np.arange(x.size), 1 + x.size * s.size // 100_000):
        angle = np.pi * (x.flat[block][:, None] - s * np.sqrt(4 * nu * t.flat[block])[:, None])
        exponent = -(s**2) - np.cos(angle) / (2 * np.pi * nu)
        u[block] = -np.average(np.sin(angle), axis=1, weights=np.exp(exponent - exponent.max(axis=1, keepdims=True)))
    return u.reshape(x.shape)


def burgers_lsoda(initial, x, times, *, nu=0.01 / np.pi, cells=1000, tolerance=1e-5, order=4):
    """u_t + u u_x = nu u_xx on [-1, 1] with u = 0 at both ends, from the function `initial`: shape (times, x).

    Central differences of `order` 2, 4 or 6 on uniform cells. The solution is odd about each end, which closes the
    wide stencils exactly.
    """
    grid, width = np.linspace(-1, 1, cells + 1, retstep=True)
    first, second = CENTRAL_DIFFERENCES[order]
    convection, diffusion, band = -first / (2 * width), nu * second / width**2, order // 2
    padded = np.zeros(cells - 1 + order)

    def rate(u, _):
        padded[band:-band] = u
        padded[: band - 1] = -u[: band - 1][::-1]
        padded[cells + band :] = -u[:-band:-1]
        return np.correlate(padded * padded, convection) + np.correlate(padded, diffusion)

    u = lsoda(rate, initial(grid[1:-1]), times, band, tolerance)
    return make_interp_spline(grid, np.pad(u, [(0, 0), (1, 1)]), k=3 if order == 2 else 5, axis=1)(x)


def burgers_ensemble(starts, x, t_end, *, nu=0.01 / np.pi):
    """The problem of `burgers_lsoda` for many `starts`, (members, cells + 1) on uniform nodes: shape (members, x).

    Sixth-order differences and the classical Runge–Kutta scheme. Single precision and batches that fit the cache make
    it faster than LSODA. On 500 cells its error is near 1e-4.
    """
    cells = starts.shape[1] - 1
    grid, width = np.linspace(-1, 1, cells + 1, retstep=True)
    steps = int(np.ceil(t_end * max(6.1 * nu / width**2, 1.6 * abs(starts).max() / width) / 2.5))

    def operator(stencil, parity):
        nodes = np.arange(-2, cells + 3)
        mirrored, sign = cells - abs(cells - abs(nodes)), np.where((nodes < 0) | (nodes > cells), parity, 1)
        extension = sparse.coo_array((sign, (nodes + 2, mirrored))).tocsc()[:, 1:-1]
        return sparse.diags_array(list(stencil), offsets=range(7), shape=(cells - 1, cells + 5)) @ extension

    first, second = CENTRAL_DIFFERENCES[6]
    convection = (t_end / steps * operator(-first / (2 * width), 1)).tocsr().astype(np.float32)
    diffusion = (t_end / steps * operator(nu * second / width**2, -1)).tocsr().astype(np.float32)

    def change(u):
        return convection @ (u * u) + diffusion @ u

    ends = []
    for batch in np.array_split(starts, -(-len(starts) // 64)):
        u = np.ascontiguousarray(batch.T[1:-1], np.float32)
        for _ in range(steps):
            a = change(u)
            b = change(u + a / 2)
            c = change(u + b / 2)
            u += (a + 2 * (b + c) + change(u + c)) / 6
        ends.append(u.T)
    return make_interp_spline(grid, np.pad(np.concatenate(ends), [(0, 0), (1, 1)]), k=5, axis=1)(x)


@dataclass(frozen=True)
class Dirichlet:
    """u at a side: a number or a function of t."""

    value: float | Callable = 0.0


@dataclass(frozen=True)
class Neumann:
    """u_x, along +x, at a side: a number or a function of t."""

    value: float | Callable = 0.0


def reaction_diffusion(initial, x, times, *, domain, boundary, diffusivity=1.0, source=0.0, cells=400, tolerance=1e-8):
    """u_t = (k u_x)_x + source(u, x, t), by second-order finite volumes and banded LSODA: shape (times, x).

    `boundary` is "periodic" or a (left, right) pair of Dirichlet and Neumann. `initial` and the diffusivity k are
    numbers or functions of x; k may jump at a cell face. The `tolerance` is both relative and absolute.
    """
    faces, width = np.linspace(*domain, cells + 1, retstep=True)
    centres = faces[:-1] + width / 2
    periodic = boundary == "periodic"
    k = np.broadcast_to(_at(diffusivity, centres), cells)
    resistance = np.pad(width / k, 1, mode="wrap" if periodic else "edge")
    conductance = 2 / (resistance[:-1] + resistance[1:])
    # Taking cells from the two ends in turn makes a ring's Jacobian banded too.
    index = np.arange(cells)
    place = np.minimum(2 * index, 2 * (cells - index) - 1) if periodic else index
    cell = np.argsort(place)

    def ghost(side, inner, outward, t):
        value = _at(side.value, t)
        return 2 * value - inner if isinstance(side, Dirichlet) else inner + outward * width * value

    def rate(state, t):
        u = state[place]
        left, right = (u[-1], u[0]) if periodic else (ghost(boundary[0], u[0], -1, t), ghost(boundary[1], u[-1], 1, t))
        flux = conductance * np.diff(np.concatenate([[left], u, [right]]))
        return (np.diff(flux) / width + _at(source, u, centres, t))[cell]

    start = np.broadcast_to(_at(initial, centres), cells)[cell]
    u = lsoda(rate, start, times, 1 + periodic, tolerance)[:, place]
    return make_interp_spline(centres, u, axis=1)(x)


def heat_2d(initial, times, *, dt=0.02):
    """u_t = u_xx + u_yy on the unit square, with u_y = 0 at y = 1 and u = 0 on the other sides.

    `initial` is (..., nx, ny) on uniform grids that include the sides; the result is (times, ..., nx, ny). Compact
    fourth-order differences give M u' = K u. A step is the L-stable, third-order Radau approximant
    R(z) = 2 Re(r / (z - p)), which needs one sparse factorisation for all steps and the whole batch.
    """
    initial = np.asarray(initial, float)
    inner = initial[..., 1:-1, 1:]
    nx, ny = inner.shape[-2:]
    dxx, dyy = (sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)).tolil() for n in (nx, ny))
    dyy[-1, -2] = 2  # the mirror image beyond y = 1
    mass_x, mass_y = sparse.eye_array(nx) + dxx / 12, sparse.eye_array(ny) + dyy / 12
    mass = sparse.kron(mass_x, mass_y, "csc")
    stiffness = (nx + 1) ** 2 * sparse.kron(dxx, mass_y, "csc") + ny**2 * sparse.kron(mass_x, dyy, "csc")
    pole = 2 + 1j * np.sqrt(2)
    residue = (3 + pole) / (1j * np.sqrt(2))

    def stepper(step):
        factors = splu(step * stiffness - pole * mass, permc_spec="MMD_AT_PLUS_A")
        return lambda u: 2 * factors.solve(residue * (mass @ u)).real

    states = _march(stepper, inner.reshape(-1, nx * ny).T, times, dt)
    result = np.zeros((len(states), *initial.shape))
    result[..., 1:-1, 1:] = states.swapaxes(1, 2).reshape(-1, *inner.shape)
    return result


def navier_stokes(u, v, times, *, nu, dt, length=2 * np.pi):
    """Incompressible flow on a periodic square, pseudo-spectral in the vorticity: (u, v, p), each (times, ..., n, n).

    `u` and `v` are (..., n, n), indexed [x, y] at the points length * arange(n) / n. Their divergence and the top third
    of their spectrum are dropped, and p has zero mean. The mean flow is applied exactly, as a translation.
    """
    n = u.shape[-1]
    kx, ky = 2 * np.pi * fft.fftfreq(n, length / n)[:, None], 2 * np.pi * fft.rfftfreq(n, length / n)
    kept = np.maximum(abs(kx), ky) * length / (2 * np.pi) < n / 3 - 0.1
    squared = kx**2 + ky**2
    inverse = kept / np.where(squared > 0, squared, np.inf)
    to_u, to_v = 1j * ky * inverse, -1j * kx * inverse
    from_product, from_squares = kept * (kx**2 - ky**2), kept * kx * ky

    def velocity(vorticity):
        return fft.irfft2(to_u * vorticity, (n, n)), fft.irfft2(to_v * vorticity, (n, n))

    def convection(vorticity):
        u, v = velocity(vorticity)  # Basdevant's form: four transforms in place of five
        return from_product * fft.rfft2(u * v) + from_squares * fft.rfft2(v * v - u * u)

    mean_u, mean_v = (component.mean(axis=(-2, -1), keepdims=True) for component in (u, v))
    start = 1j * kept * (kx * fft.rfft2(v) - ky * fft.rfft2(u))
    vorticity = _march(lambda step: _etdrk4(-nu * squared, convection, step), start, times, dt)
    u, v = velocity(vorticity * np.exp(-1j * np.multiply.outer(times, kx * mean_u + ky * mean_v)))
    stress = kx**2 * fft.rfft2(u * u) + 2 * kx * ky * fft.rfft2(u * v) + ky**2 * fft.rfft2(v * v)
    return u + mean_u, v + mean_v, fft.irfft2(-inverse * stress, (n, n))


def spectral_2d(start, times, diffusivities, decays, reaction, *, dt):
    """u_t = D Δu - c u + reaction(*u) on the periodic unit square, from (fields, n, n): shape (fields, times, n, n)."""
    n = start.shape[-1]
    squared = (2 * np.pi * n) ** 2 * (fft.fftfreq(n)[:, None] ** 2 + fft.rfftfreq(n) ** 2)
    symbol = -np.multiply.outer(diffusivities, squared) - np.reshape(decays, (-1, 1, 1))

    def rate(spectra):
        return fft.rfft2(reaction(*fft.irfft2(spectra, (n, n))))

    spectra = _march(lambda step: _etdrk4(symbol, rate, step), fft.rfft2(start), times, dt)
    return fft.irfft2(spectra, (n, n)).swapaxes(0, 1)


def spectral_etdrk4(initial, x, times, *, domain, linear, nonlinear, dt, points=256):
    """u_t = L u + N(u) on a periodic interval, from the function `initial`: shape (times, x).

    `linear` maps a derivative's order to its coefficient in L, and `nonlinear` maps it to a function of u that is
    differentiated so often in N. KdV, u_t = -u_xxx - (3 u^2)_x, is {3: -1} and {1: lambda u: -3 * u**2}.
    """
    start, length = domain[0], domain[1] - domain[0]
    derivative = 2j * np.pi * fft.rfftfreq(points, length / points)
    symbol = sum(coefficient * derivative**order for order, coefficient in linear.items())
    terms = [(derivative**order, function) for order, function in nonlinear.items()]

    def rate(spectrum):
        u = fft.irfft(spectrum, points)
        return sum(factor * fft.rfft(function(u)) for factor, function in terms)

    spectrum = fft.rfft(initial(start + length * np.arange(points) / points))
    spectra = _march(lambda step: _etdrk4(symbol, rate, step), spectrum, times, dt)
    spectra[..., 1 : (points + 1) // 2] *= 2  # these stand for their conjugates too
    return (spectra @ np.exp(np.outer(derivative, np.asarray(x) - start))).real / points


def _at(known, *arguments):
    return known(*arguments) if callable(known) else known


def lsoda(rate, start, times, band, tolerance):
    """The states at `times` after 0, for a Jacobian with so many bands on each side."""
    options = {"ml": band, "mu": band, "rtol": tolerance, "atol": tolerance, "mxstep": 10**6}
    states, report = odeint(rate, start, np.append(0.0, times), full_output=True, **options)
    if report["message"] not in ("Integration successful.", "Nothing was done; the integration time was 0."):
        raise RuntimeError(f"LSODA failed: {report['message']}")
    return states[1:]


def _march(stepper, state, times, dt):
    """The states at `times`, in steps of at most `dt`; `stepper(step)` builds the map of one step, once a size."""
    stepper, states = cache(stepper), []
    for gap in np.diff(times, prepend=0):
        count = int(np.ceil(gap / dt - 1e-9))
        for _ in range(count):
            state = stepper(float(f"{gap / count:.12e}"))(state)
        states.append(state)
    return np.array(states)


def _etdrk4(symbol, nonlinear, dt):
    """One step of Cox and Matthews' exponential Runge–Kutta scheme for u' = symbol * u + nonlinear(u)."""
    z = dt * symbol
    whole, half, half_weight = np.exp(z), np.exp(z / 2), dt / 2 * _phi(1, z / 2)
    phi1, phi2, phi3 = (dt * _phi(k, z) for k in (1, 2, 3))
    first, middle, last = phi1 - 3 * phi2 + 4 * phi3, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2

    def step(u):
        rate, halfway = nonlinear(u), half * u
        a = halfway + half_weight * rate
        rate_a = nonlinear(a)
        rate_b = nonlinear(halfway + half_weight * rate_a)
        rate_c = nonlinear(half * a + half_weight * (2 * rate_b - rate))
        return whole * u + first * rate + middle * (rate_a + rate_b) + last * rate_c

    return step


def _phi(k, z):
    """phi_k(z) = sum_j z^j / (j + k)!, by the series where the closed form would cancel."""
    small = abs(z) < 1
    series = np.polyval([1 / factorial(j + k) for j in range(17, -1, -1)], np.where(small, z, 0))
    closed = (np.exp(z) - sum(z**j / factorial(j) for j in range(k))) / np.where(small, 1, z) ** k
    return np.where(small, series, closed)
