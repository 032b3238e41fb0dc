"""Where each unknown is likely to lie, and the size of a large step in it.

Searches measure every unknown in these terms, so their paths depend neither on the user's units
nor on how generous the bounds are.
"""

from __future__ import annotations

import contextlib

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import SolveError
from invopt_framework.model.forward import Forward
from invopt_framework.model.region import Region

_GENEROUS = 30.0
"""Bounds that are this many natural sizes apart say nothing of where the unknown lies."""

_GENEROUS_IF_UNMEASURED = 1e4
_NATURAL_SIZES = 4.0
"""The range that stands in for generous bounds."""

_CLEARANCES = (0.05, 0.005)


@attrs.frozen(eq=False)
class Sizes:
    """A `centre` well inside the region, and for each unknown the `scale` of its likely range."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, forward: Forward, region: Region) -> Sizes:
        """Take each range from the bounds or, where they are generous, from the data."""
        lower, upper = region.lower, region.upper
        origin, width = region.clip(np.zeros(len(lower))), upper - lower
        natural = forward.natural_sizes(origin)
        limit = np.where(np.isnan(natural), _GENEROUS_IF_UNMEASURED, _GENEROUS * natural)
        unmeasured = np.isnan(natural) & np.isfinite(width) & (width > 0)
        guess = 1.0
        if forward.model.traits.scale_is_free and unmeasured.any():
            # Only the costs' ratios matter, so they measure each other.
            guess = float(np.median(width[unmeasured])) / _NATURAL_SIZES
            limit[np.isnan(natural)] = _GENEROUS_IF_UNMEASURED * guess
        stand_in = np.maximum(_NATURAL_SIZES * np.nan_to_num(natural, nan=guess), np.abs(origin))
        bounded = width <= np.maximum(limit, stand_in)
        scale = np.where(bounded & (width > 0), width, stand_in)
        centre = np.clip(origin, lower + scale / 2, upper - scale / 2)
        return cls(_inside(region, region.clip(centre), scale), scale)

    def box(self, region: Region, theta: Floats) -> Region:
        """Return the part of a region within the likely ranges, widened to hold θ."""
        lower = np.minimum(self.centre - self.scale, theta - self.scale / 2)
        upper = np.maximum(self.centre + self.scale, theta + self.scale / 2)
        return region.within(region.clip(lower), region.clip(upper))


def _inside(region: Region, theta: Floats, scale: Floats) -> Floats:
    """Project θ into the region so that relations such as c1 <= c2 hold strictly, if they can."""
    relations = region.unknowns
    apart = relations.row_lower < relations.row_upper
    room = np.abs(relations.matrix.dense * scale).max(axis=1, initial=0.0) * apart
    for share in _CLEARANCES if apart.any() else ():
        sides = relations.row_lower + share * room, relations.row_upper - share * room
        inner = attrs.evolve(relations, row_lower=sides[0], row_upper=sides[1])
        with contextlib.suppress(SolveError):
            return attrs.evolve(region, unknowns=inner).project(theta, scale)
    return region.project(theta, scale)
