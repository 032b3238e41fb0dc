"""What the records show of how they were written: their last digit, and values that pile up."""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.statistics import column_quantiles

_DIGITS = 7
"""Records with more significant digits than this count as not rounded."""

_TELLING = 6
"""So many different records show a step, such as 5 or 0.25, that chance would not."""

_PILE = 3
_STANDS_OUT = 1.5
"""Records are cut off at an end that is this many times as common as the value next to it."""

_MOST_AT_THE_END = 0.85
"""Of the cells that are predicted at an end, noise would take half away from it."""


def steps(values: Floats) -> Floats:
    """Return the step to which each column is rounded, or 0 for none.

    A column of a few values, such as 0 and 3, may have more digits than it shows. It takes those
    of a finer column, if there is one.
    """
    seen = ~np.isnan(values)
    sizes = column_quantiles(np.abs(values), seen & (values != 0))
    units = 10.0 ** np.minimum(np.floor(np.log10(np.where(sizes > 0, sizes, 1.0))) + 1 - _DIGITS, 0)
    counts = np.clip(np.where(seen, values, 0.0) / units, -1e15, 1e15)
    whole = np.round(counts)
    is_rounded = (np.abs(counts - whole) <= 1e-12 * np.abs(whole)).all(axis=0)
    if not is_rounded.any():
        return np.zeros(len(units))
    divisors = np.maximum(np.gcd.reduce(whole.astype(np.int64), axis=0), 1)
    decimal = np.minimum(units * _powers_of_ten(divisors), 1.0)
    telling = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) >= _TELLING
    found = np.where(telling, divisors * units, np.where(sizes > 0, decimal, 1.0)) * is_rounded
    finest = found[telling].min(initial=np.inf)
    steps: Floats = np.where(telling, found, np.minimum(found, finest))
    return steps


def piled(values: Floats) -> Mask:
    """Mark the records that several rows share, as those of an idle plant do."""
    order = np.argsort(values, axis=0)
    ordered, marks = np.take_along_axis(values, order, axis=0), np.zeros(values.shape, bool)
    starts = ordered[: 1 - _PILE] == ordered[_PILE - 1 :]
    for offset in range(_PILE):
        marks[offset : offset + len(starts)] |= starts
    np.put_along_axis(marks, order, marks.copy(), axis=0)
    return marks


def floors(values: Floats, predicted: Floats, tolerances: Floats) -> Floats:
    """Return the value below which each column's records are cut off, or −∞.

    Records that pile up at their least value are cut off there, unless they are simply exact
    whenever that value is predicted. Columns that share a least value share their evidence.
    """
    filled = np.where(np.isnan(values), np.inf, values)
    least = filled.min(axis=0)
    at_least = (filled == least) & np.isfinite(least)
    found = np.full(len(least), -np.inf)
    if at_least.sum(axis=0).max() < 2:
        return found
    above = np.where(at_least, np.inf, filled)
    neighbours = ((above == above.min(axis=0)) & np.isfinite(above)).sum(axis=0)
    expected = (predicted <= least + tolerances) & ~np.isnan(values)
    piles = (at_least.sum(axis=0) >= _STANDS_OUT * neighbours) & (neighbours > 0)
    for value in np.unique(least[piles]):
        columns = piles & (least == value)
        there, foretold = at_least[:, columns], expected[:, columns]
        beyond = (predicted < least - tolerances)[:, columns] & there
        exact = (there & foretold & ~beyond).sum() > _MOST_AT_THE_END * foretold.sum()
        if there.sum() >= _PILE + columns.sum() - 1 and not exact:
            found[columns] = value
    return found


def _powers_of_ten(numbers: np.ndarray) -> Floats:
    """Return the largest power of ten that divides each number."""
    powers = 10 ** np.arange(16)
    return np.asarray(powers[(numbers[:, None] % powers == 0).sum(axis=1) - 1], float)
