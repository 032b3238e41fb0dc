"""Keeps the unknowns where the forward problems have optima."""

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import SolveError
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.region import Region
from invopt_framework.planning.context import Context

_MOST_CUTS = 12


def solvable_region(
    context: Context, region: Region, forward: Forward, decisions: Decisions, scale: Floats
) -> Region | None:
    """Return the region without a θ at which some rows have no optimum, if a cut is found."""
    return None if decisions.solved.all() else forward.cut_off(decisions, region, scale)


def made_solvable(
    context: Context, region: Region, forward: Forward, theta: Floats, scale: Floats
) -> tuple[Floats, Region]:
    """Move θ as little as it takes for the rows to have optima. Return it with the cut region."""
    for _ in range(_MOST_CUTS):
        with forward.metered():
            smaller = solvable_region(context, region, forward, forward.solve(theta), scale)
        if smaller is None:
            break
        try:
            region, theta = smaller, smaller.project(theta, scale)
        except SolveError:
            # The cuts leave no room, and the caller's score will show the rows that fail.
            break
    return theta, region
