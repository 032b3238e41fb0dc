"""Barrier continuation: fits the central path, and follows the fit as the path nears the optimum.

The true loss is flat where an unknown has no effect, jumps with an LP's costs, and is undefined
where a row is infeasible. On the central path it has none of these troubles, and the larger μ is,
the fewer local minima it has.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.domain import made_solvable
from invopt_framework.estimation.noise import search_weights
from invopt_framework.estimation.objective import Misfit
from invopt_framework.estimation.prior import Expansion
from invopt_framework.estimation.trust_region import minimise
from invopt_framework.model.maps import Smoothable

MUS = (1e-1, 3e-2, 1e-2, 3e-3, 6e-4, 1e-4, 2e-5, 3e-6)

_FADING = (0.2, 0.04, 0.008)
_WORTHWHILE = 10.0
"""At the last μ the lean fades by these shares, for as long as each gains this much χ²."""

_STEPS = 8
_TOLERANCE = 2e-3
_MOST_CELLS, _FEWEST_ROWS = 30_000, 8
"""The path only gives a start, and its solves are the dearest, so a wide model uses few rows."""

_PRIOR_WEIGHT = 0.3
"""The fall in log-likelihood, twice over, for an unknown that is one scale from its centre."""


def follow_path(
    misfit: Misfit, theta: Floats, mus: tuple[float, ...], lean: float, balance: bool
) -> Iterator[Floats]:
    """Yield the fit on the central path at each of the `mus` in turn, starting from θ.

    The path leans towards the records by `lean` times √μ, which outweighs the barrier and still
    vanishes. With `balance`, the columns are weighted afresh at each μ.
    """
    context, sizes, model = misfit.context, misfit.sizes, misfit.context.model
    width = len(model.variables) + len(model.map.constraints)
    rows = context.forward(misfit.data.sample(max(_MOST_CELLS // width, _FEWEST_ROWS)))
    path: Any = cast(Smoothable, rows).central_path(theta, sizes.scale)
    path.mu = mus[0]
    theta, region = made_solvable(context, context.region, path, theta, sizes.scale)
    smoothed = misfit.on(path)
    stages = [(mu, lean * mu**0.5) for mu in mus]
    fading = [(mus[-1], stages[-1][1] * share) for share in _FADING if lean]
    for count, (path.mu, path.lean) in enumerate(stages + fading, 1):
        score = smoothed(theta)
        if balance:
            smoothed = smoothed.replaced(weights=search_weights(smoothed, score))
            score = smoothed.rescored(score)
        # A weak prior keeps an unknown from running off to where it has no effect at all.
        weight = _PRIOR_WEIGHT * smoothed.variance(score) / len(rows.data)
        prior = Expansion.ridge(sizes.centre, weight / np.maximum(sizes.scale, np.abs(theta)) ** 2)
        smoothed.summary = prior if misfit.summary is None else prior + misfit.summary
        scale = np.maximum(sizes.scale, np.abs(theta - sizes.centre))
        score = smoothed.rescored(score)
        found = minimise(smoothed, score, region, scale, _STEPS, _TOLERANCE)
        theta = found.theta
        yield theta
        if count >= len(stages) and not found.beats(score, _WORTHWHILE / smoothed.cells):
            return
