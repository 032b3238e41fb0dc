"""Tightens a relaxation by adding as much of the program's gap as stays convex.

The gap (for KKT conditions, the duality gap) is zero on every feasible point, so adding ρ times
it changes no solution. In the relaxation it charges for each broken pair, and it is often an
exact penalty: the root is then already complementary.
"""

import numpy as np

from invopt_framework.arrays import Sparse
from invopt_framework.solving.program import Program

_MAX_SIZE = 1500
_SHARES = (0.95, 0.7, 0.5, 0.3, 0.1)


def tightened(program: Program) -> Program:
    """Return a convex relaxation of a program with pairs or integers."""
    gap = program.gap
    if gap is not None and program.n <= _MAX_SIZE and (most := _most(program.hessian, gap.hessian)):
        for share in _SHARES:
            weight = share * most
            hessian = program.hessian.dense + weight * gap.hessian.dense
            # A variable with no curvature at all does not count against convexity.
            held = hessian.copy()
            held.ravel()[:: program.n + 1] += held.diagonal() == 0
            try:
                np.linalg.cholesky(held)
            except np.linalg.LinAlgError:
                continue
            cost = program.cost + weight * gap.cost
            constant = program.constant + weight * gap.constant
            bounds = (program.lower, program.upper)
            return Program(cost, program.matrix, *bounds, Sparse.owning(hessian), constant)
    return program.within(program.lower, program.upper)


def _most(own: Sparse, added: Sparse) -> float:
    """Return the largest ρ at which the 2 × 2 minors of own + ρ added can stay positive."""
    i, j = added.rows, added.columns
    h, g = own.dense.diagonal(), added.dense.diagonal()
    hi, hj, gi, gj = h[i], h[j], g[i], g[j]
    # The minor is c + bρ − aρ², which turns negative only where a > 0.
    both = gi * gj
    a = added.dense[i, j] ** 2 - both
    turns = (a > 1e-12 * both).nonzero()[0]
    if not len(turns):
        return 0.0
    a, b, c = a[turns], (hi * gj + hj * gi)[turns] / 2, (hi * hj)[turns]
    roots = (b + np.sqrt(b * b + a * c)) / a
    return max(float(roots[roots.argmin()]), 0.0)
