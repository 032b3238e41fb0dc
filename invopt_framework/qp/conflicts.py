"""Says why a forward problem has no optimum: constraints that conflict, or a way without end.

Both are found by a deletion filter, which drops ever smaller blocks of candidates for as long as
the verdict stands. What is left is a proof whenever the work stops.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import attrs
import numpy as np

from invopt_framework.base.arrays import Indices, Sparse
from invopt_framework.base.errors import listed
from invopt_framework.programs.program import Program
from invopt_framework.programs.scaling import Scaling
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.parametric import ParametricProgram

_MOST_SOLVES = 100
_SECONDS_FOR_SEARCHES = 3.0


def conflict(named: ParametricProgram, program: Program, solver: Solver) -> str:
    """Name a few constraints of an infeasible program that cannot all hold."""
    n, whole = program.n, program.integer
    program = attrs.evolve(program, cost=np.zeros(n), hessian=Sparse((n, n)), constant=0.0)
    candidates = np.flatnonzero(np.isfinite(program.lower) | np.isfinite(program.upper))
    if solver.solve(relaxed := program.within(program.lower, program.upper)).x is None:
        program, whole = relaxed, whole[:0]
    opened, deadline = solver.open(program), time.monotonic() + _SECONDS_FOR_SEARCHES

    def is_infeasible(kept: Indices) -> bool:
        # Integers keep their bounds, without which a search might not end.
        held = np.isin(np.arange(len(program.lower)), np.append(kept, whole))
        lower, upper = np.where(held, program.lower, -np.inf), np.where(held, program.upper, np.inf)
        part = attrs.evolve(program, lower=lower, upper=upper)
        left = deadline - time.monotonic() if len(whole) else np.inf
        return left > 0 and opened.solve(part, time_limit=left).status == "infeasible"

    kept = _filtered(np.setdiff1d(candidates, whole), is_infeasible)
    rows, bounded = kept[kept >= n] - n, kept[kept < n]
    inside = np.intersect1d(whole, program.matrix.take(rows).columns)
    if len(whole) and not len(kept):
        empty = whole[np.ceil(program.lower[whole]) > program.upper[whole]]
        return f"no whole number lies within the bounds of {_names(named.variables, empty)}"
    parts = [
        f"{title} {_names(names, places)}"
        for title, names, places in (
            ("constraints" if len(rows) > 1 else "constraint", named.constraints, rows),
            ("the bounds of", named.variables, bounded),
            ("whole values within the bounds of", named.variables, inside),
        )
        if len(places)
    ]
    return f"{' and '.join(parts)} cannot {'all ' * (len(kept) + len(inside) > 1)}hold"


def ray(named: ParametricProgram, program: Program, solver: Solver) -> str:
    """Name a few variables of an unbounded program that improve it without end."""
    scaling = Scaling.of(program)
    rays = (program if scaling is None else scaling.apply(program)).rays()
    opened = solver.open(rays)

    def descends(kept: Indices) -> bool:
        lower, upper = rays.lower.copy(), rays.upper.copy()
        still = np.setdiff1d(np.arange(rays.n), kept)
        lower[still] = upper[still] = 0.0
        x = opened.solve(rays.within(lower, upper)).x
        return x is not None and rays.objective(x) < -1e-9

    moving = _names(named.variables, _filtered(np.arange(rays.n), descends))
    return f"no constraint stops {moving} from improving the objective"


def _filtered(candidates: Indices, suffices: Callable[[Indices], bool]) -> Indices:
    block, solves = len(candidates), 0
    while block:
        for dropped in np.array_split(candidates, max(len(candidates) // block, 1)):
            if (solves := solves + 1) > _MOST_SOLVES:
                return candidates
            if suffices(rest := np.setdiff1d(candidates, dropped)):
                candidates = rest
        block //= 2
    return candidates


def _names(names: tuple[str, ...], places: Indices) -> str:
    return listed(names[place] for place in places)
