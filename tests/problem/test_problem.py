"""Text, data and known functions, before any solving."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import numgp as ng
from numgp.problem.parser import Scope
from numgp.problem.program import Program
from numgp.problem.survey import sampled_survey
from numgp.problem.symbols import Jet

X = np.linspace(0.1, 0.9, 7)


def value_of(text, **definitions):
    return Program([Scope(("x", "t"), definitions).expression(text)])({Jet("x"): X})[0]


def combined(children):
    binary = {"+": np.add, "-": np.subtract, "*": np.multiply}
    unary = {"sin": np.sin, "tanh": np.tanh, "abs": np.abs, "-": np.negative}
    return st.builds(
        lambda sign, a, b: (f"({a[0]} {sign} {b[0]})", binary[sign](a[1], b[1])),
        st.sampled_from(list(binary)),
        children,
        children,
    ) | st.builds(lambda name, a: (f"{name}({a[0]})", unary[name](a[1])), st.sampled_from(list(unary)), children)


LEAVES = st.just(("x", X)) | st.floats(0, 3).map(lambda number: (repr(number), number))


@given(st.recursive(LEAVES, combined, max_leaves=8))
def test_any_formula_means_what_numpy_computes(formula):
    np.testing.assert_allclose(value_of(formula[0]), formula[1], atol=1e-10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -(X**2)),
        ("2^-x^2", 2 ** -(X**2)),
        ("1/2*x", X / 2),
        ("1e-3/x/2", 5e-4 / X),
        ("where(0.2 < x <= 0.5 | x > 0.8, x, 0)", np.where((X > 0.2) & (X <= 0.5) | (X > 0.8), X, 0)),
        ("diff(x*max(x, 0.45), x)", np.where(X > 0.45, 2 * X, 0.45)),
        ("diff(sin(2*x), x, 2)", -4 * np.sin(2 * X)),
    ],
)
def test_precedence_and_derivatives(text, expected):
    np.testing.assert_allclose(value_of(text), expected)


def test_the_users_names_win():
    names = {"E": 2.0, "I": 3.0, "N": 5.0, "S": 7.0, "beta": 11.0, "gamma": 13.0, "lambda": "17*x", "pi": 3.0}
    np.testing.assert_allclose(value_of("E*I*N*S*beta*gamma*lambda*pi", **names), 1531530 * X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u_t = __import__('os').getcwd()", "no known function"),
        ("u_t = u.real", r"found '\.'"),
        ("u_t = 2u", r"Write 'u_t = 2\*u'.\n    u_t = 2u\n           \^"),
        ("u_t = (u_xx", r"Expected '\)'"),
        ("u_t - u_xx", "no '='"),
        ("u_t = u/0", "no finite"),
        ("u_t = 9**9**9**9", "no finite"),
        ("u_t = " + "(" * 500 + "u" + ")" * 500, "nested"),
        ("u_t = " + "+".join(["u"] * 10_000), "symbols at most"),
        ("u_t = " + "diff(" * 9 + "sin(u)" + ", x)" * 9, "nested"),
    ],
    ids=lambda item: item[:20],
)
def test_text_that_is_not_mathematics(text, message):
    with pytest.raises(ng.InputError, match=message):
        ng.Problem(text, domain={"x": (0, 1)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domain": {"x": (1, 0)}}, "lower first"),
        ({"boundary": {"left": "u = 0"}}, "sides are"),
        ({"boundary": {"x-": "periodic"}}, "both sides"),
        ({"boundary": {"x": "dirichlet"}}, "such as 'u = 0'"),
        ({"params": {"k": "2*c", "c": "k"}}, "through itself"),
        ({"params": {"k": CubicSpline(X, X)}}, "lambda x"),
        ({"params": {"k": lambda z: z}}, "no coordinate"),
        ({"params": {"k": X}}, "ng.Data"),
        ({"params": {"k": scipy.stats.norm}}, "frozen"),
        ({"params": {"k": np.nan}}, "finite"),
    ],
)
def test_mistakes_in_a_problem(arguments, message):
    with pytest.raises(ng.InputError, match=message):
        ng.Problem("u_t = k*u_xx", **{"domain": {"x": (0, 1)}, **arguments})


@pytest.mark.parametrize(
    ("values", "places"),
    [
        ([1, None, 3], [0, 1, 2]),
        (np.ma.array([1, 9, 3], mask=[0, 1, 0]), np.arange(3)[:, None]),
        (pd.Series([1, pd.NA, 3], dtype="Int64", index=[7, 5, 6]), pd.Series([0, np.nan, 2])),
        (np.float32([[1], [np.nan], [3]]), range(3)),
    ],
)
def test_data_in_the_forms_that_people_have(values, places):
    data = ng.Data(values, x=places)
    assert (data.values.tolist(), data.coordinates["x"].tolist()) == ([1, 3], [0, 2])


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        (X, {"x": X[1:]}, "lengths"),
        (np.ones((7, 7)), {"x": X, "t": X}, r"x\[:, None\]"),
        ([1, np.inf], {"x": [0, 1]}, "finite"),
        ([np.nan], {"x": [0]}, "at least one"),
        (X, {"x": X, "noise_std": -1}, "negative"),
        ([1, 2], {"x": pd.date_range("2020-01-01", periods=2)}, "dates"),
        (["warm"], {"x": [0]}, "real numbers"),
    ],
)
def test_mistakes_in_data(values, arguments, message):
    with pytest.raises(ng.InputError, match=message):
        ng.Data(values, **arguments)


@given(st.floats(0.01, 0.99), st.floats(0.01, 100))
def test_a_survey_finds_a_jump_on_a_slope(place, height):
    seen = sampled_survey(
        lambda points: np.sin(5 * points["x"]) + height * (points["x"] > place), {"x": (0, 1)}, "x", 0.05
    )
    np.testing.assert_allclose(seen.jumps, [place], atol=1e-14)
