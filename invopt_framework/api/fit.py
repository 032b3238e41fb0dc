"""Learning from a table."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from invopt_framework.api.estimate import Estimate
from invopt_framework.api.journal import Journal, journal
from invopt_framework.api.options import Settings, checked
from invopt_framework.api.trace_file import TraceFile
from invopt_framework.base.budget import OutOfTime
from invopt_framework.base.errors import InputError, SolveError, listed
from invopt_framework.files.tables import read_observations
from invopt_framework.inference.assessment import assess
from invopt_framework.inference.trace import Trace
from invopt_framework.inference.validation import informative, split, weighted
from invopt_framework.model.forward import squared_distances
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.contracts import Result
from invopt_framework.planning.registry import Plugins

Counter: TypeAlias = Callable[[int, int], None] | None
"""Is called with the amount of work done, and its total."""

_UNSOLVED = "At this estimate, "


def fit(
    model: Model,
    data: Any,
    *,
    learner: Any = "auto",
    loss: Any = "auto",
    reformulation: Any = "auto",
    backend: Any = "auto",
    warm_start: Any = None,
    holdout: float | None = None,
    identification: bool = False,
    state: str | os.PathLike[str] | None = None,
    append: bool = False,
    effort: float = 1.0,
    max_time: float | None = None,
    jobs: int = 1,
    scheduler: Any = None,
    plugins: Plugins = None,
    progress: Counter = None,
    **options: Any,
) -> Estimate:
    """Learn a model's unknowns from a path, a data frame or a mapping of columns.

    A component is given by name or as an object. Other keywords are options of the components.
    `warm_start` is a table of past rows for an online learner to start from. `holdout` keeps back
    the last rows, by count or as a fraction, for `Estimate.validation`. `state` is a file that
    keeps an online learner between runs, and `append` says that the rows are new to it. `jobs`
    processes, or a Dask `scheduler`, share the work on a large table. `progress` is called with
    the work done, and its total.

    Intervals are computed when first used. With `identification` they are computed at once, as
    `invopt fit` does, and the default learner adopts any better fit that they turn up.

    `effort` multiplies the search's budget. After `max_time` seconds, or Ctrl-C, the fit gives its
    best estimate so far, with the status `time-limit` or `interrupted`. With a `state`, Ctrl-C
    saves that and is raised.
    """
    wanted = {"learner": learner, "loss": loss, "reformulation": reformulation, "backend": backend}
    settings = Settings(wanted, options, plugins, warm_start, holdout, jobs, scheduler)
    settings = attrs.evolve(settings, effort=effort, max_time=max_time, keeps_best=True)
    table = read_observations(checked(model), data)
    estimate = fit_table(model, table, settings, progress, state, append)
    return assessed(estimate) if identification else estimate


def fit_table(
    model: Model,
    table: Observations,
    settings: Settings,
    progress: Counter = None,
    state: str | os.PathLike[str] | None = None,
    append: bool = False,
    trace_file: TraceFile | None = None,
) -> Estimate:
    """Learn from rows that are already read."""
    rows, held_out = split(table, settings.holdout)
    _check_informative(rows)
    used = weighted(rows)
    settings = attrs.evolve(settings, table=used)
    context = None if state is not None or append else settings.context(model, len(used))
    if context and context.plan.task.rows and hasattr(context.plan.learner.component, "fit"):
        context.budget.progress = progress
        estimate = scored(_all_at_once(context, used, settings.keeps_best), used)
        return attrs.evolve(estimate, observations=len(rows), held_out=held_out)
    trace = Trace(model.unknowns.names)
    with journal(model, settings, state, append, context) as run:
        try:
            for step in run.steps((rows[i : i + 1] for i in range(len(rows))), trace_file):
                trace.add(step)
                if progress is not None:
                    progress(run.read, len(rows))
        except KeyboardInterrupt:
            # A state keeps the estimate, for a rerun to carry on from.
            if state is not None or not (settings.keeps_best and run.stream.progress.updates):
                raise
            run.stopped, run.stream.context.budget.deadline = "interrupted", 0.0
    return attrs.evolve(concluded(run, used), trace=trace, held_out=held_out)


def concluded(run: Journal, rows: Observations, whole: bool = True) -> Estimate:
    """Return an online run's estimate, scored on its input's rows of positive weight.

    `whole` says that these are all such rows of the input, and not only the last.
    """
    estimate = run.stream.estimate
    if run.stopped:
        note = f"The fit was stopped after {run.read} rows of this input."
        estimate = attrs.evolve(estimate, status=run.stopped, notes=(*estimate.notes, note))
    whole = whole and run.read == estimate.observations
    if whole:
        _check_informative(rows)
    if len(rows):
        estimate = scored(estimate, rows)
    notes = (*estimate.notes, *run.notes)
    unknowns, region = estimate.model.unknowns, estimate.context.region
    still = (estimate.vector == region.start) & (unknowns.lower < unknowns.upper)
    if still.any():
        names = listed(unknowns.names[j] for j in np.flatnonzero(still))
        notes += (f"No update moved {names} from the start, where it may have no effect.",)
    if whole:
        return attrs.evolve(estimate, notes=notes)
    note = f"The mean loss is over the last {len(rows)} rows read; the earlier ones are not kept."
    return attrs.evolve(estimate, notes=(*notes, note), data=None, losses=None, predicted=None)


def assessed(estimate: Estimate) -> Estimate:
    """Return an estimate with its intervals, moved to any better fit that they turn up."""
    adopts = "learner" not in estimate.context.plan.task.explicit
    assessment = assess(estimate, adopts)
    if adopts and assessment.improved and estimate.data is not None:
        notes = [note for note in estimate.notes if not note.startswith(_UNSOLVED)]
        notes.append("Assessing the intervals found a better fit, which is this estimate.")
        theta = estimate.model.unknowns.named(assessment.best + 0.0)
        estimate = scored(attrs.evolve(estimate, theta=theta, notes=tuple(notes)), estimate.data)
    vars(estimate)["assessment"] = assessment
    return estimate


def scored(estimate: Estimate, rows: Observations) -> Estimate:
    """Return an estimate with its mean loss on some rows, from fresh forward solves."""
    context = estimate.context
    forward = context.forward(rows)
    decisions = forward.solve(estimate.vector)
    if not decisions.solved.any():
        raise SolveError(
            "no estimate: at the best values found, no row's forward problem has an optimum: "
            f"{forward.explain(decisions)}"
        )
    nearest, unsolved = forward.nearest(decisions), forward.explain(decisions)
    losses = squared_distances(nearest, rows.values, decisions)
    return attrs.evolve(
        estimate,
        mean_loss=float(np.nanmean(losses)),
        unsolved_rows=int((~decisions.solved).sum()),
        notes=estimate.notes + ((f"{_UNSOLVED}{unsolved}.",) if unsolved else ()),
        plan=context.names,
        data=rows,
        losses=losses,
        predicted=np.where(decisions.solved[:, None], nearest, np.nan) if unsolved else nearest,
    )


def _check_informative(rows: Observations) -> None:
    if not informative(rows).any():
        raise InputError("there is nothing to learn from: no row has a decision and a weight")


def _all_at_once(context: Context, rows: Observations, keeps_best: bool) -> Estimate:
    budget = context.budget
    try:
        result = context.plan.learner.component.fit(context, rows)
    except OutOfTime:
        result = Result(context.region.start if budget.best is None else budget.best, "time-limit")
    except KeyboardInterrupt:
        if budget.best is None or not keeps_best:
            raise
        result, budget.deadline = Result(budget.best, "interrupted"), 0.0
    budget.progress = None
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
        law=result.law,
        minimises=result.minimises,
    )
