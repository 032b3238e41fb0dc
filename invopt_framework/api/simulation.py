"""Noisy decisions from a model, to try an experiment before collecting data."""

from __future__ import annotations

import math
import numbers
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.prediction import Prediction
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.model import Model
from invopt_framework.planning.planner import plan_solver
from invopt_framework.planning.registry import Plugins

DISTRIBUTIONS = ("normal", "uniform")
DEFAULT_NOISE = 0.1


@attrs.frozen
class Noise:
    """Independent errors: `size` is a normal's standard deviation, or a uniform's half-width."""

    size: float
    distribution: str
    relative: bool
    seed: int | None

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.size, numbers.Real) and 0 <= self.size < math.inf):
            raise InputError(f"noise must be a finite number, zero or more, not {self.size!r}")
        if self.distribution not in DISTRIBUTIONS:
            raise unrecognised("distribution", self.distribution, DISTRIBUTIONS)
        if not (self.seed is None or (isinstance(self.seed, numbers.Integral) and self.seed >= 0)):
            raise InputError(f"seed must be a whole number, zero or more, not {self.seed!r}")

    def added(self, model: Model, exact: Prediction) -> Prediction:
        """Return noisy decisions, with a column of weights if `fit` would miss one."""
        random, count = np.random.default_rng(self.seed), len(exact.table.rows)
        columns = {}
        for name, column in exact.columns.items():
            normal = self.distribution == "normal"
            draws = random.standard_normal(count) if normal else random.uniform(-1, 1, count)
            columns[name] = column + self.size * draws * (np.abs(column) if self.relative else 1)
        if model.row_weight and not exact.table.weighted:
            columns[model.row_weight] = np.ones(count)
        return attrs.evolve(exact, columns=columns)


def simulate(
    model: Model,
    signals: Any,
    theta: Any,
    *,
    noise: float = DEFAULT_NOISE,
    distribution: str = "normal",
    relative: bool = False,
    seed: int | None = 0,
    backend: Any = "auto",
    plugins: Plugins = None,
    **options: Any,
) -> Any:
    """Return what `predict` does, with noise on each decision: a table that `fit` can read.

    `noise` is the standard deviation for "normal", and the half-width for "uniform". With
    `relative`, it is a fraction of each value.
    """
    errors = Noise(noise, distribution, relative, seed)
    solver = plan_solver(model, backend, options, plugins)
    return errors.added(model, Prediction.of(model, signals, theta, solver)).result()
