"""The objective of a fit: the loss between the solution map and the records, plus any prior."""

from __future__ import annotations

import copy
import functools
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.errors import InputError
from invopt_framework.base.statistics import column_means, column_quantiles
from invopt_framework.estimation.prior import Expansion, Pull
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward, jacobians
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.model.sizes import Sizes
from invopt_framework.planning.context import Context

_ROUNDING = 1e-18
"""A mean square that is this small beside the records' own spread is rounding."""

_OFTEN = 0.3
"""An unknown that moves this share of the rows has a slope worth trusting."""


@attrs.frozen(eq=False)
class Score:
    """How well one θ fits. A score with fewer `failed` rows is better, whatever its `value`.

    `residuals` is `predicted` minus observed, and zero where either is absent. `losses` holds each
    row's loss, before its weight. Losses count from that of a perfect fit.
    """

    decisions: Decisions
    predicted: Floats
    residuals: Floats
    losses: Floats
    failed: int
    value: float

    @property
    def theta(self) -> Floats:
        """The unknowns that were scored."""
        return self.decisions.theta

    def __lt__(self, other: Score) -> bool:
        return (self.failed, self.value) < (other.failed, other.value)

    def beats(self, other: Score, by: float) -> bool:
        """Say whether this is better than another score by at least a fraction of its value."""
        return (self.failed, self.value) < (other.failed, other.value - by * abs(other.value))


