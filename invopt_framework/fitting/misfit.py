"""The loss over all rows as a function of the unknowns, judged by ordinary forward solves."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Mask
from invopt_framework.errors import InputError
from invopt_framework.problem.observations import Observations
from invopt_framework.solving.decisions import Decisions
from invopt_framework.solving.forward import Forward
from invopt_framework.solving.sensitivity import has_slopes, jacobians

if TYPE_CHECKING:
    from invopt_framework.fitting.context import Context


@attrs.frozen(eq=False)
class Pull:
    """A penalty `Σ ridge (θ − centre)² + Σ lasso |θ − centre|`, with a weight for each unknown."""

    centre: Floats
    ridge: Floats
    lasso: Floats

    def __call__(self, theta: Floats) -> float:
        away = np.abs(theta - self.centre)
        return float((self.ridge * away + self.lasso) @ away)


@attrs.frozen(eq=False)
class Score:
    """How well one θ fits. A score with fewer `failed` rows is better, whatever its `value`.

    `residuals` is predicted minus observed, and zero where either is absent. `losses` holds each
    row's loss, before its weight.
    """

    decisions: Decisions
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
        return (self.failed, self.value) < (other.failed, other.value * (1 - by))


class Misfit:
    """The weighted mean of a residual loss over some rows, plus an optional pull.

    `weights` multiplies each column's squared residual. `loss` defaults to the plan's, or to the
    squared distance where that is not a function of residuals.
    """

    def __init__(
        self,
        context: Context,
        data: Observations | Forward,
        weights: Floats | None = None,
        pull: Pull | None = None,
        loss: Any = None,
    ) -> None:
        self.forward = data if isinstance(data, Forward) else context.forward(data)
        self.data = data = self.forward.data
        self.context, self.weights, self.pull = context, weights, pull
        self.loss = loss or (context.loss if hasattr(context.loss, "residuals") else None)
        self.shares = data.weights / data.weights.sum()
        missing = np.isnan(data.values)
        self.missing = missing if missing.any() else None

    def on(self, data: Observations) -> Misfit:
        """Return the same loss over other rows."""
        return Misfit(self.context, data, self.weights, self.pull, self.loss)

    def recalibrated(self, score: Score, weights: Floats | None) -> Misfit:
        """Return the misfit with new column weights, if any, and its loss fitted to a score."""
        weights = self.weights if weights is None else weights
        misfit = Misfit(self.context, self.forward, weights, self.pull, self.loss)
        if hasattr(self.loss, "calibrated"):
            misfit.loss = self.context.loss.calibrated(misfit.observed_residuals(score))
        return misfit

    def observed_residuals(self, score: Score) -> Floats:
        """Return the residuals as the loss sees them, with NaN where there is none."""
        scaled = score.residuals * (1.0 if self.weights is None else np.sqrt(self.weights))
        return np.where(
            np.isnan(self.data.values) | ~score.decisions.solved[:, None], np.nan, scaled
        )

    @functools.cached_property
    def size(self) -> float:
        """The mean squared size of a record, against which a residual counts as zero."""
        return self._mean_square(np.nan_to_num(self.data.values)) or 1.0

    @property
    def negligible(self) -> float:
        """A relative gain in the value that is far below what the noise can tell apart."""
        return min(0.05 / self.data.values.size, 1e-5)

    @functools.cached_property
    def resolution(self) -> Floats:
        """For each column, the mean squared residual that rounding alone may leave.

        It follows the column's spread, and its distance from zero only at the last digits.
        """
        seen = ~np.isnan(self.data.values)
        values, counts = np.where(seen, self.data.values, 0.0), np.maximum(seen.sum(axis=0), 1)
        squares = np.einsum("ij,ij->j", values, values) / counts
        spread = (((values - values.sum(axis=0) / counts) * seen) ** 2).sum(axis=0) / counts
        resolution: Floats = 1e-18 * spread + 1e-24 * squares + 1e-26 * squares.sum()
        return resolution

    def is_zero(self, score: Score) -> bool:
        """Say whether every row is fitted exactly, up to rounding."""
        squares = np.einsum("i,ij,ij->j", self.shares, score.residuals, score.residuals)
        return not score.failed and bool((squares <= self.resolution).all())

    def _mean_square(self, cells: Floats) -> float:
        columns = np.einsum("i,ij,ij->j", self.shares, cells, cells)
        return float(columns.sum() if self.weights is None else columns @ self.weights)

    def __call__(self, theta: Floats) -> Score:
        return self.score(self.forward.solve(theta))

    def score(self, decisions: Decisions) -> Score:
        """Score decisions that are already solved."""
        residuals = self.forward.outputs(decisions) - self.data.values
        if self.missing is not None:
            residuals[self.missing] = 0.0
        failed = np.flatnonzero(decisions.outcome)
        residuals[failed] = 0.0
        losses = self.penalty(residuals)[0]
        value = float(self.shares @ losses) + (self.pull(decisions.theta) if self.pull else 0.0)
        return Score(decisions, residuals, losses, len(failed), value)

    def penalty(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss, and weights w that make its slope 2 w r in each cell."""
        scaled = residuals if self.weights is None else residuals * np.sqrt(self.weights)
        if self.loss is None:
            losses, cells = np.einsum("ij,ij->i", scaled, scaled), np.ones(residuals.shape[1])
        else:
            answer = self.loss.residuals(self.context, scaled)
            if not isinstance(answer, tuple) or np.shape(answer[0]) != scaled.shape[:1]:
                raise InputError(
                    f"{type(self.loss).__name__}.residuals must return a loss for each row, and "
                    "the cells' weights; `invopt check loss NAME` says more"
                )
            losses, cells = answer
        return losses, cells if self.weights is None else cells * self.weights

    def cell_weights(self, score: Score) -> Floats:
        """Return the weight of each cell's squared residual in the local model of the value."""
        cells: Floats = self.penalty(score.residuals)[1] * self.shares[:, None]
        if cells.shape != score.residuals.shape:
            cells = np.broadcast_to(cells, score.residuals.shape)
        return cells if self.missing is None else cells * ~self.missing

    def often_acting(self, score: Score, scale: Floats) -> Mask:
        """Mark the unknowns that, moved by their `scale`, move a good share of the rows."""
        acting = np.zeros(len(scale))
        if has_slopes(self.context.model):
            for _, jacobian in jacobians(self.forward, score.decisions):
                effect = np.einsum("ijk,ijk->ik", jacobian, jacobian) * scale**2
                acting += (effect > 1e-18 * self.size).sum(axis=0)
        return acting >= 0.3 * len(self.data)

    def linearised(self, score: Score, columns: Mask | None = None) -> tuple[Floats, Floats]:
        """Return the Gauss-Newton Hessian and the gradient of the value, without any lasso.

        `columns` marks the observed columns to count, if not all.
        """
        count = len(score.theta)
        hessian, slope = np.zeros((count, count)), np.zeros(count)
        weights = self.cell_weights(score) * (1.0 if columns is None else columns)
        chunks = jacobians(self.forward, score.decisions) if has_slopes(self.context.model) else ()
        for rows, jacobian in chunks:
            flat, cells = jacobian.reshape(-1, count), weights[rows].ravel()
            slope += 2 * ((cells * score.residuals[rows].ravel()) @ flat)
            if cells[cells.argmin()] == cells[cells.argmax()]:
                hessian += 2 * cells[0] * (flat.T @ flat)
            else:
                weighted = flat * np.sqrt(cells)[:, None]
                hessian += 2 * (weighted.T @ weighted)
        if self.pull is not None:
            hessian += np.diag(2 * self.pull.ridge)
            slope += 2 * self.pull.ridge * (score.theta - self.pull.centre)
        return hessian, slope
