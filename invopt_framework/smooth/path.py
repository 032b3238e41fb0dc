"""The central path of every row's smooth problem, on which decisions are smooth in the unknowns.

As in `qp/barrier.py`, inequalities are a little soft, so that an infeasible row has a point too,
and a lean draws the decision towards its record. μ is a share of a typical term of the objective.
An exponent changes that term by orders, so μ follows it; otherwise a fit could shrink the objective
until the lean alone decided.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.smooth import starts
from invopt_framework.smooth.convexity import faults
from invopt_framework.smooth.interior import Smoothing
from invopt_framework.smooth.points import Point, Units
from invopt_framework.smooth.problems import Problems
from invopt_framework.smooth.rows import Pass, Rows

_SOFTNESS = 0.01
"""δ over μ, as on the central path of a QP."""

_EQUATIONS = 1e-4
"""Their share of δ: too little for flow to leak, but room for a variable that they hold at zero."""

_STEP = 1e-6
"""Of an exponent, for the difference that gives the slope of the objective's size."""


@attrs.frozen(eq=False)
class _Reference:
    """The true `problems` at some θ, a `point` of each, and the sizes of things there."""

    problems: Problems
    point: Point
    units: Units

    @classmethod
    def of(cls, done: Pass, records: Floats) -> _Reference:
        problems, point = done.problems, done.point.copy()
        if not done.solved.all():
            point[~done.solved] = starts.cold(problems[~done.solved])
        local = problems.local(point.x, point.y)
        units = Units.at(problems, point, local)
        sizes = np.maximum(units.sizes, np.abs(records))
        rows = local.magnitudes.times(sizes) + np.abs(local.values)
        term = np.maximum(units.objective, np.median(units.forces * sizes, axis=1, keepdims=True))
        parts = {"sizes": sizes, "rows": rows, "objective": term / problems.program.n}
        usable = {key: np.where(np.isfinite(v) & (v > 0), v, 1.0) for key, v in parts.items()}
        return cls(problems, point, attrs.evolve(units, **usable))

    def steepness(self, theta: Floats) -> Floats:
        """Return the logarithm of the objective's size at the points, with the exponents of θ."""
        program, (features, measured) = (
            self.problems.program,
            np.hsplit(self.problems.inputs, [-len(theta)]),
        )
        problems = Problems.of(program, features, np.where(program.exponents, theta, measured[0]))
        y = self.point.y * (program.defined >= 0)
        local = problems.local(self.point.x, y)
        parts = local.gradient, local.magnitudes.T.times(y), local.curvatures * self.units.reach
        stakes = (np.array(parts) * self.units.sizes)[:, :, : program.stated]
        steepness: Floats = np.log(np.linalg.norm(stakes, axis=(0, 2)))
        return steepness

    def term(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return a typical term of the objective at θ, and the slopes of its logarithm."""
        program, growth = self.problems.program, np.zeros((len(self.problems), len(theta)))
        if not program.exponents.any():
            return self.units.objective, growth
        here = self.steepness(theta)
        change = here - self.steepness(self.problems.inputs[0, -len(theta) :])
        for j in np.flatnonzero(program.exponents):
            step = _STEP * (abs(theta[j]) or 1.0)
            growth[:, j] = (
                self.steepness(theta + step * (np.arange(len(theta)) == j)) - here
            ) / step
        known = np.isfinite(change + growth.sum(axis=1))[:, None]
        factor = np.where(known, np.exp(change[:, None]), 1.0)
        return self.units.objective * factor, np.where(known, growth, 0.0)


class SmoothPath(Rows):
    """The points at `mu` on the rows' central paths. Their units are measured anew at each μ."""

    def __init__(self, true: Rows) -> None:
        super().__init__(true.program, true.model, true.data, true.solver)
        self.mu, self.lean, self.true = 0.1, 0.0, true
        records = np.full((len(self.data), self.program.n), np.nan)
        records[:, : self.program.stated] = self.model.observed.variables(self.data.values)
        self.recorded, self.records = ~np.isnan(records), np.nan_to_num(records)
        self._measured_at, self._references = np.nan, dict[int, _Reference]()

    def solve(self, theta: Floats) -> Decisions:
        if self._measured_at != self.mu:
            self._measured_at = self.mu
            with np.errstate(all="ignore"):
                for rows, done in self.true.passes(self.true.solve(theta)):
                    self._references[rows.start] = _Reference.of(done, self.records[rows])
        return super().solve(theta)

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> Pass:
        program, reference = self.program, self._references[rows.start]
        units, (term, growth) = reference.units, reference.term(found.theta)
        stated = np.array([side.owner >= 0 for side in program.sides], bool) & (program.defined < 0)
        delta, lean = _SOFTNESS * self.mu, self.lean * self.recorded[rows]
        smoothing = Smoothing(
            self.mu * term,
            delta * stated * np.where(program.equal, _EQUATIONS, 1.0) * units.rows**2 / term,
            (delta * (np.arange(program.n) < program.stated) + lean) * term / units.sizes**2,
            self.records[rows] * lean / (delta + lean),
            growth,
        )
        done = self._descended(problems, rows, smoothing)
        self._record(done, done.point.x, done.point.y, found)
        found.outcome[~done.solved] = OUTCOMES.index("failed")
        bent = faults(problems, done.point.x, units.sizes, around=False).formula >= 0
        found.outcome[bent], done.solved[bent] = OUTCOMES.index("not convex"), False
        return done
