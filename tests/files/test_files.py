"""Saving and loading. The release of each format version wrote its files and their answers, by the functions below."""

import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import numgp as ng
from numgp.files import version_2
from numgp.files.archive import FORMAT_VERSION

FOLDER = Path(__file__).parent
X = np.linspace(0.05, 0.95, 10)
READINGS = ng.Data(np.sin(np.pi * X) + 0.05 * np.cos(40 * X), x=X, noise_std=0.05)


def line(equations, boundary, **params):
    return ng.Problem(equations, domain={"x": (0, 1)}, boundary=boundary, params=params)


def tangent():
    problem = line("u_t = c*k*u_xx", {"x": "u = 0"}, k=lambda x: 1 + x, c=scipy.stats.norm(1, 0.01))
    return ng.solve(problem, {"u": READINGS}, t_end=0.1, keep=[0.1])


def shifted():
    data = ng.Data(np.sin(2 * np.pi * X), x=X, noise_std=0.15)
    return ng.solve(line("u_t + 4*u*u_x = 0.02*u_xx", {"x": "u = 0"}), {"u": data}, t_end=0.1, keep=[0.1])


def observed():
    t = np.linspace(0, 0.1, 12)[:, None]
    wrong = ng.Data(np.sin(np.pi * X[::4]) * np.exp(-(np.pi**2) * t) + [0.1, -0.1, 0.1], x=X[::4], t=t, noise_std=0.01)
    return ng.solve(
        line("u_t = u_xx", {"x": "u = 0"}), {"u": READINGS}, t_end=0.1, observations={"u": wrong}, keep=[0.1]
    )


def ensemble():
    problem = line(["u_t = -k*u", "u >= 0"], {}, k=scipy.stats.lognorm(1))
    return ng.solve(problem, {"u": "x"}, t_end=0.1, dt=0.1, points=6, propagate="ensemble")


def shock():
    return ng.solve(line("u_t + u*u_x = 0", {"x-": "u = 1"}), {"u": "x < 0.5"}, t_end=0.1, points=50, keep=[0.1])


def fitted():
    data = ng.Data(READINGS.values, x=X, t=0.1 * X, noise_std=0.05)
    return ng.fit({"u": data}, ng.Problem("u_t = u_xx", domain={"x": (0, 1), "t": (0, 0.1)}), points=16)


def rising():
    return ng.fit({"u": ng.Data(np.cumsum(READINGS.values), x=X, noise_std=0.3)}, ["u >= 0", "u_x >= 0"])


def unit_vector():
    angles = 2 * X + 0.1 * np.cos(40 * X)
    return ng.fit({"u": ng.Data(np.cos(angles), x=X), "v": ng.Data(np.sin(angles), x=X)}, "u**2 + v**2 = 1")


def network():
    roads = ng.RoadNetwork({"u": 1.0, "v": 1.0}, [ng.Junction(["u"], ["v"])], inflow={"u": 0.2})
    return ng.solve(roads, {"u": 0.4, "v": 0.8}, t_end=0.1, points=20, keep=[0.1])


def sampled_fit():
    problem = ng.Problem("u_xx = -k*u", domain={"x": (0, 1)}, params={"k": scipy.stats.uniform(5, 10)})
    return ng.fit({"u": READINGS}, problem, points=12, inference="hmc", model_error=False)


def fitted_parameter():
    params = {"k": scipy.stats.lognorm(0.3), "f": ng.Data(10 * READINGS.values, x=X, noise_std=0.5), "g": lambda x: x}
    return ng.fit({"u": READINGS}, line("k*u_xx = g - f", {"x": "u = 0"}, **params), points=12, model_error=False)


def warped():
    return ng.fit({"u": READINGS}, "0 <= u <= 1", bounds="warp")


def product_kernel():
    return ng.fit({"u": READINGS}, kernel=ng.kernels.Periodic(period=2) * ng.kernels.NeuralNetwork())


def flow():
    y = (7 * X) % 1
    data = {"u": ng.Data(np.sin(y), x=X, y=y, noise_std=0.05), "v": ng.Data(np.cos(X), x=X, y=y, noise_std=0.05)}
    return ng.fit(data, ng.Problem("u_x + v_y = 0", domain={"x": (0, 1), "y": (0, 1)}))


def sampled_run():
    problem = line("u_t = -k*u", {}, k=scipy.stats.uniform(1, 9))
    seen = {"u": ng.Data([0.31, 0.22], x=0.5, t=[0.05, 0.1], noise_std=0.1)}
    return ng.solve(problem, {"u": "x"}, t_end=0.1, dt=0.1, points=6, observations=seen, inference="hmc", keep=[0.1])


