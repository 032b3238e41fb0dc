"""Points from which a local search has a good chance."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.common.convex import ConvexFit
from invopt_plugins.common.imputing import is_recorded, recorded_decisions
from invopt_plugins.common.scales import middle, objective_only


def starts(misfit: invopt.Misfit, scale: Floats) -> Iterator[Floats]:
    """Yield starting points that suit the model's structure, the likeliest first."""
    context, data = misfit.context, misfit.data
    model, region = context.model, context.region
    program, costs = model.program, objective_only(model)
    theta = middle(region, scale)
    recorded = is_recorded(model, data)
    if recorded and not costs.all():
        theta = _tight(misfit, theta, scale)
    if recorded and costs.all() and program.definite and not len(program.integer):
        yield _convex(
            misfit, theta, scale, "fenchel-young", int(np.clip(50_000 // program.n, 4, 128))
        )
        return
    rows = convex_rows(model)
    if costs.all() and rows:
        yield (convex := _convex(misfit, theta, scale, "suboptimality", rows))
        if model.observed.has_duals and convex is not theta:
            return
    yield theta
    yield region.start
    if not costs.all():
        yield middle(region, scale)
    if costs.any() and not costs.all() and not model.scale_is_free:
        # Wide bounds can put their middle where the unknown costs drown the known ones.
        yield region.project(np.where(costs, 0.0, theta), scale)
    unsigned = costs & (theta == 0)
    if unsigned.any():
        yield from (region.project(theta + sign * unsigned * scale / 4, scale) for sign in (1, -1))


def convex_rows(model: invopt.Model) -> int:
    """Return how many rows the convex start may put into its one program."""
    program = model.program
    if len(program.integer):
        return 0
    # Only this start puts observed duals to use, so they earn it a larger program.
    rows = (120_000 if model.observed.has_duals else 5000) // (program.n + program.m)
    rows = min(rows, 30 if program.quadratic else 300 if model.observed.has_duals else 60)
    return rows if rows >= 4 else 0


def _convex(misfit: invopt.Misfit, theta: Floats, scale: Floats, loss: str, rows: int) -> Floats:
    """Return a rough fit of a convex loss on some of the rows, or `theta` where none applies."""
    context, data = misfit.context, misfit.data.sample(rows)
    try:
        if loss == "suboptimality":
            inner = context.inner(len(data), learner="batch", loss=loss, reformulation="duality")
            return ConvexFit(inner, inner.forward(data), context.region, scale).by_program().theta
        inner = context.once(loss, lambda: context.inner(len(data), learner="gradient", loss=loss))
        fit = ConvexFit(inner, inner.forward(data), context.region, scale)
        return fit.by_gradients(theta, 0.03, furthest=10).theta
    except (invopt.PlanningError, invopt.SolveError):
        return theta


def _tight(misfit: invopt.Misfit, theta: Floats, scale: Floats) -> Floats:
    """Place each unknown constraint where it binds for some of the records.

    A constraint that is too loose has no effect on the loss, and so no slope. This fits an
    expectile: a record outside the constraint counts twenty times as much as one inside.
    """
    context, forward = misfit.context, misfit.context.forward(misfit.data.sample(200))
    x, rows = recorded_decisions(context, forward), slice(None)
    moved = np.flatnonzero(~objective_only(context.model))

    def slacks(at: Floats) -> Floats:
        batch = forward.batch(at, rows)
        activity = batch.activity(x)
        return np.hstack((activity - batch.lower, batch.upper - activity)).ravel()

    base = slacks(theta)
    finite = np.flatnonzero(np.isfinite(base))
    if len(finite) * len(moved) > 2e7:
        return theta
    columns = np.zeros((len(finite), len(theta) if len(theta) == len(moved) else len(moved)))
    for place, j in enumerate(moved):
        shifted = theta.copy()
        shifted[j] += scale[j]
        columns[:, place] = slacks(shifted)[finite] - base[finite]
    sizes = np.linalg.norm(columns, axis=1)
    held = sizes > 1e-12 * sizes.max()
    slopes = np.zeros((int(held.sum()), len(theta)))
    slopes[:, moved] = columns[held] / sizes[held, None] / scale[moved]
    level, at = base[finite][held] / sizes[held], theta
    for _ in range(6):
        slack = level + slopes @ (at - theta)
        weighted = slopes.T * np.where(slack < 0, 20.0, 1.0)
        at = context.region.step(at, weighted @ slopes + np.diag(1e-6 / scale**2), weighted @ slack)
    return at
