"""The scale of each column's errors, pooled unless the columns plainly differ."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.statistics import (
    MEDIAN_SIZE,
    chi_squared,
    column_means,
    column_quantiles,
    student,
)
from invopt_framework.model.tails import Tails

PLAINLY = 3.7
"""Standard deviations of evidence that a feature needs: chance gives them once in 10,000 fits."""

FALSE_ALARM = 0.005
"""The chance that a table has a cell wrongly called wild."""

_MEDIAN_EFFICIENCY = 0.37
"""What a scale from the median is worth beside one from squares."""

_FEWEST_IN_A_COLUMN = 10


@attrs.frozen(eq=False)
class Errors:
    """The sizes of the residuals over their `shape`, in the cells that are `noisy`.

    `least` is the smallest standard deviation that each column may have, in the same terms.
    """

    sizes: Floats
    noisy: Mask
    least: Floats


def first_scales(errors: Errors, fitted: float) -> Floats:
    """Return scales from medians, without the share of the cells that a fit can make exact."""
    medians = column_quantiles(errors.sizes, errors.noisy, (1 + fitted) / 2) / MEDIAN_SIZE
    counts = errors.noisy.sum(axis=0)
    variances = np.maximum(medians, errors.least) ** 2
    return np.maximum(
        np.sqrt(shrunk_variances(variances, counts, _MEDIAN_EFFICIENCY)[0]), errors.least
    )


def normal_reach(errors: Errors, fitted: float, cells: int) -> float:
    """Return the size that no normal error reaches, allowing for the error of its scale."""
    counts = errors.noisy.sum(axis=0)
    freedom = _MEDIAN_EFFICIENCY * (1 - fitted) * float(counts @ counts) / counts.sum()
    return student(max(freedom, 1.0), FALSE_ALARM / cells)


def final_scales(errors: Errors, tails: Tails, fitted: float) -> tuple[Floats, bool]:
    """Return each column's likeliest scale, and whether they are alike."""
    scales = likeliest_scales(errors.sizes, errors.noisy, tails)
    variances = np.maximum(scales, errors.least) ** 2 / (1.0 if tails.light else 1 - fitted)
    efficiency = tails.freedom / (tails.freedom + 3) if tails.heavy else 1.0
    variances, alike = shrunk_variances(variances, errors.noisy.sum(axis=0), efficiency)
    return np.maximum(np.sqrt(variances), errors.least), alike


def shrunk_variances(variances: Floats, counts: Floats, efficiency: float) -> tuple[Floats, bool]:
    """Pool the columns' variances or, if they plainly differ, shrink them towards each other.

    A column with few errors gets the typical variance, or its own if that is plainly larger.
    """
    measured = counts >= _FEWEST_IN_A_COLUMN
    pool = measured if measured.any() else counts > 0
    typical = float(np.average(variances[pool], weights=counts[pool]))
    shrunk, alike = np.full(len(variances), typical), True
    if measured.sum() > 1:
        logs, errors = np.log(variances[measured]), 2 / (efficiency * (counts[measured] - 1))
        centre = np.average(logs, weights=1 / errors)
        alike = np.sum((logs - centre) ** 2 / errors) < chi_squared(len(logs) - 1, PLAINLY)
        if not alike:
            between = max(logs.var(ddof=1) - errors.mean(), errors.mean())
            shrunk[:] = np.exp(np.median(logs))
            shrunk[measured] = np.exp(logs - (logs - centre) * errors / (errors + between))
    larger = ~measured & (counts > 2) & (variances > PLAINLY**2 * shrunk)
    return np.where(larger, variances, shrunk), bool(alike)


def likeliest_scales(sizes: Floats, noisy: Mask, tails: Tails) -> Floats:
    """Return each column's own likeliest scale."""
    if not tails.heavy:
        largest = np.where(noisy, sizes, 0.0).max(axis=0) + 1e-300
        shares = np.minimum(sizes / largest, 1.0)
        # Small shares add nothing to a high power, and computing theirs underflows slowly.
        shares = np.maximum(shares, 1e-30 ** (1 / tails.power))
        means = column_means(shares**tails.power, noisy)
        scales: Floats = largest * means ** (1 / tails.power)
        return scales
    squares, variances = sizes * sizes, column_quantiles(sizes, noisy) ** 2 + 1e-300
    for _ in range(6):
        # The accelerated EM step of Kent, Tyler and Vardi.
        weights = 1 / (tails.freedom + np.minimum(squares / variances, 1e100))
        total = column_means(weights, noisy) + 1e-300
        variances = column_means(weights * squares, noisy) / total + 1e-300
    return np.sqrt(variances)
