"""A primal-dual interior-point method for all the rows at once.

Newton's method is applied to the KKT conditions with each product of a slack and its multiplier
set to a target, which falls to zero, or to μ on the central path:

    ∇f(x) = J(x)'y + z,    g(x) + δy = s,    sᵢyᵢ = target,    (x − bound)ⱼzⱼ = target

Unlike those of `qp/barrier.py`, the bounds are never broken, since they guard the formulas'
domains, and a step is shortened until the formulas curve about as its model says. That test needs
only gradients, so it survives a constant that swamps the objective. See Nocedal and Wright,
Numerical Optimization, chapter 19.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.qp.batches import each_times
from invopt_framework.smooth.points import (
    ACCEPTABLE,
    LEAST_STAKE,
    TOLERANCE,
    Point,
    Units,
    errors,
    violations,
)
from invopt_framework.smooth.problems import ByRow, Local, Problems
from invopt_framework.smooth.systems import REGULARISATION, Systems

WARM_STEPS, COLD_STEPS = 25, 300
"""Newton's method gains only a constant amount in an exponent at each step, so some need many."""

_TO_BOUNDARY, _NEAREST = 0.99, 1e-4
"""A step covers this share of the way to a bound, and near a solution all but this share."""

_REDUCTION = 0.1
"""Far from a solution, a step aims at this share of the mean product."""

_SOFTNESS = 0.01
"""An equation's δ over the target. It keeps the multipliers from drifting off where rows depend on
each other or hold a variable at its bound, as in a network of several commodities."""

_SETTLED = 1e-13
"""A slack or a multiplier of this relative size is made no smaller."""

_CURVING, _UNNOTICED = 1.5, 1e-3
"""A step may meet this many times the curvature foreseen, or change the slopes by this share."""

_SHORTENINGS = (0.5,) * 4 + (0.1,) * 24
_STALLED, _STUCK = 4, 40
"""The steps without progress after which a nearly solved row, or an infeasible one, is left."""

_FAR, _AT_REST = 1e3, 1e-7
"""A point this many times beyond its guessed size is solved only once its steps are this small."""

_RUNAWAY = 1e25
"""A variable that grows to this many times its guessed size has no optimum."""

_PATH_TOLERANCE, _CENTRED = 1e-7, 1e-4
"""On the path: the relative residual, and the products' relative distance from μ."""

_ROUNDING = 1e-14
"""Of a row's terms: a residual that no step should chase."""


@attrs.frozen(eq=False)
class Smoothing(ByRow):
    """A place on the central path: the target `mu`, δ, and a `proximal` pull to a `centre`.

    They are in units of the objective, whose logarithm has the slopes `growth` in the unknowns.
    """

    mu: Floats
    softness: Floats
    proximal: Floats
    centre: Floats
    growth: Floats


@attrs.frozen(eq=False)
class _Progress(ByRow):
    """The last step's `length`, whether it was `restless`, and the least error and violation.

    `since` counts the steps since each of those two fell.
    """

    length: Floats
    restless: Mask
    least: Floats
    since: Floats


def interior_point(
    problems: Problems,
    start: Point,
    systems: Systems,
    steps: int,
    smoothing: Smoothing | None = None,
    tolerance: float = TOLERANCE,
) -> tuple[Point, Mask]:
    """Return the last point of each row, and mark those that are solved."""
    tolerance = tolerance if smoothing is None else _PATH_TOLERANCE
    count, point = len(problems), start.copy()
    found, solved = start.copy(), np.zeros(count, bool)
    rows, running = np.arange(count), np.ones(count, bool)
    never = np.full((count, 2), np.inf), np.zeros((count, 2))
    progress = _Progress(np.ones((count, 1)), np.zeros(count, bool), *never)
    local = problems.local(point.x, point.y)
    for left in range(steps, -1, -1):
        step = _Step(problems, point, local, smoothing)
        done, hopeless = step.verdicts(progress, tolerance)
        ended = running & (done | hopeless | (left == 0))
        if ended.any():
            found[rows[ended]], solved[rows[ended]] = point[ended], done[ended]
            running &= ~ended
            if not running.any():
                break
        if 2 * running.sum() <= len(rows):
            problems, point, local = problems[running], point[running], local[running]
            smoothing, progress = smoothing and smoothing[running], progress[running]
            rows, running = rows[running], running[running]
            step = _Step(problems, point, local, smoothing)
        point, local = step.take(systems, progress, running)
    return found, solved


