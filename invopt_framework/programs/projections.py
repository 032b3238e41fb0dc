"""Minimises a distance over a face, which is a polyhedron with few dimensions or integers."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.base.budget import Budget
from invopt_framework.programs.checks import INTEGRALITY
from invopt_framework.programs.program import Program, Quadratic
from invopt_framework.programs.solver import Solver

_SMALL = 100
_MOST_FREE = 2500
"""The null space is dense, so it is found only for up to this many variables that can move."""

_SHIFT, _PROJECTIONS, _STILL = 1e-14, 3, 1e-12
"""A projection is made solvable by a shift, and is repeated until only rounding is left of that."""

_FLOPS = 10_000
"""The multiplications that a dense factorisation does in a nominal microsecond."""

_ROUNDING = 1e-10


def closest(solver: Solver, face: Program, distance: Quadratic, known: Floats) -> Floats:
    """Minimise a distance over a set that holds `known`."""
    if len(face.integer):
        distance = _linear_in_binaries(face, distance)
    slope = distance.hessian @ known + distance.cost
    if face.n > _SMALL and not len(face.integer):
        basis = _null_space(face, solver.budget)
        if basis is not None:
            hessian = Sparse.of(basis.T @ (distance.hessian.csr @ basis))
            reduced = attrs.evolve(_within(face, basis, known), cost=slope @ basis, hessian=hessian)
            steps = solver.solve(reduced).x if basis.size else None
            return known if steps is None else min(known, known + basis @ steps, key=distance)
    if (face.n > _SMALL or len(face.integer)) and len(distance.hessian.rows):
        # Where no member lies downhill, convexity shows that `known` is the nearest.
        probe = solver.solve(attrs.evolve(face, cost=slope)).x
        if probe is not None and slope @ (known - probe) <= 1e-9 * distance(known):
            return known
    x = solver.solve(face.plus(distance)).x
    return x if x is not None and distance(x) < distance(known) else known


def _linear_in_binaries(face: Program, distance: Quadratic) -> Quadratic:
    """Replace the square of each integer that has only two values by the line through those.

    Few solvers take a quadratic objective with integers, and its relaxation is far weaker.
    """
    hessian, lower = distance.hessian, np.ceil(face.lower[: face.n] - INTEGRALITY)
    binary = np.floor(face.upper[: face.n] + INTEGRALITY) - lower <= 1
    binary &= np.isin(np.arange(face.n), face.integer)
    binary[hessian.rows[hessian.rows != hessian.columns]] = False
    half, lower = hessian.main_diagonal * binary / 2, np.where(binary, lower, 0.0)
    kept = ~binary[hessian.rows]
    return Quadratic(
        Sparse(hessian.shape, hessian.rows[kept], hessian.columns[kept], hessian.values[kept]),
        distance.cost + half * (2 * lower + 1),
        distance.constant - float(half @ (lower * (lower + 1))),
    )


def _null_space(face: Program, budget: Budget) -> Floats | None:
    """Return a basis of the directions that keep the fixed variables and the equalities.

    Return None where too many variables can move.
    """
    import scipy.linalg

    fixed, n = face.lower >= face.upper, face.n
    free = np.flatnonzero(~fixed[:n])
    equalities = face.matrix.scaled(1 / face.matrix.row_sizes()).csr[fixed[n:]]
    budget.charge(face.size)
    if len(free) > _SMALL:
        free = free[_moving(equalities[:, free])]
    if len(free) > _MOST_FREE:
        return None
    equalities = equalities[:, free]
    rows = equalities[np.diff(equalities.indptr) > 0].toarray()
    budget.charge(rows.size * min(rows.shape) // _FLOPS)
    # A pivoted QR gives a basis with far more zeros than an orthogonal one has.
    triangle, order = scipy.linalg.qr(rows, mode="r", pivoting=True)
    rank, count = int((np.abs(triangle.diagonal()) > _ROUNDING).sum()), rows.shape[1]
    following = scipy.linalg.solve_triangular(triangle[:rank, :rank], -triangle[:rank, rank:])
    basis = np.zeros((n, count - rank))
    basis[free[order]] = np.vstack((following, np.eye(count - rank)))
    return basis * (np.abs(basis) > _ROUNDING)


def _moving(rows: Any) -> Mask:
    """Mark the variables that sparse equalities let move, and perhaps a few more.

    They are those that remain in a random direction, once it is projected onto the null space.
    """
    import scipy.sparse.linalg

    count, n = rows.shape
    blocks = [[scipy.sparse.eye_array(n), rows.T], [rows, -_SHIFT * scipy.sparse.eye_array(count)]]
    factors = scipy.sparse.linalg.splu(scipy.sparse.block_array(blocks, format="csc"))
    direction = np.random.default_rng(0).uniform(1, 2, n)
    for _ in range(_PROJECTIONS):
        direction = factors.solve(np.append(direction, np.zeros(count)))[:n]
    moving: Mask = np.abs(direction) > _STILL
    return moving


def _within(face: Program, basis: Floats, known: Floats) -> Program:
    """Return the set of steps along a basis, from `known`, that meet the inequalities."""
    rows = np.vstack((basis, face.matrix @ basis))
    rows *= np.abs(rows) > _ROUNDING
    kept, at = (face.lower < face.upper) & rows.any(axis=1), face.activity(known)
    free = np.full(basis.shape[1], np.inf)
    lower = np.append(-free, np.minimum(face.lower - at, 0.0)[kept])
    upper = np.append(free, np.maximum(face.upper - at, 0.0)[kept])
    return Program(np.zeros(len(free)), Sparse.of(rows[kept]), lower, upper)
