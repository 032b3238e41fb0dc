"""One update's single-level problem, as a file or as a Pyomo model."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, PlanningError
from invopt_framework.files.atomic import refuse_state, replacing
from invopt_framework.files.tables import read_observations
from invopt_framework.inference.validation import weighted
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.planner import make_plan
from invopt_framework.planning.registry import Plugins, registry
from invopt_framework.programs.program import Program
from invopt_framework.programs.slacks import with_slacks

# What a reader of .lp or .mps files would take for a number, a keyword or the writer's own name.
_RESERVED = re.compile(
    r"\d|e[\de]|inf|nan|(e|st|subject|such|free|end|bounds?|bin(ary|aries)?|gen(erals?)?|semis?"
    r"|int(egers?)?|sos|s[12]|(min|max)(imi[sz]e|imum)?|rhs|name|ONE_VAR_CONSTANT)$",
    re.IGNORECASE,
)


def export_update(
    model: Model,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    row: int = 1,
    learner: Any = "auto",
    loss: Any = "auto",
    reformulation: Any = "auto",
    backend: Any = "auto",
    plugins: Plugins = None,
    **options: Any,
) -> Any:
    """Return the update that learns from a row as a Pyomo model, and write it to `out` if given.

    Rows count from 1, and the updates before that one are solved first, as in `fit`. The model's
    `x` and `rows` are indexed by name. `out` must end in .lp or .mps.
    """
    form = None if out is None else Path(out).suffix[1:].lower()
    if form not in (None, "lp", "mps"):
        raise InputError(f"{out}: the file's name must end in .lp or .mps")
    if out is not None:
        refuse_state(out)
    rows = read_observations(model, data)
    if not isinstance(row, int | np.integer) or not 1 <= row <= len(rows):
        raise InputError(f"row must be a whole number from 1 to {len(rows)}, not {row!r}")
    if not rows.weights[row - 1]:
        raise InputError(f"row {row} has weight 0, so no update learns from it; choose another")
    row, rows = int(np.count_nonzero(rows.weights[:row])), weighted(rows)
    entries = registry(plugins).components["learner"].values()
    able = [entry.name for entry in entries if hasattr(entry.factory, "problem")]
    if learner == "auto" and able:
        learner = able[0]
    wanted = {"learner": learner, "loss": loss, "reformulation": reformulation, "backend": backend}
    context = Context(make_plan(model, len(rows), wanted, options, plugins), plugins)
    online = context.plan.learner.component
    if not hasattr(online, "problem"):
        raise PlanningError(
            f"learner {context.plan.learner.name} has no single-level problem to export; "
            f"use --learner {' or '.join(able)}"
        )
    size, state = getattr(online, "batch_size", 1), online.start(context, None)
    first = (row - 1) // size * size
    for top in range(0, first, size):
        state = online.update(context, state, context.forward(rows[top : top + size])).state
    rows = rows[first : first + size]
    program = online.problem(context, state, context.forward(rows)).program
    exported = to_pyomo(with_slacks(program), _names(context, rows, program))
    if out is not None:
        _write(exported, out, str(form))
    return exported


def _names(context: Context, data: Observations, program: Program) -> list[str]:
    """Name the variables and then the rows of `with_slacks(program)`."""
    shared = list(context.model.unknowns.names)
    columns, rows, reformulation = list(shared), [], context.reformulation
    for i, line in enumerate(data.lines):
        encoding = reformulation.encode(context, data[i : i + 1])
        whole = context.loss.terms(context, encoding, data.values[i])
        if hasattr(reformulation, "names"):
            own, conditions = reformulation.names(context, encoding)
        elif getattr(reformulation, "native", False):
            own, conditions = context.kkt.names()
        else:
            decided = context.model.variables if encoding.decision is None else ()
            own, conditions = [*shared, *decided], []
        own = _padded(_padded(own, "auxiliary", encoding.program.n), "loss", whole.n)
        conditions = _padded(_padded(conditions, "condition", encoding.program.m), "loss", whole.m)
        suffix = f"_row{line}" if len(data) > 1 else ""
        columns += [name + suffix for name in own[len(shared) :]]
        rows += [name + suffix for name in conditions]
    columns = _padded(columns, "auxiliary", program.n)
    rows = _padded(rows, "unknown_constraint", program.m)
    stacked, slacked = columns + rows, with_slacks(program)
    members = np.unique(program.pairs[slacked.pairs >= program.n])
    columns += [f"slack_{stacked[member]}" for member in members]
    rows += [f"{stacked[member]}_lower" for member in members[members < program.n]]
    return _distinct(columns) + _distinct(rows)


def _padded(names: list[str], stem: str, count: int) -> list[str]:
    return names + [f"{stem}_{k + 1}" for k in range(count - len(names))]


def _distinct(names: Iterable[str]) -> list[str]:
    """Number each name that has come before."""
    seen: dict[str, None] = {}
    for name in names:
        choices = itertools.chain([name], (f"{name}_{k}" for k in itertools.count(2)))
        seen[next(choice for choice in choices if choice not in seen)] = None
    return list(seen)


def _write(model: Any, out: str | os.PathLike[str], form: str) -> None:
    from pyomo.opt import WriterFactory

    parts = [*model.x.values(), *model.rows.values()]
    words = (re.sub(r"\W+", "_", part.index().rstrip("]"), flags=re.ASCII)[:200] for part in parts)
    safe = [f"_{word}" if not word or _RESERVED.match(word) else word for word in words]
    labels = dict(zip(map(id, parts), _distinct(safe), strict=True))
    taken = set(labels.values())

    def label(part: Any) -> str:
        name: str = re.sub(r"\W+", "_", part.name).rstrip("_")
        return labels.get(id(part)) or (f"{name}." if name in taken else name)

    with replacing(out) as scratch:
        WriterFactory(form)(model, str(scratch), lambda _: True, {"labeler": label})
        # SCIP misreads Pyomo's "x ^ 2", and neither it nor Gurobi takes a second SOS heading.
        head, heading, sets = scratch.read_text().replace(" ^ 2\n", " ^2\n").partition("\nSOS\n")
        scratch.write_text(head + heading + sets.replace("\nSOS\n", "\n"))


def to_pyomo(program: Program, names: Sequence[str] | None = None) -> Any:
    """Return a program as a Pyomo model with `x[j]`, `rows[i]` and `objective`.

    `names` is stacked like the bounds, and replaces the numbers j and i as indices. Each pair
    becomes a member of the SOS1 constraint `pairs`, on variables and rows added after the
    program's own. A row with no finite bound is left out.
    """
    import pyomo.environ as pyo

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

    def linear(places: Any, values: Floats) -> Any:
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