class _Step:
    """The residuals at some points, and one step from them."""

    def __init__(
        self, problems: Problems, point: Point, local: Local, smoothing: Smoothing | None
    ) -> None:
        self.problems, self.point, self.local, self.smoothing = problems, point, local, smoothing
        self.program, self.units = problems.program, Units.at(problems, point, local)
        self.gaps, self.bounds = point.gaps(problems), len(problems.program.bounded)
        self.products = self.gaps * point.multipliers * problems.paired
        self.reduced = self.units.reduced
        self.unmet = local.values - point.slacks * ~self.program.equal
        if smoothing is not None:
            self.reduced = self.reduced + smoothing.proximal * (point.x - smoothing.centre)
            self.unmet += smoothing.softness * point.y
        self.unmet[np.abs(self.unmet) <= _ROUNDING * self.units.rows] = 0.0
        self.error = self._error()

    def _error(self) -> Floats:
        units, smoothing = self.units, self.smoothing
        if smoothing is None:
            return errors(self.problems, self.point, self.local, units)
        forces = units.forces + smoothing.proximal * units.sizes + np.abs(self.reduced)
        off = np.abs(self.products / smoothing.mu - 1) * self.problems.paired
        held = each_times(self.program.signed, self.point.multipliers[:, : self.bounds])
        unbalanced = np.abs(self.reduced - held) * ~self.problems.fixed
        parts = unbalanced / forces, np.abs(self.unmet) / units.rows
        return np.asarray(np.hstack((*parts, off * (_PATH_TOLERANCE / _CENTRED))).max(axis=1))

    def verdicts(self, progress: _Progress, tolerance: float) -> tuple[Mask, Mask]:
        """Mark the rows that are solved, and those that further steps will not solve."""
        broken = (np.abs(self.unmet) / self.units.rows).max(axis=1, initial=0.0)
        if self.smoothing is None:
            broken = violations(self.local, self.units)
        measures = np.column_stack((self.error, broken))
        gained = measures < 0.9 * progress.least
        progress.least[gained] = measures[gained]
        progress.since[:] = np.where(gained | (measures < TOLERANCE), 0, progress.since + 1)
        done = self.error <= tolerance
        done |= (self.error <= ACCEPTABLE) & (progress.since[:, 0] >= _STALLED)
        done &= ~progress.restless
        hopeless = ~np.isfinite(self.error) | (progress.length[:, 0] == 0)
        hopeless |= progress.since.min(axis=1) >= _STUCK
        return done, hopeless | (np.abs(self.point.x) > _RUNAWAY * self.point.guess).any(axis=1)

    def take(self, systems: Systems, progress: _Progress, running: Mask) -> tuple[Point, Local]:
        """Return the next points with their derivatives, and note the step's length."""
        problems, point, bounds = self.problems, self.point, self.bounds
        dx, gaps, multipliers = self._direction(systems, *self._target(progress.length))
        running = running & np.isfinite(dx.sum(axis=1) + multipliers.sum(axis=1))
        dx[~running] = gaps[~running] = multipliers[~running] = 0.0
        progress.restless[:] = self._is_restless(dx)
        share = 1 - np.clip(self.error, _NEAREST, 1 - _TO_BOUNDARY)[:, None]
        primal = _longest(gaps / self.gaps, problems.paired, share)
        dual = _longest(multipliers / point.multipliers, problems.paired, share)
        moved = point.multipliers + dual * multipliers
        y = moved[:, bounds:]
        foreseen = self._curvature(systems, dx)
        x = problems.clipped(point.x + primal * dx)
        local, pending = problems.local(x, y), np.flatnonzero(running)
        for shortening in _SHORTENINGS:
            pending = pending[~self._is_foreseen(pending, x, local, dx, foreseen)]
            if not len(pending):
                break
            primal[pending] *= shortening
            part = problems[pending]
            x[pending] = part.clipped(point.x[pending] + primal[pending] * dx[pending])
            local[pending] = part.local(x[pending], y[pending])
        else:
            x[pending], primal[pending] = point.x[pending], 0.0
        progress.length[:] = np.minimum(primal, dual) * (running & (foreseen >= 0))[:, None]
        slacks = point.slacks + primal * gaps[:, bounds:]
        return attrs.evolve(point, x=x, slacks=slacks, multipliers=moved), local

    def _is_restless(self, dx: Floats) -> Mask:
        """Mark the steps that move and gain far along a valley, where rounding hides residuals."""
        point, units = self.point, self.units
        moves = (np.abs(dx) > _AT_REST * units.sizes).any(axis=1)
        gains = np.abs(np.vecdot(self.reduced, dx)) > TOLERANCE * units.objective[:, 0]
        # Multipliers that dwarf the objective balance each other at any point.
        own = np.vecdot(np.abs(self.local.gradient), units.sizes) + point.worth[:, 0]
        swamped = _AT_REST * units.objective[:, 0] > own
        far = (np.abs(point.x) > _FAR * point.guess).any(axis=1)
        return np.asarray(far & ((moves & gains) | swamped))

    def _target(self, length: Floats) -> tuple[Floats, Floats]:
        """Return the product that each pair is to have, and the part of it that falls to zero."""
        paired, units, bounded = self.problems.paired, self.units, self.program.bounded
        if self.smoothing is None:
            # A pair that is well within the tolerance stays there while the others catch up.
            sizes = np.hstack((units.sizes[:, bounded], units.rows))
            pulls = LEAST_STAKE * units.objective / units.rows
            forces = np.hstack((units.forces[:, bounded], pulls))
            least = _SETTLED * np.maximum(self.gaps * forces, self.point.multipliers * sizes)
        else:
            least = self.smoothing.mu
        count = np.maximum(paired.sum(axis=1, keepdims=True), 1)
        mean = np.vecdot(self.products, self.products > 2 * least)[:, None] / count
        reduction = np.clip(self.error, _NEAREST, _REDUCTION)[:, None]
        share = np.maximum(reduction, (1 - length) ** 2)
        # A blocked step needs more room, in proportion to what the linear rows still lack.
        worth = np.abs(self.point.y * self.unmet) @ self.program.linear
        target = np.maximum(share * mean, (1 - length) * worth[:, None] / count)
        return np.maximum(target, least), reduction * mean

    def _direction(
        self, systems: Systems, target: Floats, falling: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return Newton's steps in x, in the slacks and in the multipliers."""
        problems, point, program, bounds = self.problems, self.point, self.program, self.bounds
        paired, smoothing, y = problems.paired, self.smoothing, point.y
        if smoothing is None:
            softness = falling * self._softness()
            unmet = self.unmet + softness * y
            systems.factor(problems, point, self.local, self.units, 0.0, softness)
        else:
            softness, unmet = smoothing.softness, self.unmet
            systems.factor(problems, point, self.local, self.units, smoothing.proximal, softness)
        aimed = paired * target / self.gaps
        forces = (each_times(program.signed, aimed[:, :bounds]) - self.reduced) * ~problems.fixed
        excess = np.where(program.equal, 0.0, point.slacks - aimed[:, bounds:] * point.slacks / y)
        step = systems.solve(np.hstack((forces, -unmet - excess))[:, :, None])[:, :, 0]
        dx, dy = step[:, : program.n] * ~problems.fixed, -step[:, program.n :]
        # Each of the two equations for a slack's step is accurate only on its own side.
        linear = unmet + self.local.matrix.times(dx) + softness * dy
        slacks = np.where(systems.stiff, -excess - point.slacks * dy / y, linear)
        gaps = np.where(paired, np.hstack((program.sign * dx[:, program.bounded], slacks)), 0.0)
        held = aimed[:, :bounds] - point.multipliers[:, :bounds]
        return dx, gaps, np.hstack((held - systems.stiffness * gaps[:, :bounds], dy))

    def _softness(self) -> Floats:
        """Return δ over the target, in units that no drift of the multipliers can inflate."""
        local, units = self.local, self.units
        slopes = np.abs(local.gradient) + local.curvatures * units.reach
        own = np.minimum(np.vecdot(slopes, units.sizes)[:, None], units.objective)
        spans = local.magnitudes.times(np.maximum(self.point.guess, units.sizes))
        ratios = spans / np.where(own > 0, own, units.objective)
        return np.asarray(_SOFTNESS * self.program.equal * ratios**2)

    def _curvature(self, systems: Systems, dx: Floats) -> Floats:
        """Return the curvature along the steps in their model, negative if f is not convex."""
        local, point = self.local, self.point
        diagonal = systems.diagonal + REGULARISATION / systems.columns**2
        own = diagonal * dx + local.hessian.times(dx)
        walls = np.where(systems.stiff, 0.0, point.y / point.slacks) * ~self.program.equal
        curvature: Floats = np.vecdot(own, dx) + np.vecdot(walls, local.matrix.times(dx) ** 2)
        return curvature

    def _is_foreseen(
        self, rows: Indices, x: Floats, there: Local, dx: Floats, foreseen: Floats
    ) -> Mask:
        """Mark the trials in the domain at which the formulas curve about as modelled."""
        here, units, point, problems = self.local, self.units, self.point, self.problems
        if len(rows) < len(x):
            here, units, point, there = here[rows], units[rows], point[rows], there[rows]
            x, dx, foreseen, problems = x[rows], dx[rows], foreseen[rows], problems[rows]
        change, fine = there.gradient - here.gradient, there.finite
        if not self.program.linear.all():
            change -= there.matrix.T.times(point.y) - here.matrix.T.times(point.y)
            shortfall = here.values + here.matrix.times(x - point.x) - there.values
            fine &= (shortfall <= units.rows).all(axis=1)
        if self.program.loose_domains:
            fine &= problems.in_domain(x)
        allowed = _CURVING * np.abs(foreseen) + _UNNOTICED * np.vecdot(units.forces, np.abs(dx))
        return np.asarray(fine & (np.vecdot(change, dx) <= allowed))


def _longest(changes: Floats, paired: Mask, share: Floats) -> Floats:
    """Return the longest step, up to 1, that takes at most a share off anything positive."""
    worst = np.where(paired, -changes, 0.0).max(axis=1, keepdims=True, initial=0.0)
    return np.asarray(share / np.maximum(worst, share))
