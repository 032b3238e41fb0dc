"""Means and medians of columns with gaps, and quantiles that spare most fits importing SciPy."""

from __future__ import annotations

import math
import statistics

import numpy as np

from invopt_framework.base.arrays import Floats, Mask

MEDIAN_SIZE = 0.6745
"""The median size of a standard normal error."""


def column_means(cells: Floats, seen: Mask) -> Floats:
    """Return each column's mean over the cells that are seen, or 0 if none is."""
    means: Floats = np.where(seen, cells, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return means


def column_quantiles(cells: Floats, seen: Mask, share: float = 0.5) -> Floats:
    """Return each column's quantile over the cells that are seen, or 0 if none is."""
    counts = seen.sum(axis=0)
    if not len(cells):
        return np.zeros(len(counts))
    ordered = np.sort(np.where(seen, cells, np.inf), axis=0)
    places = np.minimum((share * counts).astype(np.intp), np.maximum(counts - 1, 0))
    return np.where(counts > 0, ordered[places, np.arange(len(counts))], 0.0)


def student(freedom: float, chance: float = 0.05) -> float:
    """Return the size that Student's t exceeds with this chance."""
    z = -statistics.NormalDist().inv_cdf(chance / 2)
    if freedom > 2 * z * z:
        # Fisher's expansion in 1 / freedom, which is then good to three digits.
        terms = (z**2 + 1) / 4, (5 * z**4 + 16 * z**2 + 3) / 96
        third = (3 * z**6 + 19 * z**4 + 17 * z**2 - 15) / 384
        return z * (1 + (terms[0] + (terms[1] + third / freedom) / freedom) / freedom)
    import scipy.special

    return float(-scipy.special.stdtrit(freedom, chance / 2))


def chi_squared(freedom: float, z: float) -> float:
    """Return the χ² that is as rare as z standard deviations, after Wilson and Hilferty."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + z * math.sqrt(variance)) ** 3
