"""The objective under a law of the noise, in the units of a squared distance.

A cell with scale s and weight w adds `2 w s² f(r / s) / I`, where f is the fall in the law's log
density and I its Fisher information. Under a normal law that is `w r²`, and under any other it has
that curvature on average, so a prior's weight means the same beside both.
"""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.averaging import Averaged
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.model.forward import Forward
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations

_HUBER = 2.5
"""Under heavy tails, residuals are cut back to this many scales before they are examined."""


def predictions(score: Score) -> Floats:
    """Return a score's predictions, with NaN in the rows that have none."""
    solved = score.decisions.solved[:, None]
    return np.where(solved, score.predicted, np.nan) if score.failed else score.predicted


def precisions(scales: Floats) -> Floats:
    """Return each column's precision, over that of a typical column."""
    weights: Floats = (np.median(scales) / scales) ** 2
    return weights


def under_law(squares: Misfit, law: NoiseLaw, score: Score, balance: bool) -> tuple[Misfit, Score]:
    """Return the objective that a law makes of a least-squares one, and the score in its terms.

    The wild cells and each cell's scale are fixed as they are at the score. With `balance`, the
    columns are weighted by their precision. Where the unknowns waver, it fits the mean decision.
    """
    misfit = squares
    if law.wavering.size and law.wavering[~squares.context.model.traits.stepwise].any():
        misfit = squares.on(Averaged(squares.forward, law.wavering, squares.context.region))
        score = misfit(score.theta)
    if balance and not law.alike:
        misfit = misfit.replaced(weights=precisions(law.scales))
    data, predicted = misfit.data, predictions(score)
    if (wild := law.wild(data.values, predicted, data.weights)).any():
        misfit = misfit.with_records(np.where(wild, np.nan, data.values))
    if not law.is_plain:
        misfit = Likelihood(misfit, law, np.nan_to_num(predicted))
    return misfit, misfit.rescored(score)


class Likelihood(Misfit):
    """Minus twice the log-likelihood of a misfit's rows. On any other rows it is that misfit."""

    def __init__(self, squares: Misfit, law: NoiseLaw, predicted: Floats) -> None:
        vars(self).update(vars(squares))
        self.squares, self.law, values = squares, law, squares.data.values
        self.scales = np.broadcast_to(law.cell_scales(predicted, self.data.weights), values.shape)
        self.precisions = np.broadcast_to(squares.penalty(np.zeros(values.shape))[1], values.shape)
        if law.growth.any():
            shrinking = (law.scales / np.hypot(law.scales, law.growth * predicted)) ** 2
            self.precisions = self.precisions * shrinking / shrinking.mean()
        sides = law.sides(values)
        self.cut = np.nonzero(sides)
        self.sides = sides[self.cut]
        self._last: tuple[Floats, tuple[Floats, Floats, Floats]] | None = None

    def on(self, data: Observations | Forward) -> Misfit:
        other = self.squares.replaced(sizes=self.sizes, summary=self.summary)
        return other.on(data)

    def penalty(self, residuals: Floats) -> tuple[Floats, Floats]:
        falls, _, curvatures = self._terms(residuals)
        weights = self.precisions / self.law.tails.information
        return 2 * np.einsum("ij,ij->i", weights * self.scales**2, falls), weights * curvatures

    def distance(self, change: Floats) -> Floats:
        distances: Floats = np.einsum("ij,ij->i", self.precisions, change * change)
        return distances

    def slopes(self, residuals: Floats) -> Floats:
        factors = 2 / self.law.tails.information * self.precisions * self.scales
        return factors * self._terms(residuals)[1]

    def curvatures(self, score: Score) -> Floats:
        tails, seen = self.law.tails, self.seen(score)
        z, each = score.residuals / self.scales, self._terms(score.residuals)[2].copy()
        if tails.heavy:
            each *= (tails.freedom - z * z) / (tails.freedom + z * z)
        elif tails.power == 1:
            # All of this law's curvature lies at zero, so only its mean can be used.
            each[:] = tails.information
        uncut = seen & (np.abs(z) > 1e-6)
        uncut[self.cut] = False
        mean = max(each[uncut].mean(), tails.information / 2) if uncut.any() else tails.information
        curvatures = np.full(z.shape, mean)
        curvatures[self.cut] = self._terms(score.residuals)[2][self.cut]
        curvatures *= 2 / tails.information * self.precisions * seen
        return curvatures

    def standardised(self, score: Score) -> Floats:
        z = score.residuals / self.scales
        z[self.cut] = self._terms(score.residuals)[1][self.cut] / self.law.tails.information
        z = np.clip(z, -_HUBER, _HUBER) if self.law.tails.heavy else z
        return z * self.law.scales * self.seen(score)

    def _terms(self, residuals: Floats) -> tuple[Floats, Floats, Floats]:
        if self._last is None or self._last[0] is not residuals:
            z, tails = residuals / self.scales, self.law.tails
            falls, slopes, curvatures = (part.copy() for part in tails.terms(z))
            if len(self.sides):
                fall, hazard, curvature = tails.tail_terms(self.sides * z[self.cut])
                falls[self.cut], curvatures[self.cut] = fall, curvature
                slopes[self.cut] = self.sides * hazard
            self._last = residuals, (falls, slopes, curvatures)
        return self._last[1]
