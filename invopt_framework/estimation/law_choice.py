"""Chooses the law of the noise from a fit's residuals.

It starts from one normal law, and adds each feature only if the residuals plainly show it:

1. Cut-off records, which then say nothing of the errors' size on that side.
2. Errors that grow with the prediction, or shrink with the row's weight.
3. A scale for each column.
4. Wild cells, which lie further out than any normal error would.
5. Heavy or light tails among the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.statistics import (
    MEDIAN_SIZE,
    column_means,
    column_quantiles,
    student,
)
from invopt_framework.estimation import recording
from invopt_framework.estimation.column_scales import (
    FALSE_ALARM,
    PLAINLY,
    Errors,
    final_scales,
    first_scales,
    normal_reach,
)
from invopt_framework.estimation.tail_choice import choose_tails, heaviness
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations
from invopt_framework.model.tails import Tails

_MOST_CELLS, _FEWEST_SAMPLED = 20_000, 100
_FEWEST_CELLS = 5
_SOLVER_ERROR = 1e-6
"""Of a column's size. Smaller errors may be a solver's, and have no law to learn."""

_KNEES = (2.0, 1.0, 0.5, 0.25)
"""Predictions at which growth takes over, in typical ones. Lower ones trust zeros too far."""

_CELLS_AT_THE_EDGE = 12
"""A light tail's fit rests on one cell in `power`, and needs so many for each unknown."""

_WITHIN_A_STEP, _NEARLY_ALL = 0.75, 0.9

_CLEAR = 4.0
"""A cut-off that is this many scales away hides no errors."""


