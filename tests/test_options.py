"""No option of `solve` is ignored, on any engine, and sizes past the stated limits are refused before they are made."""

import numpy as np
import pytest

import numgp as ng


def line(equation, boundary):
    return ng.Problem(equation, domain={"x": (-1, 1)}, boundary=boundary)


X = np.linspace(0, 1, 12)
READINGS = ng.Data(0.3 + 0.02 * np.sin(50 * X), x=X, noise_std=0.02)
HEAT = line("u_t = u_xx", {"x": "u = 0"}), {"u": "sin(pi*x)"}
SHOCK = line("u_t + u*u_x = 0", {"x-": "u = 1"}), {"u": "x < 0"}
BREAKING = line("u_t + u*u_x = 0", {"x": "periodic"}), {"u": "4*sin(pi*x)"}
CONTACT = line("u_t + u_x = 0", {"x-": "u = 1"}), {"u": "x < 0"}
ROAD = ng.RoadNetwork({"u": 1}, inflow={"u": 0.2}), {"u": 0.7}
NOISY_ROAD = ROAD[0], {"u": READINGS}
LATER = {"u": ng.Data(0.3, x=0.5, t=0.1, noise_std=0.02)}
ENDLESS = np.broadcast_to(0.05, 10**11)


@pytest.mark.parametrize(
    ("case", "options", "named"),
    [
        (SHOCK, {"scheme": "radau-5"}, "scheme"),
        (BREAKING, {"scheme": "bdf-2"}, "scheme"),
        (SHOCK, {"propagate": "frozen"}, "frozen"),
        (ROAD, {"propagate": "frozen"}, "frozen"),
        (NOISY_ROAD, {"inference": "hmc"}, "needs observations"),
        (NOISY_ROAD, {"inference": "hmc", "propagate": "tangent", "observations": LATER}, "no tangent"),
        (ROAD, {"points": 10**9}, "200,000"),
        (SHOCK, {"points": 10**30}, "200,000"),
        (HEAT, {"points": 10**9, "propagate": "frozen"}, "3000 data"),
        (NOISY_ROAD, {"points": 200_000}, "updates"),
        (ROAD, {"dt": 1e-300}, "1,000,000 steps"),
        (ROAD, {"keep": np.linspace(0, 0.2, 10**5), "points": 10**4}, "keep fewer"),
        (HEAT, {"keep": range(2 * 10**6)}, "1,000,000 times"),
        (HEAT, {"keep": range(10**12)}, "numbers at most"),
        (HEAT, {"keep": ENDLESS}, "numbers at most"),
    ],
)
def test_what_cannot_be_honoured_is_refused(case, options, named):
    with pytest.raises(ng.InputError, match=named):
        ng.solve(*case, t_end=0.2, **options)


def test_a_linear_jump_takes_the_scheme_that_is_given():
    solution = ng.solve(*CONTACT, t_end=0.2, scheme="radau-5")
    assert "radau-5" in repr(solution)
    assert solution.predict("u", t=0.2, x=[0.1, 0.3]).mean == pytest.approx([1, 0], abs=0.02)


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        (SHOCK, {}, 0),
        (SHOCK, {"propagate": "tangent"}, 0),
        (ROAD, {}, 0.7),
        (NOISY_ROAD, {}, 0.3),
        (CONTACT, {"scheme": "radau-5"}, 0),
        (HEAT, {"propagate": "frozen"}, np.exp(-0.1 * np.pi**2)),
    ],
    ids=["shock", "its tangent", "road", "ensemble", "linear jump", "kernel"],
)
def test_a_missed_rtol_raises_and_hands_over_the_run(case, options, expected):
    with pytest.raises(ng.SolverError, match="cannot meet rtol") as miss:
        ng.solve(*case, t_end=0.1, rtol=1e-11, **options)
    assert miss.value.solution.predict("u", t=0.1, x=0.5).mean == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("options", [{"points": 50}, {"dt": 0.01}], ids=str)
def test_given_cells_or_steps_exempt_their_own_error(options):
    lower, upper = ng.solve(*SHOCK, t_end=0.2, rtol=1e-9, **options).predict("u", t=0.2, x=[0.099, 0.101]).interval()
    assert upper[0] > 0.95 and lower[1] < 0.05


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda solution: solution.predict("u", t=0.1, x=ENDLESS), "numbers at most"),
        (lambda solution: solution.predict(["u"] * 1000, t=0.1, x=np.zeros(10**5)), "points at most"),
        (lambda solution: solution.predict(["u"] * 10**5, t=0.1, x=0), "10,000 at most"),
        (lambda solution: solution.predict("u", t=0.1, x=np.zeros(10**5)).cov, "rows at most"),
        (lambda solution: solution.predict("u", t=0.1, x=0).sample(10**8), "draws"),
        (lambda solution: solution.predict("mod(" * 30 + "u" + ", 3)" * 30, t=0.1, x=0), "written out"),
        (lambda solution: solution.predict(f"diff({'sin(' * 35}u{')' * 35}, x, 6)", t=0.1, x=0), "written out"),
        (lambda _: ng.RoadNetwork({f"r{number}": 1 for number in range(10_001)}), "10,000 roads"),
        (lambda _: ng.Data(ENDLESS, x=ENDLESS), "numbers at most"),
    ],
)
def test_sizes_have_limits(call, named):
    with pytest.raises(ng.InputError, match=named):
        call(ng.solve(*ROAD, t_end=0.1, points=10))


def test_a_long_list_of_alternatives_is_no_deep_nesting():
    text = " | ".join(f"x > {number + 0.5}" for number in reversed(range(1000)))
    assert ng.solve(*ROAD, t_end=0.1, points=10).predict(text, x=[0.4, 0.6]).mean.tolist() == [0, 1]
