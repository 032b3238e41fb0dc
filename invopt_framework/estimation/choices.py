"""Costs that waver where decisions jump with them: a logit over the pool, with its temperature."""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.cost_search import CostSearch
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.surrogates import Logit, Value
from invopt_framework.estimation.trust_region import minimise
from invopt_framework.model.region import Region

_MISPREDICTED, _EXPLAINED = 30.0, 0.1
"""A row has the wrong decision if its loss is so many times the noise, and another decision
explains it if that leaves this share."""

_EXACT = 1e-10
_FACTORS = 2.0 ** np.linspace(-1, 1, 9)
_TURNS, _STEPS, _NATS = 3, 12, 0.01
_LOGISTIC_DEVIATION = math.pi / math.sqrt(3)


def costs_waver(costs: CostSearch) -> bool:
    """Say whether the rows that fit badly are mostly decisions that other costs would give."""
    best, least = costs.best, costs.pool.least_losses
    wrong = best.losses > _MISPREDICTED * max(np.median(best.losses), _EXACT * costs.misfit.size)
    explained = least[wrong] <= _EXPLAINED * best.losses[wrong]
    return bool(explained.sum() >= max(costs.fewest_wavering, wrong.sum() / 2))


@attrs.frozen(eq=False)
class Choices:
    """The `logit` at its likeliest temperature, and the likeliest costs in the `region`."""

    logit: Logit
    point: Value
    region: Region
    scale: Floats

    @classmethod
    def of(cls, misfit: Misfit, best: Score, rng: np.random.Generator) -> Choices:
        """Fill a pool, and fit the costs and the temperature by turns."""
        costs = CostSearch(misfit, best, rng)
        costs.restart(best)
        logit, theta = costs.likeliest()
        choices = cls(logit, logit(theta), costs.region, costs.scale)
        for _ in range(_TURNS):
            others = (attrs.evolve(logit, temperature=logit.temperature * f) for f in _FACTORS)
            logit = min(others, key=lambda other: other(choices.point.theta).value)
            choices = attrs.evolve(choices, logit=logit).refitted(choices.point.theta)
        return choices

    def refitted(self, theta: Floats, region: Region | None = None) -> Choices:
        """Return the likeliest costs in a region, by descent from θ."""
        start, unit = self.logit(theta), 1 / len(self.logit.pool.shares)
        region = region or self.region
        point = minimise(self.logit, start, region, self.scale, _STEPS, _NATS, unit=unit)
        return attrs.evolve(self, point=point)

    @property
    def spreads(self) -> Floats:
        """The costs' standard deviations that would do as much, as one share of their scales."""
        pool, odds = self.logit.pool, self.point.kept[0]
        free = (self.region.lower < self.region.upper) * self.scale
        squares = pool.covariance(odds, pool.mean_parts(odds)).diagonal() @ free**2
        contested = pool.shares @ (1 - (odds * odds).sum(axis=1)) / 2
        gap = math.sqrt(squares / contested) if contested > 0 and squares > 0 else math.inf
        spreads: Floats = _LOGISTIC_DEVIATION * self.logit.temperature / gap * free
        return spreads