def choose_law(
    data: Observations, predicted: Floats, units: Floats, sloped: int, still: Callable[[], Mask]
) -> NoiseLaw | None:
    """Return the law of the errors, or None if there are too few to show one.

    `units` is each column's scale if their noise is alike. `sloped` counts the unknowns that move
    the predictions continuously, which can fit some of the noise. `still` marks the cells that
    they do not move.
    """
    cells = data.values.size
    rows = np.arange(len(data))[:: max(min(cells // _MOST_CELLS, len(data) // _FEWEST_SAMPLED), 1)]
    values, predicted, weights = data.values[rows], predicted[rows], data.weights[rows]
    sizes = np.abs(np.nan_to_num(predicted - values))
    seen = ~np.isnan(values) & ~np.isnan(predicted)
    typical, steps = _typical(values, predicted, seen, units), recording.steps(values)
    tolerances = _SOLVER_ERROR * typical
    floors = recording.floors(values, predicted, tolerances + steps / 2)
    ceilings = -recording.floors(-values, -predicted, tolerances + steps / 2)
    exact = seen & (sizes <= tolerances)
    if exact.any() and (sloped or (exact == seen).all(axis=1).mean() < 0.5):
        # An exact cell shows small noise, unless it is exact whatever the noise, as at a bound.
        shared = recording.piled(np.round(values / tolerances))
        exact &= shared | (still()[rows] if sloped and (exact & ~shared).sum() > sloped else False)
    else:
        exact[:] = False
    noisy = seen & ~exact
    noisy &= _clear_of_cuts(values, predicted, noisy, floors, ceilings)
    if noisy.sum() < _FEWEST_CELLS + sloped or (sizes <= tolerances).all():
        return None

    least = np.maximum(tolerances, steps / math.sqrt(12))
    by_weight, knees = _shape(
        np.maximum(sizes, tolerances + steps / 2), noisy, predicted, typical, weights
    )
    shape = np.broadcast_to(units, sizes.shape) if knees is None else np.hypot(knees, predicted)
    shape = np.nan_to_num(shape / np.sqrt(weights)[:, None] if by_weight else shape, nan=1.0)
    errors = Errors(sizes / shape, noisy, least / shape.mean(axis=0))

    fitted = min(sloped / noisy.sum(), 0.5)
    scales, reach = first_scales(errors, fitted), normal_reach(errors, fitted, cells)
    wild = noisy & (errors.sizes > reach * scales)
    counts = wild.sum(axis=1)
    whole_rows = counts[counts > 1].sum() > max(counts[counts == 1].sum(), 2)
    kept = attrs.evolve(errors, noisy=noisy & ~(counts[:, None] > 0 if whole_rows else wild))
    lightest = (
        kept.noisy.sum() * len(data) / len(rows) / _CELLS_AT_THE_EDGE / sloped if sloped else 0
    )
    # Rounding errors repeat where predictions do, so only least squares has a known variance.
    only_rounded = np.mean((sizes <= _WITHIN_A_STEP * steps)[kept.noisy]) > _NEARLY_ALL
    tails = Tails() if only_rounded else choose_tails(kept, lightest)
    if tails.heavy:
        # What a normal law calls wild may be only the far end of these tails.
        tails = heaviness(errors, scales)
        reach, whole_rows = student(tails.freedom, 10 * FALSE_ALARM / cells), False
        kept = attrs.evolve(errors, noisy=noisy & (errors.sizes <= reach * scales))
    elif tails.light:
        reach = tails.where_fallen(math.log(cells / FALSE_ALARM))
    scales, alike = final_scales(kept, tails, fitted)
    growth = np.zeros(len(scales)) if knees is None else scales
    scales = scales * (units if knees is None else knees)
    alike = alike and knees is None
    return NoiseLaw(
        scales, growth, floors, ceilings, steps, tails, reach, bool(whole_rows), by_weight, alike
    )


def _typical(values: Floats, predicted: Floats, seen: Mask, units: Floats) -> Floats:
    """Return the size of each column's records, without those that are zero but for rounding."""
    largest = np.abs(np.where(seen, predicted, 0.0)).max(axis=0)
    usual = units * ((largest / units).max() or 1.0)
    idle = largest <= _SOLVER_ERROR**2 * usual
    above_zero = np.abs(values) > _SOLVER_ERROR * np.where(idle, usual, largest)
    sizes = column_quantiles(np.abs(values), seen & above_zero)
    return np.where(sizes > 0, sizes, usual)


def _clear_of_cuts(
    values: Floats, predicted: Floats, noisy: Mask, floors: Floats, ceilings: Floats
) -> Mask:
    """Mark the cells whose errors point away from any cut-off. The law is symmetric, so they show
    all of it."""
    if np.isinf(floors).all() and np.isinf(ceilings).all():
        return noisy
    inside = noisy & (predicted >= floors) & (predicted <= ceilings)
    uncut = inside & (values > floors) & (values < ceilings)
    scales = column_quantiles(np.abs(predicted - values), uncut) / MEDIAN_SIZE
    room = np.where(values > predicted, ceilings - predicted, predicted - floors)
    clear: Mask = uncut & (room >= np.minimum(_CLEAR * scales, (ceilings - floors) / 2))
    return clear


def _shape(
    sizes: Floats, noisy: Mask, predicted: Floats, typical: Floats, weights: Floats
) -> tuple[bool, Floats | None]:
    """Return whether errors shrink with the row's weight, and the knees of any growth."""

    def deviance(shape: Floats) -> float:
        # That of Laplace's law, with the largest errors cut back so that wild ones do not decide.
        scaled = sizes / shape
        scaled = np.minimum(scaled, 6 * column_quantiles(scaled, noisy))
        logs = np.log(column_means(scaled, noisy) * shape + ~noisy)
        return 2 * float(logs[noisy].sum())

    by_weight, base = False, np.ones(sizes.shape)
    if np.ptp(weights) > 0:
        weighted = base / np.sqrt(weights)[:, None]
        by_weight = deviance(weighted) < deviance(base)
        base = weighted if by_weight else base
    levels = np.nan_to_num(predicted)
    if _correlation(np.log(sizes / base), np.log(np.hypot(typical, levels)), noisy) < PLAINLY:
        return by_weight, None
    deviances = [deviance(base * np.hypot(knee * typical, levels)) for knee in _KNEES]
    if min(deviances) > deviance(base) - PLAINLY**2 / 2:
        return by_weight, None
    return by_weight, _KNEES[int(np.argmin(deviances))] * typical


def _correlation(first: Floats, second: Floats, seen: Mask) -> float:
    """Return the correlation within columns, in standard errors."""
    one, other = ((cells - column_means(cells, seen)) * seen for cells in (first, second))
    spread = math.sqrt((one * one).sum() * (other * other).sum() / seen.sum())
    return float((one * other).sum() / spread) if spread > 1e-9 else 0.0
