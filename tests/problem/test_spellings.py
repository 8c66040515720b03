"""Other spellings are answered with the text to write."""

import re

import pytest

import numgp as ng


def end_of(equation):
    problem = ng.Problem(equation, domain={"x": (0, 1)}, boundary={"x": "u = 0"})
    return ng.solve(problem, {"u": "x*(1 - x)"}, t_end=0.1).predict("u", t=0.1, x=0.4).mean


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("du/dt = d2u/dx2", "u_t = u_xx"),
        ("∂u/∂t = ∂²u/∂x² + u²", "u_t = u_xx + u**2"),
        ("∂_t u = d/dx((1 + u)*u_x)", "u_t = diff((1 + u)*u_x, x)"),
        ("u_t = laplace(u) + np.sin(x)", "u_t = u_xx + sin(x)"),
        ("u_t = ∇²u - mean(u)", "u_t = u_xx - integrate(u, x)"),
        ("u_t = div(grad(u)) + DiracDelta(x - 0.5)", "u_t = u_xx + delta(x - 0.5)"),
        ("u_t = u'' + 2u + sin^2(x)", "u_t = u_xx + 2*u + sin(x)**2"),
        ("u_t = dx(dx(u)) + e**x", "u_t = u_xx + exp(x)"),
        ("u_t = u_xx + (1 if x > 0.5 else 0)", "u_t = u_xx + (x > 0.5)"),
    ],
)
def test_the_offered_text_is_what_was_meant(typed, meant):
    with pytest.raises(ng.InputError) as refusal:
        end_of(typed)
    (offered,) = re.findall(r"rite '(.*?)'\.", str(refusal.value))
    assert end_of(offered) == pytest.approx(end_of(meant), rel=1e-6)


@pytest.mark.parametrize(
    ("typed", "cure"),
    [("g(t)", "Write 'g' without arguments"), ("u(1, t)", r"Write 'u\(x=1\)'"), ("f(u)", "'f': lambda u:")],
)
def test_a_name_with_arguments(typed, cure):
    with pytest.raises(ng.InputError, match=cure):
        end_of(f"u_t = u_xx + {typed}")


def test_spellings_that_are_accepted():
    assert end_of("u_t = (2*u_x)_x + 3*x % 1 + max(x, 0.2, 1 - x)") == pytest.approx(
        end_of("u_t = 2*u_xx + mod(3*x, 1) + max(x, 1 - x)"), rel=1e-4
    )
