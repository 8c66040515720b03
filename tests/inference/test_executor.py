"""An ensemble on a Dask cluster equals the serial one."""

import os

import numpy as np
import scipy.stats
from distributed import Client, LocalCluster

import numgp as ng


def test_ensemble_on_a_cluster_that_loses_a_worker(tmp_path):
    parent, marker = os.getpid(), tmp_path / "lost"

    def start(x):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.sin(np.pi * x)

    problem = ng.Problem(
        "u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": scipy.stats.lognorm(1)}
    )
    serial = ng.solve(problem, {"u": start}, t_end=0.1)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        parallel = ng.solve(problem, {"u": start}, t_end=0.1, executor=client.get_executor())
    assert marker.exists()
    assert "ensemble" in repr(parallel)
    np.testing.assert_array_equal(*(item.predict("u", t=0.1, x=[0.3, 0.5]).sample(256) for item in (serial, parallel)))
