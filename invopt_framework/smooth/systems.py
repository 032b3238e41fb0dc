"""The linearised KKT conditions of many rows, solved in units that make every line alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.budget import Budget
from invopt_framework.qp.batches import Batch, Stack, each_times
from invopt_framework.qp.newton_systems import NewtonSystems
from invopt_framework.smooth.points import Point, Units
from invopt_framework.smooth.problems import Local, Problems

if TYPE_CHECKING:
    from invopt_framework.smooth.program import SmoothProgram

REGULARISATION = 1e-9
_MOST_REGULARISATION, _ACCURACY = 1e-7, 1e-3
"""Factors without pivots lose accuracy where rows depend on each other, and then get more."""

_RIGID = 1e30
"""The stiffness of a fixed variable, in those units."""


def step_work(program: SmoothProgram, count: int) -> float:
    """Return the nominal microseconds in a step for some rows, apart from its linear systems."""
    return 500.0 + count * (0.005 * program.local.operations + 0.15 * (program.n + program.m))


class Systems:
    """`[[H + D, J'], [J, −R]]` for the steps in x and in −y, where D and R come from the slacks.

    After `factor`, `stiffness` holds each bound's part of D, and `stiff` marks the rows of g that
    act as equations.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._kept: dict[int, NewtonSystems] = {}
        self._more = 0.0

    def factor(
        self,
        problems: Problems,
        point: Point,
        local: Local,
        units: Units,
        proximal: Floats | float = 0.0,
        softness: Floats | float = 0.0,
    ) -> None:
        """Set the matrices at some points, with `proximal` added to D and `softness` to R."""
        program, count = problems.program, len(problems)
        if count not in self._kept:
            # Only the whole batch's ordering is worth keeping, since it recurs.
            self._kept = {most: self._kept[most] for most in sorted(self._kept)[-1:]}
            self._kept[count] = NewtonSystems(program.quadratic, count, REGULARISATION)
        self._systems, bounds = self._kept[count], len(program.bounded)
        self._budget.charge(self._systems.work + step_work(program, count))
        self.stiffness = (point.multipliers / point.gaps(problems))[:, :bounds]
        self.diagonal = each_times(abs(program.signed), self.stiffness) + proximal
        give = np.where(program.equal, 0.0, point.slacks / point.y) + softness

        amounts = np.maximum(np.abs(point.x), units.reach)
        amounts[problems.fixed] = units.sizes[problems.fixed]
        forces = units.forces + local.curvatures * units.reach + proximal * amounts
        columns = np.sqrt(amounts / forces)
        linking = local.linking * columns[:, program.matrix.columns]
        spans = Stack(program.matrix, linking**2).times((~problems.fixed).astype(float))
        spans = np.where(spans > 0, spans, units.rows**2 / units.objective)
        self.stiff: Mask = give < spans
        self.columns, rows = columns, 1 / np.sqrt(spans + give)
        self.scales = np.hstack((columns, rows))
        self.diagonal[problems.fixed] = _RIGID / columns[problems.fixed] ** 2

        linking *= rows[:, program.matrix.rows]
        curving = local.curving * columns[:, program.hessian.rows]
        curving *= columns[:, program.hessian.columns]
        diagonal = np.hstack((self.diagonal, give)) * self.scales**2
        total = linking.sum(axis=1) + curving.sum(axis=1) + diagonal.sum(axis=1)
        self._broken = broken = ~np.isfinite(total)
        linking[broken], curving[broken], diagonal[broken] = 0.0, 0.0, 1.0
        stacks = Stack(program.hessian, curving), Stack(program.matrix, linking)
        self._batch = Batch(*stacks, local.gradient, diagonal, diagonal)
        self._diagonal, self._factored = diagonal, False

    def solve(self, right: Floats) -> Floats:
        """Solve for right-hand sides of shape (rows, n + m, any). NaN marks a breakdown."""
        scales = self.scales[:, :, None]
        right = right * scales
        steps = self._solved(right)
        if not (self._systems.pivots or self._more or self._is_accurate(steps, right)):
            self._more, self._factored = _MOST_REGULARISATION, False
            steps = self._solved(right)
        steps[self._broken] = np.nan
        return steps * scales

    def _solved(self, right: Floats) -> Floats:
        try:
            if not self._factored:
                self._systems.factor(self._batch, self._diagonal + self._more)
                self._factored = True
        except (RuntimeError, ValueError):
            # A pivot of zero, in the factors that fix the ordering.
            return np.full(right.shape, np.nan)
        return self._systems.solve(right)

    def _is_accurate(self, steps: Floats, right: Floats) -> bool:
        """Say whether the sum of the answers meets its equations in every row that has any."""
        batch, step, wanted = self._batch, steps.sum(axis=2), right.sum(axis=2)
        x, v = np.hsplit(step, [batch.n])
        shifted = (self._diagonal + self._more + REGULARISATION) * step * self._systems.signs
        given = np.hstack((batch.hessian.times(x) + batch.matrix.T.times(v), batch.matrix.times(x)))
        # Stiff lines are left out of the comparison, since they would dominate it.
        weights = 1 / (1 + self._diagonal)
        errors, sizes = (
            np.abs(part * weights).max(axis=1) for part in (given + shifted - wanted, wanted)
        )
        return bool(((errors <= _ACCURACY * sizes) | self._broken | ~np.isfinite(sizes)).all())
