"""Hashes of a model and of rows, which depend on content alone. docs/streams.md defines them."""

from __future__ import annotations

import collections
import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations

NO_ROWS = hashlib.sha256().hexdigest()


class RowHasher:
    """Chains the hashes of rows, so that a chain can be taken up again from its last link."""

    def __init__(self, model: Model) -> None:
        signals, columns = model.signals, model.observed.columns
        self._signals = 1 + np.array(sorted(range(len(signals)), key=signals.__getitem__), int)
        self._columns = np.array(sorted(range(len(columns)), key=columns.__getitem__), int)

    def __call__(self, before: str, row: Observations) -> str:
        cells = np.concatenate(
            (row.features[0][self._signals], row.values[0][self._columns], row.weights)
        )
        # NaN and zero each have several bit patterns. No recorded cell is infinite.
        canonical = (np.fmin(cells, math.inf) + 0.0).astype("<f8", copy=False)
        return hashlib.sha256(bytes.fromhex(before) + canonical.tobytes()).hexdigest()


def model_fingerprint(model: Model) -> str:
    """Return a hash of what a model says, whatever file or code it came from."""
    sums: dict[str, float] = collections.defaultdict(float)
    for *place, number in _facts(model):
        sums[json.dumps(place)] += number
    # Twelve digits leave out the rounding of whichever arithmetic built the numbers.
    lines = sorted(f"{place} {number:.12g}\n" for place, number in sums.items() if number)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _facts(model: Model) -> Iterator[tuple[Any, ...]]:
    """Yield each number of a model, after the names that say where it stands."""
    unknowns, observed = model.unknowns, model.observed
    variables, rows = model.variables, model.map.constraints
    yield "row_weight", model.row_weight, 1
    yield from model.map.facts(model)
    for j, name in enumerate(unknowns.names):
        yield "unknown", name, j + 1
        for key in ("lower", "upper", "start"):
            yield "unknown", name, key, getattr(unknowns, key)[j]
    for i, weights in enumerate(unknowns.matrix.dense):
        yield "relation", i, "lower", unknowns.row_lower[i]
        yield "relation", i, "upper", unknowns.row_upper[i]
        yield from (
            ("relation", i, "of", unknowns.names[j], weights[j]) for j in weights.nonzero()[0]
        )
    for j, name in enumerate(observed.columns):
        yield "observed", name, j + 1
        yield "observed", name, "offset", observed.offset[j]
    for key, matrix, names in ("of", observed.primal, variables), ("dual", observed.dual, rows):
        for i, j, weight in zip(matrix.rows, matrix.columns, matrix.values, strict=True):
            yield "observed", observed.columns[i], key, names[j], weight
