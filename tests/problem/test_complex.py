"""Complex fields, parameters and readings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import numgp as ng

FORMULAS = {
    "z**3/(2 + z) - conj(z)": lambda z: z**3 / (2 + z) - np.conj(z),
    "exp(1j*z)*sqrt(z) + log(z)": lambda z: np.exp(1j * z) * np.sqrt(z) + np.log(z),
    "sin(z)*cosh(z) + cos(z)*sinh(z) + tan(z) - tanh(z)": lambda z: (
        np.sin(z) * np.cosh(z) + np.cos(z) * np.sinh(z) + np.tan(z) - np.tanh(z)
    ),
    "2**z + z**1.5j + abs(z)*angle(z)": lambda z: 2**z + z**1.5j + abs(z) * np.angle(z),
    "where(real(z) > 0, z, -1j)": lambda z: np.where(z.real > 0, z, -1j),
}


@pytest.fixture(scope="module")
def circling():
    return ng.solve(ng.Problem("z_t = 1j*z", domain={"t": (0, 3)}), {"z": 0.6 - 0.3j}, rtol=1e-9)


@given(st.sampled_from(sorted(FORMULAS)), st.floats(0, 3))
def test_formulas_agree_with_numpy(circling, text, t):
    real, imaginary = circling.predict([f"real({text})", f"imag({text})"], t=t).mean
    assert real + 1j * imaginary == pytest.approx(FORMULAS[text]((0.6 - 0.3j) * np.exp(1j * t)), abs=1e-6)


def test_a_complex_prediction_is_refused_with_the_cure(circling):
    with pytest.raises(ng.InputError, match=r"'real\(z\)', 'imag\(z\)' or 'abs\(z\)'"):
        circling.predict("z", t=1)


def test_a_wave_packet_swings_in_its_well(tmp_path):
    well = ng.Problem(
        "1j*psi_t = -psi_xx/2 + V*psi",
        domain={"x": (-10, 10)},
        boundary={"x": "psi = 0"},
        params={"V": lambda x: x**2 / 2 - 0.1j},
    )
    ng.solve(well, {"psi": lambda x: np.exp(-(x**2) / 2 + 2j * x) / np.pi**0.25}, t_end=1).save(tmp_path / "psi.npz")
    later = ng.solve(well, ng.load(tmp_path / "psi.npz"), t_end=2)
    assert later.predict("integrate(x*abs(psi)**2, x)", t=2).mean == pytest.approx(2 * np.sin(2) * np.exp(-0.4), 1e-4)


def test_a_real_field_beside_a_complex_one_stays_real():
    problem = ng.Problem(["1j*a_t = n*a", "n_t = abs(a)**2"], domain={"t": (0, 2)})
    solution = ng.solve(problem, {"a": 1, "n": 0})
    np.testing.assert_allclose(solution.predict(["imag(a)", "n"], t=2).mean, [-np.sin(2), 2], rtol=1e-4)


def test_complex_readings_teach_a_damping():
    x, rng = np.arange(20) / 20, np.random.default_rng(0)

    def readings(t):
        exact = np.exp(2j * np.pi * x - (0.25 + 1j) * 0.4 * np.pi**2 * t)
        return ng.Data(exact + [1, 1j] @ rng.normal(0, 0.02, (2, x.size)), x=x, t=t, noise_std=0.02)

    problem = ng.Problem(
        "u_t = (a + 1j)*0.1*u_xx", domain={"x": (0, 1)}, boundary={"x": "periodic"}, params={"a": stats.norm(0.3, 0.1)}
    )
    damping = ng.solve(problem, {"u": readings(0)}, t_end=1, observations={"u": readings(0.8)}).params["a"]
    assert abs(damping.mean - 0.25) < 3 * damping.std < 0.02


def test_a_fit_keeps_both_parts():
    x = np.arange(9.0)
    found = ng.fit({"u": ng.Data(np.exp(0.5j * x), x=x)}).predict(["real(u)", "imag(u)"], x=1.5).mean
    np.testing.assert_allclose(found, [np.cos(0.75), np.sin(0.75)], atol=1e-3)
