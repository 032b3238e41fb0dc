"""Checks a solver's answer before anything relies on it.

The tolerances are meant for an equilibrated program, in which a typical value is near 1.
"""

import numpy as np

from invopt_framework.base.arrays import Floats, largest
from invopt_framework.programs.program import Program, Solution

FEASIBILITY = 1e-7
"""The most by which a constraint may be broken, relative to its terms."""

EXACT = 1e-12
"""The same, for a point that needs no refining."""

OPTIMALITY = 1e-7
INTEGRALITY = 1e-9


def fault(program: Program, solution: Solution, feasibility: float = FEASIBILITY) -> str:
    """Say what is wrong with a solution, or return "" if nothing is.

    A point must be finite, feasible and whole where it should be. An optimum that comes with
    duals must also be stationary and complementary, which together prove it.
    """
    x, duals = solution.x, solution.duals
    if x is None:
        return "it gave no point" if solution.status == "optimal" else ""
    if x.shape != program.cost.shape:
        return "its point has the wrong length"
    size = np.abs(x)
    if not size.dot(size) < np.inf:
        return "its point is not finite"
    # Where every value is far below 1, so is the error that can be let pass.
    unit = min(largest(size) + 1e-5, 1.0)
    reach, activity = size + unit, program.activity(x)
    above, below = activity - program.lower, program.upper - activity
    room = np.minimum(above, below)
    worst = -room.item(room.argmin())
    if (
        not worst <= feasibility * unit
        and not (room >= -feasibility * _sizes(program, reach)).all()
    ):
        return f"its point breaks a constraint by {worst:.1e}"
    if len(program.integer):
        whole = x[program.integer]
        if (off := largest(np.abs(whole - np.round(whole)))) > max(feasibility, INTEGRALITY):
            return f"an integer variable is off by {off:.1e}"
    if duals is None or solution.status != "optimal":
        return ""
    if duals.shape != activity.shape:
        return "its duals have the wrong length"
    n, bent = len(x), program.hessian @ x if len(program.hessian.rows) else 0.0
    # A penalty cost that only holds its variable at a bound must not loosen the test.
    pull = program.cost - duals[:n]
    residual = pull + bent - duals[n:] @ program.matrix.operator
    np.putmask(below, duals > 0, above)
    slack = np.minimum(below, (n * reach.dot(reach)) ** 0.5)
    error = np.abs(residual).dot(reach) + np.abs(duals).dot(np.abs(slack))
    if error <= 1e-9 * unit or error <= (
        OPTIMALITY * (np.abs(bent) + np.abs(pull)) + EXACT * np.abs(program.cost)
    ).dot(reach):
        return ""
    return f"its point misses the optimality conditions by {error:.1e}"


def _sizes(program: Program, reach: Floats) -> Floats:
    """Return the magnitude of the terms in each bound and row."""
    matrix = program.matrix
    terms = np.abs(matrix.values) * reach[matrix.columns]
    return np.concatenate((reach, 1e-3 + np.bincount(matrix.rows, terms, program.m)))
