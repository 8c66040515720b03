"""Members for a posterior that lies on a gently curved sheet, which straight draws of Laplace's approximation leave.

Each draw ω is moved to the z = ω + K d(z), where d is the readings' departure from the tangent and K the gain at the
mode. That is randomised maximum likelihood, without its weights.
"""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Engine
from numgp.inference.laplace import MAX_LATENTS, Laplace
from numgp.inference.members import Members, posterior_latents, run_members

# In posterior standard deviations along all latents together, so that no band sees more than a part of it. Nine in ten
# members must be as near their places, after so many runs each.
_NEAR, _ROUNDS = 1.0, 3


def pulled_members(engine: Engine, mode: Laplace, seed: int, executor: Executor | None) -> tuple[Members, Array] | None:
    """The members and their residuals, or None if they do not settle."""
    run, sets = mode.run, mode.evidence.sets
    if run.inputs.count > MAX_LATENTS:
        return None
    rows = draws = posterior_latents(mode.posterior, engine.ensemble_size, seed)[0]
    pilot, root = engine.pilot(run.inputs.at(rows), run.resolution.goal, run), mode.normal[1]
    slopes = mode.discount(mode.jacobian(root.T) / mode.noise[:, None])
    last = max(item.last_time for item in sets)
    for _ in range(_ROUNDS):
        members, is_kept = run_members(engine, run.inputs.at(rows), pilot, executor).without_rare_stops(last)
        if members.stop and any(item.time >= last for item in members.stops):
            # No better sampler would rid the forecast of these.
            raise members.stop
        if members.stop:
            return None
        rows, draws = rows[is_kept], draws[is_kept]
        residuals = members.residuals(engine, sets)
        departures = (residuals - mode.residuals).T + mode.jacobian(rows - run.inputs.nominal)
        pulls = slopes.T @ mode.discount(departures / mode.noise[:, None])
        left = pulls - np.linalg.solve(root, (rows - draws).T)
        # A member's own model error makes up for what is left.
        if mode.evidence.error or np.quantile(np.linalg.norm(left, axis=0), 0.9) < _NEAR:
            return members, residuals
        rows, pilot = draws + (root @ pulls).T, replace(pilot, runs=())
    return None
