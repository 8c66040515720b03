"""Lanes, signals, shares that vary, parameters and travel times, against kinematic-wave theory."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import numgp as ng
from benchmarks.corridors import learned

STREET = "min(14*rho, 5*(0.15 - rho))"  # metres, cars and seconds
SATURATION, ARRIVALS, RED = 14 * 5 * 0.15 / 19, 14 * 0.015, 40


def cars(solution, roads, t):
    return sum(solution.predict(f"integrate({road}, x)", t=t).mean for road in roads)


def holds(prediction, truth, slack=1e-9):
    low, high = prediction.interval()
    return np.all((low - slack <= truth) & (truth <= high + slack))


def street(green, density=0.015, **more):
    signal = ng.Junction("a", "b", green={"a": green})
    return ng.RoadNetwork({"a": 400, "b": 100}, [signal], {"a": density}, STREET, **more)


@pytest.fixture(scope="module")
def signalled():
    return ng.solve(street(f"mod(t, 90) >= {RED}"), {"a": 0.015, "b": 0}, t_end=200, points={"a": 200, "b": 50})


def test_a_lane_drop():
    flux = {"a": "rho*(1 - rho)", "b": "rho*(1 - 2*rho)"}
    network = ng.RoadNetwork({"a": 1, "b": 1}, [ng.Junction("a", "b")], {"a": 0.3}, flux)
    solution = ng.solve(network, {"a": 0.3, "b": 0.25}, t_end=5, points=100)
    assert cars(solution, "a", 2) == pytest.approx(0.47, abs=1e-6)
    assert solution.predict("a", t=2, x=0.9).mean == pytest.approx(0.85355, abs=1e-5)
    trip = solution.travel_time(["a", "b"], t=0)
    assert trip.mean == pytest.approx(4.4, abs=0.005)
    assert holds(trip, 4.4)


def test_a_lane_drop_inside_a_road():
    road = ng.RoadNetwork({"a": 2}, inflow={"a": 0.3}, flux="rho*(1 - rho*where(x < 1, 1, 2))")
    solution = ng.solve(road, {"a": "where(x < 1, 0.3, 0.25)"}, t_end=5, points=200)
    assert solution.predict("a", t=2, x=[0.9, 1.5]).mean == pytest.approx([0.85355, 0.25], abs=1e-5)
    assert solution.travel_time("a", t=0).mean == pytest.approx(4.4, abs=0.03)


def test_the_queue_and_the_delay_at_a_signal(signalled):
    x = np.linspace(0, 400, 4001)
    queue = np.mean(signalled.predict("a", t=90 + RED, x=x).mean > (0.015 + 0.15) / 2) * 400
    assert queue == pytest.approx(RED * ARRIVALS / (0.15 - 0.015), rel=0.01)
    arrivals = np.linspace(1, 89, 23)
    delays = np.maximum(RED + ARRIVALS * arrivals / SATURATION - arrivals, 0)
    trips = signalled.travel_time("a", t=90 + arrivals - 400 / 14)
    assert np.abs(trips.mean - 400 / 14 - delays).mean() < 0.01 * delays.mean()
    assert holds(trips, 400 / 14 + delays, 1e-3)


@pytest.mark.parametrize("green", ["mod(t, 90) >= 40", lambda t: t % 90 >= 40])
def test_a_lone_car_waits_for_green_also_in_a_saved_solution(green, tmp_path):
    ng.solve(street(green, 0), {"a": 0, "b": 0}, t_end=200, points=20).save(tmp_path / "street.npz")
    trips = ng.load(tmp_path / "street.npz").travel_time(["a", "b"], t=[[0], [30], [70]])
    np.testing.assert_allclose(trips.mean[:, 0], np.array([RED, 400 / 14, 90 + RED - 70]) + 100 / 14, rtol=1e-3)


def test_an_uncertain_signal_delays_each_draw_by_its_own_red():
    network = street("t > red", 0, params={"red": stats.uniform(35, 20)})
    solution = ng.solve(network, {"a": 0, "b": 0}, t_end=80, points=10)
    trips, reds = (item.sample(30, rng=2) for item in (solution.travel_time("a", t=0), solution.params["red"]))
    np.testing.assert_allclose(trips, reds, rtol=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_closed_network_keeps_its_cars_to_rounding(seed):
    v, jam, cycle, phase = np.random.default_rng(seed).uniform(0.3, 1.5, 4)
    network = ng.RoadNetwork(
        {"a": 1.0, "b": 0.6, "c": 1.3},
        [
            ng.Junction("a", ["b", "c"], ["sin(t + phase)**2", "cos(t + phase)**2"]),
            ng.Junction(["b", "c"], "a", priority=["1 + t", 2], green={"b": "mod(t, cycle) < 0.2"}),
        ],
        flux={
            "a": "min(v*rho, 0.4*(1 - rho))",
            "b": "rho*(1 - rho/(jam + 0.5*x))",
            "c": "rho*(1 - rho/where(0.4 < x < 0.8 and 0.5 < t < 1.5, 0.2, 1))",
        },
        params={"v": v, "jam": jam, "cycle": cycle, "phase": phase},
    )
    solution = ng.solve(network, {"a": "0.9*x", "b": 0.3, "c": 0.6}, t_end=3, points=30)
    assert cars(solution, "abc", 3) == pytest.approx(0.45 + 0.18 + 0.78, abs=1e-11)


def test_a_closure_holds_back_all_that_comes():
    flux = f"{STREET}*(1 - (300 < x < 340 and 10 < t < 50))"
    solution = ng.solve(ng.RoadNetwork({"a": 400}, inflow={"a": 0.015}, flux=flux), {"a": 0.015}, t_end=90, points=200)
    assert solution.predict("integrate(a, x, 0, 320)", t=50).mean == pytest.approx(
        0.015 * 320 + 40 * ARRIVALS, rel=1e-6
    )
    assert solution.predict("a", t=49, x=[280, 380]).mean == pytest.approx([0.15, 0], abs=1e-4)


@pytest.mark.parametrize("density", [0, 10])
def test_a_car_obeys_a_limit_and_a_closure_from_their_first_moment(density):
    flux = "where(0.06 < t < 0.1, 0, min(where(t < 0.05, 100, 50)*rho, 20*(240 - rho)))"
    solution = ng.solve(
        ng.RoadNetwork({"a": 10}, inflow={"a": density}, flux=flux), {"a": density}, t_end=0.4, points=20
    )
    assert solution.travel_time("a", t=[0, 0.07]).mean == pytest.approx([0.19, 0.23], rel=1e-5)


def test_each_run_switches_at_its_own_uncertain_offset():
    network = street("mod(t - offset, 30) < 10", 0, params={"offset": stats.uniform(0, 30)})
    solution = ng.solve(network, {"a": 0.15, "b": 0}, t_end=60, points=40)
    assert 0.15 * 400 - cars(solution, "a", 60) == pytest.approx(20 * SATURATION, rel=1e-6)


def test_a_speed_that_varies_along_the_road_and_in_time():
    """The flux over (1 + t) is steady, and a car has dx/dt = (1 + x)(1 + t)."""
    road = ng.RoadNetwork({"a": 1}, inflow={"a": 0.1}, flux="(1 + t)*min((1 + x)*rho, 1 - rho)")
    solution, x = ng.solve(road, {"a": "0.1/(1 + x)"}, t_end=0.7, points=100), np.linspace(0.05, 0.95, 9)
    np.testing.assert_allclose(solution.predict("a", t=0.7, x=x).mean, 0.1 / (1 + x), rtol=1e-4)
    assert solution.travel_time("a", t=0).mean == pytest.approx(np.sqrt(1 + 2 * np.log(2)) - 1, rel=1e-4)


def test_shares_and_priorities_follow_their_formulas():
    fork = ng.RoadNetwork({"a": 1, "b": 2, "c": 2}, [ng.Junction("a", ["b", "c"], ["t", "1 - t"])], {"a": 0.2})
    solution = ng.solve(fork, {"a": 0.2, "b": 0, "c": 0}, t_end=0.8, points=40)
    assert cars(solution, "b", 0.8) == pytest.approx(0.16 * 0.8**2 / 2, rel=1e-6)
    junction = ng.Junction(["a", "b"], "c", priority=["where(t < 0.3, 3, 1)", 1])
    merge = ng.RoadNetwork(dict.fromkeys("abc", 2), [junction], {"a": 0, "b": 0})
    solution = ng.solve(merge, {"a": 0.5, "b": 0.5, "c": 0}, t_end=0.8, points=40)
    assert 1 - cars(solution, "a", 0.8) == pytest.approx(0.25 * (0.3 * 3 / 4 + 0.5 / 2), rel=1e-6)


@pytest.mark.parametrize("outflow", [0.9, "0.9 + 0*t", lambda t: 0.9, ng.Data([0.9] * 3, t=[0, 0.5, 1], noise_std=0)])
def test_a_density_past_the_end_sends_a_queue_back(outflow):
    solution = ng.solve(
        ng.RoadNetwork({"a": 1}, inflow={"a": 0.3}, outflow={"a": outflow}), {"a": 0.3}, t_end=1, points=60
    )
    assert cars(solution, "a", 1) == pytest.approx(0.3 + 0.21 - 0.09, abs=1e-4)


def test_an_uncertain_jam_density_loses_no_car():
    road = ng.RoadNetwork(
        {"a": 1}, inflow={"a": 0}, outflow={"a": "jam"}, flux="rho*(1 - rho/jam)", params={"jam": stats.lognorm(0.2)}
    )
    solution = ng.solve(road, {"a": 0.3}, t_end=3, points=50)
    assert cars(solution, "a", 3) == pytest.approx(0.3, abs=1e-9)
    assert solution.predict("a/jam", t=3, x=0.95).mean == pytest.approx(1, abs=1e-4)


def test_detectors_give_a_share_and_a_capacity_and_a_travel_time_to_aim_at():
    truth, solution = learned(0, points=16)
    for name, prior_std in (("s", 0.087), ("q", 200)):
        assert abs(solution.params[name].mean - truth[name]) < 3 * solution.params[name].std < prior_std
    trip = solution.travel_time(["main", "narrow"], t=0.18)
    assert solution.suggest("integrate(main, x)", target=trip, noise_std=0.1, t=[0.001, 0.21])["t"] == [0.21]


def test_departures_may_be_dates():
    road = ng.RoadNetwork({"a": 5}, inflow={"a": 10}, flux="min(100*rho, 20*(120 - rho))", time_unit="h")
    start, minute = np.datetime64("2025-03-03T07:00"), np.timedelta64(1, "m")
    solution = ng.solve(road, {"a": 10}, t_start=start, t_end=start + 10 * minute, points=20)
    assert solution.travel_time("a", t=start + 2 * minute).mean == pytest.approx(0.05)


def test_the_map_shows_the_signal(signalled):
    (red, green, _, _), (red_later, green_later, _, _) = (
        signalled.plot(t=t)[0].collections[-1].get_facecolor()[0] for t in (20, 60)
    )
    plt.close("all")
    assert red > green and green_later > red_later


def solved(network, **options):
    return ng.solve(network, dict.fromkeys(network.roads, 0.0), t_end=1, points=10, **options)


def fork(split, **params):
    return ng.RoadNetwork(dict.fromkeys("abc", 1), [ng.Junction("a", ["b", "c"], split)], {"a": 0}, params=params)


def road(flux, **params):
    return ng.RoadNetwork({"a": 0.1}, inflow={"a": 0}, flux=flux, params=params)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: solved(fork([0.5, 0.5])).travel_time(["b", "c"], t=0), "'b' ends at no junction"),
        (lambda: solved(fork([0.5, 0.5])).travel_time(["a", "z"], t=0), "unknown road 'z'"),
        (lambda: solved(fork([0.5, 0.5])).travel_time(["a", "b"], t=[0.5, 0.2]), "t = 0.2 has not arrived"),
        (lambda: solved(road("rho*(1 - rho)"), keep=[1]).travel_time("a", t=0), "not kept"),
        (lambda: ng.fit({"u": ng.Data([0, 1], t=[0, 1], noise_std=0)}).travel_time("a", t=0), "RoadNetwork"),
        (lambda: solved(fork(["s", 0.8], s=stats.norm(0.2, 0.05))), "sum to one"),
        (lambda: solved(fork(["2*t", "1 - 2*t"])), "at least 0"),
        (lambda: solved(fork(["x", "1 - x"])), "depends on x"),
        (lambda: solved(fork(["s", "1 - s"])), "'s'.*params"),
        (lambda: solved(road("rho*(1 - rho)**(1 + 2*t)")), "concave.*some places or times"),
        (lambda: road("rho*(1 - rho)", a=1), "cannot be named 'a'"),
        (lambda: road("v*rho*(1 - rho)", v=ng.Unknown("x")), "mean="),
        (lambda: road("a*(1 - a)"), "as rho"),
        (lambda: solved(street("mod(t, 90)")), "condition"),
        (lambda: solved(street("t > 0")).predict("integrate(a + b, x)", t=1), "differ in length"),
        (lambda: road({}), "flux of 'a'"),
        (lambda: ng.Junction("a", "b", green={"b": "t < 1"}), "incoming roads"),
        (lambda: ng.RoadNetwork({"a": 1}, [ng.Junction("a", "a")], outflow={"a": 0}), "no outflow"),
    ],
)
def test_faults_are_named(call, named):
    with pytest.raises(ng.InputError, match=named):
        call()
