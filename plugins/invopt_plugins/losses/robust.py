"""Loss `robust`: the squared distance for ordinary rows, and a constant for wild ones.

With d² a row's squared residuals, each over its column's noise, the loss is c² arctan(d² / c²).
A row's weight is then 1 / (1 + (d / c)⁴): nearly 1 within the reach c, and soon nothing beyond.
The noise and the reach come from the residuals of a first fit. That fit minimises the plain
distance, which needs no scale, and on which a row pulls no harder for being far away.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats

_FEWEST_ROWS = 8
_ROUNDING = 1e-18
"""A squared residual that is this small a share of a typical row's counts as zero."""


@attrs.frozen
class Robust:
    """The squared distance, but a few wild rows count for almost nothing. Nothing to tune."""

    def residuals(self, context: invopt.Context, residuals: Floats) -> tuple[Floats, Floats]:
        sizes = np.linalg.norm(residuals, axis=1)
        # The floor keeps the weight finite at zero. A mean would let a wild row raise it.
        moved = sizes[sizes > 0]
        floor = 1e-6 * float(np.median(moved)) if len(moved) else 1.0
        return sizes, 0.5 / np.maximum(sizes, floor)[:, None]

    def calibrated(self, residuals: Floats) -> Robust:
        """Return the loss that suits these residuals, which are NaN where there is none."""
        seen = ~np.isnan(residuals)
        kept = seen.any(axis=1)
        seen, squares = seen[kept], np.where(seen, residuals, 0.0)[kept] ** 2
        size = float(np.median(squares.sum(axis=1))) if len(squares) >= _FEWEST_ROWS else 0.0
        if not size:
            # With few rows, or most fitted exactly, there is no noise to measure.
            return Robust()
        weights = _precisions(_medians_above_zero(squares), size)
        ordinary = squares @ weights <= _reach(squares, weights)
        counts = np.maximum(seen[ordinary].sum(axis=0), 1)
        weights = _precisions(squares[ordinary].sum(axis=0) / counts, size)
        return _Calibrated(weights, _reach(squares, weights))


@attrs.frozen(eq=False)
class _Calibrated(Robust):
    weights: Floats
    squared_reach: float

    def residuals(self, context: invopt.Context, residuals: Floats) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):
            far = (residuals * residuals) @ self.weights / self.squared_reach
            return self.squared_reach * np.arctan(far), self.weights / (1 + far * far)[:, None]


def _medians_above_zero(squares: Floats) -> Floats:
    """A cell that is met exactly, such as a good not bought, says nothing about the noise."""
    zeros = (squares == 0).sum(axis=0)
    middle = np.minimum((zeros + len(squares)) // 2, len(squares) - 1)
    return np.take_along_axis(np.sort(squares, axis=0), middle[None], axis=0).ravel()


def _precisions(variances: Floats, size: float) -> Floats:
    """Return weights inverse to the variances, with 1 for a typical or an exact column."""
    noisy = variances > _ROUNDING * min(size, variances.max())
    typical = float(np.median(variances[noisy]))
    return typical / np.where(noisy, variances, typical)


def _reach(squares: Floats, weights: Floats) -> float:
    """Return the d² that normal noise exceeds in one row of a thousand."""
    # Wilson and Hilferty: the cube root of a chi-squared variable is close to normal.
    variance = 2 / (9 * np.count_nonzero(squares.any(axis=0)))
    times_median = (1 + 3.09 * variance**0.5 / (1 - variance)) ** 3
    # With many columns that bound hugs the median, but real rows differ in their noise.
    return float(np.median(squares @ weights) * max(times_median, 6.0))


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("robust", Robust)
