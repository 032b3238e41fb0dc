"""What the residuals show of the noise: each column's precision, and any lack of fit."""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.statistics import column_means
from invopt_framework.estimation.objective import Misfit, Score

_SHRINKAGE = 0.1
"""In a search, no column is trusted far beyond the others, since the fit may still be wrong."""

_LOOSE = 0.1
_FEWEST_ROWS = 10


def may_balance(misfit: Misfit) -> bool:
    """Say whether the loss learns the noise, and the user left the columns' weights to it."""
    loss = misfit.context.loss
    return getattr(loss, "learns_noise", False) and not getattr(loss, "weights", None)


def search_weights(misfit: Misfit, score: Score | None = None) -> Floats | None:
    """Return weights that do not depend on the columns' units, for a search to run under.

    They are inverse to the residuals' variances or, before there are any, to the records'. A few
    rows cannot measure a variance for each of many columns, so those keep the plain weights.
    """
    if len(misfit.data) < min(2 * _FEWEST_ROWS, misfit.data.values.shape[1] / 10):
        return plain_weights(misfit)
    if score is None or (_variances(misfit, score) <= misfit.resolution).all():
        return 1 / _spreads(misfit)
    weights: Floats = search_scales(misfit, score) ** -2.0
    return weights


def plain_weights(misfit: Misfit) -> Floats | None:
    """Return the weights for columns of like noise: none, but duals are sized like decisions."""
    values, is_dual = misfit.data.values, misfit.context.model.observed.is_dual
    sizes = column_means(values**2, ~np.isnan(values))
    if not (sizes[is_dual].any() and sizes[~is_dual].any()):
        return None
    return np.where(is_dual, sizes[~is_dual].mean() / sizes[is_dual].mean(), 1.0)


def deviations(misfit: Misfit, score: Score) -> Floats:
    """Return the root of each column's mean squared residual."""
    return np.sqrt(_variances(misfit, score))


def search_scales(misfit: Misfit, score: Score) -> Floats:
    """Return each column's standard deviation, with none trusted far beyond the others."""
    spreads = _spreads(misfit)
    variances = _variances(misfit, score)
    # An idle column is all noise, so its share of the spread is no measure for a busy one.
    typical = np.minimum(spreads * np.mean(variances / spreads), variances.mean())
    return np.asarray(np.sqrt(np.maximum(variances + _SHRINKAGE * typical, misfit.resolution)))


def _spreads(misfit: Misfit) -> Floats:
    values = misfit.data.values
    return misfit.spreads + 1e-2 * column_means(values**2, ~np.isnan(values))


def lacks_fit(misfit: Misfit, score: Score) -> bool:
    """Say whether some column's residuals have a mean or an outlier that noise does not explain."""
    if score.failed or misfit.is_zero(score):
        return bool(score.failed)
    residuals = misfit.standardised(score)
    rows = misfit.seen(score).sum(axis=0)
    total = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) + misfit.resolution * rows)
    largest = np.abs(residuals).max(axis=0) * np.sqrt(rows)
    chance = np.minimum(0.5 + np.sqrt(2 * np.log(misfit.cells + 1)), 0.9 * np.sqrt(rows))
    return bool((np.maximum(np.abs(residuals.sum(axis=0)), largest) > chance * total).any())


def is_loose(misfit: Misfit, score: Score) -> bool:
    """Say whether the residuals are so large that quite another fit might be as good."""
    return unexplained(misfit, score) > _LOOSE


def unexplained(misfit: Misfit, score: Score) -> float:
    """Return the residuals' variance over the records' own, or 0 if the rows are too few."""
    weights = 1.0 if misfit.weights is None else misfit.weights
    if len(misfit.data) < _FEWEST_ROWS:
        return 0.0
    return float(np.sum(weights * _variances(misfit, score)) / misfit.size)


def _variances(misfit: Misfit, score: Score) -> Floats:
    squares = score.residuals**2 * (misfit.shares * len(misfit.data))[:, None]
    return column_means(squares, misfit.seen(score))
