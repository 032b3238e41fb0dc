"""Sums over rows of the loss's gradients, from which the estimate's variance follows.

With H the Hessian of the total loss and g a row's gradient, the estimate's error is about
`H⁻¹ Σ g`. The variance of `a' Σ g` is taken as the largest of these:

- what the law of the noise gives, which needs few rows;
- the sandwich `Σ (a'g)²`, which holds for unequal and wavering errors;
- if successive rows' errors go together, the mean square of the slowest cosine waves in `a'g`
  (Lazarus, Lewis, Stock and Watson, 2018);
- that of rounding, which repeats wherever a prediction does. A rounding error is a sawtooth in
  the prediction, so its Fourier series gives the covariance of any two.
"""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.statistics import column_means, student
from invopt_framework.estimation.averaging import Draws
from invopt_framework.estimation.column_scales import shrunk_variances
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.model.forward import jacobians

_BATCHES = 128
_WAVES_FOR_A_ROW, _FEWEST_WAVES, _MOST_WAVES = 0.5, 3, 64
"""Cosine waves, for each row that successive ones are worth."""

_SERIAL = 2.5
"""Standard errors of correlation between successive rows, which chance gives once in 160."""

_CLIPPED = 3.0
_HARMONICS = np.arange(1, 5)
_DITHERED = 0.6
"""Noise of this many steps leaves rounding errors as good as independent."""

_SHIFT_ERROR = 0.3
"""The share by which the mean decision's shift may be off, since the spreads are estimates too."""

_WORTH_SAYING = 1.5


def lag_sums(series: Floats) -> Floats:
    """Return, over rows, the sums of each one's product with the last, its square, and the row's
    own square. Wild cells are cut back first."""
    sizes = np.sqrt(column_means(series * series, series != 0))
    series = np.clip(series / np.where(sizes > 0, sizes, 1.0), -_CLIPPED, _CLIPPED)
    products = np.einsum("ij,ij->i", series[1:], series[:-1])
    return np.array((products.sum(), products @ products, (series * series).sum()))


def serial_correlation(lags: Floats, evidence: float = _SERIAL) -> float:
    """Return the correlation of successive rows, or 0 unless it is plainly above that."""
    return float(lags[0] / lags[2]) if lags[0] > evidence * math.sqrt(lags[1]) else 0.0


