import numpy as np
import pytest
import sympy

import numgp as ng
from numgp import schemes

X, X2, DT = np.linspace(-0.9, 0.8, 5), np.linspace(-0.7, 0.95, 4), 0.01
x, x2 = sympy.symbols("x x2")
GAUSSIAN = sympy.exp(-((x - x2) ** 2) / (2 * sympy.Rational(1, 2) ** 2))
KERNEL = ng.kernels.SquaredExponential(lengthscale=0.5)
DIFFUSION = ng.Problem("u_t = (1 + x**2)*u_xx - u_x + sin(t)", domain={"x": (-1, 1)})


def on_points(formula):
    return sympy.lambdify((x, x2), formula)(X[:, None], X2)


def operator(formula, variable):
    return (1 + variable**2) * formula.diff(variable, 2) - formula.diff(variable)


@pytest.mark.parametrize("equation", ["u_t + u*u_x = nu*u_xx", "u_t + diff(u**2/2, x) = diff(nu*u_x, x)"])
@pytest.mark.parametrize("mean", ["-sin(pi*x)", lambda x: -np.sin(np.pi * x)])
def test_burgers_blocks_of_the_slides(equation, mean):
    nu, bias, weight = 0.01 / np.pi, 0.7, 2.5
    norms = (1 + 2 * (bias + weight * x**2)) * (1 + 2 * (bias + weight * x2**2))
    k = 2 / sympy.pi * sympy.asin(2 * (bias + weight * x * x2) / sympy.sqrt(norms))

    def backward(formula, variable):
        return formula - DT * (sympy.sin(sympy.pi * variable) * formula.diff(variable) + nu * formula.diff(variable, 2))

    problem = ng.Problem(equation, domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": nu})
    kernel = ng.kernels.NeuralNetwork(bias_variance=bias, weight_variance=weight)
    step = ng.StepKernel(problem, scheme="backward-euler", dt=DT, kernel=kernel, around={"u": mean})
    assert step.outputs == ("u[n]", "u[n-1]")
    blocks = {
        ("u[n]", "u[n]"): k,
        ("u[n]", "u[n-1]"): backward(k, x2),
        ("u[n-1]", "u[n-1]"): backward(backward(k, x2), x),
    }
    for (a, b), formula in blocks.items():
        np.testing.assert_allclose(step.block(a, b, X, X2), on_points(formula), rtol=0, atol=1e-9)


def test_trapezoidal_rule_through_the_half_step():
    step = ng.StepKernel(DIFFUSION, scheme="trapezoidal", dt=DT, kernel=KERNEL)
    old = GAUSSIAN - DT / 2 * operator(GAUSSIAN, x2)
    np.testing.assert_allclose(step.block("u[n-1/2]", "u[n-1]", X, X2), on_points(old), atol=1e-12)
    np.testing.assert_allclose(
        step.block("u[n]", "u[n-1]", X, X2), on_points(old + DT / 2 * operator(old, x)), atol=1e-12
    )


def test_trapezoidal_rule_through_stages():
    step = ng.StepKernel(DIFFUSION, scheme="trapezoidal", dt=DT, kernel=KERNEL, construction="stages")
    half = DT / 2 * operator(GAUSSIAN, x2)
    assert not step.block("u[n]", "u[n-1]", X, X2).any()
    np.testing.assert_allclose(step.block("u_1[n]", "u_2[n]", X, X2), on_points(half), atol=1e-12)
    np.testing.assert_allclose(step.block("u[n-1]", "u_2[n]", X, X2), on_points(GAUSSIAN + half), atol=1e-12)


def test_every_stage_of_gauss_legendre():
    step, scheme = ng.StepKernel(DIFFUSION, scheme="gauss-legendre-4", dt=DT, kernel=KERNEL), schemes.gauss_legendre(4)
    rate = operator(GAUSSIAN, x2)
    for i, j in np.ndindex(2, 2):
        expected = (i == j) * on_points(GAUSSIAN) - DT * scheme.a[j, i] * on_points(rate)
        np.testing.assert_allclose(step.block(f"u[stage {i + 1}]", f"u_{j + 1}[n-1]", X, X2), expected, atol=1e-12)
    expected = GAUSSIAN + DT**2 / 2 * operator(rate, x)
    np.testing.assert_allclose(step.block("u[n-1]", "u[n-1]", X, X2), on_points(expected), atol=1e-12)


def test_two_step_bdf():
    step = ng.StepKernel(DIFFUSION, scheme="bdf-2", dt=DT, kernel=KERNEL)
    old = on_points(GAUSSIAN - 2 * DT / 3 * operator(GAUSSIAN, x2))
    np.testing.assert_allclose(step.block("u[n]", "u[n-1]", X, X2), 4 / 3 * old, atol=1e-12)
    np.testing.assert_allclose(step.block("u[n]", "u[n-2]", X, X2), -old / 3, atol=1e-12)


def test_wave_couples_the_field_and_its_rate():
    step = ng.StepKernel(
        ng.Problem("u_tt = u_xx", domain={"x": (-1, 1)}), scheme="backward-euler", dt=DT, kernel=KERNEL
    )
    np.testing.assert_allclose(step.block("u[n]", "u_t[n-1]", X, X2), -DT * on_points(GAUSSIAN.diff(x2, 2)), atol=1e-12)


def test_navier_stokes_has_priors_on_stream_function_and_pressure():
    equations = ["u_t + u*u_x + v*u_y = -p_x", "v_t + u*v_x + v*v_y = -p_y", "u_x + v_y = 0"]
    problem = ng.Problem(equations, domain={"x": (-1, 1), "y": (-1, 1)})
    step = ng.StepKernel(problem, scheme="backward-euler", dt=DT, kernel=KERNEL, around={"u": 0, "v": 0})
    points = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    dx, dy = (points[:, None] - points).transpose(2, 0, 1)
    k = np.exp(-2 * (dx**2 + dy**2))
    np.testing.assert_allclose(step.block("u[n]", "v[n]", points, points), 16 * dx * dy * k, atol=1e-12)
    np.testing.assert_allclose(step.block("p[n]", "u[n-1]", points, points), 4 * DT * dx * k, atol=1e-12)
    assert not step.block("p[n]", "u[n]", points, points).any()


def test_a_nonlinear_equation_needs_a_state():
    with pytest.raises(ng.InputError, match="around"):
        ng.StepKernel(ng.Problem("u_t = u*u_xx", domain={"x": (0, 1)}), scheme="radau-3", dt=DT, kernel=KERNEL)
