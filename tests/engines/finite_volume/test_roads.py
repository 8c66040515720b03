"""Road networks against exact solutions, linear programming, an independent Godunov scheme and the reference data."""

import imageio.v3 as iio
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import numgp as ng
from benchmarks.roads import STARTS, against_monte_carlo, godunov, noisy_network
from numgp import progress
from numgp.engines.finite_volume.roads.junctions import JunctionRule
from numgp.problem.parser import Scope
from numgp.problem.program import Program
from numgp.problem.symbols import Jet

CROSSING = ng.Junction(["a", "b"], ["c", "d"], split=[[0.4, 0.3], [0.6, 0.7]])
NETWORK = ng.RoadNetwork(dict.fromkeys("abcd", 1.0), [CROSSING], inflow={"a": 0.3, "b": 0.4})
START = dict(zip("abcd", STARTS, strict=True))
LOOP = ng.RoadNetwork(
    {"a": 1.0, "b": 0.37, "c": 1.7},
    [ng.Junction("a", ["b", "c"], [0.3, 0.7]), ng.Junction(["b", "c"], "a", priority=[2, 1])],
)
LOOP_START = {"a": "where(x < 0.3141, 1, 0)", "b": 0.9, "c": "0.5 + 0.5*sin(2*pi*x/1.7)"}
LOOP_CARS = 0.3141 + 0.9 * 0.37 + 0.5 * 1.7


def cars(solution, network, t, read=lambda prediction: prediction.mean):
    grids = {road: np.linspace(0, length, 10001) for road, length in network.roads.items()}
    return sum(np.trapezoid(read(solution.predict(road, t=t, x=x)), x) for road, x in grids.items())


def rule_for(split, priority, members):
    settings = np.repeat(np.append(split, priority)[:, None], members, axis=1)
    rows = np.arange(len(settings))
    return JunctionRule(settings, rows[: split.size].reshape(split.shape), rows[split.size :], range(sum(split.shape)))


def passed(split, priority, demand, supply):
    flux = np.array([*demand, *supply], float)[:, None]
    rule_for(np.array(split, float), priority, 1).share(flux)
    return flux[: len(demand), 0]


@pytest.fixture(scope="module")
def noisy():
    return ng.solve(*noisy_network(4), t_end=1)


@pytest.fixture(scope="module")
def loop():
    return ng.solve(LOOP, LOOP_START, t_end=2, points=100)


@settings(max_examples=15)
@given(st.integers(1, 7), st.integers(1, 6), st.booleans(), st.integers(0, 1000))
def test_the_junction_rule_solves_the_linear_programme(n, m, ties, seed):
    rng = np.random.default_rng(seed)
    # Small whole numbers make closed exits, equal columns and degenerate corners common.
    draw = (lambda *shape: rng.integers(0, 3, shape) / 2) if ties else (lambda *shape: rng.random(shape))
    split = draw(m, n)
    split[0] += split.sum(axis=0) == 0
    split /= split.sum(axis=0)
    priority = 0.5 + draw(n)
    rule = rule_for(split, priority, 3)
    for _ in range(2):
        demand, supply = draw(n, 3), draw(m, 3)
        rule.share(fluxes := np.vstack([demand, supply]))
        assert np.all(fluxes[n:] <= supply + 1e-10)
        for run in range(3):
            room, flux = supply[:, run], fluxes[:n, run]
            bounds = [(0, most) for most in demand[:, run]]
            greatest = -scipy.optimize.linprog(-np.ones(n), split, room, bounds=bounds).fun
            assert flux.sum() == pytest.approx(greatest, abs=1e-9)
            # No other greatest flux lies downhill of Σ q²/priority.
            slope = flux / priority
            least = scipy.optimize.linprog(slope, split, room, np.ones((1, n)), [greatest], bounds=bounds).fun
            assert slope @ flux == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize(
    ("priority", "demand", "expected"),
    [
        ([1, 1], [1, 1], [0.4, 0.4]),
        ([3, 1], [1, 1], [0.6, 0.2]),
        ([3, 1], [0.1, 1], [0.1, 0.7]),
        ([1, 0], [0.7, 1], [0.7, 0.1]),
        ([0, 1, 0], [1, 1, 1], [0, 0.8, 0]),
        ([1] * 12, [0.02] * 4 + [1] * 8, [0.02] * 4 + [0.09] * 8),
    ],
)
def test_a_merge_shares_by_priority(priority, demand, expected):
    assert passed([[1] * len(demand)], priority, demand, [0.8]) == pytest.approx(expected, abs=2e-5)  # 0 counts as 1e-5