@attrs.frozen(eq=False)
class ScoreSums:
    """Sums over some rows in their order, which can be added to those of later rows.

    `hessian` is H, `expected` and `outer` are `Σ g g'` by the law and as found, and `rounding`
    holds the amplitudes of each sawtooth. `batches` are sums of g over runs of `lengths` rows.
    `lags` has the `lag_sums` of the residuals, and then of each unknown's gradient. `noise` is the
    variance of a cell's slope over its curvature, times the `freedom` that it was measured with;
    `worst_noise` is that of the noisiest column.
    """

    hessian: Floats
    expected: Floats
    outer: Floats
    rounding: Floats
    batches: Floats
    lengths: Floats
    lags: Floats
    noise: float
    worst_noise: float
    freedom: float

    @classmethod
    def of(
        cls, misfit: Misfit, score: Score, steps: Floats, fitted: int, first: int = 0
    ) -> ScoreSums:
        """Sum the rows from the `first` on, at a fit that used up so many degrees of freedom.

        `steps` is what each column is rounded to.
        """
        count, weights = len(score.theta), misfit.data.weights[:, None].copy()
        weights[:first] = 0.0
        slopes, curvatures = misfit.slopes(score.residuals), misfit.curvatures(score)
        noise, freedom = _noise(misfit, slopes, curvatures * (weights > 0), steps, fitted)
        slopes, curvatures = slopes * weights * misfit.seen(score), curvatures * weights
        phases, amplitudes = _sawtooth(misfit, score, steps)
        hessian, expected = np.zeros((2, count, count))
        shifts = (
            score.predicted - score.decisions.own if isinstance(score.decisions, Draws) else None
        )
        pull = np.zeros(count)
        gradients = np.zeros((len(weights), count))
        rounding = np.zeros((*amplitudes.shape, count), complex)
        for rows, jacobian in jacobians(misfit.forward, score.decisions):
            if jacobian.any():
                weighted = jacobian * curvatures[rows, :, None]
                flat = jacobian.reshape(-1, count)
                hessian += flat.T @ weighted.reshape(-1, count)
                expected += flat.T @ (weighted * noise[:, None]).reshape(-1, count)
                gradients[rows] = (slopes[rows, None, :] @ jacobian)[:, 0]
                if shifts is not None:
                    pull += _SHIFT_ERROR * np.einsum("ic,icj->j", shifts[rows], weighted)
                if amplitudes.size:
                    waves = np.exp(1j * phases[rows].T[:, None, :] * _HARMONICS[:, None])
                    rounding += amplitudes[:, :, None] * (waves @ weighted.transpose(1, 0, 2))
        gradients = gradients[first:] * math.sqrt(1 + fitted / max(freedom, 1))
        series = [misfit.standardised(score)[first:], *gradients.T[:, :, None]]
        return cls(
            hessian,
            expected,
            gradients.T @ gradients + np.outer(pull, pull),
            np.vstack((rounding.real.reshape(-1, count), rounding.imag.reshape(-1, count))),
            *_batched(gradients, np.ones(len(gradients))),
            np.array([lag_sums(one) for one in series]),
            float(np.median(noise)) * max(freedom, 1),
            float(noise.max()) * max(freedom, 1),
            freedom,
        )

    def __add__(self, later: ScoreSums) -> ScoreSums:
        sums = {
            name: getattr(self, name) + getattr(later, name)
            for name in ("hessian", "expected", "outer", "lags", "noise", "worst_noise", "freedom")
        }
        both = self.rounding.size == later.rounding.size
        batches = np.vstack((self.batches, later.batches))
        batches, lengths = _batched(batches, np.append(self.lengths, later.lengths))
        rounding = self.rounding + later.rounding if both else later.rounding
        return ScoreSums(rounding=rounding, batches=batches, lengths=lengths, **sums)

    def __mul__(self, factor: float) -> ScoreSums:
        """Discount the rows, as if they had that much less precision."""
        names = ("hessian", "expected", "outer", "lags", "noise", "worst_noise", "freedom")
        changes = {name: getattr(self, name) * factor for name in names}
        root = math.sqrt(factor)
        return attrs.evolve(
            self, rounding=self.rounding * factor, batches=self.batches * root, **changes
        )

    @property
    def dispersion(self) -> float:
        """The rise in the total loss that is half a unit of χ², under the law."""
        return self.noise / max(self.freedom, 1)

    @property
    def serial(self) -> float:
        """The correlation of successive rows' errors, or 0 if none shows."""
        evidence = math.sqrt(_SERIAL**2 + 2 * math.log(len(self.lags)))
        own = (serial_correlation(lags, evidence) for lags in self.lags[1:])
        return max(serial_correlation(self.lags[0]), *own)

    @property
    def usual_threshold(self) -> float:
        """The square of Student's t for a 95% interval."""
        return student(max(self.freedom, 1)) ** 2

    @property
    def meat(self) -> Floats:
        """The covariance of `Σ g`, as the mean of what the law gives and what the rows show."""
        waves = self._waves() if self.serial else None
        found = self.outer if waves is None else waves.T @ waves / len(waves)
        meat: Floats = (self.expected + found) / 2 + self.rounding.T @ self.rounding
        return meat

    def threshold(self, direction: Floats | None = None) -> tuple[float, str]:
        """Return the rise in χ² at the end of a 95% interval, and what widened it, if anything.

        `direction` is H⁻¹ times the gradient of whatever the interval is for. Without one, or where
        no row has a slope, the noisiest column decides.
        """
        usual = self.usual_threshold
        size = 0.0 if direction is None else float(direction @ self.hessian @ direction)
        size *= self.dispersion
        if direction is None or not size > 0:
            return usual * self.worst_noise / self.noise, ""
        expected = usual * float(direction @ self.expected @ direction)
        found = {
            "unequal errors": usual * float(direction @ self.outer @ direction),
            "rounding": student(math.inf) ** 2 * float(np.sum((self.rounding @ direction) ** 2)),
        }
        if self.serial:
            waves = self._waves() @ direction
            found["serial correlation"] = student(len(waves)) ** 2 * float(np.mean(waves**2))
        cause = max(found, key=found.__getitem__)
        said = found[cause] > _WORTH_SAYING * expected
        return max(expected, found[cause]) / size, cause if said else ""

    def _waves(self) -> Floats:
        """Return the slowest waves in the gradients, each with the variance of their whole sum."""
        rows, serial = self.lengths.sum(), min(self.serial, 0.99)
        worth = _WAVES_FOR_A_ROW * rows * (1 - serial) / (1 + serial)
        count = int(np.clip(worth, _FEWEST_WAVES, _MOST_WAVES))
        frequencies = np.pi * np.arange(1, count + 1) / rows
        places = np.cumsum(self.lengths) - self.lengths / 2
        # An autoregression's power falls off with the frequency, and this undoes that.
        gains = 1 + serial * (2 * np.sin(frequencies / 2) / (1 - serial)) ** 2
        waves: Floats = np.cos(np.outer(frequencies, places)) @ self.batches
        waves *= np.sqrt(2 * gains)[:, None]
        return waves


