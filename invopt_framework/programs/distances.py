"""Distances from a target, as terms of a program."""

import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.programs.program import Program, Quadratic


def squared_distance(outputs: Sparse, target: Floats, weights: Floats | float = 1.0) -> Quadratic:
    """Return `Σ weights (outputs z − target)²`, over the cells where the target is not NaN."""
    seen = target == target
    weights = weights * seen
    if np.count_nonzero(seen) < len(seen):
        target = np.where(seen, target, 0.0)
    pull = weights * target
    return Quadratic(
        outputs.gram(2 * weights), -2 * (pull @ outputs.operator), float(pull @ target)
    )


def with_distance(program: Program, outputs: Sparse, target: Floats, weights: Floats) -> Program:
    """Add `Σ weights |outputs z − target|` to the objective, over the targets that are not NaN."""
    seen = np.flatnonzero((target == target) & (weights > 0))
    count, n = len(seen), program.n
    ones = Sparse.diagonal(np.ones(count))
    blocks = (0, 0, outputs.take(seen)), (0, n, ones), (0, n + count, ones.scaled(-1.0))
    rows = Sparse.assemble((count, n + 2 * count), *blocks)
    wider = program.extended(
        np.zeros(2 * count), np.full(2 * count, np.inf), rows, target[seen], target[seen]
    )
    cost = np.concatenate((np.zeros(n), weights[seen], weights[seen]))
    return wider.plus(Quadratic(Sparse((0, 0)), cost))