def test_priorities_of_zero_leave_the_total_alone():
    split = [[1, 1 / 3, 1, 0.4], [0, 1 / 6, 0, 0.2], [0, 1 / 3, 0, 0.2], [0, 1 / 6, 0, 0.2]]
    demand, supply = [0.72, 0.41, 0.59, 0.78], [0.34, 0.77, 0.4, 0.12]
    greatest = -scipy.optimize.linprog(-np.ones(4), split, supply, bounds=[(0, most) for most in demand]).fun
    assert passed(split, [1, 0, 1, 0], demand, supply).sum() == pytest.approx(greatest, abs=1e-7)


def test_the_reference_junction(shared_data):
    x, *reference = np.loadtxt(shared_data / "junction.csv", delimiter=",", skiprows=1).T
    mean = ng.solve(NETWORK, START, t_end=1).predict(list("abcd"), t=1, x=x).mean
    assert np.abs(mean - reference).mean(axis=1).max() < 5e-4


def test_a_red_light_turns_green():
    street = ng.RoadNetwork({"before": 1, "after": 1}, [ng.Junction("before", "after")], {"before": 1})
    solution, x = ng.solve(street, {"before": 1, "after": 0}, t_end=0.8, points=200), np.linspace(0, 1, 777)
    for t in (0.3137, 0.8):
        exact = np.clip((1 - np.array([x - 1, x]) / t) / 2, 0, 1)
        density = solution.predict(["before", "after"], t=t, x=x)
        lower, upper = density.interval()
        assert np.abs(density.mean - exact).mean() < 2e-3
        assert np.mean((lower - 1e-12 <= exact) & (exact <= upper + 1e-12)) > 0.95
        assert np.mean(upper - lower) < 0.01


@pytest.mark.parametrize("t", [0, 0.7771, 2])
def test_a_closed_loop_keeps_its_cars_and_its_bounds(loop, t):
    assert cars(loop, LOOP, t) == pytest.approx(LOOP_CARS, abs=1e-6)
    assert cars(loop, LOOP, t, lambda prediction: prediction.sample(5)) == pytest.approx(LOOP_CARS, abs=1e-6)
    samples = loop.predict("a", t=t, x=np.linspace(0, 1, 500)).sample(50)
    assert 0 <= samples.min() < samples.max() <= 1


def test_an_inflow_that_jumps_brings_its_exact_number_of_cars():
    road = ng.RoadNetwork({"a": 2.0}, inflow={"a": lambda t: np.where(t < 0.3337, 0.2, 0.9)})
    solution = ng.solve(road, {"a": 0}, t_end=1, points=100)
    assert cars(solution, road, 1) == pytest.approx(0.3337 * 0.16 + 0.6663 * 0.25, abs=1e-6)


@pytest.mark.parametrize(
    ("flux", "jam", "fastest"),
    [
        ("90*rho*(1 - rho/150)", 150, 90),
        ("min(30*rho, 6*(0.12 - rho))", 0.12, 30),
        ("rho*log(2/rho)", 2, 7),
        ("rho*(1 - rho**2)", 1, 2),
    ],
)
def test_any_concave_flux_moves_a_queue_at_its_shock_speed(flux, jam, fastest):
    low, high = 0.15 * jam, 0.97 * jam
    speed = np.diff(Program([Scope(()).expression(flux)])({Jet("rho"): np.array([low, high])})[0])[0] / (high - low)
    road, t = ng.RoadNetwork({"a": 1}, inflow={"a": low}, flux=flux), 0.2 / fastest
    solution = ng.solve(road, {"a": lambda x: np.where(x < 0.5, low, high)}, t_end=t, points=200)
    x = np.linspace(0, 0.7, 701)
    assert np.abs(solution.predict("a", t=t, x=x).mean - np.where(x < 0.5 + speed * t, low, high)).mean() < 5e-3 * jam


def test_the_band_agrees_with_monte_carlo(noisy):
    errors, held, _ = against_monte_carlo(noisy, members=128, cells=500)
    assert errors.max() < 0.25
    assert held.min() > 0.88


