"""The compiled splines against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from numgp.splines import Axis


def random_axis(count, periodic, degree, seed):
    """With a repeated break, where the degree allows one."""
    breaks = np.cumsum(np.random.default_rng(seed).uniform(0.2, 1, count + 1))
    return Axis(np.sort(np.append(breaks, breaks[1:2] if count > 1 and degree > 1 else [])), periodic, degree)


AXES = st.builds(random_axis, st.integers(1, 20), st.booleans(), st.integers(0, 7), st.integers(0, 99))


@given(AXES, st.integers(0, 6), st.integers(1, 3))
def test_values_are_those_of_scipy(axis, order, columns):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((axis.size, columns))
    x = np.concatenate([rng.uniform(*axis.breaks[[0, -1]], 30), axis.breaks, axis.quadrature[0]])
    unrolled = weights[np.arange(axis.knots.size - axis.degree - 1) % axis.size]
    expected = BSpline(axis.knots, unrolled, axis.degree)(x, order) if order <= axis.degree else 0 * x[:, None]
    np.testing.assert_allclose(
        axis.evaluate(weights, x, order) - expected, 0, atol=1e-10 * (1 + np.abs(expected).max())
    )


@given(AXES)
def test_a_spline_is_its_own_projection(axis):
    weights = np.random.default_rng(0).standard_normal((axis.size, 2))
    np.testing.assert_allclose(axis.project(axis.matrix(axis.quadrature[0]) @ weights), weights, atol=1e-7)
