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
    if gap is not None and program.n <= _MAX_SIZE and len(gap.hessian.rows):
        own, added = program.hessian.dense, gap.hessian.dense
        size = int(max(gap.hessian.rows.max(), program.hessian.rows.max(initial=0))) + 1
        for share in _SHARES if (most := _most(program.hessian, gap.hessian)) > 0 else ():
            weight = share * most
            hessian = own + weight * added
            held = hessian[:size, :size].copy()
            # A variable with no curvature at all does not count against convexity.
            held.flat[:: size + 1] += held.diagonal() == 0
            try:
                np.linalg.cholesky(held)
            except np.linalg.LinAlgError:
                continue
            cost = program.cost + weight * gap.cost
            constant = program.constant + weight * gap.constant
            bounds = (program.lower, program.upper)
            return Program(cost, program.matrix, *bounds, Sparse.of(hessian), constant)
    return program.within(program.lower, program.upper)


def _most(own: Sparse, added: Sparse) -> float:
    """Return the largest ρ at which the 2 × 2 minors of own + ρ added can stay positive."""
    i, j = added.rows, added.columns
    h, g = own.dense.diagonal(), added.dense.diagonal()
    hi, hj, gi, gj = h[i], h[j], g[i], g[j]
    # The minor is c + bρ − aρ², which turns negative only where a > 0.
    a, b, c = added.dense[i, j] ** 2 - gi * gj, hi * gj + hj * gi, hi * hj
    turns = a > 1e-12 * gi * gj
    if not turns.any():
        return 0.0
    a, b, c = a[turns], b[turns], c[turns]
    return float(((b + np.sqrt(b * b + 4 * a * c)) / (2 * a)).min())
