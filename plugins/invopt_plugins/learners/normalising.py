"""Rules out c = 0, at which every decision is optimal, by keeping to costs of one size.

The size is `Σ |θ| / scale` over the costs. It is set so low that no bound or relation cuts off a
direction that the user allowed.
"""

from __future__ import annotations

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Mask, Sparse

ONE_SIZE = "The loss was minimised among costs of one size, which rules out c = 0."


@attrs.frozen(eq=False)
class OneSize:
    """The costs with `weights @ |θ| = 1`. `signs` holds each one's sign, or 0 where it is open."""

    region: invopt.Region
    weights: Floats
    signs: Floats

    @classmethod
    def of(cls, context: invopt.Context, scale: Floats) -> OneSize | None:
        """Return the normalisation, or None if the region has no zero costs to rule out."""
        region, costs = context.region, context.model.traits.costs
        if not invopt.allows_zero_cost(context) or not (region.lower < region.upper)[costs].any():
            return None
        relations = region.unknowns
        reach = np.abs(relations.matrix.dense * scale)[:, costs].max(axis=1)
        limits = np.abs((relations.row_lower, relations.row_upper))[:, reach > 0] / reach[reach > 0]
        limits = np.append(limits, np.abs((region.lower, region.upper))[:, costs] / scale[costs])
        weights = costs / scale / limits[limits > 0].min(initial=1.0)
        signs = np.where(region.lower >= 0, 1.0, np.where(region.upper <= 0, -1.0, 0.0))
        return cls(region, weights, signs)

    @property
    def open(self) -> Mask:
        """Marks the costs that may have either sign."""
        either: Mask = (self.weights > 0) & (self.signs == 0)
        return either

    @property
    def keeps_every_direction(self) -> bool:
        """False where a relation ties costs to other unknowns, which cannot shrink with them."""
        held, costs = self.region.unknowns.matrix.dense != 0, self.weights > 0
        return not (held[:, costs].any(axis=1) & held[:, ~costs].any(axis=1)).any()

    def around(self, theta: Floats) -> invopt.Region:
        """Return a convex part of these costs: the plane on which the open signs are θ's."""
        signs = np.where(self.open, np.sign(theta), self.signs)
        return self.region.cut((signs * self.weights)[None], 1.0, 1.0)

    def exactly(self, problem: invopt.SingleLevel, theta: Floats) -> invopt.SingleLevel:
        """Confine a program to all of these costs, guessing that the open signs are θ's.

        An open cost is the difference of two parts, of which one is zero.
        """
        program, weights, at = problem.program, self.weights, np.flatnonzero(self.open)
        count, p, n = len(at), len(theta), program.n
        rows, each = np.zeros((1 + count, p + 2 * count)), np.arange(count)
        rows[0] = np.append(self.signs * weights, np.ones(2 * count))
        rows[1 + each, at], rows[1:, p:] = weights[at], np.kron(np.eye(count), (-1.0, 1.0))
        blocks = (0, 0, Sparse.of(rows[:, :p])), (0, n, Sparse.of(rows[:, p:]))
        sides = np.append(1.0, np.zeros(count))
        matrix = Sparse.assemble((1 + count, n + 2 * count), *blocks)
        wider = program.extended(np.zeros(2 * count), np.ones(2 * count), matrix, sides, sides)
        pairs = np.vstack((n + np.arange(2 * count).reshape(-1, 2), wider.pairs))
        guess = None if problem.guess is None else np.append(theta[at] < 0, problem.guess)
        status = problem.status if self.keeps_every_direction else "approximate"
        return invopt.SingleLevel(attrs.evolve(wider, pairs=pairs), guess, status)
