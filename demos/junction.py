"""Traffic through a 2 × 2 junction, known from 20 noisy densities a road. Queues form, and their ends are uncertain."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng


def main(folder=Path("movies"), quick=False):
    network = ng.RoadNetwork(
        roads={"a": 1.0, "b": 1.0, "c": 1.0, "d": 1.0},
        junctions=[ng.Junction(["a", "b"], ["c", "d"], split=[[0.4, 0.3], [0.6, 0.7]])],
        inflow={"a": 0.3, "b": 0.4},
    )

    rng = np.random.default_rng(0)
    x = qmc.LatinHypercube(1, rng=rng).random(20)[:, 0]
    true = {"a": 0.3 + 0.1 * np.sin(2 * np.pi * x), "b": 0.4 + 0.1 * np.sin(np.pi * x), "c": 0.2, "d": 0.8 - 0.3 * x}
    readings = {road: ng.Data(density + rng.normal(0, 0.03, x.size), x=x) for road, density in true.items()}
    solution = ng.solve(network, readings, t_end=0.1 if quick else 2)
    print(solution)

    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "junction.gif", frames=2 if quick else 41)


if __name__ == "__main__":
    main()