def test_uncertainty_crosses_the_junction_and_samples_are_whole_solutions(noisy):
    x = (np.arange(250) + 0.5) / 250
    start, end = (noisy.predict(list(noisy.fields), t=t, x=x).sample(6, rng=3) for t in (0, 1))
    assert np.abs(godunov(start) - end).mean() < 0.2 * np.abs(end - end[::-1]).mean()
    correlations = []
    for t in (0, 0.3):
        cov = noisy.predict(["r2", "r3"], t=t, x=0.02).cov
        correlations.append(abs(cov[0, 1]) / np.sqrt(cov[0, 0] * cov[1, 1]))
    assert correlations[0] < 0.2 < 0.5 < correlations[1]


def test_readings_on_one_road_narrow_the_band_on_another():
    rng, x, t = np.random.default_rng(0), np.linspace(0, 1, 8), np.linspace(0.1, 1, 60)
    street = ng.RoadNetwork({"a": 1, "b": 1}, [ng.Junction("a", "b")], {"a": 0.2})
    exact = ng.solve(street, {"a": "0.2 + 0.1*sin(pi*x)", "b": 0.2}, t_end=1, points=200)
    start = {"a": ng.Data(0.2 + 0.1 * np.sin(np.pi * x) + rng.normal(0, 0.04, 8), x=x, noise_std=0.04), "b": 0.2}
    counts = ng.Data(exact.predict("b", x=0.05, t=t).mean + rng.normal(0, 0.01, t.size), x=0.05, t=t)
    before, after = (ng.solve(street, start, t_end=1, points=40, observations=item) for item in (None, {"b": counts}))
    x = np.linspace(0.6, 1, 30)
    truth, wide, narrow = (item.predict("a", t=0, x=x) for item in (exact, before, after))
    assert narrow.std.mean() < 0.3 * wide.std.mean()
    assert np.all(np.abs(narrow.mean - truth.mean) < 3.5 * narrow.std)
    assert after.noise_std["b"] == pytest.approx(0.01, rel=0.3)


def test_a_noisy_inflow_is_carried_along_the_road():
    t = np.linspace(0, 1, 30)
    inflow = ng.Data(0.2 + np.random.default_rng(0).normal(0, 0.02, t.size), t=t)
    solution = ng.solve(ng.RoadNetwork({"a": 1}, inflow={"a": inflow}), {"a": 0.2}, t_end=1, points=50)
    reached, beyond = solution.predict("a", t=1, x=[0.3, 0.95]).std
    assert 0.002 < reached < 0.02
    assert beyond < 1e-6


def test_a_run_continues_with_its_uncertainty(noisy):
    network, readings = noisy_network(4)
    continued = ng.solve(network, ng.solve(network, readings, t_end=0.5), t_end=1)
    whole, parts = (item.predict(list(noisy.fields), t=1, x=np.linspace(0, 1, 200)) for item in (noisy, continued))
    assert np.abs(whole.mean - parts.mean).max() < 1e-3
    assert np.linalg.norm(whole.std - parts.std) < 0.1 * np.linalg.norm(whole.std)


def test_continuing_from_exact_data_keeps_the_cars(loop):
    assert cars(ng.solve(LOOP, loop, t_end=2.3, points=73), LOOP, 2.3) == pytest.approx(LOOP_CARS, abs=1e-6)


def test_saving_and_repeating_give_the_same_draws(loop, tmp_path):
    loop.save(tmp_path / "loop.npz")
    again = ng.solve(LOOP, LOOP_START, t_end=2, points=100)
    draws = [s.predict("c", t=1.234, x=[0.1, 1.6]).sample(3) for s in (loop, again, ng.load(tmp_path / "loop.npz"))]
    assert np.array_equal(draws[0], draws[1]) and np.array_equal(draws[0], draws[2])


def test_keep_stores_only_its_times(loop):
    kept, x = ng.solve(LOOP, LOOP_START, t_end=2, points=100, keep=[0.5, 2]), np.linspace(0, 1, 50)
    assert kept.times.tolist() == [0.5, 2]
    assert np.abs(kept.predict("a", t=0.5, x=x).mean - loop.predict("a", t=0.5, x=x).mean).mean() < 1e-3
    with pytest.raises(ng.InputError, match="not kept"):
        kept.predict("a", t=1, x=x)