def _noise(
    misfit: Misfit, slopes: Floats, curvatures: Floats, steps: Floats, fitted: int
) -> tuple[Floats, float]:
    """Return each column's variance of a slope over its curvature, and the degrees of freedom."""
    seen, finest = curvatures > 0, 100 * misfit.resolution
    typical = column_means(curvatures, seen)
    # Cells that fit exactly, such as an idle plant's zeros, are no draws of the noise.
    noisy = seen & (slopes * slopes > curvatures * curvatures * finest)
    least = typical * np.maximum(finest, steps * steps / 12)
    least = np.where(least > 0, least, least.max() or 1e-300)
    if noisy.sum() <= fitted:
        return least, float(seen.sum() - fitted)
    freedom, counts = float(noisy.sum() - fitted), noisy.sum(axis=0)
    squares = column_means(slopes * slopes * misfit.data.weights[:, None], noisy)
    noise = squares / (column_means(curvatures, noisy) + 1e-300) * (1 + fitted / freedom)
    return np.maximum(shrunk_variances(np.maximum(noise, least), counts, 1.0)[0], least), freedom


def _sawtooth(misfit: Misfit, score: Score, steps: Floats) -> tuple[Floats, Floats]:
    """Return each prediction's phase between two steps, and for each column the standard deviation
    of each harmonic. There are none if other noise dithers them all."""
    squares = column_means(score.residuals**2, misfit.seen(score))
    units = np.where(steps > 0, steps, np.inf)
    dither = np.sqrt(np.maximum(squares / units**2 - 1 / 6, 0.0))
    if not ((steps > 0) & (dither < _DITHERED)).any():
        return score.predicted, np.zeros((0, len(_HARMONICS)))
    fading = np.exp(-2 * (np.pi * np.outer(dither, _HARMONICS)) ** 2)
    amplitudes = fading * np.outer(steps, 1 / _HARMONICS) / (math.sqrt(2) * np.pi)
    return 2 * np.pi * score.predicted / units, amplitudes


def _batched(sums: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """Merge successive runs of rows into a bounded number, of about equal length."""
    bins = ((np.cumsum(lengths) - lengths / 2) * _BATCHES / lengths.sum()).astype(np.intp)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    return np.add.reduceat(sums, starts), np.add.reduceat(lengths, starts)
