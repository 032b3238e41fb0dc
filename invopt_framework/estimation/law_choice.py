"""Chooses the law of the noise from a fit's residuals.

It starts from one normal law, and adds each feature only if the residuals plainly show it:

1. Cut-off records, which then say nothing of the errors' size on that side.
2. Errors that grow with the prediction, or shrink with the row's weight.
3. A scale for each column.
4. Wild cells, which lie further out than any normal error would.
5. Heavy or light tails among the rest.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable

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
from invopt_framework.estimation import recording
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations
from invopt_framework.model.tails import Tails

PLAINLY = 3.7
"""Standard deviations of evidence that a feature needs: chance gives them once in 10,000 fits."""

FALSE_ALARM = 0.005
"""The chance that a table has a cell wrongly called wild."""

_MOST_CELLS, _FEWEST_SAMPLED = 20_000, 100
_FEWEST_CELLS, _FEWEST_IN_A_COLUMN = 5, 10
_SOLVER_ERROR = 1e-6
"""Of a column's size. Smaller errors may be a solver's, and have no law to learn."""

_KNEES = (2.0, 1.0, 0.5, 0.25)
"""Predictions at which growth takes over, in typical ones. Lower ones trust zeros too far."""

_FREEDOMS = (10.0, 6.0, 4.0, 3.0, 2.0, 1.5, 1.0)
_POWERS = (3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0)
_CELLS_AT_THE_EDGE = 12
"""A light tail's fit rests on one cell in `power`, and needs so many for each unknown."""

_LEAST_KURTOSIS = 1.55
"""Uniform errors have 1.8. Less shows two clusters, which a wrong model leaves, and noise not."""

_MEDIAN_EFFICIENCY = 0.37
"""What a scale from the median is worth beside one from squares."""

_WITHIN_A_STEP, _NEARLY_ALL = 0.75, 0.9

_CLEAR = 4.0
"""A cut-off that is this many scales away hides no errors."""


@attrs.frozen(eq=False)
class _Errors:
    """The sizes of the residuals over their `shape`, in the cells that are `noisy`.

    `least` is the smallest standard deviation that each column may have, in the same terms.
    """

    sizes: Floats
    noisy: Mask
    least: Floats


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
    errors = _Errors(sizes / shape, noisy, least / shape.mean(axis=0))

    fitted = min(sloped / noisy.sum(), 0.5)
    scales, reach = _first_scales(errors, fitted), _normal_reach(errors, fitted, cells)
    wild = noisy & (errors.sizes > reach * scales)
    counts = wild.sum(axis=1)
    whole_rows = counts[counts > 1].sum() > max(counts[counts == 1].sum(), 2)
    kept = attrs.evolve(errors, noisy=noisy & ~(counts[:, None] > 0 if whole_rows else wild))
    lightest = (
        kept.noisy.sum() * len(data) / len(rows) / _CELLS_AT_THE_EDGE / sloped if sloped else 0
    )
    # Rounding errors repeat where predictions do, so only least squares has a known variance.
    only_rounded = np.mean((sizes <= _WITHIN_A_STEP * steps)[kept.noisy]) > _NEARLY_ALL
    tails = Tails() if only_rounded else _tails(kept, lightest)
    if tails.heavy:
        # What a normal law calls wild may be only the far end of these tails.
        tails = _likeliest(_pooled(errors, scales), [Tails(freedom) for freedom in _FREEDOMS])
        reach, whole_rows = student(tails.freedom, 10 * FALSE_ALARM / cells), False
        kept = attrs.evolve(errors, noisy=noisy & (errors.sizes <= reach * scales))
    elif tails.light:
        reach = tails.where_fallen(math.log(cells / FALSE_ALARM))
    scales, alike = _scales(kept, tails, fitted)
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


def _first_scales(errors: _Errors, fitted: float) -> Floats:
    """Return scales from medians, without the share of the cells that a fit can make exact."""
    medians = column_quantiles(errors.sizes, errors.noisy, (1 + fitted) / 2) / MEDIAN_SIZE
    counts = errors.noisy.sum(axis=0)
    variances = np.maximum(medians, errors.least) ** 2
    return np.maximum(
        np.sqrt(shrunk_variances(variances, counts, _MEDIAN_EFFICIENCY)[0]), errors.least
    )


def _normal_reach(errors: _Errors, fitted: float, cells: int) -> float:
    """Return the size that no normal error reaches, allowing for the error of its scale."""
    counts = errors.noisy.sum(axis=0)
    freedom = _MEDIAN_EFFICIENCY * (1 - fitted) * float(counts @ counts) / counts.sum()
    return student(max(freedom, 1.0), FALSE_ALARM / cells)


def _scales(errors: _Errors, tails: Tails, fitted: float) -> tuple[Floats, bool]:
    """Return each column's likeliest scale, and whether they are alike."""
    scales = _likeliest_scales(errors.sizes, errors.noisy, tails)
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


def _likeliest_scales(sizes: Floats, noisy: Mask, tails: Tails) -> Floats:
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


def _pooled(errors: _Errors, scales: Floats) -> Floats:
    """Return the errors' sizes in scales, as one column."""
    sizes: Floats = (np.maximum(errors.sizes, errors.least / 100) / scales)[errors.noisy][:, None]
    return sizes


def _tails(errors: _Errors, lightest: float) -> Tails:
    """Return the tails that the errors show, of a power of at most `lightest`."""
    sizes = _pooled(errors, _scales(errors, Tails(), 0.0)[0])
    squares = sizes * sizes
    kurtosis = float(np.mean(squares * squares) / np.mean(squares) ** 2)
    if abs(kurtosis - 3) < 2 * math.sqrt(24 / len(sizes)) or kurtosis < _LEAST_KURTOSIS:
        return Tails()
    heavy = [Tails(freedom) for freedom in _FREEDOMS]
    light = [Tails(power=power) for power in _POWERS if power <= lightest]
    found = _likeliest(sizes, heavy if kurtosis > 3 else light or [Tails()])
    return found if _deviance(sizes, found) < _deviance(sizes, Tails()) - PLAINLY**2 else Tails()


def _likeliest(sizes: Floats, candidates: list[Tails]) -> Tails:
    """Bisect a list of ever less normal tails for the last that fits better than the one before."""
    deviance = functools.cache(lambda place: _deviance(sizes, candidates[place]))
    places = range(len(candidates) - 1)
    return candidates[bisect.bisect(places, False, key=lambda i: deviance(i + 1) >= deviance(i))]


def _deviance(sizes: Floats, tails: Tails) -> float:
    scale = float(_likeliest_scales(sizes, np.ones(sizes.shape, bool), tails)[0])
    fall = float(tails.terms(sizes / scale)[0].mean()) if tails.heavy else 1 / tails.power
    return 2 * len(sizes) * (fall + math.log(scale) - tails.log_peak)
