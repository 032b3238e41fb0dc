"""The overall scale of the costs, where no decision depends on it."""

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.region import Region
from invopt_framework.planning.context import Context

FREE_SCALE = (
    "Multiplying all the costs by a positive number changes no decision, so the data cannot "
    "fix their scale. It is set as near to the middle of their bounds as their ratios allow, "
    "or to a mean size of 1 where they have no bounds."
)


def allows_zero_cost(context: Context) -> bool:
    """Say whether the objective can vanish, which would make every decision optimal."""

    def decide() -> bool:
        region, costs = context.region, context.model.traits.costs
        return context.model.traits.scale_is_free and region.contains(
            np.where(costs, 0.0, region.start)
        )

    return context.once("zero cost", decide)


def with_fixed_scale(context: Context, theta: Floats, scale: Floats) -> Floats | None:
    """Return θ at the standard scale, or None if the model or the region fixes the scale."""
    region = context.region
    costs = np.where(context.model.traits.costs, theta, 0.0)
    if not (costs.any() and context.model.traits.scale_is_free):
        return None
    least, most = region.span(theta, costs)
    if (region.lower == region.upper)[costs != 0].any() or _tied_by_relation(region, costs):
        return None
    counted = context.model.traits.costs
    bounded = np.isfinite(region.upper - region.lower)
    reach = np.where(bounded, (np.abs(region.lower) + np.abs(region.upper)) / 2, scale)
    factor = (reach / scale)[counted].sum() / (np.abs(costs) / scale).sum()
    return region.clip(theta + np.clip(factor - 1, least, most) * costs)


def _tied_by_relation(region: Region, costs: Floats) -> bool:
    unknowns = region.unknowns
    equal = unknowns.row_lower == unknowns.row_upper
    return bool((np.abs(unknowns.matrix @ costs)[equal] > 1e-9 * np.abs(costs).max()).any())
