"""Members and chains take all cores by default. No result depends on that, and nothing else suffers from it."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import numgp as ng

X = np.linspace(0, 1, 5)


def heat(**params):
    params = {"k": scipy.stats.lognorm(1), "f": 0} | params
    return ng.Problem("u_t = k*u_xx + f", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params=params)


def members(**options):
    solution = ng.solve(heat(), {"u": "sin(pi*x)"}, t_end=0.1, propagate="ensemble", **options)
    return solution.predict("u", t=0.1, x=X).sample(256)


def test_members_do_not_depend_on_the_number_of_threads():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(5) as five:
        np.testing.assert_array_equal(members(executor=one), members())
        np.testing.assert_array_equal(members(executor=five), members())


def test_chains_do_not_depend_on_the_number_of_threads():
    seen = {"u": ng.Data(np.sin(np.pi * X[1:4]) * np.exp(-1.0), x=X[1:4], t=0.1, noise_std=0.01)}
    options = {"t_end": 0.1, "observations": seen, "inference": "hmc"}
    with ThreadPoolExecutor(1) as one:
        alone, spread = (ng.solve(heat(), {"u": "sin(pi*x)"}, executor=pool, **options) for pool in (one, None))
    np.testing.assert_array_equal(alone.chains["k"], spread.chains["k"])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_that_is_forked_after_a_solve_can_solve():
    before = members()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(members).get(120), before)


def test_an_interrupt_stops_the_threads_and_keeps_the_run_before_them():
    main, calls = threading.main_thread(), []
    if threading.current_thread() is not main:
        pytest.skip("only the main thread is interrupted")

    def source(t):
        if threading.current_thread() is not main:
            calls.append(t)
            if len(calls) == 500:
                signal.pthread_kill(main.ident, signal.SIGINT)
        return 0 * t

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt) as interrupt:
        ng.solve(heat(f=source), {"u": "sin(pi*x)"}, t_end=0.1, propagate="ensemble", dt=1e-3)
    assert threading.active_count() == before
    assert len(calls) < 256 * 100 / 10
    assert interrupt.value.solution.predict("u", t=0.1, x=0.5).mean == pytest.approx(np.exp(-0.1 * np.pi**2), rel=1e-3)