def test_a_step_that_is_too_long_is_refused_with_one_that_does():
    with pytest.raises(ng.InputError, match="Take dt") as refusal:
        ng.solve(NETWORK, START, t_end=0.2, dt=0.05, points=100)
    dt = float(str(refusal.value).split("Take dt = ")[1].split()[0])
    assert 0.008 < dt <= 0.01
    assert ng.solve(NETWORK, START, t_end=0.2, dt=dt, points=100).times[1] == pytest.approx(dt)


@pytest.mark.parametrize("when", ["at the first step", "as the cells are refined", "among the members"])
def test_an_interrupt_keeps_what_was_solved(when):
    """A stretch of even traffic stays as it is, until a wave from the end of the road has come."""
    x, times = np.linspace(0, 1, 10), []
    start, options, passes = {
        "at the first step": (0.3, {"points": 50_000}, 0),
        "as the cells are refined": (0.3, {"rtol": 3e-4}, 2),
        "among the members": (ng.Data(0.3 + 0 * x, x=x, noise_std=0.01), {"points": 50}, 2),
    }[when]

    def interrupt(_, outlook):
        times.append(outlook()[0])
        if times[:-1].count(1) >= passes:
            raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt) as stop:
        ng.solve(ng.RoadNetwork({"a": 1}, inflow={"a": 0.1}), {"a": start}, t_end=1, progress=False, **options)
    end = stop.value.solution.box["t"][1]
    assert end == 1 if passes else 0 < end < 1
    assert stop.value.solution.predict("a", t=end, x=0.9).mean == pytest.approx(0.3, abs=0.01)


def test_pictures_show_the_map_and_each_road_over_its_own_length(loop, tmp_path):
    chart, *profiles = loop.plot(t=1)
    assert {"a", "b", "c"} <= {text.get_text() for text in chart.texts}
    assert [ax.lines[0].get_xdata()[-1] for ax in (*profiles, loop.plot("b"))] == [1.0, 0.37, 1.7, 0.37]
    plt.close("all")
    loop.animate(tmp_path / "loop.gif", frames=2, dpi=40)
    first, last = iio.imread(tmp_path / "loop.gif")
    assert np.any(first != last)


def test_each_road_has_its_own_range(loop):
    with pytest.raises(ng.InputError, match="'b'"):
        loop.predict("b", t=1, x=0.5)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: ng.RoadNetwork({"a": 1}, [ng.Junction("a", "z")], {"a": 0}), "unknown road 'z'"),
        (lambda: ng.RoadNetwork(NETWORK.roads, [CROSSING, ng.Junction("a", "b")]), "end of road 'a'"),
        (lambda: ng.Junction(["a", "b"], ["c", "d"], [[0.4, 0.3], [0.6, 0.6]]), "road 'b'.*sum"),
        (lambda: ng.Junction(["a", "b"], "c", priority=[1]), "priority"),
        (lambda: ng.RoadNetwork(NETWORK.roads, [CROSSING], {"a": 0.3}), "'b'.*inflow"),
        (lambda: ng.RoadNetwork(NETWORK.roads, [CROSSING], {"a": 0.3, "b": 1.2}), "'b'.*1.2"),
        (lambda: ng.RoadNetwork({"a": 1}, inflow={"a": 0}, flux="rho*(1 - rho)**2"), "concave"),
        (lambda: ng.RoadNetwork({"main street": 1}), "main street"),
        (lambda: ng.solve(NETWORK, {**START, "d": "0.8 + 0.3*x"}, t_end=1), "'d'.*1.1"),
        (lambda: ng.solve(NETWORK, {**START, "e": 0}, t_end=1), "unknown road 'e'"),
        (lambda: ng.solve(NETWORK, {"a": 0}, t_end=1), "'b' is missing"),
        (lambda: ng.solve(NETWORK, START, t_end=1, scheme="radau-5"), "scheme"),
        (lambda: ng.solve(NETWORK, START, t_end=1e9), "steps"),
    ],
)
def test_faults_are_named(call, named):
    with pytest.raises(ng.InputError, match=named):
        call()


def test_roads_of_unequal_length_export_on_their_own_grids():
    network = ng.RoadNetwork({"a": 1.0, "b": 2.5}, [ng.Junction(["a"], ["b"])], inflow={"a": 0.2})
    exported = ng.solve(network, {"a": 0.2, "b": 0.2}, t_end=0.05, points=20).to_xarray(t=0.05)
    assert (exported["x_a"].max(), exported["x_b"].max()) == (1, 2.5)
    np.testing.assert_allclose(exported["a"], 0.2)
