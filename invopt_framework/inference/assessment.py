"""Gives each unknown the cheapest interval that is honest for it, within a budget of passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.budget import OutOfTime
from invopt_framework.base.errors import InvoptError
from invopt_framework.estimation.choices import Choices
from invopt_framework.estimation.free_scale import with_fixed_scale
from invopt_framework.estimation.search import Search
from invopt_framework.inference import structure
from invopt_framework.inference.choice_profiles import choice_intervals
from invopt_framework.inference.combinations import known_combinations
from invopt_framework.inference.critical_regions import CriticalRegions
from invopt_framework.inference.local_fit import LocalFit
from invopt_framework.inference.objective import SAMPLE, Objective
from invopt_framework.inference.profiles import profiled_interval, standard_interval
from invopt_framework.inference.quantities import Quantity, range_of
from invopt_framework.inference.verdicts import Identified, Interval, not_assessed, verdict_of
from invopt_framework.model.quantities import Formula

if TYPE_CHECKING:
    from invopt_framework.inference.fitted import Fitted

_Ranges: TypeAlias = Callable[[Formula], tuple[float, float]]

_BETTER = 2.0
"""A fit that gains this much χ² on the first takes its place."""

_MOST_FITS = 3
_SEARCH_SHARE = 0.25
_SOME_ROWS = 0.1
_PROFILE_PASSES = 60


@attrs.frozen(eq=False)
class Assessment:
    """What the rows show of each unknown, around their `best` fit.

    `improved` says that assessing found that fit, and it is plainly better than the least that
    the learner searched for.
    """

    identification: dict[str, Identified]
    quantities: dict[str, Quantity]
    covariance: Floats
    best: Floats
    improved: bool = False


def assess(estimate: Fitted, adopts: bool = False) -> Assessment:
    """Assess an estimate or, if it `adopts` them, any better fit that turns up."""
    try:
        if (objective := Objective.of(estimate)) is None:
            why = f"learner {estimate.plan['learner']} keeps no rows of a stream"
        elif (assessment := _assessed(estimate, objective, adopts)) is None:
            why = "there are too few rows to tell how noisy they are"
        else:
            return assessment
    except OutOfTime:
        why = "the fit was stopped first"
    except InvoptError as error:
        why = str(error)
    nothing = np.full((len(estimate.theta),) * 2, np.nan)
    formulas, theta = estimate.model.quantities, estimate.vector
    values = {name: Quantity.of(float(formula(theta))) for name, formula in formulas.items()}
    return Assessment(dict.fromkeys(estimate.theta, not_assessed(why)), values, nothing, theta)


def _assessed(estimate: Fitted, objective: Objective, adopts: bool) -> Assessment | None:
    for count in range(_MOST_FITS):
        if (fit := objective.local_fit()) is None:
            return None
        intervals, ranges = _intervals(objective, fit)
        # Under wavering the likeliest costs are not those with the least loss.
        if fit.rise(fit.lowest) > -_BETTER or objective.wavers or count == _MOST_FITS - 1:
            break
        search = Search(fit.misfit, _SEARCH_SHARE)
        theta = search.finish(search.polish(fit.lowest)).theta
        fixed = with_fixed_scale(fit.misfit.context, theta, fit.scale)
        objective = attrs.evolve(objective, theta=theta if fixed is None else fixed)
    assert fit is not None
    known, beyond = known_combinations(fit), structure.beyond_bounds(fit)
    patterns = (
        {} if objective.remembered or objective.wavers else structure.patterns(fit, objective.steps)
    )
    for j, interval in intervals.items():
        remarks = {
            "known": known.get(j, ""),
            "beyond": beyond.get(j),
            "pattern": patterns.get(j, ""),
        }
        intervals[j] = attrs.evolve(interval, **remarks)  # type: ignore[arg-type]
    unknowns, best = estimate.model.unknowns, fit.best.theta
    improved = estimate.minimises and (count > 0 or fit.rise(fit.first) > _BETTER)
    theta = best if improved and adopts else estimate.vector
    best = theta if estimate.minimises and not improved else best
    identification = {
        name: verdict_of(unknowns, j, theta[j], best[j], intervals[j])
        if j in intervals
        else not_assessed("a profile would take far longer than the fit")
        for j, name in enumerate(unknowns.names)
    }
    quantities = {
        name: Quantity.of(float(formula(theta)), *ranges(formula))
        for name, formula in estimate.model.quantities.items()
    }
    return Assessment(identification, quantities, _covariance(fit, intervals), best, improved)


def _intervals(objective: Objective, fit: LocalFit) -> tuple[dict[int, Interval], _Ranges]:
    """Return the unknowns' intervals, and what gives a formula's."""
    context, theta, data = fit.misfit.context, fit.best.theta, objective.plain.data
    traits = context.model.traits
    null_space = fit.null_space.diagonal() > 1e-8
    jumps = traits.jumps & traits.costs & null_space & ("linear" in context.model.map.capabilities)
    jumps &= traits.stepwise | (not objective.wavers)
    intervals: dict[int, Interval] = {}
    check = fit.left >= 5 * (~null_space).sum()
    for j in map(int, np.flatnonzero(~null_space)):
        # Unchecked, a QP's unknown that acts in few rows may sit at the edge of a flat region.
        trusted = check or fit.often_acting[j] or (traits.stepwise | ~traits.costs).all()
        # A mean over a few draws is rough, though the true mean is smooth.
        smooth = objective.wavers and fit.misfit.acting(fit.best)[j] > _SOME_ROWS
        # Where decisions may jump, a valley can bend away from the line that the check follows.
        trusted &= smooth or not (traits.jumps[j] and fit.left >= _PROFILE_PASSES * len(theta))
        if trusted and (interval := standard_interval(fit, j, bool(check and not smooth))):
            intervals[j] = interval
    if len(data) > SAMPLE and len(intervals) < len(theta):
        # Fewer rows give a wider interval, which is still an honest one.
        fewer = objective.on(data[_telling_rows(fit)], theta)
        if (rest := fewer.local_fit()) is not None:
            others, ranges = _intervals(fewer, rest)
            return others | intervals, ranges
    for j in map(int, np.flatnonzero(~jumps)):
        if j not in intervals and fit.left >= 10 and (interval := profiled_interval(fit, j)):
            intervals[j] = interval
    regions, ellipsoid = CriticalRegions(fit, np.flatnonzero(jumps & (not objective.wavers))), None
    if len(regions.chosen):
        fit.limit = max(fit.limit, context.budget.spent + 2 * fit.misfit.forward.cost)
        intervals |= regions.intervals()
    elif jumps.any():
        choices = Choices.of(objective.plain, objective.plain(theta), np.random.default_rng(0))
        found, ellipsoid = choice_intervals(choices, np.flatnonzero(jumps))
        intervals |= found
    intervals = _with_free_scale(fit, intervals) if traits.scale_is_free else intervals
    return intervals, lambda formula: range_of(formula, fit, intervals, regions, ellipsoid)


def _telling_rows(fit: LocalFit) -> np.ndarray:
    """Choose a sample in the rows' order, with those that hold each column's extremes."""
    predicted = fit.best.predicted
    order = np.random.default_rng(0).permutation(len(predicted))
    extremes = np.append(predicted.argmin(axis=0), predicted.argmax(axis=0))[: SAMPLE // 2]
    return np.union1d(extremes, order[: SAMPLE - len(extremes)])


def _with_free_scale(fit: LocalFit, intervals: dict[int, Interval]) -> dict[int, Interval]:
    """Widen the costs' intervals to every multiple of them that the region allows."""
    theta, costs = fit.best.theta, fit.misfit.context.model.traits.costs
    least, most = fit.region.span(theta, theta * costs) if (theta * costs).any() else (0.0, 0.0)
    members = tuple(map(int, np.flatnonzero(costs)))
    for j in set(members) & set(intervals):
        one, partners = intervals[j], tuple(k for k in members if k != j)
        if theta[j] and most - least > 1e-6:
            ends = sorted(theta[j] * (1 + share) for share in (max(least, -1.0), most))
            one = attrs.evolve(one.reaching(*ends), flat=True)
        intervals[j] = attrs.evolve(one, partners=partners)
    return intervals