def bent():
    problem = line("u_t = u_xx", {"x": "u = 0"}, k=scipy.stats.lognorm(0.4))
    return ng.solve(problem, {"u": "k*sin(pi*x)"}, t_end=0.1, keep=[0.1])


def long_record():
    t = np.linspace(0, 0.1, 400)
    left = ng.Data(np.sin(3000 * t) + 0.1 * np.cos(1e6 * t**2), t=t, noise_std=0.1)
    problem = line("u_t = u_xx", {"x-": "u = left", "x+": "u = 0"}, left=left)
    return ng.solve(problem, {"u": 0}, t_end=0.1, dt=0.001, points=6, keep=[0.03, 0.1])


def frozen():
    options = {"scheme": "backward-euler", "dt": 0.05, "points": 9, "propagate": "frozen"}
    return ng.solve(line("u_t + u*u_x = 0.1*u_xx", {"x": "u = 0"}), {"u": READINGS}, t_end=0.1, **options)


def uncertain_shock():
    problem = line("u_t + k*u*u_x = 0", {"x-": "u = 1"}, k=scipy.stats.uniform(1, 2))
    return ng.solve(problem, {"u": "x < 0.5"}, t_end=0.1, points=20, keep=[0.1])


def signalled():
    junction = ng.Junction("u", ["v", "w"], ["s", "1 - s"], green={"u": lambda t: t > 0.02})
    flux = {"u": "min(40*rho, 10*(1 - rho))", "v": "30*rho*(1 - rho/(1 + x))", "w": "rho*(1 - rho)"}
    roads = ng.RoadNetwork(dict.fromkeys("uvw", 1), [junction], {"u": 0.1}, flux, params={"s": 0.9})
    return ng.solve(roads, {"u": 0.1, "v": 0, "w": 0}, t_end=0.1, points=6)


def dated_curve():
    curve = ng.Data([1, 1.5, 3], u=[0, 0.5, 1], noise_std=0)
    problem = ng.Problem("u_t = -k*u", domain={"x": (0, 1)}, params={"k": curve}, time_unit="h")
    return ng.solve(problem, {"u": "x"}, t_start=np.datetime64("2024-05-01"), t_end=0.1, dt=0.1, points=6)


def forced():
    t = np.linspace(0.02, 0.1, 5)[:, None]
    wrong = ng.Data(X[::3] + 3 * t * np.sin(np.pi * X[::3]) + [0.2, -0.2, 0.2, -0.2], x=X[::3], t=t, noise_std=0.003)
    problem = line("u_t = 0.01*u_xx", {"x": "u = x"})
    return ng.solve(problem, {"u": "x"}, t_end=0.1, dt=0.05, points=8, observations={"u": wrong}, keep=[0.1])


def forced_fit():
    x = np.linspace(0, 1, 25)
    data = ng.Data(x + 0.1 * np.sin(np.pi * x), x=x, noise_std=0.003)
    return ng.fit({"u": data}, line("u_xx = 0", {"x": "u = x"}), points=12)


def undecided():
    return ng.fit({"u": ng.Data(X + 0.1 * np.cos(40 * X), x=X)})


def doses():
    x = np.geomspace(1e-3, 1, 16)
    return ng.fit({"u": ng.Data(x / (x + 0.01) + 0.01 * np.cos(1e5 * x), x=x)})


def many_scales():
    return ng.fit({"u": READINGS}, kernel=ng.kernels.RationalQuadratic() + ng.kernels.Linear())


def long_rise():
    x = np.linspace(0, 1, 3000)
    rough = np.cumsum(np.random.default_rng(0).exponential(size=x.size) ** 3) / 1e4
    return ng.fit({"u": ng.Data(rough + 1e-4 * np.cos(1e6 * x**2), x=x, noise_std=1e-4)}, "u_x >= 0")


MAKERS = (tangent, shifted, ensemble, shock, network, fitted, rising, unit_vector)
MAKERS += (sampled_fit, fitted_parameter, warped, product_kernel, flow)
MAKERS += (sampled_run, bent, long_record, frozen, uncertain_shock)
KINDS = {
    1: (*MAKERS, observed),
    2: (*MAKERS, signalled, dated_curve, forced, forced_fit, undecided, doses, many_scales, long_rise),
}
FILES = [(version, make.__name__) for version, makers in KINDS.items() for make in makers]


