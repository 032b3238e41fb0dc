"""One update's single-level problem, as a file or as a Pyomo model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from invopt_framework.arrays import Floats, Indices
from invopt_framework.solving.program import Program


def to_pyomo(program: Program, names: Sequence[str] | None = None) -> Any:
    """Return a program as a Pyomo model with `x[j]`, `rows[i]` and `objective`.

    `names` is stacked like the bounds, and replaces the numbers j and i as indices. Each pair
    becomes a member of the SOS1 constraint `pairs`, on variables and rows added after the
    program's own. A row with no finite bound is left out.
    """
    import pyomo.environ as pyo

    from invopt_framework.solving.slacks import with_slacks

    n, m = program.n, program.m
    if len(program.pairs):
        program = with_slacks(program)
    columns: list[Any] = list(range(program.n))
    rows: list[Any] = list(range(program.m))
    if names is not None:
        columns[:n], rows[:m] = names[:n], names[n:]
    sides = [
        (low if low > -math.inf else None, high if high < math.inf else None)
        for low, high in zip(program.lower.tolist(), program.upper.tolist(), strict=True)
    ]
    model = pyo.ConcreteModel()
    model.x = pyo.Var(columns, bounds=dict(zip(columns, sides, strict=False)))
    x = [model.x[j] for j in columns]
    for j in program.integer:
        x[j].domain = pyo.Integers

    def linear(places: Indices, values: Floats) -> Any:
        terms = [v * x[j] for j, v in zip(places.tolist(), values.tolist(), strict=True)]
        return pyo.quicksum(terms) if terms else pyo.quicksum([0.0 * x[0]])

    model.rows = pyo.Constraint(rows)
    matrix = program.matrix.csr
    for i, (low, high) in enumerate(sides[program.n :]):
        cells = slice(matrix.indptr[i], matrix.indptr[i + 1])
        body = linear(matrix.indices[cells], matrix.data[cells])
        if low is not None or high is not None:
            model.rows[rows[i]] = (body, low) if low == high else (low, body, high)
    squares = program.hessian.csr.tocoo()
    curved = pyo.quicksum(
        (v / 2 if i == j else v) * x[i] * x[j]
        for i, j, v in zip(squares.row, squares.col, squares.data.tolist(), strict=True)
        if i <= j
    )
    costly = program.cost.nonzero()[0]
    model.objective = pyo.Objective(
        expr=linear(costly, program.cost[costly]) + curved + program.constant
    )
    if len(program.pairs):
        model.pairs = pyo.SOSConstraint(
            range(len(program.pairs)), rule=lambda _, k: [x[j] for j in program.pairs[k]], sos=1
        )
    return model
