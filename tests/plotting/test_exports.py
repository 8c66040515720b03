"""Solutions as xarray and ArviZ objects."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import numgp as ng

xarray = pytest.importorskip("xarray")


@pytest.fixture(scope="module")
def decay():
    """u = a exp(-k π² t) sin(π x), with a normal about 1 with the deviation 0.1."""
    params = {"k": 0.1, "a": scipy.stats.norm(1, 0.1)}
    rod = ng.Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params=params)
    return ng.solve(rod, {"u": "a*sin(pi*x)"}, t_end=1)


def assert_exact(dataset):
    exact = np.exp(-0.1 * np.pi**2 * dataset.t) * np.sin(np.pi * dataset.x)
    assert abs(dataset.u - exact).max() < 2e-3
    assert abs(dataset.u_std - 0.1 * exact).max() < 2e-3


def test_the_default_grid_has_the_step_times(decay):
    dataset = decay.to_xarray()
    assert dataset.u.dims == ("t", "x")
    np.testing.assert_array_equal(dataset.t, decay.times)
    assert dataset.x[[0, -1]].values.tolist() == [0, 1]
    assert_exact(dataset)
    assert dataset.attrs == pytest.approx({"k": 0.1, "a": 1, "a_std": 0.1}, rel=1e-2)


UNIT = st.floats(0, 1) | st.lists(st.floats(0, 1), min_size=1, max_size=4, unique=True)


@given(UNIT, UNIT)
def test_arrays_are_dimensions_and_numbers_are_not(decay, x, t):
    dataset = decay.to_xarray(x=x, t=t)
    assert dataset.u.shape == np.shape(t) + np.shape(x)
    assert_exact(dataset)


def test_a_fit_survives_netcdf_with_the_users_names(tmp_path):
    x = np.linspace(2, 5, 9)
    solution = ng.fit({"c": ng.Data(x, x=x, noise_std=0.01), "c_std": ng.Data(-x, x=x, noise_std=0.02)})
    solution.to_xarray().to_netcdf(tmp_path / "fit.nc", engine="scipy")
    dataset = xarray.load_dataset(tmp_path / "fit.nc", engine="scipy")
    assert set(dataset) == {"c", "c_std_", "c_std", "c_std_std"}
    assert dataset.x[[0, -1]].values.tolist() == [2, 5]
    np.testing.assert_allclose(dataset.c_std, -dataset.x, atol=0.05)
    assert dataset.attrs == {"noise_std_c": 0.01, "noise_std_c_std": 0.02}


@pytest.mark.parametrize("coordinates", [{"y": 1}, {"x": []}, {"x": np.ones((2, 2))}, {"t": 2}, {"t": "late"}])
def test_a_bad_grid_is_refused(decay, coordinates):
    with pytest.raises(ng.InputError):
        decay.to_xarray(**coordinates)


def test_chains_reach_arviz(decay):
    pytest.importorskip("arviz")
    draws = np.random.default_rng(0).normal(size=(2, 50))
    posterior = replace(decay, chains={"a": draws}).to_arviz().posterior
    assert posterior["a"].dims == ("chain", "draw")
    np.testing.assert_array_equal(posterior["a"], draws)


def test_without_chains_the_cure_is_named(decay):
    with pytest.raises(ng.InputError, match="inference='hmc'"):
        decay.to_arviz()


@pytest.mark.parametrize("extra", ["xarray", "arviz"])
def test_a_missing_extra_is_named(decay, monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ng.InputError, match=rf"numgp\[{extra}\]"):
        getattr(replace(decay, chains={"a": np.zeros((2, 4))}), f"to_{extra}")()
