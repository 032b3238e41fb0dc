"""Solves a smooth problem for every row of a table, starting from what the last pass found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.programs.solver import Solver
from invopt_framework.smooth import failures, sensitivity, starts
from invopt_framework.smooth.convexity import faults
from invopt_framework.smooth.interior import COLD_STEPS, interior_point
from invopt_framework.smooth.path import SmoothPath
from invopt_framework.smooth.points import Point, Units, binding, on_bounds
from invopt_framework.smooth.problems import Problems
from invopt_framework.smooth.rows import Pass, Rows
from invopt_framework.smooth.sequential import sequential_qp, single_step

if TYPE_CHECKING:
    from invopt_framework.smooth.program import SmoothProgram

_SAMPLED_ROWS = 64

_APPROACH = 1e-3
"""The error down to which the interior-point method leads a row, before a named backend does."""


class SmoothForward(Rows):
    """The problems of some rows. With `quadratic`, each is an LP, a QP or a MILP."""

    def __init__(
        self,
        program: SmoothProgram,
        model: Model,
        data: Observations,
        solver: Solver,
        quadratic: bool,
    ) -> None:
        super().__init__(program, model, data, solver)
        self.quadratic = quadratic
        self._active = np.zeros((len(data), program.n + program.m), np.int8)

    def solve(self, theta: Floats) -> Decisions:
        if self._last is not None and self._last[0].theta.tobytes() == theta.tobytes():
            return self._last[0]
        return super().solve(theta)

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> Pass:
        if self.quadratic:
            done, x = self._in_one_step(problems, rows, found)
        else:
            done = self._descended(problems, rows, None)
        point, solved = done.point, done.solved
        local = problems.local(point.x, point.y)
        units = Units.at(problems, point, local)
        if not self.quadratic:
            x = on_bounds(problems, point, local, units)
        factor, positive = self._record(done, x, point.y * binding(point, local, units), found)
        bent = (faults(problems, point.x, units.sizes).formula >= 0) & problems.possible
        found.outcome[bent] = OUTCOMES.index("not convex")
        doubtful = ~solved | failures.drifting(problems, point, local, units).any(axis=1)
        for row in np.flatnonzero(doubtful & found.solved)[:, None]:
            outcome = failures.diagnosed(problems[row], point[row], self.solver, False)[0]
            if not solved[row] or outcome == "unbounded":
                found.outcome[row] = OUTCOMES.index(outcome)
        lost = (positive < 0) | (~np.isfinite(factor) & self.model.observed.has_duals)
        found.outcome[lost & found.solved] = OUTCOMES.index("undefined")
        solved &= found.solved
        found.duals[:, : self.program.stated] = np.nan_to_num(
            units.reduced * (x != point.x) * factor[:, None], posinf=0.0, neginf=0.0
        )[:, : self.program.stated]
        return done

    def _in_one_step(
        self, problems: Problems, rows: slice, found: Decisions
    ) -> tuple[Pass, Floats]:
        """Hand the rows that are convex to the backend. Also return their exact decisions."""
        point, integer = starts.cold(problems), self.program.quadratic.integer
        x, solved = point.x.copy(), np.zeros(len(problems), bool)
        usable = problems.possible & problems.local(point.x, point.y).finite
        usable &= faults(problems, point.x, point.guess).formula < 0
        if usable.any():
            active = self._active[rows]
            last = active[usable] if rows.start in self._starts else None
            ends, step = single_step(problems[usable], point[usable], self.solver, last)
            solved[usable], found.outcome[usable] = step.solved, step.outcome
            active[usable], x[usable], point[solved] = step.active, step.x, ends[step.solved]
        if len(integer) and len(integer) < self.program.n and solved.any():
            # A search gives no duals, so the slopes come from the rest with the integers held.
            lower, upper = problems.lower.copy(), problems.upper.copy()
            lower[:, integer] = upper[:, integer] = x[:, integer]
            held = attrs.evolve(problems, lower=lower, upper=upper)
            return Pass(held, self._relaxed(held, point, solved), solved), x
        return Pass(problems, point, solved), x

    def _relaxed(self, problems: Problems, point: Point, rows: Mask) -> Point:
        part = problems[rows]
        point[rows] = interior_point(part, starts.cold(part), self.systems, COLD_STEPS)[0]
        return point

    def _led(self, problems: Problems, point: Point, rows: Indices, cold: bool) -> Point:
        """A backend that the user names takes the last steps, as QPs."""
        if self.solver.automatic:
            return point
        if cold:
            point = interior_point(problems, point, self.systems, COLD_STEPS, None, _APPROACH)[0]
        point, self._active[rows] = sequential_qp(problems, point, self.solver, self._active[rows])
        return point

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        if len(self.program.quadratic.integer) < self.program.n:
            return super().jacobians(decisions)
        shape = (*self.data.values.shape, len(decisions.theta))
        return iter([(slice(0, shape[0]), np.broadcast_to(0.0, shape))])

    def central_path(self, theta: Floats, sizes: Floats) -> SmoothPath:
        return SmoothPath(self)

    def natural_sizes(self, theta: Floats) -> Floats:
        features = self.data.sample(_SAMPLED_ROWS).features
        with np.errstate(all="ignore"):
            problems = Problems.of(self.program, features, np.zeros(len(theta)))
            effects = sensitivity.effects(problems, starts.cold(problems))
        return 1 / np.where(effects > 0, effects, np.nan)

    def cause(self, decisions: Decisions, row: int) -> str:
        rows, done = next(pair for pair in self.passes(decisions) if row < pair[0].stop)
        one = np.array([row - rows.start])
        problems, point = done.problems[one], done.point[one]
        with np.errstate(all="ignore"):
            return failures.cause(problems, point, decisions.why(row), self.solver)
