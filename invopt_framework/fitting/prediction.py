"""Decisions for new signals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from invopt_framework.files.tables import read_observations
from invopt_framework.planning.planner import plan_backends
from invopt_framework.problem.model import Model
from invopt_framework.solving.forward import Forward
from invopt_framework.solving.solver import Solver


def predict(
    model: Model, signals: Any, theta: Mapping[str, float], *, backend: Any = "auto", **options: Any
) -> Any:
    """Return the optimal decision for each row of signals."""
    solver = Solver(plan_backends(model, backend, options), backend in (None, "auto"))
    return predict_with(model, signals, theta, solver)


def predict_with(model: Model, signals: Any, theta: Mapping[str, float], solver: Solver) -> Any:
    """Predict on a solver that is already planned."""
    forward = Forward(model, read_observations(model, signals, decisions=False), solver)
    decisions = forward.solve(model.unknowns.vector(theta))
    names = (*model.variables, *model.observed.columns)
    values = np.hstack((decisions.x, forward.outputs(decisions)))
    values[~decisions.solved] = np.nan
    return dict(zip(names, values.T, strict=True))
