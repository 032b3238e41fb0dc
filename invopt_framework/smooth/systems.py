"""The linearised KKT conditions of many rows, solved in units that make every line alike."""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.qp.batches import Batch, Stack, each_times
from invopt_framework.qp.newton_systems import NewtonSystems
from invopt_framework.smooth.points import Point, Units
from invopt_framework.smooth.problems import Local, Problems

REGULARISATION = 1e-9
"""Near the square root of the rounding error, below which factors without pivots break down."""

_RIGID = 1e30
"""The stiffness of a fixed variable, in those units."""


class Systems:
    """`[[H + D, J'], [J, −R]]` for the steps in x and in −y, where D and R come from the slacks.

    After `factor`, `stiffness` holds each bound's part of D, and `stiff` marks the rows of g that
    act as equations.
    """

    def __init__(self) -> None:
        self._kept: dict[int, NewtonSystems] = {}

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
        self.stiffness = (point.multipliers / point.gaps(problems))[:, :bounds]
        self.diagonal = each_times(abs(program.signed), self.stiffness) + proximal
        give = np.where(program.equal, 0.0, point.slacks / point.y) + softness

        amounts = np.maximum(np.abs(point.x), units.reach)
        amounts[problems.fixed] = units.sizes[problems.fixed]
        columns = np.sqrt(amounts / (units.forces + proximal * amounts))
        linking = local.linking * columns[:, program.matrix.columns]
        spans = Stack(program.matrix, linking**2).times(~problems.fixed * 1.0)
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
        try:
            self._systems.factor(Batch(*stacks, local.gradient, diagonal, diagonal), diagonal)
        except (RuntimeError, ValueError):
            # A pivot of zero, which only a problem that is not convex can have.
            self._broken[:] = True
            del self._kept[count]

    def solve(self, right: Floats) -> Floats:
        """Solve for right-hand sides of shape (rows, n + m, any). NaN marks a breakdown."""
        if self._broken.all():
            return np.full(right.shape, np.nan)
        scales = self.scales[:, :, None]
        steps = self._systems.solve(right * scales) * scales
        steps[self._broken] = np.nan
        return steps
