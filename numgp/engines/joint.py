"""Several experiments as one engine. Their leading latents are the same, and their windows make one chain."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numgp.arrays import Array, T
from numgp.engines.base import Checked, Engine, Goal, Inaccurate, Pilot, Resolution, Run, StepFailure, Stopped
from numgp.inputs.latents import Inputs
from numgp.inputs.unknown_functions import Untrained
from numgp.posterior.windows import LatentWindow


@dataclass(frozen=True)
class JointResolution(Resolution):
    each: tuple[Resolution, ...]


class JointEngine(Engine[JointResolution]):
    """`shared` gives, for each engine, the common name of each of its inputs that others have too."""

    def __init__(self, engines: Sequence[Engine], shared: Sequence[Mapping[str, str]]) -> None:
        first = engines[0].ivp
        self.engines, self.names, self.common = tuple(engines), list[dict[str, str]](), first.inputs.shared
        self.is_smooth = all(engine.is_smooth for engine in engines)
        self.has_gradient = all(engine.has_gradient for engine in engines)
        self._numbers, count = list[Array](), self.common
        random, firsts, untrained = dict[str, Any](), dict[str, int](), dict[str, Untrained]()
        for number, (ivp, common) in enumerate(zip((engine.ivp for engine in engines), shared, strict=True), start=1):
            own, count = count + np.arange(ivp.inputs.count - self.common), count + ivp.inputs.count - self.common
            self._numbers.append(numbers := np.append(np.arange(self.common), own))
            names = {
                name: common.get(name, f"{name} of experiment {number}")
                for name in (*ivp.inputs.random, *ivp.untrained)
            }
            random |= {names[name]: item for name, item in ivp.inputs.random.items()}
            firsts |= {names[name]: int(np.append(numbers, count)[start]) for name, start in ivp.inputs.firsts.items()}
            untrained |= {
                names[name]: replace(item, fields=tuple(map(names.__getitem__, item.fields)))
                for name, item in ivp.untrained.items()
            }
            self.names.append(names)
        inputs = Inputs(first.inputs.box, {}, random, firsts, count)
        super().__init__(replace(first, inputs=inputs, untrained=untrained), engines[0].options)

    @property
    def parts(self) -> tuple[Engine, ...]:
        return self.engines

    @property
    def numbers(self) -> Sequence[Array]:
        return self._numbers

    @property
    def ensemble_size(self) -> int:
        return min(engine.ensemble_size for engine in self.engines)

    def inputs_of(self, inputs: Inputs) -> list[Inputs]:
        return [
            replace(
                engine.ivp.inputs,
                random={name: inputs.random[names[name]] for name in engine.ivp.inputs.random},
                latents=None if inputs.latents is None else inputs.latents[..., numbers],
            )
            for engine, names, numbers in zip(self.engines, self.names, self._numbers, strict=True)
        ]

    def resolve(self, goal: Goal) -> JointResolution:
        return JointResolution(goal, tuple(engine.resolve(goal) for engine in self.engines))

    def run(self, inputs: Inputs, resolution: JointResolution) -> Run:
        return self._joined(inputs, self._of_each("run", self.inputs_of(inputs), resolution.each))

    def values(self, inputs: Inputs, resolution: JointResolution) -> Run:
        return self._joined(inputs, self._of_each("values", self.inputs_of(inputs), resolution.each))

    def members(self, inputs: Inputs, resolution: JointResolution) -> list[Run | Stopped]:
        """Where one engine runs all rows as one and another does not, they are run singly."""
        outcomes: list[list[Run | Stopped]] = self._of_each("members", self.inputs_of(inputs), resolution.each)
        rows = inputs.nominal
        if len(set(map(len, outcomes))) > 1:
            return [item for row in rows for item in self.members(inputs.at(row[None]), resolution)]
        found: list[Run | Stopped] = []
        for own, each in zip(np.split(rows, len(outcomes[0])), zip(*outcomes, strict=True), strict=True):
            stop = next((item for item in each if isinstance(item, Stopped)), None)
            found.append(Stopped(stop.cause, stop.time, None) if stop else self._joined(inputs.at(own), each))
        return found

    def error(self, run: Run) -> Checked:
        each: list[Checked] = self._of_each("error", run.parts)
        whole = run if all(item.run is own for item, own in zip(each, run.parts, strict=True)) else None
        return Checked(whole or self._joined(run.inputs, [item.run for item in each]), each=tuple(each))

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        count = len(self.engines)
        each: list[Pilot] = self._of_each(
            "pilot", self.inputs_of(inputs), [goal] * count, about.parts if about else [None] * count
        )
        miss = next((item.miss for item in each if item.miss), None)
        return Pilot(JointResolution(goal, tuple(item.resolution for item in each)), miss=miss, each=tuple(each))

    def repeat(self, run: Run) -> JointResolution:
        return JointResolution(run.resolution.goal, tuple(self._of_each("repeat", run.parts)))

    def coarse(self, run: Run) -> tuple[Resolution, Mapping[str, float]]:
        each = (engine.coarse(own)[0] for engine, own in zip(self.engines, run.parts, strict=True))
        return JointResolution(run.resolution.goal, tuple(each)), {}

    def with_one_window(self, run: Run) -> Run:
        return self._joined(run.inputs, self._of_each("with_one_window", run.parts))

    def check(self, inputs: Inputs) -> None:
        self._of_each("check", self.inputs_of(inputs))

    def describe(self, run: Run) -> dict[str, str]:
        return self.engines[0].describe(run.parts[0])

    def _of_each(self, method: str, *arguments: Sequence[object]) -> list[T]:
        calls = zip(self.engines, *arguments, strict=True)
        return [
            _in_experiment(number, partial(getattr(engine, method), *own))
            for number, (engine, *own) in enumerate(calls)
        ]

    def _joined(self, inputs: Inputs, runs: Sequence[Run]) -> Run:
        """The last window of each run hands the common latents on to the first of the next."""
        windows: list[LatentWindow] = []
        for run, numbers in zip(runs, self._numbers, strict=True):
            if windows:
                windows[-1] = replace(windows[-1], link=1.0 * (windows[-1].ids[:, None] == np.arange(self.common)))
            windows += [replace(item, ids=np.append(numbers, -1)[item.ids]) for item in run.windows]
        resolution = JointResolution(runs[0].resolution.goal, tuple(run.resolution for run in runs))
        return Run(
            inputs=inputs,
            resolution=resolution,
            trajectory=runs[0].trajectory,
            windows=tuple(windows),
            each=tuple(runs),
        )


def _in_experiment(number: int, work: Callable[[], T]) -> T:
    """What one experiment has solved before it fails is no answer for all."""
    try:
        return work()
    except Stopped as stop:
        if isinstance(stop.cause, StepFailure):
            stop.cause.experiment = number
        raise Stopped(stop.cause, stop.time, None) from None
    except Inaccurate as miss:
        cause = StepFailure(f"its error stays at {miss.best.size:.2g} of the spread, above rtol")
        cause.experiment = number
        raise Stopped(cause, miss.onset, None) from None
