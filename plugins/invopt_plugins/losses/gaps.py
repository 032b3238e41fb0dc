"""What the losses that compare objective values have in common."""

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats


def no_gap_gradient(task: invopt.Task) -> invopt.Refusal | None:
    """Refuse a task on which forward solves do not give a convex loss of all that is recorded."""
    if task.model.observed.has_duals:
        return invopt.Refusal("from forward solves alone it cannot use the observed duals")
    return invopt.unknown_feasible_set(task)


def objective_gap(
    forward: invopt.Forward, target: Floats, decisions: invopt.Decisions
) -> tuple[Floats, Floats]:
    """Return each row's f(target) − f(decision) and its gradient. It is infinite if unsolved."""
    program, features = forward.model.program, forward.data.features
    parts = invopt.objective_parts(program, features, target)
    parts -= invopt.objective_parts(program, features, decisions.x)
    parts[~decisions.solved] = 0.0
    values = parts @ np.append(decisions.theta, 1.0)
    return np.where(decisions.solved, values, np.inf), parts[:, :-1]


def with_observed_duals(
    context: invopt.Context, program: invopt.Program, encoding: invopt.Encoding, values: Floats
) -> invopt.Program:
    """Hold the multipliers at their recorded values, as far as dual feasibility allows.

    The charge for leaving a value exceeds all that the gap could gain by it.
    """
    observed = context.model.observed
    if not observed.has_duals:
        return program
    assert encoding.slacks is not None
    reach = 2 * float(encoding.slacks.sum()) or 1.0
    weights = reach / encoding.outputs.row_sizes() * observed.is_dual
    return invopt.with_distance(program, encoding.outputs, values, weights)
