"""Hashes of a model and of rows, which depend on content alone. docs/streams.md defines them."""

from __future__ import annotations

import collections
import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations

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
    program, unknowns, observed = model.program, model.unknowns, model.observed
    variables, rows = program.variables, program.constraints
    yield "sense", program.sign
    yield "row_weight", model.row_weight, 1
    yield from (("integer", variables[j], 1) for j in program.integer)
    yield from _entries(model)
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


def _entries(model: Model) -> Iterator[tuple[Any, ...]]:
    """Yield the terms of the program's entries, each after its signals and its unknown."""
    program = model.program
    variables, rows, at = program.variables, program.constraints, program.sections
    bounded = [("variable", name) for name in variables] + [("row", name) for name in rows]
    places: list[Any] = [None] * len(program.base)
    places[at.cost] = [("c", name) for name in variables]
    places[at.lower] = [("lower", *name) for name in bounded]
    places[at.upper] = [("upper", *name) for name in bounded]
    for key, section, matrix, names in (
        ("Q", at.hessian, program.hessian, variables),
        ("A", at.matrix, program.matrix, rows),
    ):
        cells = zip(matrix.rows, matrix.columns, strict=True)
        places[section] = [(key, names[i], variables[j]) for i, j in cells]
    for place, number in zip(places, program.base, strict=True):
        yield *place, [], None, number
    features = [
        [],
        *([s] for s in program.signals),
        *(sorted(map(str, p)) for p in program.derived),
    ]
    unknowns, terms = (*model.unknowns.names, None), program.terms
    for slot, f, u, w in zip(terms.slot, terms.feature, terms.unknown, terms.weight, strict=True):
        yield *places[slot], features[f], unknowns[u], w
