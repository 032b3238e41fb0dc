"""Checks a solver's answer before anything relies on it."""

import numpy as np

from invopt_framework.arrays import Floats
from invopt_framework.solving.program import Program, Solution

FEASIBILITY = 1e-6
OPTIMALITY = 1e-7


def fault(program: Program, solution: Solution) -> str:
    """Say what is wrong with a solution, or return "" if nothing is.

    A point must be finite and feasible. An optimum that comes with duals must also be
    stationary and complementary, which together prove it.
    """
    x, duals = solution.x, solution.duals
    if x is None:
        return "it gave no point" if solution.status == "optimal" else ""
    if x.shape != program.cost.shape:
        return "its point has the wrong length"
    reach = np.abs(x) + 1.0
    far = float(reach.dot(reach))
    if not far < np.inf:
        return "its point is not finite"
    activity = program.activity(x)
    above, below = activity - program.lower, program.upper - activity
    room = np.minimum(above, below)
    worst = -room.item(room.argmin())
    if not worst <= 1e-9 and not (room >= -FEASIBILITY * _sizes(program, reach)).all():
        return f"its point breaks a constraint by {worst:.1e}"
    if duals is None or solution.status != "optimal":
        return ""
    if duals.shape != activity.shape:
        return "its duals have the wrong length"
    n, bent = len(x), program.hessian @ x if len(program.hessian.rows) else 0.0
    residual = program.cost + bent - duals[:n] - duals[n:] @ program.matrix.operator
    np.putmask(below, duals > 0, above)
    slack = np.minimum(below, (n * far) ** 0.5)
    error = np.abs(residual).dot(reach) + np.abs(duals).dot(np.abs(slack))
    if error <= 1e-9 or error <= OPTIMALITY * ((np.abs(bent) + np.abs(program.cost)) @ reach):
        return ""
    return f"its point misses the optimality conditions by {error:.1e}"


def _sizes(program: Program, reach: Floats) -> Floats:
    """Return the magnitude of the terms in each bound and row."""
    matrix = program.matrix
    terms = np.abs(matrix.values) * reach[matrix.columns]
    return np.concatenate((reach, 1e-3 + np.bincount(matrix.rows, terms, program.m)))
