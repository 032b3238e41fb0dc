"""What is added to the loss of the rows: a prior, or a summary of rows that are no longer held."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats


@attrs.frozen(eq=False)
class Expansion:
    """The quadratic `value + gradient'd + d' hessian d / 2` in `d = θ − centre`."""

    centre: Floats
    hessian: Floats
    gradient: Floats
    value: float = 0.0

    @classmethod
    def ridge(cls, centre: Floats, weights: Floats) -> Expansion:
        """Return `Σ weights (θ − centre)²`."""
        return cls(centre, np.diag(2 * weights), np.zeros(len(centre)))

    def __call__(self, theta: Floats) -> float:
        away = theta - self.centre
        return self.value + float(away @ (self.gradient + self.hessian @ away / 2))

    def at(self, theta: Floats) -> Expansion:
        """Return the same function, expanded about another point."""
        gradient = self.gradient + self.hessian @ (theta - self.centre)
        return Expansion(theta, self.hessian, gradient, self(theta))

    def __add__(self, other: Expansion) -> Expansion:
        other = other.at(self.centre)
        hessian, gradient = self.hessian + other.hessian, self.gradient + other.gradient
        return Expansion(self.centre, hessian, gradient, self.value + other.value)

    def __mul__(self, factor: float) -> Expansion:
        parts = self.hessian * factor, self.gradient * factor, self.value * factor
        return Expansion(self.centre, *parts)


@attrs.frozen(eq=False)
class Pull:
    """A penalty `Σ ridge (θ − centre)² + Σ lasso |θ − centre|`, with a weight for each unknown."""

    centre: Floats
    ridge: Floats
    lasso: Floats

    def __call__(self, theta: Floats) -> float:
        away = np.abs(theta - self.centre)
        return float((self.ridge * away + self.lasso) @ away)

    @property
    def kinks(self) -> tuple[Floats, Floats] | None:
        """The lasso as `Region.step` takes it, if there is one."""
        return (self.centre, self.lasso) if self.lasso.any() else None

    @property
    def smooth(self) -> Expansion:
        """The ridge."""
        return Expansion.ridge(self.centre, self.ridge)


def lasso_value(kinks: tuple[Floats, Floats] | None, theta: Floats) -> float:
    """Return the value at θ of a lasso that is given as its centre and weights, or 0 for none."""
    return 0.0 if kinks is None else float(kinks[1] @ np.abs(theta - kinks[0]))
