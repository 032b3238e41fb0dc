"""Turns a nearly optimal point of a convex program into an exact one, with its duals.

Interior-point and cutting-plane solvers stop some digits short. Their point shows which
constraints hold, and those leave a linear system. On KKT nodes that system is singular as a
rule, so it is solved by proximal steps, which end at the solution nearest to the solver's own.
Where the guess was wrong, steps of an active-set method mend it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.programs.checks import fault
from invopt_framework.programs.program import ActiveSets, Program, Solution

_EXACT = 1e-11
_NEAR = 1e-6
_PROXIMITY = 1e-9
_DENSE_SIZE = 150
_BOLD_ROUNDS = 8
_ROUNDS = 100


def refine(program: Program, solution: Solution) -> Solution:
    """Return the exact optimum near a solver's point, or else the solver's answer as it is.

    The program must have no integers or pairs. The answer need not come with duals.
    """
    x, duals = solution.x, solution.duals
    if x is None or not np.isfinite(x).all():
        return solution
    if duals is None or not _is_exact(program, x, duals):
        with np.errstate(all="ignore"):
            scaled, units, weight = _equilibrated(program)
            x = x / units[: len(x)]
            found = None if duals is None else _pivot(scaled, x, duals * units * weight)
            found = found or _pivot(scaled, x, None)
        if found is None:
            return solution
        x, duals = found[0] * units[: len(x)], found[1] / units / weight
        if fault(program, Solution("optimal", x, duals)):
            return solution
    return Solution("optimal", x, duals, program.objective(x), basis=solution.basis)


def _is_exact(program: Program, x: Floats, duals: Floats) -> bool:
    activity, bent = program.activity(x), program.hessian @ x
    above, below = activity - program.lower, program.upper - activity
    apart = np.where(duals > 0, above, np.where(duals < 0, below, 0.0))
    if max(apart.max(), -above.min(), -below.min()) > _EXACT * min(np.abs(x).max(), 100):
        return False
    residual = bent + program.cost - duals[: len(x)] - duals[len(x) :] @ program.matrix.operator
    return bool(np.abs(residual).max() <= _EXACT * (np.abs(bent) + np.abs(program.cost)).max())


def _equilibrated(program: Program) -> tuple[Program, Floats, float]:
    """Scale by powers of two. Return the program, each activity's unit, and the objective's."""
    n, hessian, matrix = program.n, program.hessian, program.matrix
    weight = 1 / (np.abs(hessian.values).max(initial=0.0) or np.abs(program.cost).max() or 1.0)
    weight = 2.0 ** np.round(np.log2(weight))
    system = _system(hessian.scaled(weight), matrix)
    by: Any = np.ones(n + program.m)
    for _ in range(3):
        values = system.values * by[system.rows] * by[system.columns]
        by /= np.sqrt(attrs.evolve(system, values=values).row_sizes())
    by = 2.0 ** np.round(np.log2(by))
    units = np.concatenate((by[:n], 1 / by[n:]))

    bounds, columns = (program.lower / units, program.upper / units), by[:n]
    cost, hessian = program.cost * columns * weight, hessian.scaled(columns * weight, columns)
    return Program(cost, matrix.scaled(by[n:], columns), *bounds, hessian), units, weight


def _system(hessian: Sparse, matrix: Sparse) -> Sparse:
    """Return the symmetric matrix that takes x and minus the rows' duals to (Qx − A'y, Ax)."""
    m, n = matrix.shape
    return Sparse.assemble((n + m, n + m), (0, 0, hessian), (0, n, matrix.T), (n, 0, matrix))


def _pivot(program: Program, x: Floats, duals: Floats | None) -> tuple[Floats, Floats] | None:
    """Find an active set that proves a point near x optimal, and return the point and duals."""
    n, lower, upper = program.n, program.lower, program.upper
    system = _system(program.hessian, program.matrix)
    sizes = attrs.evolve(system, values=np.abs(system.values))
    active = _guess(program, x, duals)
    prices = np.zeros(program.m) if duals is None else -duals[n:]
    for attempt in range(_ROUNDS):
        held, bounds = active != 0, np.where(active > 0, lower, upper)
        free = np.concatenate((~held[:n], held[n:]))
        right = np.concatenate((-program.cost, np.where(held, bounds, 0.0)[n:]))
        start = np.concatenate((np.where(held[:n], bounds[:n], x), prices * held[n:]))
        z = _nearest_solution(system, right, start, free, n)
        if not np.isfinite(z).all():
            return None
        residual = system @ z - right
        terms = sizes @ np.abs(z) + np.abs(right)
        noise = _EXACT * terms
        noise[:n] += 1e-3 * _EXACT * (terms[:n].max() + 1e-6)
        noise[n:] += 1e-3 * _EXACT * (np.abs(z[:n]).max() + 1e-6)
        margin = np.concatenate((_EXACT * (np.abs(z[:n]) + 1e-3 * np.abs(z[:n]).max()), noise[n:]))
        force = np.concatenate((residual[:n], -z[n:])) * held
        before, after = program.activity(x), program.activity(z[:n])

        broken = (after < lower - margin).astype(np.int8) - (after > upper + margin)
        broken[held] = 0
        least = np.concatenate((noise[:n], np.full(program.m, 0.1 * noise[:n].max())))
        wrong = (force * active < -least) & (lower < upper)
        conflict = (np.abs(residual) > noise)[n:][held[n:]].any()
        if broken.any() and not (conflict and wrong.any()):
            # Walk towards the new point until a constraint blocks the way.
            where = np.flatnonzero(broken)
            room = (np.where(broken > 0, before - lower, upper - before)[where]).clip(0)
            travel = np.abs(after - before)[where] + 1e-300
            step = min((room / travel).min(), 1.0)
            reach = _NEAR * (1 + np.abs(before[where])) if attempt < _BOLD_ROUNDS else 0.0
            met = where[room <= step * travel * (1 + 1e-9) + reach]
            active[met], x = broken[met], x + step * (z[:n] - x)
        elif wrong.any():
            bold = attempt < _BOLD_ROUNDS and not conflict
            active[wrong if bold else (force * active * wrong).argmin()] = 0
            x = x if conflict else z[:n]
        elif (np.abs(residual) <= noise)[free].all():
            force[(force * active < 0) & (lower < upper)] = 0.0
            return z[:n].clip(lower[:n], upper[:n]), force
        elif conflict:
            return None
        else:
            x, prices = z[:n], z[n:]
    return None


def _guess(program: Program, x: Floats, duals: Floats | None) -> ActiveSets:
    """Take a constraint as active where its slack is below its dual or, with no duals, tiny."""
    activity = program.activity(x)
    above, below = activity - program.lower, program.upper - activity
    side: ActiveSets = np.where(above <= below, 1, -1).astype(np.int8)
    least = _NEAR * (1 + np.abs(activity)) if duals is None else duals * side
    held = (np.minimum(above, below).clip(0) < least) | (program.lower == program.upper)
    return np.where(held, side, np.int8(0))


def _nearest_solution(system: Sparse, right: Floats, z: Floats, free: Mask, n: int) -> Floats:
    """Solve the `free` equations for the `free` entries of z, by proximal steps from z."""
    inner = np.flatnonzero(free)
    if not len(inner):
        return z
    shift = Sparse.diagonal(np.where(inner < n, _PROXIMITY, -_PROXIMITY))
    solve = _factor(
        Sparse.assemble(shift.shape, (0, 0, system.take(inner).T.take(inner)), (0, 0, shift))
    )
    last = np.inf
    for _ in range(20):
        residual = (right - system @ z)[inner]
        size = np.abs(residual).max()
        if not 0 < size < 0.7 * last:
            break
        z[inner] += solve(residual)
        last = size
    return z


def _factor(matrix: Sparse) -> Callable[[Floats], Any]:
    try:
        if matrix.shape[0] <= _DENSE_SIZE:
            return lambda right: np.linalg.solve(matrix.dense, right)
        import scipy.sparse.linalg

        return scipy.sparse.linalg.splu(matrix.csc, diag_pivot_thresh=1e-4).solve
    except RuntimeError:
        return lambda right: right * np.nan
