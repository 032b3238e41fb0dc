"""Learning from a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from invopt_framework.errors import InputError, SolveError
from invopt_framework.files.tables import read_observations
from invopt_framework.fitting.context import Context
from invopt_framework.fitting.estimate import Estimate
from invopt_framework.fitting.stream import Stream
from invopt_framework.fitting.trace import Trace
from invopt_framework.planning.planner import make_plan
from invopt_framework.planning.registry import Plugins
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations
from invopt_framework.solving.ties import distances


def fit(
    model: Model,
    data: Any,
    *,
    learner: Any = "auto",
    loss: Any = "auto",
    reformulation: Any = "auto",
    backend: Any = "auto",
    warm_start: Any = None,
    plugins: Plugins = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Estimate:
    """Learn a model's unknowns from a path, a data frame or a mapping of columns.

    A component is given by name or as an object. Other keywords are options of the components.
    `warm_start` is a table of past rows for an online learner to start from, and `progress` is
    called with the rows done and their total.
    """
    rows = read_observations(model, data)
    wanted = {"learner": learner, "loss": loss, "reformulation": reformulation, "backend": backend}
    plan = make_plan(model, len(rows) if warm_start is None else None, wanted, options, plugins)
    context = Context(plan, plugins)
    if hasattr(plan.learner.component, "fit") and warm_start is None:
        return scored(_all_at_once(context, rows), rows)
    return scored(_one_by_one(Stream.on(context, warm_start), rows, progress), rows)


def scored(estimate: Estimate, rows: Observations) -> Estimate:
    """Return an estimate with its mean loss on some rows, from fresh forward solves."""
    context = estimate.context
    forward = context.forward(rows)
    decisions = forward.solve(context.model.unknowns.vector(estimate.theta))
    if not decisions.solved.any():
        raise SolveError(
            "no estimate: at the best values found, no row's forward problem has an optimum "
            f"(that of row {rows.lines[0]} is {decisions.why(0)})"
        )
    losses = distances(forward, decisions)
    return attrs.evolve(
        estimate,
        mean_loss=float(np.nanmean(losses)),
        unsolved_rows=int((~decisions.solved).sum()),
        plan=context.names,
        data=rows,
        losses=losses,
    )


def _all_at_once(context: Context, rows: Observations) -> Estimate:
    used = rows if rows.weights.all() else rows[rows.weights > 0]
    if not len(used):
        raise InputError("every row has a weight of zero")
    result = context.plan.learner.component.fit(context, used)
    return Estimate(
        theta=context.model.unknowns.named(result.theta + 0.0),
        status=result.status,
        observations=len(rows),
        mean_loss=None,
        plan=context.names,
        reasons={kind: choice.reason for kind, choice in context.plan.choices.items()},
        notes=result.notes,
        gap=result.gap,
        context=context,
        column_weights=result.weights,
    )


def _one_by_one(
    stream: Stream, rows: Observations, progress: Callable[[int, int], None] | None
) -> Estimate:
    trace = Trace(stream.model.unknowns.names)
    for row in range(len(rows)):
        trace.add(stream.consume(rows[row : row + 1]))
        if progress is not None:
            progress(row + 1, len(rows))
    if last := stream.flush():
        trace.add(last)
    return attrs.evolve(stream.estimate, trace=trace)
