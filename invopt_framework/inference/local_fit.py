"""The best fit with its curvature and noise, on the scale at which a rise in the loss is a χ²."""

from __future__ import annotations

import functools
import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.score_sums import ScoreSums
from invopt_framework.model.region import Region

GUARD = 2.5
"""Where a fit has picked the best of many dips or cells, the threshold is this much higher."""

SAME = 1e-3
"""Predictions that differ by less than this χ² count as the same."""

_FLAT = 1e-11
"""Of the curvature that each unknown has alone."""


@attrs.define(eq=False, slots=False)
class LocalFit:
    """A `misfit`, its `best` score, its value's `hessian`, and the `sums` that measure its noise.

    `first` is where the descent began, and `lowest` the best score met since.
    Work stops when the budget has spent `limit`.
    """

    misfit: Misfit
    best: Score
    hessian: Floats
    sums: ScoreSums
    limit: float
    first: Score
    lowest: Score = attrs.field(default=attrs.Factory(lambda fit: fit.best, takes_self=True))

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

    @functools.cached_property
    def unit(self) -> float:
        """The χ² of one unit of the misfit's value."""
        return 2 * float(self.misfit.data.weights.sum()) / self.sums.dispersion

    def rise(self, score: Score) -> float:
        """Return how much worse than the best a score is, in χ²."""
        self.lowest = min(self.lowest, score)
        if score.failed > self.best.failed:
            return np.inf
        return (score.value - self.best.value) * self.unit

    def distance(self, one: Score, other: Score) -> float:
        """Return how far apart two scores' predictions lie, in χ²."""
        apart = float(self.misfit.shares @ self.misfit.distance(one.residuals - other.residuals))
        if (summary := self.misfit.summary) is not None:
            step = one.theta - other.theta
            apart += float(step @ summary.hessian @ step) / 2
        return apart * self.unit

    @functools.cached_property
    def scale(self) -> Floats:
        """Each unknown's likely range."""
        return self.misfit.sizes.scale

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
        return np.where(curvatures > _FLAT, curvatures, 0.0), basis @ directions

    @functools.cached_property
    def flat_directions(self) -> Floats:
        """An orthonormal basis, in scales, of the steps that change no prediction."""
        curvatures, directions = self.spectrum
        return np.linalg.qr(directions[:, curvatures == 0] / self.scale[:, None])[0]

    @functools.cached_property
    def null_space(self) -> Floats:
        """How strongly each two unknowns move together where no prediction changes."""
        return np.asarray(np.abs(self.flat_directions @ self.flat_directions.T))

    @functools.cached_property
    def covariance(self) -> Floats:
        """The covariance on the scale of χ², along the directions that have curvature."""
        curvatures, directions = self.spectrum
        curved = directions[:, curvatures > 0]
        return (curved * (2 / self.unit / curvatures[curvatures > 0])) @ curved.T

    @functools.cached_property
    def thresholds(self) -> list[tuple[float, str]]:
        """For each unknown, the rise in χ² at the end of its interval, and what widened that."""
        return [self.sums.threshold(column) for column in self.covariance.T]

    def half_width(self, gradient: Floats) -> float:
        """Return half the interval of a linear function, as far as that has curvature."""
        direction = self.covariance @ gradient
        return math.sqrt(self.sums.threshold(direction)[0] * max(float(gradient @ direction), 0.0))

    @functools.cached_property
    def cleared(self) -> Floats:
        """The best θ, with each idle unknown as far as it can be from having an effect.

        No descent moves such an unknown, so near the edge of its flat range it would block others.
        """
        theta = self.best.theta
        idle, box = (
            np.flatnonzero(self.hessian.diagonal() == 0),
            self.misfit.sizes.box(self.region, theta),
        )
        for j in idle if self.left > 4 * len(idle) else ():
            ends = (
                np.where(np.arange(len(theta)) == j, end, theta) for end in (box.lower, box.upper)
            )
            allowed = (end for end in ends if self.region.contains(end))
            same = [end for end in allowed if self.distance(self.misfit(end), self.best) < SAME]
            theta = same[0] if len(same) == 1 else theta
        return theta

    @functools.cached_property
    def often_acting(self) -> Mask:
        """Marks the unknowns that move the predictions of a good share of the rows."""
        return self.misfit.often_acting(self.best)
