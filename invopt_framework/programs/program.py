"""A numeric program, and a solver's answer to it."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from invopt_framework.base.arrays import NO_INDICES, Floats, Indices, Sparse

Feature: TypeAlias = Literal["quadratic", "integer", "pairs"]
Status: TypeAlias = Literal["optimal", "infeasible", "unbounded", "time-limit", "failed"]

ActiveSets: TypeAlias = NDArray[np.int8]
"""In stacked order: 1 where a lower bound holds, -1 where an upper bound does, and 0 elsewhere."""

NO_PAIRS: Indices = np.zeros((0, 2), np.intp)


@attrs.frozen(eq=False, slots=False)
class Quadratic:
    """The function `z' hessian z / 2 + cost' z + constant`."""

    hessian: Sparse
    cost: Floats
    constant: float = 0.0

    def __call__(self, z: Floats) -> float:
        return _value(self, z)


@attrs.frozen(eq=False, slots=False)
class Program:
    """Minimise `x' hessian x / 2 + cost' x + constant` with `lower <= (x, matrix x) <= upper`.

    The bounds are stacked: first the `n` variables, then the `m` rows. `hessian` holds both
    triangles and is convex. `integer` lists variables. Each row of `pairs` holds two places in
    the stacked order, of which at least one must sit at its lower bound.

    `gap`, where known, is zero at every feasible point and never negative once pairs and
    integrality are relaxed. A search may add a multiple of it to tighten its bounds; a backend
    can ignore it.
    """

    cost: Floats
    matrix: Sparse
    lower: Floats
    upper: Floats
    hessian: Sparse = attrs.field(
        default=attrs.Factory(lambda self: Sparse((len(self.cost),) * 2), takes_self=True)
    )
    constant: float = 0.0
    integer: Indices = NO_INDICES
    pairs: Indices = NO_PAIRS
    gap: Quadratic | None = None

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.cost)

    @property
    def m(self) -> int:
        """The number of rows."""
        return self.matrix.shape[0]

    @property
    def size(self) -> int:
        """The number of variables, rows and entries of the matrices, by which work is counted."""
        return len(self.lower) + len(self.matrix.rows) + len(self.hessian.rows)

    @property
    def features(self) -> frozenset[Feature]:
        """What the program holds beyond an LP."""
        return _FEATURES[len(self.hessian.rows) > 0, len(self.integer) > 0, len(self.pairs) > 0]

    def objective(self, x: Floats) -> float:
        """Return the objective at a point, with its constant."""
        return _value(self, x)

    def activity(self, x: Floats) -> Floats:
        """Return the stacked values that the bounds apply to: x, then the rows."""
        return np.concatenate((x, self.matrix.operator.dot(x)))

    def within(self, lower: Floats, upper: Floats) -> Program:
        """Return the program with other bounds, and with pairs and integrality relaxed."""
        return Program(self.cost, self.matrix, lower, upper, self.hessian, self.constant)

    def extended(
        self,
        lower: Floats,
        upper: Floats,
        rows: Sparse | None = None,
        row_lower: Floats | float = -math.inf,
        row_upper: Floats | float = math.inf,
    ) -> Program:
        """Append variables with these bounds and no cost, and rows over all the variables."""
        n, more = self.n, len(lower)
        size, count = n + more, 0 if rows is None else rows.shape[0]
        blocks = [(0, 0, self.matrix)] + ([] if rows is None else [(self.m, 0, rows)])

        def stacked(old: Floats, columns: Floats, sides: Floats | float) -> Floats:
            return np.concatenate((old[:n], columns, old[n:], np.broadcast_to(sides, count)))

        def widened(part: Quadratic | Program) -> Quadratic:
            hessian = attrs.evolve(part.hessian, shape=(size, size))
            return Quadratic(hessian, np.concatenate((part.cost, np.zeros(more))), part.constant)

        objective = widened(self)
        return Program(
            objective.cost,
            Sparse.assemble((self.m + count, size), *blocks),
            stacked(self.lower, lower, row_lower),
            stacked(self.upper, upper, row_upper),
            objective.hessian,
            self.constant,
            self.integer,
            self.pairs + more * (self.pairs >= n),
            None if self.gap is None else widened(self.gap),
        )

    def rays(self) -> Program:
        """Return the LP for the steepest direction that meets no bound and no curvature."""
        n, curved = self.n, self.hessian.take(np.unique(self.hessian.rows))
        lower = np.where(self.lower > -math.inf, 0.0, -math.inf)
        upper = np.where(self.upper < math.inf, 0.0, math.inf)
        lower[:n], upper[:n] = lower[:n].clip(-1), upper[:n].clip(None, 1)
        cone = Program(self.cost / (np.abs(self.cost).max() or 1.0), self.matrix, lower, upper)
        flat = curved.scaled(1 / curved.row_sizes())
        return cone.extended(np.zeros(0), np.zeros(0), flat, 0.0, 0.0)

    def plus(self, term: Quadratic, weight: float = 1.0) -> Program:
        """Return the program with its objective times `weight`, plus a term.

        The term may cover only the first variables.
        """
        cost = self.cost * weight
        cost[: len(term.cost)] += term.cost
        hessian = term.hessian
        if len(self.hessian.rows) or hessian.shape != self.hessian.shape:
            mine = self.hessian if weight == 1 else self.hessian.scaled(weight)
            hessian = Sparse.assemble(mine.shape, (0, 0, mine), (0, 0, hessian))
        constant = self.constant * weight + term.constant
        rest = (self.integer, self.pairs, self.gap)
        return Program(cost, self.matrix, self.lower, self.upper, hessian, constant, *rest)


@attrs.frozen(eq=False, slots=False)
class Solution:
    """Why a solver stopped and, apart from that, what it found.

    `x` is None unless there is a feasible point. `duals`, for a program with no integers or
    pairs, is stacked like the bounds: each is the rate at which the minimum rises with the
    bound that holds, so that `hessian x + cost = duals[:n] + matrix' duals[n:]`. `bound` is a
    proven lower bound on the minimum, constant included. `basis` is whatever lets the same
    backend start from this solution later.
    """

    status: Status
    x: Floats | None = None
    duals: Floats | None = None
    bound: float = -math.inf
    message: str = ""
    basis: object = None


def _value(function: Quadratic | Program, z: Floats) -> float:
    curved = z.dot(function.hessian.operator.dot(z)) if len(function.hessian.rows) else 0.0
    return float(0.5 * curved + z.dot(function.cost) + function.constant)


def _features(quadratic: bool, integer: bool, pairs: bool) -> frozenset[Feature]:
    held: dict[Feature, bool] = {"quadratic": quadratic, "integer": integer, "pairs": pairs}
    return frozenset(name for name, present in held.items() if present)


_FEATURES = {
    (q, i, p): _features(q, i, p)
    for q in (False, True)
    for i in (False, True)
    for p in (False, True)
}
