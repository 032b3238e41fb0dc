"""What the residuals show of the noise: each column's precision, and any lack of fit."""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.estimation.objective import Misfit, Score

BALANCED = "The columns differ in units or in noise, so they are weighted to match."

_SHRINKAGE = 0.1
"""In a search, no column is trusted far beyond the others, since the fit may still be wrong."""

_FEWEST_ROWS = 10
_PLAINLY = 4.0
"""Variances within this factor of each other never count as different."""


def may_balance(misfit: Misfit) -> bool:
    """Say whether the user left the weighting of the columns open."""
    context = misfit.context
    return "loss" not in context.plan.task.explicit and not getattr(context.loss, "weights", None)


def search_weights(misfit: Misfit, score: Score | None = None) -> Floats | None:
    """Return weights that do not depend on the columns' units, for a search to run under.

    They are inverse to the residuals' variances or, before there are any, to the records'. A few
    rows cannot measure a variance for each of many columns, so those keep the plain weights.
    """
    if len(misfit.data) < min(2 * _FEWEST_ROWS, misfit.data.values.shape[1] / 10):
        return plain_weights(misfit)
    spreads = misfit.spreads + 1e-2 * _mean(misfit.data.values**2, ~np.isnan(misfit.data.values))
    if score is None or ((variances := _variances(misfit, score)) <= misfit.resolution).all():
        return 1 / spreads
    # An idle column is all noise, so its share of the spread is no measure for a busy one.
    typical = np.minimum(spreads * np.mean(variances / spreads), variances.mean())
    weights: Floats = 1 / (variances + _SHRINKAGE * typical)
    return weights


def plain_weights(misfit: Misfit) -> Floats | None:
    """Return the weights for columns of like noise: none, but duals are sized like decisions."""
    values, is_dual = misfit.data.values, misfit.context.model.observed.is_dual
    sizes = _mean(values**2, ~np.isnan(values))
    if not (sizes[is_dual].any() and sizes[~is_dual].any()):
        return None
    return np.where(is_dual, sizes[~is_dual].mean() / sizes[is_dual].mean(), 1.0)


def final_weights(misfit: Misfit, score: Score) -> Floats | None:
    """Return each column's precision if their noise plainly differs, or the plain weights."""
    plain, seen = plain_weights(misfit), _seen(misfit, score)
    rows, base = seen.sum(axis=0), np.ones(seen.shape[1]) if plain is None else plain
    variances, spreads = _variances(misfit, score) * base, misfit.spreads * base
    # A column that fits exactly, such as an idle plant's, says nothing about its noise.
    noisy = (variances > 1e-12 * spreads) & (rows >= _FEWEST_ROWS)
    if misfit.is_zero(score) or noisy.sum() < 2:
        return plain
    deviations = max(8.0, 2.6 * np.sqrt(2 * np.log(noisy.sum()))) * np.sqrt(2 / rows[noisy].min())
    # A wrong vertex inflates a few rows of a column, so the typical ones must differ as well.
    ordered = np.sort(np.where(seen, np.abs(score.residuals), np.inf)[:, noisy], axis=0)
    medians = ordered[rows[noisy] // 2, np.arange(noisy.sum())] ** 2 * base[noisy]
    jumps = misfit.context.model.traits.jumps.any()
    for sample in variances[noisy], *([medians] if jumps else []):
        if not sample.max() > max(_PLAINLY, np.exp(deviations)) * sample.min():
            return plain
    typical = float(np.median(variances[noisy]))
    weights: Floats = (
        base * typical / np.where(noisy, np.maximum(variances, 1e-6 * spreads), typical)
    )
    return weights


def lacks_fit(misfit: Misfit, score: Score) -> bool:
    """Say whether some column's residuals have a mean or an outlier that noise does not explain."""
    residuals = score.residuals
    if score.failed or misfit.is_zero(score):
        return bool(score.failed)
    rows = _seen(misfit, score).sum(axis=0)
    total = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) + misfit.resolution * rows)
    largest = np.abs(residuals).max(axis=0) * np.sqrt(rows)
    chance = np.minimum(0.5 + np.sqrt(2 * np.log(misfit.cells + 1)), 0.9 * np.sqrt(rows))
    return bool((np.maximum(np.abs(residuals.sum(axis=0)), largest) > chance * total).any())


def unexplained(misfit: Misfit, score: Score) -> float:
    """Return the residuals' variance over the records' own, or 0 if the rows are too few."""
    weights = 1.0 if misfit.weights is None else misfit.weights
    if len(misfit.data) < _FEWEST_ROWS:
        return 0.0
    return float(np.sum(weights * _variances(misfit, score)) / misfit.size)


def _seen(misfit: Misfit, score: Score) -> Mask:
    seen: Mask = ~np.isnan(misfit.data.values) & score.decisions.solved[:, None]
    return seen


def _variances(misfit: Misfit, score: Score) -> Floats:
    squares = score.residuals**2 * (misfit.shares * len(misfit.data))[:, None]
    return _mean(squares, _seen(misfit, score))


def _mean(cells: Floats, seen: Mask) -> Floats:
    mean: Floats = np.where(seen, cells, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return mean
