"""Smooth functions of the costs that a pool gives, for the trust region to minimise."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.pool import Pool
from invopt_framework.estimation.prior import Expansion, lasso_value
from invopt_framework.model.region import Region

_EDGE = 1e-7
"""Below this slack the logarithm continues as a parabola, so that a search may start on a cut."""


@attrs.frozen(eq=False)
class Value:
    """A function's value at θ, with what its expansion there needs."""

    theta: Floats
    value: float
    kept: Any
    failed: int = 0


@attrs.frozen(eq=False)
class _Surrogate:
    smooth: Expansion
    kinks: tuple[Floats, Floats] | None

    def _rest(self, theta: Floats) -> float:
        return self.smooth(theta) + lasso_value(self.kinks, theta)

    def cut_off(self, trial: Value, point: Value, region: Region) -> None:
        return None


@attrs.frozen(eq=False)
class Logit(_Surrogate):
    """Minus the mean log-likelihood of the records, plus the `smooth` terms.

    A row picks each member with odds `exp(−cost / temperature)`, and then shows its record with
    odds `exp(−loss / noise)`. As the temperature falls, this becomes the loss itself. With exact
    records it is a conditional logit, which is convex.
    """

    pool: Pool
    temperature: float
    noise: float

    def __call__(self, theta: Floats) -> Value:
        scores = self.pool.costs(theta) / self.temperature
        before, prior = self.pool.soft_minimum(scores)
        after, posterior = self.pool.soft_minimum(scores + self.pool.losses / self.noise)
        return Value(theta, after - before + self._rest(theta), (prior, posterior))

    def expanded(self, point: Value) -> Expansion:
        """Return the gradient, with the choices' Fisher information for the Hessian."""
        pool, (prior, posterior) = self.pool, point.kept
        mean = pool.mean_parts(prior)
        gradient = pool.shares @ (pool.mean_parts(posterior) - mean) / self.temperature
        hessian = pool.covariance(prior, mean) / self.temperature**2
        return Expansion(point.theta, hessian, gradient) + self.smooth


@attrs.frozen(eq=False)
class LogBarrier(_Surrogate):
    """`−Σ log(cuts @ (θ, 1))` plus the `smooth` terms. Its minimum is an analytic centre."""

    cuts: Floats

    def __call__(self, theta: Floats) -> Value:
        slacks = self.cuts @ np.append(theta, 1.0)
        safe = np.maximum(slacks, _EDGE)
        over = (safe - slacks) / _EDGE
        value = float(np.sum(over + over**2 / 2 - np.log(safe)))
        return Value(theta, value + self._rest(theta), (safe, over))

    def expanded(self, point: Value) -> Expansion:
        """Return the gradient and the Hessian."""
        safe, over = point.kept
        scaled = self.cuts[:, :-1] / safe[:, None]
        return Expansion(point.theta, scaled.T @ scaled, -(1 + over) @ scaled) + self.smooth
