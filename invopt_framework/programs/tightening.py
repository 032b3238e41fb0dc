"""Tightens a relaxation by adding as much of the program's gap as stays convex.

The gap (for KKT conditions, the duality gap) is zero on every feasible point, so adding ρ times
it changes no solution. In the relaxation it charges for each broken pair, and it is often an
exact penalty: the root is then already complementary.
"""

import functools

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Sparse
from invopt_framework.programs.program import Program

_MAX_SIZE = 1500
_SHARES = (0.95, 0.7, 0.5, 0.3, 0.1)


def tightened(program: Program) -> Program:
    """Return a convex relaxation of a program with pairs or integers."""
    gap, own = program.gap, program.hessian
    if gap is not None and program.n <= _MAX_SIZE and (most := _most(own, gap.hessian)):
        by_minors = _minors(gap.hessian).decide and not np.count_nonzero(own.rows != own.columns)
        for share in _SHARES:
            weight = share * most
            hessian = own.dense + weight * gap.hessian.dense
            if by_minors or _is_convex(hessian):
                cost = program.cost + weight * gap.cost
                constant = program.constant + weight * gap.constant
                bounds = (program.lower, program.upper)
                return Program(cost, program.matrix, *bounds, Sparse.owning(hessian), constant)
    return program.within(program.lower, program.upper)


def _is_convex(hessian: Floats) -> bool:
    # A variable with no curvature at all does not count against convexity.
    held = hessian.copy()
    held.ravel()[:: len(held) + 1] += ~held.any(axis=1)
    try:
        np.linalg.cholesky(held)
    except np.linalg.LinAlgError:
        return False
    return True


@attrs.frozen(eq=False)
class _Minors:
    """The 2 × 2 minors (i, j) of the gap's Hessian g that are not convex.

    With a diagonal h, each minor of h + ρg is hᵢhⱼ + (hᵢgⱼ + hⱼgᵢ)ρ − aρ². They `decide`
    convexity alone if no variable is coupled to two others.
    """

    i: Indices
    j: Indices
    gi: Floats
    gj: Floats
    a: Floats
    decide: bool


@functools.lru_cache(maxsize=8)
def _minors(added: Sparse) -> _Minors:
    g, couplings = added.dense.diagonal(), np.triu(added.dense, 1)
    i, j = couplings.nonzero()
    a = couplings[i, j] ** 2 - g[i] * g[j]
    turns = a > 1e-12 * g[i] * g[j]
    decide = bool((g >= 0).all()) and np.bincount(np.append(i, j)).max(initial=0) <= 1
    return _Minors(i[turns], j[turns], g[i[turns]], g[j[turns]], a[turns], bool(decide))


def _most(own: Sparse, added: Sparse) -> float:
    """Return the largest ρ at which the 2 × 2 minors of own + ρ added can stay positive."""
    minors, h = _minors(added), own.dense.diagonal()
    if not len(minors.a):
        return 0.0
    hi, hj = h[minors.i], h[minors.j]
    b = (hi * minors.gj + hj * minors.gi) / 2
    roots = (b + np.sqrt(b * b + minors.a * hi * hj)) / minors.a
    return max(float(roots[roots.argmin()]), 0.0)
