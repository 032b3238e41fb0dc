"""Intervals of formulas in the unknowns: each formula's range over a set of values that fit.

Where the formula does not change along any flat direction, that set is the ellipsoid of its own
standard error, which for a ratio gives Fieller's interval. Otherwise it is the polyhedron that the
unknowns' intervals, slopes and cuts enclose. Either is searched by the method of Frank and Wolfe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.inference.critical_regions import CriticalRegions
from invopt_framework.inference.local_fit import LocalFit
from invopt_framework.inference.verdicts import Interval
from invopt_framework.model.quantities import Formula

_STEPS = 10
_ALONG = np.concatenate((np.linspace(0, 1, 33)[:-1], (1 - 1e-6, 1.0)))[:, None]
_DIFFERENCE = 1e-6
_FAR = 1e3
"""A set that reaches this many scales has no end."""

_SAME = 1e-5


@attrs.frozen
class Quantity:
    """A formula's value and 95% interval. Each is None where there is none, or no end."""

    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, value: float, low: float = math.nan, high: float = math.nan) -> Quantity:
        """Return the quantity, with its interval stretched to hold its value."""
        ends = (value, np.minimum(low, value), np.maximum(high, value))
        return cls(*(float(end) + 0.0 if math.isfinite(end) else None for end in ends))


@attrs.frozen(eq=False)
class Ellipsoid:
    """A `covariance` on the scale of χ², and the `half_width` that it gives a linear function."""

    covariance: Floats
    half_width: Callable[[Floats], float]

    def furthest(self, gradient: Floats) -> Floats:
        """Return the step that raises a linear function most."""
        direction = self.covariance @ gradient
        return direction * self.half_width(gradient) / (gradient @ direction or math.inf)


def range_of(
    formula: Formula,
    fit: LocalFit,
    intervals: Mapping[int, Interval],
    regions: CriticalRegions,
    choices: Ellipsoid | None,
) -> tuple[float, float]:
    """Return a formula's interval, or NaN if an unknown in it has none.

    `choices` describes the costs whose intervals come from a logit.
    """
    used, theta = list(formula.places.values()), fit.best.theta
    if not intervals.keys() >= set(used):
        return math.nan, math.nan
    ends = np.array([(intervals[j].low, intervals[j].high) for j in used]).T
    lower, upper = fit.region.lower.copy(), fit.region.upper.copy()
    lower[used], upper[used] = np.clip(ends, lower[used], upper[used])
    lower, upper = (
        np.clip(end - theta, -_FAR * fit.scale, _FAR * fit.scale) for end in (lower, upper)
    )
    shape = _ellipsoid(formula, fit, intervals, choices) if len(used) > 1 else None

    def furthest(gradient: Floats) -> Floats:
        if len(used) == 1:
            return np.where(gradient > 0, upper, np.where(gradient < 0, lower, 0.0))
        if shape is None:
            return regions.furthest(gradient, lower, upper)
        return fit.region.clip(theta + shape.furthest(gradient)) - theta

    low, high = (sign * _highest(formula, sign, fit, furthest) for sign in (-1, 1))
    if math.isnan(low) or math.isnan(high):
        return -math.inf, math.inf
    if len(used) == 1:
        # A formula in one unknown need not be monotone, and its whole interval is cheap to try.
        line = theta + np.isin(np.arange(len(theta)), used) * (lower + _ALONG * (upper - lower))
        values = formula(line)
        low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
    return float(low), float(high)


def _ellipsoid(
    formula: Formula, fit: LocalFit, intervals: Mapping[int, Interval], choices: Ellipsoid | None
) -> Ellipsoid | None:
    """Return the ellipsoid that describes a formula's unknowns, if one does."""
    used, theta, traits = (
        list(formula.places.values()),
        fit.best.theta,
        fit.misfit.context.model.traits,
    )
    if choices is not None and choices.covariance.diagonal()[used].all():
        ray = [theta * traits.costs] * traits.scale_is_free
        return choices if _is_constant(formula, fit, ray) else None
    in_flat = fit.null_space.diagonal() > 1e-8
    if any(intervals[j].flat and not in_flat[j] for j in used):
        return None
    if not _is_constant(formula, fit, list(fit.flat_directions.T * fit.scale)):
        return None
    # Where a profile found an unknown less certain than its curvature says, so is the formula.
    widths = [
        (intervals[j].high - intervals[j].low) / 2 / fit.half_width(np.eye(len(theta))[j])
        for j in used
        if not in_flat[j] and fit.covariance[j, j] > 0
    ]
    return Ellipsoid(
        fit.covariance, lambda gradient: max([1.0, *widths]) * fit.half_width(gradient)
    )


def _is_constant(formula: Formula, fit: LocalFit, directions: list[Floats]) -> bool:
    theta = fit.best.theta
    size = np.abs(_gradient(formula, theta, fit.scale) * fit.scale).max()
    for direction in directions:
        step = direction / (np.abs(direction / fit.scale).max() or 1.0) / 100
        if not np.ptp(formula(np.array((theta - step, theta, theta + step)))) <= _SAME * size / 100:
            return False
    return True


def _highest(
    formula: Formula, sign: int, fit: LocalFit, furthest: Callable[[Floats], Floats]
) -> float:
    """Return the most that `sign` times a formula reaches on the way to the set's edge.

    That is NaN if the way crosses a pole.
    """
    theta = at = fit.best.theta
    best = sign * float(formula(theta))
    for _ in range(_STEPS):
        gradient = sign * _gradient(formula, at, fit.scale)
        if not (np.isfinite(gradient).all() and gradient.any()):
            break
        step = furthest(gradient)
        points = at + _ALONG * (theta + step - at)
        values = sign * formula(points)
        if _has_pole(values[:-1]):
            return math.nan
        if values[-2] > _FAR * abs(values[-3]) > 0 and values[-3] > best:
            return math.inf
        place = int(np.nan_to_num(values, nan=-np.inf).argmax())
        if not values[place] > best + 1e-9 * abs(best):
            break
        endless = (np.abs(step * (gradient != 0)) >= _FAR / 2 * fit.scale).any()
        if endless and values[-1] - values[len(values) // 2] > 0.01 * (values[-1] - best):
            return math.inf
        at, best = points[place], float(values[place])
    return best


def _has_pole(values: Floats) -> bool:
    """Say whether values rise, and then come back from the other end of the line."""
    rises = np.diff(values, prepend=-np.inf)[:-1] > 0
    leaps = rises & (values[:-1] > 0) & (values[1:] < 0)
    return bool((leaps & np.append(np.diff(values)[1:] > 0, True)).any())


def _gradient(formula: Formula, theta: Floats, scale: Floats) -> Floats:
    used, gradient = list(formula.places.values()), np.zeros(len(theta))
    sizes = _DIFFERENCE * np.where(theta, np.abs(theta), scale)[used]
    steps = np.eye(len(theta))[used] * sizes[:, None]
    gradient[used] = (formula(theta + steps) - formula(theta - steps)) / (2 * sizes)
    return gradient
