"""The values at which to predict: checked against the model, and assigned to rows."""

from __future__ import annotations

import collections
import contextlib
import os
import unicodedata
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError, listed
from invopt_framework.files.estimates import load_saved
from invopt_framework.files.fingerprints import model_fingerprint
from invopt_framework.files.headers import Wanted, as_text
from invopt_framework.files.signals import SignalTable
from invopt_framework.files.text import naming
from invopt_framework.model.model import Model
from invopt_framework.model.unknowns import Unknowns

# Enough for a value that was copied from the five digits that `invopt fit` prints.
_ROUNDING = 1e-4
_OTHER_MODEL = (
    "the estimate was fitted to a different model, or the model has changed since; "
    "fit again unless that is intended"
)


@attrs.frozen(eq=False)
class Thetas:
    """A vector of unknowns for each label in the column `by`, or one for all rows under "".

    `sources` holds the estimates that the vectors came from, if any.
    """

    vectors: dict[str, Floats]
    by: str | None = None
    notes: tuple[str, ...] = ()
    sources: Mapping[str, Any] = attrs.field(factory=dict)

    @classmethod
    def of(cls, model: Model, given: Any) -> Thetas:
        """Check an estimate, group estimates, the path of either, or a mapping of values."""
        if isinstance(given, str | os.PathLike):
            with naming(given):
                return cls.of(model, load_saved(given))
        by = given.by if hasattr(type(given), "estimates") else None
        if by is None and not isinstance(getattr(given, "theta", None), Mapping):
            if not isinstance(given, Mapping):
                raise InputError("theta must be an estimate, or map each unknown to its value")
            return cls({"": model.unknowns.vector(given)})
        estimates = {"": given} if by is None else given.estimates
        vectors = {}
        for label, estimate in estimates.items():
            with naming(by and f"{by} {label}"):
                vectors[label] = model.unknowns.vector(estimate.theta)
                _check_allowed(model.unknowns, vectors[label])
        others = (e for e in estimates.values() if getattr(e, "model", None) is not model)
        fitted_to = {getattr(estimate, "fingerprint", None) for estimate in others} - {None}
        differs = fitted_to and fitted_to != {model_fingerprint(model)}
        return cls(vectors, by, (_OTHER_MODEL,) if differs else (), estimates)

    def assign(self, table: SignalTable) -> tuple[dict[str, Indices], tuple[str, ...]]:
        """Return the places of each label's rows, and what to warn of."""
        if self.by is None:
            return {"": np.arange(len(table.rows))}, self.notes
        members = collections.defaultdict(list)
        for place, label in enumerate(self._labels(table, self.by)):
            members[label].append(place)
        assigned = {k: np.array(v) for k, v in members.items() if k in self.vectors}
        absent = [label for label in members if label not in self.vectors]
        if not absent:
            return assigned, self.notes
        fault = f"no estimate for {self.by} {listed(map(repr, absent))}"
        if not assigned:
            raise InputError(f"{fault}; the estimates are for {listed(map(repr, self.vectors))}")
        count = sum(len(members[label]) for label in absent)
        return assigned, (*self.notes, f"{fault}: {count} of {len(table.rows)} rows left empty")

    def _labels(self, table: SignalTable, by: str) -> list[str]:
        header = tuple(table.kept if isinstance(table.kept, dict) else table.kept.columns)
        with naming(f"the estimates are by {by}"):
            place = Wanted((), (by,)).places(tuple(map(str, header)))[0]
        # A column that is also a signal arrives as numbers, so the label "1.50" is here 1.5.
        spellings = {}
        for label in self.vectors:
            with contextlib.suppress(ValueError):
                spellings[as_text(float(label))] = label
        labels = []
        for cell in table.kept[header[place]]:
            label = unicodedata.normalize("NFC", as_text(cell).strip())
            exact = isinstance(cell, str) or label in self.vectors
            labels.append(label if exact else spellings.get(label, label))
        return labels


def _check_allowed(unknowns: Unknowns, theta: Floats) -> None:
    """Refuse values that lie outside their bounds or relations by more than rounding."""
    lower, upper, size = unknowns.lower, unknowns.upper, np.abs(theta)
    slack = _ROUNDING * np.minimum(np.maximum(size, 1e-3), upper - lower) + 1e-12 * size
    if len(outside := np.flatnonzero((theta < lower - slack) | (theta > upper + slack))):
        faults = (
            f"{unknowns.names[j]} = {theta[j]:.10g} is outside its bounds "
            f"[{lower[j]:.10g}, {upper[j]:.10g}]"
            for j in outside
        )
        raise InputError(f"theta: {listed(faults, 3)}; fit again, or widen the model's bounds")
    matrix = unknowns.matrix.dense
    rows, margin = matrix @ theta, np.abs(matrix) @ slack
    broken = (rows < unknowns.row_lower - margin) | (rows > unknowns.row_upper + margin)
    if broken.any():
        held = np.flatnonzero(matrix[broken.argmax()])
        values = listed(f"{unknowns.names[j]} = {theta[j]:.10g}" for j in held)
        raise InputError(
            f"theta: unknown_constraints do not allow {values}; fit again, or relax the constraint"
        )
