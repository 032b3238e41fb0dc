"""Noisy decisions from a model, to try an experiment before collecting data."""

from __future__ import annotations

import math
import numbers
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.fitted_noise import FittedNoise
from invopt_framework.api.prediction import Prediction
from invopt_framework.api.thetas import Thetas
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.files.signals import SignalTable
from invopt_framework.inference.noise_found import NoiseFound
from invopt_framework.model.model import Model
from invopt_framework.planning.planner import plan_solver
from invopt_framework.planning.registry import Plugins
from invopt_framework.programs.solver import Solver

DISTRIBUTIONS = ("normal", "uniform")
DEFAULT_NOISE = 0.1
FITTED = "fitted"


@attrs.frozen
class Noise:
    """Errors of the law that an estimate found, if `size` is "fitted", or else independent ones.

    Then `size` is a normal's standard deviation, or a uniform's half-width.
    """

    size: float | str
    distribution: str
    relative: bool
    seed: int | None

    def __attrs_post_init__(self) -> None:
        if self.size == FITTED:
            if self.relative or self.distribution != "normal":
                raise InputError(
                    f"noise '{FITTED}' has its own law; drop distribution and relative"
                )
        elif not (isinstance(self.size, numbers.Real) and 0 <= self.size < math.inf):
            raise InputError(
                f"noise must be a finite number, zero or more, or '{FITTED}', not {self.size!r}"
            )
        if self.distribution not in DISTRIBUTIONS:
            raise unrecognised("distribution", self.distribution, DISTRIBUTIONS)
        if not (self.seed is None or (isinstance(self.seed, numbers.Integral) and self.seed >= 0)):
            raise InputError(f"seed must be a whole number, zero or more, not {self.seed!r}")

    def drawn(self, model: Model, signals: Any, theta: Any, solver: Solver) -> Prediction:
        """Return noisy decisions, with a column of weights if `fit` would miss one."""
        random = np.random.default_rng(self.seed)
        if isinstance(self.size, str):
            noisy = _from_fitted_law(model, signals, theta, solver, random)
        else:
            exact, columns = Prediction.of(model, signals, theta, solver), {}
            for name, column in exact.columns.items():
                normal, count = self.distribution == "normal", len(column)
                draws = random.standard_normal(count) if normal else random.uniform(-1, 1, count)
                sizes = self.size * (np.abs(column) if self.relative else 1)
                columns[name] = column + sizes * draws
            noisy = attrs.evolve(exact, columns=columns)
        if model.row_weight and not noisy.table.weighted:
            noisy.columns[model.row_weight] = np.ones(len(noisy.table.rows))
        return noisy


def _from_fitted_law(
    model: Model, signals: Any, theta: Any, solver: Solver, random: np.random.Generator
) -> Prediction:
    thetas, table = Thetas.of(model, theta), SignalTable.read(model, signals)
    members, notes = thetas.assign(table)
    laws, assigned = {}, []
    for label, places in members.items():
        found = getattr(thetas.sources.get(label), "noise", None)
        laws[label] = FittedNoise.of(
            model, found.to_dict() if isinstance(found, NoiseFound) else found
        )
        assigned += laws[label].wavered(model, thetas.vectors[label], places, random)
    noisy = Prediction.at(model, table, assigned, solver, notes)
    columns = [noisy.columns[name] for name in model.observed.columns]
    for label, places in members.items():
        exact = np.column_stack([column[places] for column in columns])
        records = laws[label].recorded(exact, table.rows.weights[places], random)
        for column, values in zip(columns, records.T, strict=True):
            column[places] = values + 0.0
    return noisy


def simulate(
    model: Model,
    signals: Any,
    theta: Any,
    *,
    noise: float | str = DEFAULT_NOISE,
    distribution: str = "normal",
    relative: bool = False,
    seed: int | None = 0,
    backend: Any = "auto",
    plugins: Plugins = None,
    **options: Any,
) -> Any:
    """Return what `predict` does, with noise on each decision: a table that `fit` can read.

    `noise` is the standard deviation for "normal", and the half-width for "uniform". With
    `relative`, it is a fraction of each value. `noise="fitted"` draws from the law that the
    estimate found, without its wild cells.
    """
    errors = Noise(noise, distribution, relative, seed)
    solver = plan_solver(model, backend, options, plugins)
    return errors.drawn(model, signals, theta, solver).result()
