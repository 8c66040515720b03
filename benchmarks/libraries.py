"""Burgers' equation from -sin(pi x) in other libraries. Each function returns a solver that compiles at its first call.

A solver returns u with the shape (times, x).
"""

import numpy as np
from scipy.interpolate import make_interp_spline

from benchmarks.peers import CENTRAL_DIFFERENCES

NU = 0.01 / np.pi


def py_pde(x, times, cells, tolerance):
    """py-pde's compiled second-order operators, under its SciPy stepper with banded LSODA."""
    import pde

    grid = pde.CartesianGrid([(-1, 1)], cells)
    centres = grid.axes_coords[0]
    start = pde.ScalarField(grid, -np.sin(np.pi * centres))
    equation = pde.PDE(
        {"u": f"{NU} * laplace(u) - d_dx(u**2) / 2"}, bc={"value": 0}, bc_ops={"u:d_dx": {"derivative": 0}}
    )
    options = {"method": "LSODA", "lband": 1, "uband": 1, "rtol": tolerance, "atol": tolerance}
    advance = pde.ScipySolver(equation, backend="numba", **options).make_stepper(start)

    def solve():
        state, states = start.copy(), []
        for before, after in zip([0, *times], times, strict=False):
            advance(state, before, after)
            states.append(state.data.copy())
        return make_interp_spline(centres, states, axis=1)(x)

    return solve


def probdiffeq(x, times, cells, tolerance):
    """probdiffeq's isotropic zeroth-order filter on sixth-order differences. Its band is of the time steps alone."""
    import jax
    import jax.numpy as jnp
    from probdiffeq import ivpsolve
    from probdiffeq import probdiffeq as filters

    jax.config.update("jax_enable_x64", True)
    grid, width = np.linspace(-1, 1, cells + 1, retstep=True)
    first, second = CENTRAL_DIFFERENCES[6]

    @filters.ode
    def rate(u, /, *, t):
        padded = jnp.pad(jnp.pad(u, 1), 2, mode="reflect", reflect_type="odd")
        shifted = [padded[offset : offset + u.size] for offset in range(7)]
        terms = zip(NU * second / width**2, first / (2 * width), shifted, strict=True)
        return sum((diffusion - convection * v) * v for diffusion, convection, v in terms)

    model = filters.state_space_model_isotropic()
    constraint = model.constraint_ode_ts0(rate)
    solver = filters.solver_dynamic(strategy=filters.strategy_filter(), constraint=constraint)
    march = ivpsolve.solve_adaptive_save_at(solver=solver, error=filters.error_residual_std(constraint=constraint))

    @jax.jit
    def means(start):
        derivatives, _ = filters.jetexpand_ode_unroll(num=2)(rate, (start,), t=0.0)
        prior = model.prior_wiener_integrated(derivatives)
        return march(prior, save_at=jnp.append(0.0, times), atol=tolerance, rtol=tolerance, dt0=1e-4).u.mean[0][1:]

    def solve():
        return make_interp_spline(grid, np.pad(means(-np.sin(np.pi * grid[1:-1])), [(0, 0), (1, 1)]), k=5, axis=1)(x)

    return solve
