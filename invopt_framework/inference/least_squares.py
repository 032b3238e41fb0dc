"""The least-squares fit with its noise, on the scale at which a rise in the loss is a χ²."""

from __future__ import annotations

import functools
import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.trust_region import descend
from invopt_framework.model.region import Region

GUARD = 2.5
"""Where a fit has picked the best of many dips or cells, the threshold is this much higher."""

_Z = 1.959964


@attrs.define(eq=False, slots=False)
class LeastSquares:
    """A weighted least-squares `misfit`, its `best` score, and the variance of one cell's `noise`.

    `threshold` is the rise in χ² at the end of a 95% interval. Work stops when the budget has
    spent `limit`.
    """

    misfit: Misfit
    best: Score
    noise: float
    threshold: float
    limit: float

    @classmethod
    def of(cls, misfit: Misfit, theta: Floats, passes: int) -> LeastSquares | None:
        """Estimate the noise around a fit. Return None if the cells are too few for that."""
        best = misfit(theta)
        seen = ~np.isnan(misfit.observed_residuals(best))
        if (weights := _precisions(misfit, best, seen)) is not None:
            misfit = misfit.recalibrated(best, weights)
            best = misfit.score(best.decisions)
        if not misfit.is_zero(best):
            best = descend(misfit, best, steps=min(passes // 3, 20), tolerance=misfit.negligible)
        fit = cls(
            misfit, best, 1.0, 0.0, misfit.context.budget.spent + passes * misfit.forward.cost
        )
        used = int(np.count_nonzero(fit.spectrum[0]))
        # Cells that fit exactly, such as an idle plant's zeros, do not count as draws of the noise.
        noisy = _noisy(misfit, best, seen)
        spare = int(seen[:, noisy].sum() if noisy.any() else seen.sum()) - used
        if spare < 1:
            return None
        rows = len(misfit.data)
        fit.noise = max(rows * best.value / spare, _rounding(misfit).sum())
        fit.threshold = _student(spare) ** 2
        return fit

    @property
    def region(self) -> Region:
        """Where the unknowns may lie."""
        return self.misfit.context.region

    @property
    def left(self) -> int:
        """The forward passes that may still be made."""
        return math.floor(
            (self.limit - self.misfit.context.budget.spent) / self.misfit.forward.cost
        )

    @property
    def unit(self) -> float:
        """The χ² of one unit of the misfit's value."""
        return len(self.misfit.data) / self.noise

    def rise(self, score: Score) -> float:
        """Return how much worse than the best a score is, in χ²."""
        if score.failed > self.best.failed:
            return np.inf
        return (score.value - self.best.value) * self.unit

    def distance(self, one: Score, other: Score) -> float:
        """Return how far apart two scores' predictions lie, in χ²."""
        losses = self.misfit.penalty(one.residuals - other.residuals)[0]
        return float(self.misfit.shares @ losses) * self.unit

    @functools.cached_property
    def scale(self) -> Floats:
        """Each unknown's likely range."""
        return self.misfit.sizes.scale

    @functools.cached_property
    def hessian(self) -> Floats:
        """The Gauss-Newton Hessian of the misfit's value, without effects of rounding size."""
        return self.misfit.of_rows(self.best).hessian

    @functools.cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        """The curvature of the value along directions that the equalities allow, and those.

        A curvature is exactly zero where the predictions do not move.
        """
        unknowns, diagonal = self.region.unknowns, self.hessian.diagonal()
        units = np.where(diagonal > 0, np.maximum(diagonal, 1e-300) ** -0.5, self.scale)
        fixed = np.eye(len(units))[unknowns.lower == unknowns.upper]
        equal = np.vstack((unknowns.matrix.dense[unknowns.row_lower == unknowns.row_upper], fixed))
        basis = np.diag(units)
        if len(equal):
            equal = equal * units / np.linalg.norm(equal * units, axis=1, keepdims=True)
            _, values, directions = np.linalg.svd(equal)
            basis = basis @ directions[np.count_nonzero(values > 1e-10) :].T
        curvatures, directions = np.linalg.eigh(basis.T @ self.hessian @ basis)
        return np.where(curvatures > 1e-11, curvatures, 0.0), basis @ directions

    @functools.cached_property
    def null_space(self) -> Floats:
        """How strongly each two unknowns move together where no prediction changes."""
        curvatures, directions = self.spectrum
        flat = np.linalg.qr(directions[:, curvatures == 0] / self.scale[:, None])[0]
        return np.asarray(np.abs(flat @ flat.T))

    @functools.cached_property
    def covariance(self) -> Floats:
        """The covariance of the unknowns, along the directions that have curvature."""
        curvatures, directions = self.spectrum
        curved = directions[:, curvatures > 0]
        return (curved * (2 / self.unit / curvatures[curvatures > 0])) @ curved.T

    @functools.cached_property
    def often_acting(self) -> Mask:
        """Marks the unknowns that move the predictions of a good share of the rows."""
        return self.misfit.often_acting(self.best)


def _variances(misfit: Misfit, score: Score, seen: Mask) -> Floats:
    squares = misfit.shares @ np.nan_to_num(misfit.observed_residuals(score)) ** 2
    variances: Floats = squares * len(seen) / np.maximum(seen.sum(axis=0), 1)
    return variances


def _noisy(misfit: Misfit, score: Score, seen: Mask) -> Mask:
    return _variances(misfit, score, seen) > _rounding(misfit)


def _rounding(misfit: Misfit) -> Floats:
    """Return the variance in each weighted column below which there is no noise to speak of."""
    return 100 * misfit.resolution * (1.0 if misfit.weights is None else misfit.weights)


def _precisions(misfit: Misfit, score: Score, seen: Mask) -> Floats | None:
    """Return column weights that level the noise, if it differs by more than chance."""
    variances, counts = _variances(misfit, score, seen), seen.sum(axis=0)
    noisy = _noisy(misfit, score, seen) & (counts >= 8)
    if noisy.sum() < 2:
        return None
    if (
        variances[noisy].max()
        < np.exp(5 * np.sqrt(2 / counts[noisy].min())) * variances[noisy].min()
    ):
        return None
    current = 1.0 if misfit.weights is None else misfit.weights
    weights: Floats = (
        current
        * np.median(variances[noisy])
        / np.where(noisy, variances, np.median(variances[noisy]))
    )
    return weights


def _student(freedom: int) -> float:
    """Return the 97.5% point of Student's t. Past 30, its series saves importing SciPy."""
    if freedom > 30:
        return (
            _Z
            + (_Z**3 + _Z) / (4 * freedom)
            + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
        )
    import scipy.special

    return float(scipy.special.stdtrit(freedom, 0.975))
