"""Blood in an elastic vessel: area, flow, pressure and the stiffness k3 of the wall, from noisy readings.

python -m demos.vessel [file], where the file has a header and the columns x, t, A, q. Units are cm, g and s.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import integrate, stats

import numgp as ng

EQUATIONS = ["A_t + q_x = 0", "q_t + diff(q**2/A, x) + 2*k3/(3*rho)*sqrt(A0/A)*A_x = -friction*q/sqrt(A)"]
DOMAIN = {"x": (0, 5), "t": (0, 0.9)}
PARAMS = {"rho": 1.055, "A0": np.pi, "friction": 1.5795, "k3": stats.uniform(75000, 10000)}
CURVES = {"area, cm²": "A", "flow, cm³/s": "q", "pressure, mmHg": "4/3*k3*(1 - sqrt(A0/A))/1333.22"}


def simulated(size, noise=0.003):
    """Rows (x, t, A, q) for k3 = 80000: marched up the vessel from A = A0 at its end, with Fourier series in t."""
    x, t = np.linspace(5, 0, size), 0.9 * np.arange(size) / size
    rate = 2j * np.pi / 0.9 * np.fft.rfftfreq(size, 1 / size)

    def slopes(_, state):
        area, flow = state.reshape(2, -1)
        area_t, flow_t = np.fft.irfft(rate * np.fft.rfft([area, flow]), size)
        speed, wave_speed_squared = flow / area, 2 * 80000 / (3 * 1.055) * np.sqrt(np.pi / area)
        area_x = (2 * speed * area_t - flow_t - 1.5795 * flow / np.sqrt(area)) / (wave_speed_squared - speed**2)
        return np.append(area_x, -area_t)

    end = np.append(np.full(size, np.pi), 100 * np.sin(np.pi * t / 0.9) ** 4)
    fields = integrate.solve_ivp(slopes, (5, 0), end, t_eval=x, rtol=1e-9).y.reshape(2, -1)
    fields += noise * np.random.default_rng(0).standard_normal(fields.shape)
    return np.column_stack([np.tile(x, size), np.repeat(t, size), *fields])


def main(folder=Path("movies"), quick=False, path=None):
    x, t, area, flow = (np.loadtxt(path, delimiter=",", skiprows=1) if path else simulated(6 if quick else 15)).T
    data = {"A": ng.Data(area, x=x, t=t), "q": ng.Data(flow, x=x, t=t)}
    options = {"points": 16, "model_error": False} if quick else {"inference": "hmc"}
    solution = ng.fit(data, ng.Problem(EQUATIONS, domain=DOMAIN, params=PARAMS), **options)

    figure, axes = plt.subplots(1, 4, figsize=(12, 2.9), layout="constrained")
    times, inlet = np.linspace(0, 0.9, 20 if quick else 120), x == x.min()
    for panel, (title, expression) in zip(axes, CURVES.items(), strict=False):
        curve = solution.predict(expression, x=x.min(), t=times)
        panel.fill_between(times, *curve.interval(), alpha=0.35)
        panel.plot(times, curve.mean, linewidth=0.8)
        if expression in data:
            panel.plot(t[inlet], data[expression].values[inlet], "k.")
        panel.set(title=f"{title}, at the inlet", xlabel="t, s")
    axes[3].hist(solution.params["k3"].sample(2000), bins=25, density=True)
    axes[3].set(title="posterior of k3", xlim=(75000, 85000), yticks=[], xlabel="g/(cm s²)")
    figure.savefig(folder / "vessel.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main(path=sys.argv[1] if len(sys.argv) > 1 else None)
