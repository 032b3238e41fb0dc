"""Intervals where predictions move continuously: standard errors, checked, or else profiles."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import SolveError
from invopt_framework.estimation.objective import Score
from invopt_framework.estimation.trust_region import descend
from invopt_framework.inference.local_fit import GUARD, SAME, LocalFit
from invopt_framework.inference.verdicts import Interval
from invopt_framework.model.region import Region


def standard_interval(fit: LocalFit, j: int, check: bool) -> Interval | None:
    """Return the usual interval, or None if a `check` finds the loss not quadratic around it."""
    theta, covariance, region = fit.best.theta, fit.covariance, fit.region
    half = float(np.sqrt(fit.thresholds[j][0] * covariance[j, j]))
    for side in (-1, 1) if check and half > 1e-7 * fit.scale[j] else ():
        # The check reaches past the interval, to see a flat stretch that lies just outside it.
        step = side * GUARD**0.5 * half * covariance[:, j] / covariance[j, j]
        step = (
            region.project(theta + step, np.sqrt(covariance.diagonal()) + 1e-9 * fit.scale) - theta
        )
        expected = float(step @ fit.hessian @ step) / 2 * fit.unit
        score = fit.misfit(theta + step)
        found = min(fit.distance(score, fit.best), fit.rise(score))
        if expected > 0.1 and not 0.7 * expected < found < 3 * expected:
            return None
    traits = fit.misfit.context.model.traits
    plain = traits.costs[j] and not traits.jumps[j]
    if check and not plain and is_a_dip(fit, j, max(20 * half, 1e-3 * fit.scale[j])):
        return None
    return Interval(
        theta[j] - half, theta[j] + half, True, True, False, widened=fit.thresholds[j][1]
    )


def is_a_dip(fit: LocalFit, j: int, far: float) -> bool:
    """Say whether an unknown's slope may only fit noise, since it can go far with little harm.

    At a degenerate vertex, the slope may also hold on one side only.
    """
    best, limit = fit.best, 2 * GUARD * fit.thresholds[j][0]
    for step in (-far, far):
        theta = best.theta.copy()
        theta[j] += step
        theta = fit.region.project(theta, fit.scale)
        if abs(theta[j] - best.theta[j]) < 0.1 * far:
            continue
        score = fit.misfit(theta)
        if limit < fit.rise(score) < 10 * limit:
            region = fit.region.holding(np.arange(len(theta)) == j, theta)
            score = descend(fit.misfit, score, region, steps=4, tolerance=1e-5)
        if fit.rise(score) <= limit and fit.distance(score, best) <= 10 * limit:
            return True
    return False


@attrs.define
class _Side:
    """The profile on one side of the estimate, as (distance, rise in χ²) in the order walked."""

    points: list[tuple[float, float]]
    flat_rise: float = np.inf


def profiled_interval(fit: LocalFit, j: int) -> Interval | None:
    """Fix unknown j further and further out, and refit the rest. Return None if passes run out."""
    at, reach = fit.best.theta[j], room_of(fit.region, fit.best.theta, j)
    sides = [_walk(fit, j, sign, room) for sign, room in zip((-1, 1), reach, strict=True)]
    if fit.left < 0:
        return None
    flat_rise = min(side.flat_rise for side in sides)
    flat = flat_rise < np.inf
    # A dip that noise explains does not end a flat stretch, so the rise counts from the stretch.
    limit = fit.thresholds[j][0] + (max(flat_rise, 0.0) if flat else 0.0)
    # A step function is flat between its steps, however near together those are.
    flat |= bool(fit.misfit.context.model.traits.stepwise[j] and not fit.hessian[j, j])
    low, high = (crossing(side.points, limit, flat) for side in sides)
    partners = np.flatnonzero(fit.null_space[j] > 1e-6)
    return Interval(
        at - (reach[0] if low is None else low),
        at + (reach[1] if high is None else high),
        low is not None,
        high is not None,
        flat,
        partners=tuple(int(k) for k in partners if k != j),
        widened=fit.thresholds[j][1],
    )


def room_of(region: Region, theta: Floats, j: int) -> tuple[float, float]:
    """Return how far a region lets unknown j go down, and up."""
    at = theta[j]
    ends = [region.lower[j], region.upper[j]]
    for side, sign in enumerate((1.0, -1.0)) if len(region.unknowns.row_lower) else ():
        program = attrs.evolve(region.program(), cost=sign * np.eye(len(region.lower))[j])
        if (x := region.solver.solve(program).x) is not None:
            ends[side] = x[j]
    return max(float(at - ends[0]), 0.0), max(float(ends[1] - at), 0.0)


def _walk(fit: LocalFit, j: int, sign: int, room: float) -> _Side:
    scale, best = fit.scale[j], fit.best
    half = float(np.sqrt(fit.thresholds[j][0] * fit.covariance[j, j]))
    curved = half > 0 and fit.null_space[j, j] < 1e-6
    step = float(np.clip(half / 2 if curved else scale / 64, 1e-7 * scale, scale / 16))
    start = np.where(np.arange(len(best.theta)) == j, best.theta, fit.cleared)
    moved = (start != best.theta).any() and fit.region.contains(start)
    side, inside, here = _Side([(0.0, 0.0)]), fit.misfit(start) if moved else best, 0.0
    end, outside = min(room, 1e3 * scale), None
    while here < end and fit.left >= 0:
        there = min(here + step, end) if outside is None else (here + outside) / 2
        score = _refitted(fit, inside, j, best.theta[j] + sign * there)
        rise = np.inf if score is None else fit.rise(score)
        side.points.append((there, rise))
        allowed = max(
            GUARD, side.flat_rise / fit.thresholds[j][0] + 1 if side.flat_rise < np.inf else 0
        )
        if score is not None and rise <= allowed * fit.thresholds[j][0]:
            long = there - here >= min(scale / 100, max(half, 1e-6 * scale))
            if long and fit.distance(score, inside) < SAME:
                side.flat_rise = min(side.flat_rise, rise)
            inside, here, step = score, there, 2 * step
        else:
            outside = there
        if outside is not None:
            last = fit.rise(inside)
            gentle = last > 0.3 * fit.thresholds[j][0] and outside - here < here
            if gentle or outside - here <= max(
                0.1 * half if curved else 1e-4 * scale, 1e-6 * scale
            ):
                break
    return side


def _refitted(fit: LocalFit, near: Score, j: int, value: float) -> Score | None:
    """Return the best fit with unknown j at a value, from the local model's guess at it."""
    misfit, hessian = fit.misfit, fit.hessian
    held = np.arange(len(hessian)) == j
    region = fit.region.holding(held, np.full(len(held), value))
    diagonal = hessian.diagonal()
    proximal = np.where(diagonal > 0, 1e-9 * diagonal, 1e-9 * misfit.size / fit.scale**2)
    try:
        guess = region.step(near.theta, hessian + np.diag(proximal), np.zeros(len(held)))
    except SolveError:
        return None
    # Past a kink the local model misleads, and leaving the others alone may be the better start.
    score = misfit(guess)
    if fit.distance(score, near) >= SAME and not np.allclose(guess[~held], near.theta[~held]):
        score = min(score, misfit(region.project(near.theta, fit.scale)))
    if fit.distance(score, near) < SAME or len(held) == 1:
        return score
    wanted = 0.1 * SAME / fit.unit / (score.value or 1.0)
    return descend(misfit, score, region, steps=6, tolerance=wanted)


def crossing(points: list[tuple[float, float]], limit: float, flat: bool = False) -> float | None:
    """Return where the profile rises above the limit for good, or None if it does not."""
    points = sorted(points)
    last = max(i for i, (_, rise) in enumerate(points) if rise <= limit)
    if last == len(points) - 1:
        return None
    (near, below), (far, above) = points[last : last + 2]
    # A flat stretch may go on almost to the next point.
    if above > 100 * limit or (flat and below < limit / 10):
        return far
    # The root of the rise is about linear in the distance.
    low, wanted, high = np.sqrt([max(below, 0.0), limit, above])
    return float(near + (far - near) * (wanted - low) / (high - low))
