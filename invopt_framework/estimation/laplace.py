"""Tries Laplace's law, whose fit has the least absolute errors, where the errors are large.

Least squares then settles between the rows that a model explains and those that it does not, and
leaves residuals that look normal. Only a fit under the other law can show that it is likelier.
"""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.column_scales import FALSE_ALARM, PLAINLY
from invopt_framework.estimation.likelihood import predictions
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.search import Search
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.tails import Tails
from invopt_framework.planning.context import Context

_LAPLACE = Tails(power=1.0)
_EXACT = 1e-6


class _Absolute:
    """The sum of absolute residuals. Unlike a likelihood, it carries over to the central path."""

    def residuals(self, context: Context, residuals: Floats) -> tuple[Floats, Floats]:
        falls, _, weights = _LAPLACE.terms(residuals)
        return falls.sum(axis=1), weights / 2


def laplace_fit(squares: Misfit, law: NoiseLaw, best: Score) -> tuple[NoiseLaw, Score] | None:
    """Return Laplace's law and its fit, if they are plainly likelier than a normal law's `best`."""
    data, predicted = squares.data, predictions(best)
    # Both are judged on the cells in which the normal law has an ordinary error, and in its scales.
    scales = law.cell_scales(predicted, data.weights)
    errors = np.abs(predicted - data.values) / scales
    cells = (errors > _EXACT) & ~law.wild(data.values, predicted, data.weights)
    if not cells.any():
        return None
    plain = NoiseLaw.normal(law.scales, law.steps)
    trial = attrs.evolve(
        law, tails=_LAPLACE, floors=plain.floors, ceilings=plain.ceilings, reach=math.inf
    )
    used = squares.penalty(np.zeros((1, len(law.scales))))[1].ravel() > 0
    absolute = squares.replaced(loss=_Absolute(), weights=used / law.scales**2)
    budget = squares.context.budget
    published, found = (
        budget.best,
        Search(absolute, share=0.5, wary=False).run(absolute.rescored(best)),
    )
    budget.best = published
    size = float(np.mean((np.abs(predictions(found) - data.values) / scales)[cells]))
    normal = math.log(2 * math.pi * math.e * np.mean(errors[cells] ** 2))
    if not size > 0 or cells.sum() * (normal - 2 * math.log(2 * math.e * size)) < PLAINLY**2:
        return None
    reach = _LAPLACE.where_fallen(math.log(squares.cells / FALSE_ALARM))
    return attrs.evolve(
        trial, reach=reach, scales=size * law.scales, growth=size * law.growth
    ), found
