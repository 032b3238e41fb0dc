"""Reads the columns that a model needs from a table."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from typing import Any

import numpy as np

from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations


def read_observations(model: Model, data: Any, *, decisions: bool = True) -> Observations:
    """Read a path, a data frame or a mapping of columns. `decisions=False` reads only signals."""
    if isinstance(data, Observations):
        return data
    if not isinstance(data, Mapping):
        with open(data, newline="") as file:
            header, *rows = csv.reader(file)
        data = dict(zip(header, zip(*rows, strict=True), strict=True))
    count = len(next(iter(data.values())))

    def block(names: tuple[str, ...]) -> Any:
        return np.array([data[name] for name in names], float).reshape(len(names), count).T.copy()

    weights = block((model.row_weight,))[:, 0] if model.row_weight and decisions else None
    values = block(model.observed.columns) if decisions else None
    return model.observations(block(model.signals), values, weights)


def read_row(model: Model, row: Mapping[str, Any], line: int) -> Observations:
    """Read one row of a stream. This is on the hot path of `Stream.update`."""
    signals = np.array([[row[name] for name in model.signals]], float)
    values = np.array([[row[name] for name in model.observed.columns]], float)
    return model.observations(signals, values, None, np.array([line]))