def _covariance(fit: LocalFit, intervals: dict[int, Interval]) -> Floats:
    """Return the sandwich where there is curvature. In the flat directions, each unknown is taken
    to be uniform over its interval."""
    count, usual = len(fit.scale), fit.sums.usual_threshold
    inverse, expected = fit.covariance, fit.covariance @ fit.sums.meat @ fit.covariance
    variances = np.array([one[0] for one in fit.thresholds]) / usual * inverse.diagonal()
    own = expected.diagonal()
    factors = np.sqrt(np.divide(variances, own, out=np.zeros(count), where=own > 0))
    covariance = expected * factors * factors[:, None]
    lower, upper = fit.region.lower, fit.region.upper
    widths = np.full(count, np.nan)
    for j, one in intervals.items():
        widths[j] = min(one.high, upper[j]) - max(one.low, lower[j])
    flat = np.array([j not in intervals or intervals[j].flat for j in range(count)])
    flat |= fit.null_space.diagonal() > 1e-8
    extra = np.where(flat, np.maximum(widths**2 / 12 - variances, 0.0), 0.0)
    norms = np.linalg.norm(fit.flat_directions, axis=1, keepdims=True)
    along = fit.flat_directions / np.where(norms > 1e-4, norms, np.inf)
    roots = np.sqrt(np.where(np.isfinite(extra), extra, 0.0))
    covariance += along @ along.T * roots * roots[:, None] * ~np.eye(count, dtype=bool)
    return np.asarray(covariance + np.diag(extra))