class Misfit:
    """The weighted mean of a residual loss over some rows, plus a `pull` and a `summary`.

    `weights` multiplies each column's squared residual. `loss` defaults to the plan's, or to the
    squared distance where that is not a function of residuals. Ties that no unknown can break
    are resolved towards the record; any other tie earns nothing.
    """

    def __init__(
        self,
        context: Context,
        data: Observations | Forward,
        weights: Floats | None = None,
        pull: Pull | None = None,
        loss: Any = None,
    ) -> None:
        self.context, self.weights, self.pull = context, weights, pull
        self.loss = loss or (context.loss if hasattr(context.loss, "residuals") else None)
        self.summary: Expansion | None = None
        self._take(data)

    def _take(self, data: Observations | Forward) -> None:
        self.forward = data if isinstance(data, Forward) else self.context.forward(data)
        self._record(self.forward.data)

    def _record(self, rows: Observations) -> None:
        vars(self).pop("_moments", None)
        self.data = rows
        self.shares = rows.weights / rows.weights.sum()
        missing = np.isnan(rows.values)
        self.missing = missing if missing.any() else None
        self._acting: tuple[Decisions | None, Floats] = None, np.zeros(0)
        self.cells = max(int(missing.size - missing.sum()), 1)

    def on(self, data: Observations | Forward) -> Misfit:
        """Return the same objective over other rows, or other forward problems."""
        other = self.replaced(sizes=self.sizes)
        other._take(data)
        return other

    def with_records(self, values: Floats) -> Misfit:
        """Return the objective on the same forward problems, with other records, or gaps."""
        other = self.replaced(sizes=self.sizes)
        other._record(attrs.evolve(self.data, values=values))
        return other

    def replaced(self, **changes: Any) -> Misfit:
        """Return the objective with other `weights`, `loss`, `pull`, `summary` or `sizes`."""
        other = copy.copy(self)
        vars(other).pop("offset", None)
        vars(other).update(changes)
        return other

    def recalibrated(self, score: Score) -> Misfit:
        """Return the objective with its loss fitted to a score, if the loss adapts to the noise."""
        if not hasattr(self.loss, "calibrated"):
            return self
        return self.replaced(loss=self.context.loss.calibrated(self.observed_residuals(score)))

    @functools.cached_property
    def sizes(self) -> Sizes:
        """The unknowns' likely ranges."""
        return Sizes.of(self.forward, self.context.region)

    @functools.cached_property
    def offset(self) -> float:
        """The loss of a row that is fitted exactly."""
        return float(self._loss(np.zeros((1, self.data.values.shape[1])))[0][0])

    @functools.cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        seen = ~np.isnan(self.data.values)
        values, counts = np.where(seen, self.data.values, 0.0), np.maximum(seen.sum(axis=0), 1)
        centred = (values - values.sum(axis=0) / counts) * seen
        return (centred * centred).sum(axis=0) / counts, (values * values).sum(axis=0) / counts

    @property
    def spreads(self) -> Floats:
        """Each column's variance, plus a little of its mean square in case it is constant."""
        variances, squares = self._moments
        empty = squares <= _ROUNDING * squares.sum()
        spreads: Floats = variances + 1e-6 * squares + 1e-8 * empty * squares.sum()
        return spreads if spreads.any() else spreads + 1.0

    @property
    def size(self) -> float:
        """The weighted spread of a whole record."""
        return float(self.spreads.sum() if self.weights is None else self.spreads @ self.weights)

    @property
    def resolution(self) -> Floats:
        """For each column, the mean squared residual that rounding alone may leave."""
        return _ROUNDING * self.spreads

    @property
    def negligible(self) -> float:
        """A relative gain in the value that is a small part of one unit of log-likelihood."""
        return min(0.05 / self.cells, 1e-5)

    def variance(self, score: Score) -> float:
        """Return the noise in one cell, in the units of the loss, as a score's residuals show."""
        value = float(self.shares @ score.losses) * len(self.data) / self.cells
        return max(value, _ROUNDING * self.size)

    def is_zero(self, score: Score) -> bool:
        """Say whether every row is fitted exactly, up to rounding."""
        squares = np.einsum("i,ij,ij->j", self.shares, score.residuals, score.residuals)
        return not score.failed and bool((squares <= self.resolution).all())

    def __call__(self, theta: Floats) -> Score:
        with self.forward.metered():
            return self.score(self.forward.solve(theta))

    def score(self, decisions: Decisions) -> Score:
        """Score decisions that are already solved."""
        return self._scored(decisions, self.forward.resolved(decisions))

    def rescored(self, score: Score) -> Score:
        """Return a score from another objective on the same rows, in this one's terms."""
        return self._scored(score.decisions, score.predicted)

    def _scored(self, decisions: Decisions, predicted: Floats) -> Score:
        residuals, failed = predicted - self.data.values, np.flatnonzero(decisions.outcome)
        if self.missing is not None:
            residuals[self.missing] = 0.0
        residuals[failed] = 0.0
        losses = self.penalty(residuals)[0]
        priors = (p(decisions.theta) for p in (self.pull, self.summary) if p is not None)
        value = float(self.shares @ losses) + sum(priors)
        return Score(decisions, predicted, residuals, losses, len(failed), value)

    def seen(self, score: Score) -> Mask:
        """Mark the cells that have a record and a prediction."""
        seen: Mask = ~np.isnan(self.data.values) & score.decisions.solved[:, None]
        return seen

    def observed_residuals(self, score: Score) -> Floats:
        """Return the residuals as the loss sees them, with NaN where there is none."""
        scaled = score.residuals * (1.0 if self.weights is None else np.sqrt(self.weights))
        return np.where(self.seen(score), scaled, np.nan)

    def standardised(self, score: Score) -> Floats:
        """Return the residuals, with whatever the law of the noise expects of them taken out."""
        return score.residuals

    def distance(self, change: Floats) -> Floats:
        """Return the size of a change in each row's predictions, in the units of the loss."""
        return self.penalty(change)[0]

    def penalty(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss, and weights w that make its slope 2 w r in each cell."""
        if self.weights is None:
            losses, cells = self._loss(residuals)
            return losses - self.offset, cells
        losses, cells = self._loss(residuals * np.sqrt(self.weights))
        return losses - self.offset, cells * self.weights

    def _loss(self, residuals: Floats) -> tuple[Floats, Floats]:
        if self.loss is None:
            return np.einsum("ij,ij->i", residuals, residuals), np.ones(residuals.shape[1])
        answer = self.loss.residuals(self.context, residuals)
        if not isinstance(answer, tuple) or np.shape(answer[0]) != residuals.shape[:1]:
            raise InputError(
                f"{type(self.loss).__name__}.residuals must return a loss for each row, and "
                "the cells' weights; `invopt check loss NAME` says more"
            )
        return answer[0], answer[1]

    def slopes(self, residuals: Floats) -> Floats:
        """Return the slope of each row's loss in each of its cells."""
        return 2 * self.penalty(residuals)[1] * residuals

    def curvatures(self, score: Score) -> Floats:
        """Return the second derivative that each cell's loss has on average over the noise.

        It is a secant over a usual bandwidth, so that a loss may have kinks. Random signs keep
        apart the cells of a loss that judges whole rows.
        """
        residuals, seen = score.residuals, self.seen(score)
        noisy = seen & (residuals**2 > self.resolution)
        width = column_quantiles(np.abs(residuals), noisy) * (len(residuals) / 30 + 1) ** -0.2
        steps = np.where(noisy.any(axis=0), width, self.spreads**0.5) * seen
        steps = steps * np.random.default_rng(0).choice((-1.0, 1.0), steps.shape)
        rises = self.slopes(residuals + steps) - self.slopes(residuals - steps)
        secants = np.divide(rises, 2 * steps, out=np.zeros(steps.shape), where=seen)
        means = column_means(secants, np.where(noisy.any(axis=0), noisy, seen))
        curvatures: Floats = means.clip(0) * seen
        return curvatures

    def cell_weights(self, score: Score) -> Floats:
        """Return the weight of each cell's squared residual in the local model of the value."""
        cells: Floats = self.penalty(score.residuals)[1] * self.shares[:, None]
        if cells.shape != score.residuals.shape:
            cells = np.broadcast_to(cells, score.residuals.shape)
        return cells if self.missing is None else cells * ~self.missing

    def acting(self, score: Score) -> Floats:
        """Return the share of the rows whose predictions each unknown moves."""
        if self._acting[0] is not score.decisions:
            self.of_rows(score)
        return self._acting[1]

    def often_acting(self, score: Score) -> Mask:
        """Mark the unknowns that move a good share of the rows."""
        return self.acting(score) >= _OFTEN

    def of_rows(self, score: Score, columns: Mask | None = None) -> Expansion:
        """Return the Gauss-Newton expansion of the rows' loss, in some or all of the columns.

        An effect at the level of rounding counts as none, since a step would magnify it.
        """
        count = len(score.theta)
        hessian, gradient = np.zeros((count, count)), np.zeros(count)
        weights = self.cell_weights(score) * (1.0 if columns is None else columns)
        slopes = self.slopes(score.residuals) * self.shares[:, None]
        slopes *= 1.0 if columns is None else columns
        moved, least = np.zeros(count), self.resolution
        for rows, jacobian in jacobians(self.forward, score.decisions):
            if jacobian.any():
                seen = ~np.isnan(self.data.values[rows, None, :]) / least
                moved += (seen @ jacobian**2 * self.sizes.scale**2 > 1).sum(axis=(0, 1))
                roots = np.sqrt(weights[rows]).reshape(-1, 1)
                weighted = jacobian.reshape(-1, count) * roots
                gradient += slopes[rows].ravel() @ jacobian.reshape(-1, count)
                hessian += 2 * (weighted.T @ weighted)
        self._acting = score.decisions, moved / len(self.data)
        acts = hessian.diagonal() * self.sizes.scale**2 > weights.sum(axis=0) @ least
        residuals = score.residuals if columns is None else score.residuals * columns
        value = float(self.shares @ self.penalty(residuals)[0])
        return Expansion(score.theta, hessian * acts * acts[:, None], gradient * acts, value)

    def expanded(self, score: Score, columns: Mask | None = None) -> Expansion:
        """Return the expansion with the summary and the ridge too. The lasso is in `kinks`."""
        priors = (self.summary, None if self.pull is None else self.pull.smooth)
        return sum((prior for prior in priors if prior is not None), self.of_rows(score, columns))

    def linearised(self, score: Score, columns: Mask | None = None) -> tuple[Floats, Floats]:
        """Return the Hessian and the gradient of `expanded`."""
        local = self.expanded(score, columns)
        return local.hessian, local.gradient

    @property
    def kinks(self) -> tuple[Floats, Floats] | None:
        """The centre and weights of the lasso, if there is one."""
        return None if self.pull is None else self.pull.kinks

    def cut_off(self, trial: Score, score: Score, region: Region) -> Region | None:
        """Return the region without a trial at which rows have lost the optimum that they had."""
        lost = trial.decisions.outcome * score.decisions.solved
        decisions = attrs.evolve(trial.decisions, outcome=lost)
        return self.forward.cut_off(decisions, region, self.sizes.scale)
