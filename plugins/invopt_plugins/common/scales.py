"""The natural size of each unknown, and the overall scale of costs where nothing fixes it.

Searches measure every unknown in these units, so their paths do not depend on the user's.
"""

import contextlib

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Mask

FREE_SCALE = (
    "Multiplying all the costs by a positive number changes no decision, so the data cannot "
    "fix their scale. It is set as near to the middle of their bounds as their ratios allow, "
    "or to a mean size of 1 where they have no bounds."
)


def scales(context: invopt.Context, data: invopt.Observations) -> Floats:
    """Return the width of each unknown's bounds or, lacking one, the size at which it matters."""
    unknowns = context.model.unknowns
    width = unknowns.upper - unknowns.lower
    if (np.isfinite(width) & (width > 0)).all():
        return width
    program, observed = context.model.program, context.model.observed
    features = np.abs(data.features).mean(axis=0)
    decision = _typical(data.values[:, ~observed.is_dual]) or 1.0
    numbers, at = program.numbers(features, unknowns.start), program.sections
    matrix = _typical(numbers[at.matrix]) or 1.0
    slope = max(_typical(numbers[at.cost]), _typical(numbers[at.hessian]) * decision)
    slope = slope or _typical(data.values[:, observed.is_dual]) * matrix or 1.0
    rows = np.concatenate((np.ones(program.n), program.program(numbers).matrix.row_sizes()))
    effect = np.zeros(len(unknowns))
    sizes = {"cost": slope, "hessian": slope / decision, "matrix": matrix}
    for section in ("cost", "hessian", "matrix", "lower", "upper"):
        terms = program.unknown_terms(section)
        size = sizes.get(section) or rows[terms.slot] * decision
        np.maximum.at(effect, terms.unknown, np.abs(terms.weight) * features[terms.feature] / size)
    natural = np.maximum(1 / np.where(effect > 0, effect, 1.0), np.abs(unknowns.start))
    return np.where(np.isfinite(width) & (width > 0), width, natural)


def middle(region: invopt.Region, scale: Floats) -> Floats:
    """Return a point well inside the region: between two bounds, or one unit in from one."""
    lower, upper, start = region.lower, region.upper, region.unknowns.start
    low, high = np.isfinite(lower), np.isfinite(upper)
    centre = np.where(low & (start == lower), lower + scale, start)
    centre = np.where(high & (start == upper), upper - scale, centre)
    centre[low & high] = (lower[low & high] + upper[low & high]) / 2
    relations = region.unknowns
    apart = relations.row_lower < relations.row_upper
    room = np.abs(relations.matrix.dense * scale).max(axis=1, initial=0.0) * apart
    # Relations such as c1 <= c2 should hold strictly, since equal costs tie.
    for share in (0.05, 0.005) if apart.any() else ():
        sides = relations.row_lower + share * room, relations.row_upper - share * room
        inner = attrs.evolve(relations, row_lower=sides[0], row_upper=sides[1])
        with contextlib.suppress(invopt.SolveError):
            return attrs.evolve(region, unknowns=inner).project(centre, scale)
    return region.project(centre, scale)


def objective_only(model: invopt.Model) -> Mask:
    """Mark the unknowns that leave the feasible set alone."""
    return ~model.program.unknowns_in("matrix", "lower", "upper")


def allows_zero_cost(context: invopt.Context) -> bool:
    """Say whether the objective can vanish, which would make every decision optimal."""

    def decide() -> bool:
        region, costs = context.region, objective_only(context.model)
        return context.model.scale_is_free and region.contains(np.where(costs, 0.0, region.start))

    return context.once("zero cost", decide)


def with_fixed_scale(context: invopt.Context, theta: Floats, scale: Floats) -> Floats | None:
    """Return θ at the standard scale, or None if the model or the region fixes the scale."""
    region = context.region
    costs = np.where(objective_only(context.model), theta, 0.0)
    if not (costs.any() and context.model.scale_is_free):
        return None
    least, most = region.span(theta, costs)
    if (region.lower == region.upper)[costs != 0].any() or _tied_by_relation(region, costs):
        return None
    counted = objective_only(context.model)
    bounded = np.isfinite(region.upper - region.lower)
    reach = np.where(bounded, (np.abs(region.lower) + np.abs(region.upper)) / 2, scale)
    factor = (reach / scale)[counted].sum() / (np.abs(costs) / scale).sum()
    return region.clip(theta + np.clip(factor - 1, least, most) * costs)


def _tied_by_relation(region: invopt.Region, costs: Floats) -> bool:
    unknowns = region.unknowns
    equal = unknowns.row_lower == unknowns.row_upper
    return bool((np.abs(unknowns.matrix @ costs)[equal] > 1e-9 * np.abs(costs).max()).any())


def _typical(numbers: Floats) -> float:
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.sqrt(np.mean(sizes**2))) if len(sizes) else 0.0
