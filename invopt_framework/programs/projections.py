"""Minimises a distance over a polyhedron that its equalities leave only a few dimensions."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.programs.program import Program, Quadratic
from invopt_framework.programs.solver import Solver

_SMALL = 100
_MOST_FREE = 2500
"""The null space is dense, so it is found only for up to this many variables that are not fixed."""

_ROUNDING = 1e-10


def closest(solver: Solver, face: Program, distance: Quadratic, known: Floats) -> Floats:
    """Minimise a distance over a set that holds `known`."""
    slope = distance.hessian @ known + distance.cost
    free = np.count_nonzero((face.lower < face.upper)[: face.n])
    if face.n > _SMALL and free <= _MOST_FREE and not len(face.integer):
        basis = _null_space(face)
        hessian = Sparse.of(basis.T @ (distance.hessian.csr @ basis))
        reduced = attrs.evolve(_within(face, basis, known), cost=slope @ basis, hessian=hessian)
        steps = solver.solve(reduced).x if basis.size else None
        return known if steps is None else min(known, known + basis @ steps, key=distance)
    if face.n > _SMALL or len(face.integer):
        # Where no member lies downhill, convexity shows that `known` is the nearest.
        probe = solver.solve(attrs.evolve(face, cost=slope)).x
        if probe is not None and slope @ (known - probe) <= 1e-9 * distance(known):
            return known
    x = solver.solve(face.plus(distance)).x
    return x if x is not None and distance(x) < distance(known) else known


def _null_space(face: Program) -> Floats:
    """Return a basis of the directions that keep the fixed variables and the equalities."""
    import scipy.linalg

    fixed, n = face.lower >= face.upper, face.n
    rows = face.matrix.scaled(1 / face.matrix.row_sizes()).csr[fixed[n:]][:, ~fixed[:n]].toarray()
    # A pivoted QR gives a basis with far more zeros than an orthogonal one has.
    triangle, order = scipy.linalg.qr(rows, mode="r", pivoting=True)
    rank, count = int((np.abs(triangle.diagonal()) > _ROUNDING).sum()), rows.shape[1]
    following = scipy.linalg.solve_triangular(triangle[:rank, :rank], -triangle[:rank, rank:])
    basis = np.zeros((n, count - rank))
    basis[np.flatnonzero(~fixed[:n])[order]] = np.vstack((following, np.eye(count - rank)))
    return basis * (np.abs(basis) > _ROUNDING)


def _within(face: Program, basis: Floats, known: Floats) -> Program:
    """Return the set of steps along a basis, from `known`, that meet the inequalities."""
    rows = np.vstack((basis, face.matrix @ basis))
    rows *= np.abs(rows) > _ROUNDING
    kept, at = (face.lower < face.upper) & rows.any(axis=1), face.activity(known)
    free = np.full(basis.shape[1], np.inf)
    lower = np.append(-free, np.minimum(face.lower - at, 0.0)[kept])
    upper = np.append(free, np.maximum(face.upper - at, 0.0)[kept])
    return Program(np.zeros(len(free)), Sparse.of(rows[kept]), lower, upper)
