"""Losses that measure the distance from an observation to the nearest optimal decision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats


@attrs.frozen
class _Distance:
    weights: Mapping[str, float] = attrs.field(factory=dict, hash=False)

    requires: ClassVar[Literal["optimality"]] = "optimality"

    def column_weights(self, context: invopt.Context) -> Floats:
        """Return each observed column's weight, which is 1 unless given."""

        def read() -> Floats:
            columns = context.model.observed.columns
            for name, weight in self.weights.items():
                if name not in columns:
                    raise invopt.unrecognised("column in option weights", name, columns)
                if not 0 <= weight < np.inf:
                    raise invopt.InputError(f"the weight of {name} must be finite, and 0 or more")
            return np.array([self.weights.get(name, 1.0) for name in columns], float)

        return context.once(("weights", *self.weights.items()), read)


@attrs.frozen
class _Squares(_Distance):
    def residuals(self, context: invopt.Context, residuals: Floats) -> tuple[Floats, Floats]:
        weights = self.column_weights(context)
        return (residuals * residuals) @ weights, weights


@attrs.frozen
class Likelihood(_Squares):
    """Learns the law of the noise with the unknowns. It is least squares if that law is normal."""

    learns_noise: ClassVar[bool] = True

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(110, "learns the law of the noise with the unknowns")


@attrs.frozen
class Squared(_Squares):
    """The squared distance to the nearest optimal decision: the paper's loss."""

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(100, "right when decisions are optimal and recorded with noise")

    def terms(
        self, context: invopt.Context, encoding: invopt.Encoding, values: Floats
    ) -> invopt.Program:
        target, weights = values - encoding.offset, self.column_weights(context)
        return encoding.program.plus(invopt.squared_distance(encoding.outputs, target, weights))


@attrs.frozen
class Absolute(_Distance):
    """The sum of absolute differences from the nearest optimal decision."""

    def residuals(self, context: invopt.Context, residuals: Floats) -> tuple[Floats, Floats]:
        weights, sizes = self.column_weights(context), np.abs(residuals)
        # The slope of |r| is 2 w r with w = 1 / (2 |r|); the floor keeps w finite at r = 0.
        floor = 1e-6 * sizes.mean() + 1e-150
        return sizes @ weights, weights / (2 * np.maximum(sizes, floor))

    def terms(
        self, context: invopt.Context, encoding: invopt.Encoding, values: Floats
    ) -> invopt.Program:
        target, weights = values - encoding.offset, self.column_weights(context)
        return invopt.with_distance(encoding.program, encoding.outputs, target, weights)


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("likelihood", Likelihood)
    yield invopt.Component("squared", Squared)
    yield invopt.Component("absolute", Absolute)
