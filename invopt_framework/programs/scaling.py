"""Equilibration: units in which a program's numbers are near 1, since tolerances are absolute.

With a unit d[j] for each variable, r[i] for each row and w for the objective, the numbers are

    A[i, j] d[j] / r[i],    Q[j, j] d[j]² / w,    c[j] d[j] / w,    a bound over its own unit.

Their logarithms are linear in those of the units, so bringing them near zero is a regression, as
in Curtis and Reid (1972). Its answer does not depend on the units that the user wrote. Huber's
loss keeps a penalty cost or a negligible entry from dragging the rest along. A bound is often
generous, so it counts fully only against a unit that it rules out.
"""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Sparse, cached, largest, sum_at
from invopt_framework.programs.program import Program, Quadratic, Solution

HARMLESS = 2.0**12
"""Numbers within this factor of 1 stay well clear of the solvers' tolerances."""

_NEAR_ONE = 3
"""Units within this many bits of 1 are not worth applying."""

_HUBER = 4.0
"""Beyond this many bits from 1, a number pulls no harder."""

_COST_WEIGHT = 0.5
"""A cost gives way to the matrix, since one that is far out is a penalty or is negligible.

A slight curvature does too, with the square of this weight, since it goes with a unit's square.
"""

_GENEROUS_WEIGHT = 0.01
"""The weight that all the bounds of one kind share, on the side where they may be generous."""

_DEMAND_WEIGHT = 0.04
"""The same for rows that exclude zero, which are seldom far below what they limit."""

_DIGITS = 38
"""A term of the objective that is this many bits below the largest is rounding, and is ignored."""

_ROUNDING, _INFINITE = 1e-12, 1e20
_ROUNDS = 10
_DENSE_SIZE = 200


@attrs.frozen(eq=False, slots=False)
class Scaling:
    """The `units` of a `program`'s variables and then its rows, and the unit of its `objective`.

    All are powers of two, so scaling rounds nothing. An integer variable's unit is 1.
    """

    program: Program
    units: Floats
    objective: float

    @classmethod
    def of(cls, program: Program, within: float = HARMLESS) -> Scaling | None:
        """Return the scaling that a program needs, or None if it is `within` a factor of that."""
        if _is_moderate(program, within):
            return None
        bits = np.round(_Logarithms.of(program).fitted()).clip(-300, 300)
        if np.abs(bits).max() <= _NEAR_ONE:
            return None
        return cls(program, 2.0 ** bits[:-1], 2.0 ** bits.item(-1))

    @cached
    def columns(self) -> Floats:
        """The units of the variables."""
        return self.units[: self.program.n]

    @cached
    def per_cost(self) -> Floats:
        """The factor by which each cost is scaled."""
        return self.columns / self.objective

    @cached
    def matrix(self) -> Sparse:
        """The scaled matrix."""
        return self.program.matrix.scaled(1 / self.units[self.program.n :], self.columns)

    @cached
    def hessian(self) -> Sparse:
        """The scaled Hessian."""
        return self.program.hessian.scaled(self.per_cost, self.columns)

    def apply(self, program: Program) -> Program:
        """Return a program with the same matrices in these units."""
        gap, by = program.gap, self.per_cost
        if gap is not None:
            hessian = gap.hessian.scaled(by, self.columns)
            gap = Quadratic(hessian, gap.cost * by, gap.constant / self.objective)
        bounds = program.lower / self.units, program.upper / self.units
        convex = (program.cost * by, self.matrix, *bounds, self.hessian)
        return Program(
            *convex, program.constant / self.objective, program.integer, program.pairs, gap
        )

    def undo(self, solution: Solution) -> Solution:
        """Map a solution of the scaled program back."""
        x = None if solution.x is None else solution.x * self.columns
        duals = None if solution.duals is None else solution.duals * self.objective / self.units
        return attrs.evolve(solution, x=x, duals=duals, bound=solution.bound * self.objective)


def has_drifted(old: Program, new: Program) -> bool:
    """Say whether the costs or bounds that changed are now of another order of magnitude."""
    for before, after in (old.cost, new.cost), (old.lower, new.lower), (old.upper, new.upper):
        if before is not after and len(moved := (before != after).nonzero()[0]):
            was, now = largest(np.abs(before[moved])), largest(np.abs(after[moved]))
            if now and not was / HARMLESS < now < was * HARMLESS:
                return True
    return False


def _is_moderate(program: Program, within: float) -> bool:
    """Say whether the numbers that set each row's and variable's size are all near 1."""
    matrix, curvature, cost = program.matrix, program.hessian.main_diagonal, np.abs(program.cost)
    slopes = (curvature, np.maximum(cost, curvature), (largest(cost),))
    sides = (program.lower, program.upper)
    sizes = np.concatenate((matrix.row_sizes(), matrix.T.row_sizes(), *slopes, *sides))
    # Zero and infinity have the exponent 0, like a number near 1.
    bits = np.abs(np.frexp(sizes)[1])
    return bool(2.0 ** min(bits.item(bits.argmax()), 1023) <= within)


