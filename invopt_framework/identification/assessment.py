"""Gives each unknown the cheapest method that is honest for it, within a budget of passes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.arrays import Floats
from invopt_framework.errors import InvoptError
from invopt_framework.fitting.context import Context
from invopt_framework.fitting.misfit import Misfit
from invopt_framework.identification.cells import Cells
from invopt_framework.identification.evidence import Evidence
from invopt_framework.identification.profiles import profiled_extent, standard_extent
from invopt_framework.identification.verdicts import Extent, Identified, not_assessed, worded
from invopt_framework.problem.convexity import curvature
from invopt_framework.problem.observations import Observations

if TYPE_CHECKING:
    from invopt_framework.fitting.estimate import Estimate

_BUDGET = 4e6
_MOST_PASSES = 2000
_SAMPLE = 5000


def identify(estimate: Estimate) -> dict[str, Identified]:
    """Return what the rows of an estimate show of each unknown."""
    unknowns, why = estimate.model.unknowns, "a profile would take far longer than the fit"
    extents: dict[int, Extent] = {}
    if estimate.data is None:
        why = "a stream keeps no rows"
    else:
        try:
            found = _extents(*_least_squares(estimate, estimate.data), estimate.column_weights)
        except InvoptError as error:
            found, why = {}, str(error)
        extents = found or {}
        why = "there are too few rows to tell how noisy they are" if found is None else why
    return {
        name: worded(unknowns, j, value, extents[j]) if j in extents else not_assessed(why)
        for j, (name, value) in enumerate(estimate.theta.items())
    }


def _least_squares(estimate: Estimate, data: Observations) -> tuple[Context, Observations, Floats]:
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


def _extents(
    context: Context, data: Observations, theta: Floats, weights: Floats | None
) -> dict[int, Extent] | None:
    misfit = Misfit(context, data, weights)
    misfit.loss = None
    passes = int(np.clip(_BUDGET / misfit.forward.cost, 4, _MOST_PASSES))
    evidence = Evidence.of(misfit, theta, passes)
    if evidence is None:
        return None
    program = context.model.program
    smooth = not len(program.integer) and (
        program.definite or curvature(program.at(data.features[0], theta).hessian) > 0
    )
    jumps = ~program.unknowns_in("matrix", "lower", "upper") & (not smooth)
    sliding = evidence.sliding.diagonal() > 1e-8
    extents: dict[int, Extent] = {}
    check = evidence.left >= 5 * (~sliding).sum()
    for j in map(int, np.flatnonzero(~sliding)):
        # Unchecked, a QP's unknown that acts in few rows may sit at the edge of a flat region.
        trusted = check or evidence.often_acting[j] or not program.quadratic
        if trusted and (extent := standard_extent(evidence, j, bool(check))):
            extents[j] = extent
    if len(data) > _SAMPLE and len(extents) < len(theta):
        # Fewer rows give a wider interval, which is still an honest one.
        return (_extents(context, data.sample(_SAMPLE), theta, weights) or {}) | extents
    for j in map(int, np.flatnonzero(~(jumps & sliding))):
        if j not in extents and evidence.left >= 10 and (extent := profiled_extent(evidence, j)):
            extents[j] = extent
    if (jumps & sliding).any():
        evidence.deadline = max(evidence.deadline, evidence.misfit.forward.passes + 2)
        extents |= Cells(evidence, np.flatnonzero(jumps & sliding)).extents()
    if context.model.scale_is_free:
        costs = tuple(map(int, np.flatnonzero(program.unknowns_in("cost", "hessian"))))
        for j in set(costs) & set(extents):
            extents[j] = attrs.evolve(extents[j], partners=tuple(k for k in costs if k != j))
    return extents
