"""When a search's bound is close enough to call its answer optimal."""

import math

import invopt_framework as invopt

_RELATIVE = 2e-6
_ABSOLUTE = 1e-6


def lower_bound(program: invopt.Program, solution: invopt.Solution) -> float:
    """Return what is proven of the minimum. A convex program's duals prove its own value."""
    if solution.bound == -math.inf and solution.status == "optimal" and solution.x is not None:
        return program.objective(solution.x)
    return solution.bound


def is_closed(gap: float, value: float) -> bool:
    """Say whether a gap is negligible beside a value.

    A search closes its gap far more tightly. What can remain is rounding: a squared distance
    between values near 1e9 is the difference of terms near 1e18.
    """
    return gap <= _RELATIVE * abs(value) + _ABSOLUTE
