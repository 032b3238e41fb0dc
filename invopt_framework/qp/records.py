"""Turns a record, which may be partial and infeasible, into a whole decision."""

from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.base.errors import SolveError
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.sizes import Sizes
from invopt_framework.planning.context import Context
from invopt_framework.programs.distances import with_distance
from invopt_framework.programs.solver import Opened
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.chunks import chunks
from invopt_framework.qp.forward import QpForward
from invopt_framework.qp.units import with_program


def feasible_decisions(context: Context, forward: Forward, theta: Floats | None = None) -> Floats:
    """Return the feasible decision nearest to each record.

    The distance is Euclidean where a continuous decision is recorded whole. Otherwise it is the
    sum of absolute differences, and hidden variables take their cheapest values at `theta`,
    which defaults to the middle of the region.
    """
    if theta is None and "feasible" in forward.kept:
        return forward.kept["feasible"]  # type: ignore[no-any-return]
    model, data = context.model, forward.data
    at = context.once("middle", lambda: Sizes.of(forward, context.region).centre)
    at = at if theta is None else theta
    x = model.observed.variables(data.values)
    whole = ~np.isnan(x).any(axis=1)
    pending = ~(whole & _is_feasible(forward, np.nan_to_num(x), at))
    if not len(model.program.integer) and model.program.n <= 200:
        rows = np.flatnonzero(pending & whole)
        x[rows], pending[rows] = _projected(context, data[rows], x[rows], at), False
    for row in np.flatnonzero(pending):
        x[row] = _completed(context, data[row : row + 1], at)
    if theta is None:
        forward.kept["feasible"] = x
    return x


def recorded_decisions(context: Context, forward: Forward, theta: Floats | None = None) -> Floats:
    """Return each record as it is, feasible or not, with only the hidden variables filled in."""
    x = context.model.observed.variables(forward.data.values)
    hidden = np.isnan(x)
    if hidden.any():
        x[hidden] = feasible_decisions(context, forward, theta)[hidden]
    return x


def _is_feasible(forward: Forward, x: Floats, theta: Floats) -> Mask:
    feasible = (x[:, forward.model.program.integer] % 1 == 0).all(axis=1)
    program = forward.model.program
    for rows in chunks(program, len(x)):
        batch = Batch.of(program, program.numbers(forward.data.features[rows], theta))
        activity = batch.activity(x[rows])
        margin = 1e-9 * batch.sizes * np.abs(x[rows]).max(axis=1, keepdims=True)
        inside = (activity >= batch.lower - margin) & (activity <= batch.upper + margin)
        feasible[rows] &= inside.all(axis=1)
    return np.asarray(feasible)


def _projected(context: Context, data: Observations, x: Floats, theta: Floats) -> Floats:
    """Project many rows at once, as the forward problems of the objective ‖x − record‖² / 2."""

    def projection() -> Model:
        program = context.model.program
        objective = slice(0, program.sections.hessian.stop)
        base = program.base.copy()
        base[objective] = 0.0
        terms = program.terms[program.terms.slot >= objective.stop]
        smoothed = attrs.evolve(program, base=base, terms=terms).smoothed(1.0)
        return with_program(context.model, smoothed)

    if not len(data):
        return x
    forward = QpForward(context.once("projection", projection), data, context.solver)
    decisions = forward.solve(theta, -x)
    if not decisions.solved.all():
        raise SolveError(f"no estimate: {forward.explain(decisions)}")
    return decisions.x


def _completed(context: Context, row: Observations, theta: Floats) -> Floats:
    observed = context.model.observed
    program = context.model.program.at(row.features[0], theta)
    # The slight ramp breaks ties the same way in every row.
    cost = program.cost / (np.abs(program.cost).max() or 1.0)
    cost += np.linspace(0, 1e-4, program.n) * (cost != 0)
    cheapest = attrs.evolve(program, cost=cost, hessian=Sparse((program.n,) * 2))
    weights = 1e3 / observed.primal.row_sizes() * ~observed.is_dual
    target = row.values[0] - observed.offset
    nearest = with_distance(cheapest, observed.primal, target, weights)
    # Rows with the same matrix and the same cells observed share one open solver.
    last = context.once("completing", dict[str, Any])
    if last.get("key") != (key := (program.matrix, np.isnan(target).tobytes())):
        last.update(key=key, opened=context.solver.open(nearest))
    opened: Opened = last["opened"]
    nearest = attrs.evolve(nearest, matrix=opened.program.matrix, hessian=opened.program.hessian)
    solution = opened.solve(nearest)
    if solution.status == "unbounded":
        distance = np.where(np.arange(nearest.n) < program.n, 0.0, nearest.cost)
        solution = opened.solve(attrs.evolve(nearest, cost=distance))
    if solution.x is None:
        forward = context.forward(row)
        why = forward.explain(forward.solve(theta)) or f"row {row.lines[0]} is {solution.status}"
        raise SolveError(f"no estimate: {why}")
    return solution.x[: program.n]