@attrs.frozen(eq=False)
class _Logarithms:
    """Each scaled number's logarithm, as `given + power * u[times] - u[over]`.

    `u` holds the logarithms of the stacked units, of the objective's, and a zero. A number that
    is too large has the weight `above`, and one that is too small the weight `below`.
    """

    size: int
    given: Floats
    power: Floats
    times: Indices
    over: Indices
    above: Floats
    below: Floats

    @classmethod
    def of(cls, program: Program) -> _Logarithms:
        n, matrix, size = program.n, program.matrix, program.n + program.m + 1
        objective, column = size - 1, np.arange(n)
        column[program.integer] = size
        # An integer's coefficient may be a big M, which must not shrink the rest of its row.
        big_m = np.where(column[matrix.columns] == size, _COST_WEIGHT, 1.0)
        groups: list[tuple[Any, ...]] = [
            (matrix.values, 1, column[matrix.columns], n + matrix.rows, big_m, 1),
            (program.hessian.main_diagonal, 2, column, objective, 1, _COST_WEIGHT**2),
            (program.cost, 1, column, objective, _COST_WEIGHT, _COST_WEIGHT),
        ]
        ends = np.abs((program.lower, program.upper))
        ends[ends >= _INFINITE] = 0.0
        ends[ends < _ROUNDING * min(ends.max(), 1.0)] = 0.0
        ends[:, program.integer] = 0.0
        nearest, places = np.where(ends.all(axis=0), *np.sort(ends, axis=0)), np.arange(size - 1)
        away = (program.lower == nearest) | (program.upper == -nearest)
        furthest = np.where(np.isinf(program.upper - program.lower), nearest, ends.max(axis=0))
        for sides, kept, weight, floor in (
            (furthest, ~away | (furthest > nearest), _GENEROUS_WEIGHT, False),
            (nearest, away & (places < n), _GENEROUS_WEIGHT, True),
            (nearest, away & (places >= n), _DEMAND_WEIGHT, True),
        ):
            share = weight / max(int(np.count_nonzero(sides * kept)), 1)
            groups.append((sides * kept, 1, size, places, *((1, share) if floor else (share, 1))))
        table = np.empty((6, sum(len(group[0]) for group in groups)))
        end = 0
        for group in groups:
            start, end = end, end + len(group[0])
            for field, values in zip(table, group, strict=True):
                field[start:end] = values
        numbers, power, times, over, above, below = table[:, table[0] != 0]
        indices = times.astype(np.intp), over.astype(np.intp)
        return cls(size, np.log2(np.abs(numbers)), power, *indices, above, below)

    def fitted(self) -> Floats:
        """Return the logarithms of the units, by iteratively reweighted least squares."""
        u = self._least_squares(np.minimum(self.above, self.below), np.zeros(self.size + 1))
        priced = self.over == self.size - 1
        for _ in range(_ROUNDS):
            residuals = self.given + self.power * u[self.times] - u[self.over]
            huber = _HUBER / np.maximum(np.abs(residuals), _HUBER)
            weights = np.where(residuals > 0, self.above, self.below)
            weights = np.where(weights > _DEMAND_WEIGHT, weights * huber, weights)
            weights[priced & (residuals < residuals[priced].max(initial=-np.inf) - _DIGITS)] = 0.0
            last, u = u, self._least_squares(weights, u)
            if largest(np.abs(u - last)) < 1:
                break
        return u[:-1]

    def _least_squares(self, weights: Floats, start: Floats) -> Floats:
        times, over, size, pull = self.times, self.over, self.size + 1, weights * self.power
        # The slight ridge leaves at 1 a unit that no number speaks of.
        diagonal = sum_at(times, pull * self.power, size) + sum_at(over, weights, size) + 1e-9
        right = sum_at(over, weights * self.given, size) - sum_at(times, pull * self.given, size)
        couplings, u = Sparse((size, size), times, over, -pull), np.zeros(size)
        if size <= _DENSE_SIZE:
            normal = couplings.dense + couplings.dense.T + np.diag(diagonal)
            u[:-1] = np.linalg.solve(normal[:-1, :-1], right[:-1])
            return u
        import scipy.sparse.linalg

        system = (couplings.csr + couplings.csr.T + Sparse.diagonal(diagonal).csr)[:-1, :-1]
        jacobi = Sparse.diagonal(1 / diagonal[:-1]).csr
        u[:-1] = scipy.sparse.linalg.cg(
            system, right[:-1], start[:-1], rtol=1e-9, maxiter=100, M=jacobi
        )[0]
        return u
