"""Decisions for new signals."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats
from invopt_framework.errors import InputError, SolveError, listed
from invopt_framework.files.signals import SignalTable
from invopt_framework.planning.planner import plan_backends
from invopt_framework.planning.registry import Plugins
from invopt_framework.problem.model import Model
from invopt_framework.solving.forward import Forward
from invopt_framework.solving.solver import Solver

_CELLS_AT_ONCE = 2_000_000
_ROWS_NAMED = 5


@attrs.frozen(eq=False)
class Prediction:
    """A table of signals, the `columns` decided for it, and a `note` on rows with no optimum."""

    table: SignalTable
    columns: dict[str, Floats]
    note: str = ""

    @classmethod
    def of(cls, model: Model, signals: Any, theta: Any, solver: Solver) -> Prediction:
        """Solve every row at an estimate, or at a mapping from unknown to value."""
        theta = getattr(theta, "theta", theta)
        if not isinstance(theta, Mapping):
            raise InputError("theta must be an estimate, or map each unknown to its value")
        vector, table = model.unknowns.vector(theta), SignalTable.read(model, signals)
        rows, program = table.rows, model.program
        columns = {n: np.empty(len(rows)) for n in (*model.variables, *model.observed.columns)}
        unsolved, named = 0, list[str]()
        step = max(_CELLS_AT_ONCE // (program.n + program.m), 1)
        for top in range(0, len(rows), step):
            forward = Forward(model, rows[top : top + step], solver)
            decisions = forward.solve(vector)
            values = np.hstack((decisions.x, forward.outputs(decisions))) + 0.0
            failed = np.flatnonzero(~decisions.solved)
            values[failed] = np.nan
            for name, column in zip(
                (*model.variables, *model.observed.columns), values.T, strict=True
            ):
                columns[name][top : top + step] = column
            unsolved += len(failed)
            for row in failed[: _ROWS_NAMED - len(named)]:
                named.append(f"row {rows.lines[top + row]} is {decisions.why(row)}")
        which = listed(named) + (", ..." if unsolved > len(named) else "")
        if unsolved == len(rows):
            raise SolveError(f"no row has an optimal decision at these values: {which}")
        note = f"no optimal decision for {unsolved} of {len(rows)} rows, left empty: {which}"
        return cls(table, columns, note if unsolved else "")

    def result(self) -> Any:
        """Return the table, with a warning if some rows have no optimum."""
        if self.note:
            warnings.warn(self.note, stacklevel=3)
        return self.table.joined(self.columns)


def forward_solver(
    model: Model, backend: Any, options: Mapping[str, Any], plugins: Plugins
) -> Solver:
    """Return a solver for forward problems alone."""
    return Solver(plan_backends(model, backend, options, plugins), backend in (None, "auto"))


def predict(
    model: Model,
    signals: Any,
    theta: Any,
    *,
    backend: Any = "auto",
    plugins: Plugins = None,
    **options: Any,
) -> Any:
    """Return the optimal decision for each row of signals, at an estimate or a mapping `theta`.

    The result has the input's other columns, then every variable and observed column. It is a
    data frame of the input's kind, or else a dict of NumPy arrays. A row with no optimum has NaN.
    """
    solver = forward_solver(model, backend, options, plugins)
    return Prediction.of(model, signals, theta, solver).result()


def predict_with(model: Model, signals: Any, theta: Mapping[str, float], solver: Solver) -> Any:
    """Predict on a solver that is already planned."""
    return Prediction.of(model, signals, theta, solver).result()
