"""Weights that put columns in different units, or with different noise, on an equal footing."""

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats

BALANCED = "The columns differ in units or in noise, so each is weighted by its own precision."


def may_balance(context: invopt.Context) -> bool:
    """Say whether the user left the weighting of the columns open."""
    return "loss" not in context.plan.task.explicit and not getattr(context.loss, "weights", None)


def first_weights(model: invopt.Model, data: invopt.Observations) -> Floats | None:
    """Before any fit, weight each dual so that its size matches that of the decisions."""
    is_dual = model.observed.is_dual
    sizes = _mean(data.values**2, ~np.isnan(data.values))
    if not (sizes[is_dual].any() and sizes[~is_dual].any()):
        return None
    return np.where(is_dual, sizes[~is_dual].mean() / sizes[is_dual].mean(), 1.0)


def fitted_weights(misfit: invopt.Misfit, score: invopt.Score) -> Floats | None:
    """Return weights inverse to the columns' residual variances, if those plainly differ."""
    seen = ~np.isnan(misfit.data.values) & score.decisions.solved[:, None]
    rows = seen.sum(axis=0)
    current = np.ones(len(rows)) if misfit.weights is None else misfit.weights
    variances = _mean(score.residuals**2 * misfit.data.weights[:, None], seen) * current
    sizes = _mean(misfit.data.values**2, seen) * current
    # A column that fits exactly, such as an idle plant's, says nothing about its noise.
    noisy = (variances > 1e-12 * sizes) & (sizes > 0) & (rows >= 10)
    # A loss that calibrates itself scales its own columns, and is not fooled by wild rows.
    if misfit.is_zero(score) or noisy.sum() < 2 or hasattr(misfit.loss, "calibrated"):
        return None
    deviations = max(8.0, 2.6 * np.sqrt(2 * np.log(noisy.sum()))) * np.sqrt(2 / rows[noisy].min())
    if not _differ(variances[noisy], deviations):
        return None
    # A wrong vertex inflates a few rows or columns, so the typical ones must differ as well.
    ordered = np.sort(np.where(seen, np.abs(score.residuals), np.inf)[:, noisy], axis=0)
    medians = ordered[rows[noisy] // 2, np.arange(noisy.sum())] ** 2 * current[noisy]
    if not (
        misfit.context.model.program.definite
        or _differ(np.quantile(medians, [0.1, 0.9], method="nearest"), deviations)
    ):
        return None
    typical = float(np.median(variances[noisy]))
    variances = np.where(noisy, np.maximum(variances, 1e-6 * sizes), typical)
    return current * typical / variances


def _differ(variances: Floats, chance: float) -> bool:
    return bool(variances.max() > max(4.0, np.exp(chance)) * variances.min())


def _mean(cells: Floats, seen: invopt.Mask) -> Floats:
    mean: Floats = np.where(seen, cells, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return mean
