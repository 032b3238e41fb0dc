"""Decisions for new signals."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.thetas import Thetas
from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import SolveError
from invopt_framework.files.signals import SignalTable
from invopt_framework.model.model import Model
from invopt_framework.planning.planner import plan_solver
from invopt_framework.planning.registry import Plugins
from invopt_framework.programs.solver import Solver

_CELLS_AT_ONCE = 2_000_000


@attrs.frozen(eq=False)
class Prediction:
    """A table of signals, the `columns` decided for it, and `notes` to warn of."""

    table: SignalTable
    columns: dict[str, Floats]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, signals: Any, theta: Any, solver: Solver) -> Prediction:
        """Solve every row at `theta`, which is as for `predict`."""
        thetas, table = Thetas.of(model, theta), SignalTable.read(model, signals)
        members, notes = thetas.assign(table)
        assigned = [(thetas.vectors[label], places) for label, places in members.items()]
        return cls.at(model, table, assigned, solver, notes)

    @classmethod
    def at(
        cls,
        model: Model,
        table: SignalTable,
        assigned: list[tuple[Floats, Indices]],
        solver: Solver,
        notes: tuple[str, ...],
    ) -> Prediction:
        """Solve the rows at some places for each vector of unknowns."""
        rows = table.rows
        names = (*model.variables, *model.observed.columns)
        columns = {name: np.full(len(rows), np.nan) for name in names}
        unsolved, named, which = 0, 0, ""
        step = max(_CELLS_AT_ONCE // (len(model.variables) + len(model.map.constraints)), 1)
        for vector, places in _chunks(assigned, step):
            forward = model.open(rows[places], solver)
            decisions = forward.solve(vector)
            values = np.hstack((decisions.x, forward.outputs(decisions))) + 0.0
            failed = np.flatnonzero(~decisions.solved)
            values[failed] = np.nan
            for name, column in zip(names, values.T, strict=True):
                columns[name][places] = column
            unsolved += len(failed)
            if len(failed) and not which:
                which, named = forward.explain(decisions), len(failed)
        which += f"; and {unsolved - named} later rows" if unsolved > named else ""
        if unsolved == sum(len(places) for _, places in assigned):
            raise SolveError(f"no row has an optimal decision at these values: {which}")
        note = f"no optimal decision for {unsolved} of {len(rows)} rows, left empty: {which}"
        return cls(table, columns, (*notes, note) if unsolved else notes)

    def result(self) -> Any:
        """Return the table, with a warning for each note."""
        for note in self.notes:
            warnings.warn(note, stacklevel=3)
        return self.table.joined(self.columns)


def _chunks(assigned: list[tuple[Floats, Indices]], size: int) -> Iterator[tuple[Floats, Indices]]:
    for vector, places in assigned:
        for top in range(0, len(places), size):
            yield vector, places[top : top + size]


def predict(
    model: Model,
    signals: Any,
    theta: Any,
    *,
    backend: Any = "auto",
    plugins: Plugins = None,
    **options: Any,
) -> Any:
    """Return the optimal decision for each row of signals.

    `theta` is an `Estimate`, a `GroupEstimates`, the path of either, or a mapping from unknown to
    value. An estimate must lie where the model allows, and gets a warning if it was fitted to a
    different model. With groups, each row gets the estimate for its label.

    The result has the input's other columns, then every variable and observed column. It is a
    data frame of the input's kind, or else a dict of NumPy arrays. A row with no optimum has NaN.
    """
    solver = plan_solver(model, backend, options, plugins)
    return Prediction.of(model, signals, theta, solver).result()


def predict_with(model: Model, signals: Any, theta: Mapping[str, float], solver: Solver) -> Any:
    """Predict on a solver that is already planned."""
    return Prediction.of(model, signals, theta, solver).result()
