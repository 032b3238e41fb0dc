"""Finds the demos and the experiments, and draws their data.

A package in the entry-point group `invopt_framework.demos` holds `plans.toml`, and a model file
named after each demo in it.
"""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.resources
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.simulation import simulate
from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import unrecognised
from invopt_framework.files.model_file import make_model
from invopt_framework.model.model import Model

MOST_ROWS = 1_000_000


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Demo:
    """A model with its `truth`, and the `learner` and `options` that are to find it.

    Every signal is uniform on the range `signals`, and every recorded column has uniform noise
    of ± `noise`. `text` is the model file.
    """

    name: str
    text: str
    title: str
    rows: int
    signals: Sequence[float]
    noise: float
    truth: Mapping[str, float]
    learner: str
    options: Mapping[str, Any]

    @functools.cached_property
    def model(self) -> Model:
        """The model that `text` states."""
        return make_model(**tomllib.loads(self.text))

    @property
    def noise_floor(self) -> float:
        """The expected loss of the truth, which no estimate beats on fresh rows."""
        return len(self.model.observed.columns) * self.noise**2 / 3

    def draw(self, rows: int, seed: int, part: int = 0, exact: bool = False) -> dict[str, Floats]:
        """Return a table of signals and decisions. Each `part` of a seed is independent."""
        rng, names = np.random.default_rng((seed, part)), self.model.signals
        drawn = rng.uniform(self.signals[0], self.signals[1], (rows, len(names)))
        signals = dict(zip(names, drawn.T, strict=True))
        noise, seed = 0.0 if exact else self.noise, int(rng.integers(2**63))
        how: dict[str, Any] = {"noise": noise, "distribution": "uniform", "seed": seed}
        return dict(simulate(self.model, signals, self.truth, **how))


@attrs.frozen(eq=False, kw_only=True)
class Experiment:
    """Contenders on one demo's data, each given as keywords of `fit`.

    A `warm` contender starts from as many past rows again. With `sizes`, every contender is
    run on each of these numbers of rows.
    """

    name: str
    title: str
    demo: Demo
    contenders: Mapping[str, Mapping[str, Any]]
    sizes: Sequence[int] = ()


def find_demo(name: str) -> Demo:
    """Return the demo of this name."""
    demos = _installed()[0]
    if name not in demos:
        raise unrecognised("demo", name, demos)
    return demos[name]


def find_experiments(names: Sequence[str] = ()) -> list[Experiment]:
    """Return the named experiments, or all of them, in their own order."""
    experiments = _installed()[1]
    for name in names:
        if name not in experiments:
            raise unrecognised("experiment", name, experiments)
    return [found for name, found in experiments.items() if name in names or not names]


def _installed() -> tuple[dict[str, Demo], dict[str, Experiment]]:
    demos, experiments = {}, {}
    for entry in importlib.metadata.entry_points(group="invopt_framework.demos"):
        folder = importlib.resources.files(entry.load())
        plans = tomllib.loads((folder / "plans.toml").read_text("utf-8"))
        for name, plan in plans["demos"].items():
            demos[name] = Demo(name=name, text=(folder / f"{name}.toml").read_text("utf-8"), **plan)
        for name, plan in plans["experiments"].items():
            experiments[name] = Experiment(name=name, **plan | {"demo": demos[plan["demo"]]})
    return demos, experiments
