"""Intervals of costs that waver, as profiles of the pool's logit. They need no forward solve."""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import SolveError
from invopt_framework.base.statistics import student
from invopt_framework.estimation.choices import Choices
from invopt_framework.inference.profiles import crossing, room_of
from invopt_framework.inference.quantities import Ellipsoid
from invopt_framework.inference.verdicts import Interval

_FAR = 1e3


def choice_intervals(choices: Choices, chosen: Indices) -> tuple[dict[int, Interval], Ellipsoid]:
    """Return the interval of each chosen cost, and the ellipsoid that they have together."""
    bare = attrs.evolve(choices.logit, smooth=choices.logit.smooth * 0.0, kinks=None)
    best = attrs.evolve(choices, logit=bare).refitted(choices.point.theta)
    pool, (prior, posterior) = bare.pool, best.point.kept
    rows, hessian = len(pool.shares), bare.expanded(best.point).hessian
    covariance = np.asarray(np.linalg.inv(hessian * rows + np.diag(best.scale**-2.0)), float)
    gradients = (pool.mean_parts(posterior) - pool.mean_parts(prior)) / bare.temperature
    gradients *= rows * pool.shares[:, None]

    def threshold(direction: Floats, variance: float) -> float:
        # The logit only stands in for the costs' true law, so the sandwich may widen its profile.
        return student(rows) ** 2 * max(float(np.sum((gradients @ direction) ** 2)) / variance, 1.0)

    def half_width(gradient: Floats) -> float:
        variance = float(gradient @ covariance @ gradient)
        return math.sqrt(threshold(covariance @ gradient, variance) * variance)

    intervals = {}
    for j in chosen.tolist():
        limit = threshold(covariance[j], covariance[j, j])
        rooms, at = room_of(best.region, best.point.theta, j), best.point.theta[j]
        low, high = (
            _end(best, covariance, j, sign, room, limit)
            for sign, room in zip((-1, 1), rooms, strict=True)
        )
        intervals[j] = Interval(
            at - (rooms[0] if low is None else low),
            at + (rooms[1] if high is None else high),
            low is not None,
            high is not None,
            flat=low is None or high is None,
            widened="wavering",
        )
    marks = np.isin(np.arange(len(covariance)), chosen)
    return intervals, Ellipsoid(covariance * marks * marks[:, None], half_width)


def _end(
    best: Choices, covariance: Floats, j: int, sign: int, room: float, limit: float
) -> float | None:
    """Return how far cost j goes to one side before the profile passes the limit, if it does."""
    theta, rows = best.point.theta, len(best.logit.pool.shares)
    held, metric = np.arange(len(theta)) == j, np.asarray(np.linalg.inv(covariance), float)
    points, near, end = [(0.0, 0.0)], theta, min(room, _FAR * best.scale[j])
    step = min(math.sqrt(covariance[j, j]), best.scale[j] / 16)
    while points[-1][0] < end and points[-1][1] <= limit:
        there = min(max(points[-1][0] + step, 1.5 * points[-1][0]), end)
        region = best.region.holding(held, np.full(len(held), theta[j] + sign * there))
        try:
            found = best.refitted(region.step(near, metric, np.zeros(len(held))), region).point
        except SolveError:
            return there
        points.append((there, 2 * rows * (found.value - best.point.value)))
        near = found.theta
    return crossing(points, limit, flat=len(points) > 2)
