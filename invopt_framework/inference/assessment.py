"""Gives each unknown the cheapest method that is honest for it, within a budget of passes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.budget import OutOfTime
from invopt_framework.base.errors import InvoptError
from invopt_framework.estimation.objective import Misfit
from invopt_framework.inference.critical_regions import CriticalRegions
from invopt_framework.inference.least_squares import LeastSquares
from invopt_framework.inference.profiles import profiled_interval, standard_interval
from invopt_framework.inference.verdicts import Identified, Interval, not_assessed, verdict_of
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context

if TYPE_CHECKING:
    from invopt_framework.inference.fitted import Fitted

_BUDGET = 4e6
_MOST_PASSES = 2000
_SAMPLE = 5000


def identify(estimate: Fitted) -> dict[str, Identified]:
    """Return what the rows of an estimate show of each unknown."""
    unknowns, why = estimate.model.unknowns, "a profile would take far longer than the fit"
    intervals: dict[int, Interval] = {}
    if estimate.data is None:
        why = "a stream keeps no rows"
    else:
        try:
            found = _intervals(*_least_squares(estimate, estimate.data), estimate.column_weights)
        except OutOfTime:
            found, why = {}, "the fit was stopped first"
        except InvoptError as error:
            found, why = {}, str(error)
        intervals = found or {}
        why = "there are too few rows to tell how noisy they are" if found is None else why
    return {
        name: verdict_of(unknowns, j, value, intervals[j]) if j in intervals else not_assessed(why)
        for j, (name, value) in enumerate(estimate.theta.items())
    }


def _least_squares(estimate: Fitted, data: Observations) -> tuple[Context, Observations, Floats]:
    """Return the rows that count, and a point at or near their least-squares fit."""
    context, theta = estimate.context, estimate.vector
    data = data if data.weights.all() else data[data.weights > 0]
    if hasattr(context.loss, "calibrated"):
        # Rows that a robust loss set aside are not noise.
        misfit = Misfit(context, data, estimate.column_weights)
        score = misfit(theta)
        trust = misfit.recalibrated(score, None).cell_weights(score).max(axis=1) / misfit.shares
        data = data[trust >= 0.1 * np.median(trust)]
    if context.plan.task.form != "residuals" or not hasattr(context.plan.learner.component, "fit"):
        theta = context.fit(data.sample(_SAMPLE)).theta
    return context, data, theta


def _intervals(
    context: Context, data: Observations, theta: Floats, weights: Floats | None
) -> dict[int, Interval] | None:
    misfit = Misfit(context, data, weights).replaced(loss=None)
    passes = int(np.clip(_BUDGET / misfit.forward.cost, 4, _MOST_PASSES))
    fit = LeastSquares.of(misfit, theta, passes)
    if fit is None:
        return None
    traits = context.model.traits
    jumps = traits.jumps & traits.costs & ("linear" in context.model.map.capabilities)
    null_space = fit.null_space.diagonal() > 1e-8
    intervals: dict[int, Interval] = {}
    check = fit.left >= 5 * (~null_space).sum()
    for j in map(int, np.flatnonzero(~null_space)):
        # Unchecked, a QP's unknown that acts in few rows may sit at the edge of a flat region.
        trusted = check or fit.often_acting[j] or (traits.stepwise | ~traits.costs).all()
        if trusted and (interval := standard_interval(fit, j, bool(check))):
            intervals[j] = interval
    if len(data) > _SAMPLE and len(intervals) < len(theta):
        # Fewer rows give a wider interval, which is still an honest one.
        return (_intervals(context, data.sample(_SAMPLE), theta, weights) or {}) | intervals
    for j in map(int, np.flatnonzero(~(jumps & null_space))):
        if j not in intervals and fit.left >= 10 and (interval := profiled_interval(fit, j)):
            intervals[j] = interval
    if (jumps & null_space).any():
        fit.limit = max(fit.limit, context.budget.spent + 2 * misfit.forward.cost)
        intervals |= CriticalRegions(fit, np.flatnonzero(jumps & null_space)).intervals()
    if traits.scale_is_free:
        costs = tuple(map(int, np.flatnonzero(traits.costs)))
        for j in set(costs) & set(intervals):
            intervals[j] = attrs.evolve(intervals[j], partners=tuple(k for k in costs if k != j))
    return intervals
