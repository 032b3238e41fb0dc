"""Steps of the costs, one for each row, at which to seek the row's neighbouring decisions."""

from __future__ import annotations

from typing import cast

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.model.maps import Linear

_LEAN = 10.0
"""A step towards a record is this many times as long as a random one, since it is well aimed."""


def towards_records(misfit: Misfit, score: Score, free: Mask) -> Floats:
    """Return each row's direction, in scales, that favours its record over its decision.

    Only the unknown costs move, so what it finds is optimal for some θ, and known ties stay tied.
    """
    forward, decisions = cast(Linear, misfit.forward), score.decisions
    primal = misfit.context.model.observed.primal
    away = (score.residuals / primal.row_sizes() ** 2) @ primal.operator
    recorded = attrs.evolve(decisions, x=decisions.x - away)
    parts = forward.objective_parts(decisions) - forward.objective_parts(recorded)
    steps = parts[:, :-1] * misfit.sizes.scale * free
    largest: Floats = np.abs(steps).max(axis=1, keepdims=True)
    return steps / np.where(largest > 0, largest, 1.0)


def random_steps(
    towards: Floats, free: Mask, reaches: tuple[float, float], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return steps in the given directions, and steps in any, of lengths between the `reaches`."""
    longest, shortest = reaches
    reach, lean = longest * (shortest / longest) ** rng.random((2, len(towards), 1))
    anywhere = rng.normal(size=towards.shape) / free.sum() ** 0.25
    return _LEAN * lean * towards, reach * anywhere * free
