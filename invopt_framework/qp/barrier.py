"""The central path of every row's program, on which decisions are smooth in all the unknowns.

With each inequality written `g'x >= h`, the equalities `Ex = e`, and the record r, it solves

    (Q + δ)x + c + ε(x − r) = G'λ + E'y,    Gx − h + δλ = s,    λᵢsᵢ = μ,    Ex = e

by Newton's method, for all rows at once and from their last solutions. The units make a typical
decision and cost 1. The softness δ gives a row an answer even where it is infeasible or unbounded.
Equalities stay hard, since a soft balance lets flow leak through a network. The lean ε breaks ties
towards the record; a row with a recorded dual likewise gains ε(y − r) in its activity. Integrality
is relaxed. The last Newton matrix gives the Jacobians. See Nocedal and Wright, chapters 14 and 16.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.batches import Batch, each_times
from invopt_framework.qp.chunks import is_convex
from invopt_framework.qp.newton_systems import NewtonSystems
from invopt_framework.qp.parametric import ParametricProgram
from invopt_framework.qp.sensitivity import conditions_derivative
from invopt_framework.qp.solvable import cut_off

_SOFTNESS = 0.01
"""δ over μ."""

_TO_BOUNDARY = 0.99
_CENTRED = 1e-3
"""A row is solved once each product λs is within this share of μ."""

_WARM_STEPS, _MOST_STEPS = 12, 60
_REDUCTION = 0.1
"""Far from the path, a step aims at this share of the mean product."""


@attrs.frozen(eq=False)
class _Iterate:
    """For each row: the decision, the equalities' multipliers, and each side's s and λ."""

    x: Floats
    y: Floats
    slacks: Floats
    multipliers: Floats


class Barrier(Forward):
    """The points at `mu` on the rows' central paths. `lean` is ε."""

    def __init__(self, model: Model, data: Observations, solver: Solver) -> None:
        super().__init__(model, data, solver)
        self.program: ParametricProgram = model.program
        self.mu, self.lean = 0.1, 0.0
        program, at = self.program, self.program.sections
        size = program.n + program.m
        self.equal: Mask = program.equal & (np.arange(size) >= program.n)
        finite = np.isfinite((program.base[at.lower], program.base[at.upper])) & ~self.equal
        self.upper_side, self.place = finite.nonzero()
        self.sign, each = 1.0 - 2.0 * self.upper_side, np.arange(len(self.place))
        self.signed = Sparse((size, len(each)), self.place, each, self.sign).operator
        self.summed = abs(self.signed)
        observed = model.observed
        records = np.hstack((observed.variables(data.values), observed.multipliers(data.values)))
        self.recorded, self.records = ~np.isnan(records), np.nan_to_num(records)
        self.systems = NewtonSystems(program, len(data))
        self._start: _Iterate | None = None
        self._last: tuple[Decisions, _Iterate, Floats] | None = None

    @property
    def overhead(self) -> float:
        """Mostly that of the Jacobians, since each Newton step is charged by itself."""
        program, (rows, columns), p = self.program, self.data.values.shape, len(self.model.unknowns)
        numbers = rows * len(program.base)
        return float(800 + numbers * 0.006 * min(p, columns) + rows * columns * p * p * 3e-5)

    def solve(self, theta: Floats) -> Decisions:
        program, count = self.program, len(self.data)
        numbers = program.numbers(self.data.features, theta)
        batch, found = (
            Batch.of(program, numbers),
            Decisions.blank(theta, count, program.n, program.m),
        )
        if not (convex := is_convex(program, numbers)).all():
            found.outcome[~convex] = OUTCOMES.index("not convex")
            return found
        bounds = np.stack((batch.lower, batch.upper))[self.upper_side, :, self.place].T
        point = self._start or self._cold(batch, bounds)
        with np.errstate(all="ignore"):
            for step in range(_MOST_STEPS):
                point, stiffness, solved = self._step(batch, bounds, point)
                self.solver.budget.charge(self.systems.work)
                if solved.all():
                    break
                if step == _WARM_STEPS and self._start is not None:
                    point = _merged(solved, point, self._cold(batch, bounds))
            sound = np.isfinite(point.x.sum(axis=1) + point.multipliers.sum(axis=1))
            found.x[sound], found.duals[sound] = point.x[sound], self._duals(point)[sound]
        found.outcome[~sound] = OUTCOMES.index("failed")
        self._last = found, point, stiffness
        return found

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        """Also make these decisions the start of later solves, which try steps from them."""
        if self._last is None or self._last[0] is not decisions:
            decisions = self.solve(decisions.theta)
        rows, n = slice(0, len(self.data)), self.program.n
        if self._last is None or not decisions.solved.all():
            yield rows, np.zeros((*self.data.values.shape, len(decisions.theta)))
            return
        _, self._start, stiffness = self._last
        shares = np.zeros((2, *decisions.duals.shape))
        shares[self.upper_side, :, self.place] = stiffness.T
        shares[:, :, n:] /= shares[:, :, n:].sum(axis=0) + 1e-300
        shares[0][:, self.equal] = 1.0
        free = np.ones(decisions.x.shape)
        right = conditions_derivative(self.program, self.data.features, decisions, free, *shares)
        observed = self.model.observed
        if len(observed.columns) >= len(decisions.theta):
            steps = self.systems.solve(right)
            yield rows, observed.change(steps[:, :n], -steps[:, n:])
        else:
            # The matrix is symmetric, so one solve for each column serves all the unknowns.
            columns = np.vstack((observed.primal.dense.T, -observed.dual.dense.T))
            adjoints = self.systems.solve(np.tile(columns, (len(right), 1, 1)))
            yield rows, adjoints.transpose(0, 2, 1) @ right

    def cut_off(self, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
        return cut_off(self, decisions, region, sizes)

    def _cold(self, batch: Batch, bounds: Floats) -> _Iterate:
        n = batch.n
        x = np.clip(self.records[:, :n], batch.lower[:, :n], batch.upper[:, :n])
        slacks = np.abs(batch.activity(x)[:, self.place] - bounds) + 1.0
        return _Iterate(x, np.zeros(batch.lower.shape), slacks, 1 / slacks)

    def _duals(self, point: _Iterate) -> Floats:
        return each_times(self.signed, point.multipliers) + point.y

    def _step(self, batch: Batch, bounds: Floats, at: _Iterate) -> tuple[_Iterate, Floats, Mask]:
        """Take a Newton step. Also return each side's stiffness, and which rows are now solved."""
        n, softness, pull = batch.n, _SOFTNESS * self.mu, self.lean * self.recorded
        x, slacks, multipliers = at.x, at.slacks, at.multipliers
        products = slacks * multipliers
        mean = products.sum(axis=1, keepdims=True) / max(products.shape[1], 1)
        target = np.maximum(_REDUCTION * mean, self.mu)
        activity, duals = batch.activity(x), self._duals(at)
        away = pull * (np.hstack((x, duals[:, n:])) - self.records)
        activity[:, n:] += away[:, n:]
        gradient = batch.hessian.times(x) + batch.cost + softness * x + away[:, :n]
        gradient -= duals[:, :n] + batch.matrix.T.times(duals[:, n:])
        unmet = self.sign * (activity[:, self.place] - bounds) + softness * multipliers - slacks

        # Eliminating s and λ leaves a symmetric system in x and the rows' multipliers.
        give = slacks + softness * multipliers
        stiffness, excess = multipliers / give, (products - target + multipliers * unmet) / give
        diagonal, right = each_times(self.summed, stiffness), -each_times(self.signed, excess)
        diagonal[:, :n] += softness
        right[:, :n] -= gradient
        diagonal[:, n:] = 1 / (diagonal[:, n:] + 1e-20)
        right[:, n:] *= diagonal[:, n:]
        diagonal[:, self.equal] = 0.0
        right[:, self.equal] = (batch.lower - activity)[:, self.equal]
        self.systems.factor(batch, diagonal + pull)
        step = self.systems.solve(right[:, :, None])[:, :, 0]

        moved = batch.activity(step[:, :n])
        moved[:, n:] -= (pull * step)[:, n:]
        moved = self.sign * moved[:, self.place]
        multiplier_step = -excess - stiffness * moved
        slack_step = unmet + moved + softness * multiplier_step
        shrink = np.minimum(slack_step / slacks, multiplier_step / multipliers)
        share = _TO_BOUNDARY / -shrink.min(axis=1, keepdims=True, initial=-_TO_BOUNDARY)
        error = np.abs(slack_step * multiplier_step).max(axis=1, initial=0.0)
        solved = (share[:, 0] == 1) & (target[:, 0] == self.mu) & (error < _CENTRED * self.mu)
        point = _Iterate(
            x + share * step[:, :n],
            at.y - share * step * self.equal,
            slacks + share * slack_step,
            multipliers + share * multiplier_step,
        )
        return point, stiffness, solved


def _merged(rows: Mask, these: _Iterate, others: _Iterate) -> _Iterate:
    pairs = zip(attrs.astuple(these), attrs.astuple(others), strict=True)
    return _Iterate(*(np.where(rows[:, None], one, other) for one, other in pairs))
