"""Signs that a fit is wrong: a bound that holds it back, and residuals with a pattern."""

from __future__ import annotations

import math

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.statistics import column_means, student
from invopt_framework.inference.local_fit import LocalFit

_FALSE_ALARM = 1e-3
_LEAST_SHARE = 0.05
"""Of a column's residual variance: a pattern that explains less is not plain."""

_MOST_ROWS, _FEWEST_ROWS = 5000, 8
_RESTING = 0.2
"""An unknown rests on the columns that give this share of its curvature."""

_BEYOND = 1.3
"""Half-widths by which the data must put an unknown past its bound: chance does once in 200."""


def beyond_bounds(fit: LocalFit) -> dict[int, float]:
    """Return where a Newton step puts each unknown that the data push plainly past its bound."""
    theta, region, near = fit.best.theta, fit.region, 1e-9 * fit.scale
    sides = (theta >= region.upper - near) * 1.0 - (theta <= region.lower + near)
    if not sides.any():
        return {}
    gradient = fit.misfit.expanded(fit.best).gradient
    step = -fit.covariance @ gradient * fit.unit / 2
    # The bound has inflated the residuals by as much as the step would gain.
    noise = math.sqrt(
        max(1 + float(gradient @ step) * fit.unit / 2 / max(fit.sums.freedom, 1), 0.01)
    )
    return {
        j: float(theta[j] + step[j])
        for j in np.flatnonzero(sides * gradient < 0).tolist()
        if sides[j] * step[j] > _BEYOND * noise * fit.half_width(np.eye(len(theta))[j]) + near[j]
    }


def patterns(fit: LocalFit, steps: Floats) -> dict[int, str]:
    """Return, for each unknown that rests on residuals with a plain pattern, what that is."""
    misfit, columns = fit.misfit, fit.misfit.context.model.observed.columns
    found = _patterned_columns(fit, steps)
    if not found:
        return {}
    chosen = np.isin(np.arange(len(columns)), list(found))
    share, whole = (misfit.of_rows(fit.best, one).hessian.diagonal() for one in (chosen, None))
    column = max(found, key=lambda c: found[c][0])
    words = f"the residuals of {columns[column]} {found[column][1]}"
    return dict.fromkeys(np.flatnonzero(share > _RESTING * whole).tolist(), words)


def _patterned_columns(fit: LocalFit, steps: Floats) -> dict[int, tuple[float, str]]:
    """Regress each column on a constant, its prediction, each signal, and their squares, one at a
    time. Return the share that the best explains, with words for it, where that is plain."""
    misfit, signals = fit.misfit, fit.misfit.context.model.signals
    rows = slice(None, None, len(misfit.data) // _MOST_ROWS + 1)
    residuals, seen = misfit.standardised(fit.best)[rows], misfit.seen(fit.best)[rows]
    sizes = column_means(fit.best.residuals[rows] ** 2, seen)
    noisy = sizes > np.maximum(steps * steps / 4, 1e6 * misfit.resolution)
    shared = _with_squares(misfit.data.features[rows, 1 : 1 + len(signals)])
    words = ["are off centre", *[f"follow {name}" for name in (*signals, *signals)]]
    words += ["follow its prediction"] * 2
    found = {}
    for column in np.flatnonzero(noisy & (seen.sum(axis=0) >= _FEWEST_ROWS)).tolist():
        kept = seen[:, column]
        errors, own = residuals[kept, column], fit.best.predicted[rows, column][kept, None]
        regressors = np.hstack((np.ones(own.shape), shared[kept], _with_squares(own)))
        regressors[:, 1:] -= regressors[:, 1:].mean(axis=0)
        norms = np.linalg.norm(regressors, axis=0)
        regressors /= np.where(norms > 1e-6, norms, np.inf)
        slopes = errors @ regressors
        best = int(np.abs(slopes).argmax())
        share = slopes[best] ** 2 / (errors @ errors + 1e-300)
        chance = _FALSE_ALARM / len(slopes) / noisy.sum()
        if share > _LEAST_SHARE and _is_plain(errors, regressors[:, best], chance):
            found[column] = float(share), words[best]
    return found


def _with_squares(columns: Floats) -> Floats:
    spreads = columns.std(axis=0)
    varied = spreads > 1e-9 * np.abs(columns).max(axis=0)
    scaled = (columns - columns.mean(axis=0)) / np.where(varied, spreads, np.inf)
    return np.hstack((scaled, scaled * scaled))


def _is_plain(errors: Floats, regressor: Floats, chance: float) -> bool:
    """Test the slope on a regressor of length 1, allowing for unequal and serial errors."""
    slope = errors @ regressor
    left = errors - slope * regressor
    left -= left.mean()
    serial = float(np.clip(left[1:] @ left[:-1] / (left @ left + 1e-300), 0.0, 0.99))
    worth = (1 - serial) / (1 + serial)
    variance = max(np.sum((left * regressor) ** 2), left.var()) / worth
    return bool(slope**2 > student(max(worth * len(left) - 2, 1), chance) ** 2 * variance)