def predictions(solution):
    """Of u, and of each parameter that is no number."""
    places = {name: X if name == "x" else 0.1 for name in solution.box}
    return [solution.predict(name, **places) for name in ("u", *filter(str.isidentifier, solution.scope.inputs))]


def answers(solution):
    """What a file must keep from release to release."""
    return np.array([[found.mean, found.std, *found.interval(), *found.cov] for found in predictions(solution)])


def draws(solution):
    return np.array([found.sample(2, rng=1) for found in predictions(solution)])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    solution, path = tangent(), tmp_path_factory.mktemp("files") / "solution.npz"
    solution.save(path)
    return solution, path


def test_a_fresh_process_answers_identically(saved):
    script = "import sys, numpy, numgp, test_files; numpy.save(sys.argv[2], test_files.draws(numgp.load(sys.argv[1])))"
    result = saved[1].with_suffix(".npy")
    code = f"import sys; sys.path[:0] = {[*sys.path, str(FOLDER)]!r}; {script}"
    subprocess.run([sys.executable, "-c", code, saved[1], result], check=True)
    np.testing.assert_array_equal(np.load(result), draws(saved[0]))


def test_the_files_hold_every_kind_of_node(tmp_path):
    """Some kinds come only from a file of version 1 that is saved again."""
    trees = []
    for version, kind in FILES:
        ng.load(FOLDER / f"version_{version}_{kind}.npz").save(tmp_path / "again")
        with np.load(tmp_path / "again") as archive:
            trees.append(archive["tree"].tobytes().decode())
    assert set(re.findall(r'"kind": ?"([^"]+)"', "".join(trees))) == set(version_2.BUILDERS)


def test_travel_times_of_a_file():
    ahead_of_all = ng.load(FOLDER / "version_2_signalled.npz").travel_time("v", t=0)
    assert ahead_of_all.mean == pytest.approx(1 / 30, rel=0.01)
    with pytest.raises(ng.InputError, match="Solve again"):
        ng.load(FOLDER / "version_1_network.npz").travel_time("u", t=0)


@pytest.mark.parametrize(("version", "kind"), FILES)
def test_files_answer_as_when_they_were_saved(version, kind, tmp_path):
    solution = ng.load(FOLDER / f"version_{version}_{kind}.npz")
    np.testing.assert_allclose(answers(solution), np.load(FOLDER / f"version_{version}_answers.npz")[kind], atol=1e-6)
    solution.save(tmp_path / "again")
    with np.load(tmp_path / "again") as archive:
        json.loads(archive["tree"].tobytes(), parse_constant=lambda text: pytest.fail(f"{text} is no JSON"))
    np.testing.assert_array_equal(answers(ng.load(tmp_path / "again")), answers(solution))
    np.testing.assert_array_equal(draws(ng.load(tmp_path / "again")), draws(solution))
    assert repr(ng.load(tmp_path / "again")) == repr(solution)


def test_a_loaded_solution_can_be_continued(saved):
    problem = line("u_t = c*k*u_xx", {"x": "u = 0"}, k="1 + x", c=scipy.stats.norm(1, 0.01))
    continued = ng.solve(problem, ng.load(saved[1]), t_end=0.11)
    np.testing.assert_allclose(*(item.predict("u", t=0.1, x=X).std for item in (continued, saved[0])), rtol=0.01)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-200], lambda data: data[:900] + bytes(50) + data[950:], lambda data: b"x,u\n"]
)
def test_a_damaged_file(saved, tmp_path, damage):
    (tmp_path / "bad.npz").write_bytes(damage(saved[1].read_bytes()))
    with pytest.raises(ng.InputError, match="damaged"):
        ng.load(tmp_path / "bad.npz")


@pytest.mark.skipif(os.name != "posix", reason="these are POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_saving_over_a_file_keeps_its_permissions(saved, tmp_path, mode):
    path = tmp_path / "private.npz"
    path.touch()
    usual = path.stat().st_mode
    path.chmod(mode)
    for target in (path, tmp_path / "new.npz"):
        saved[0].save(target)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert (tmp_path / "new.npz").stat().st_mode == usual


def test_a_newer_file(saved, tmp_path):
    with np.load(saved[1]) as archive:
        np.savez(tmp_path / "new.npz", **{**archive, "format_version": FORMAT_VERSION + 1})
    with pytest.raises(ng.InputError, match="Upgrade"):
        ng.load(tmp_path / "new.npz")


def test_a_failed_save_leaves_the_earlier_file(saved, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space")

    (tmp_path / "kept.npz").write_text("earlier")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        saved[0].save(tmp_path / "kept.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
