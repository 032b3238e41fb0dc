"""A pool of the decisions seen for each row, which stands in for the forward solver.

With the feasible set fixed, each decision's objective is affine in the costs, and its loss is a
constant. A row's prediction is the cheapest member of its pool, so the loss can be searched with
no solver. That is exact wherever the pool holds the true optimum.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask

_TIE = 1e-9
"""Objectives within this share are equal, as they are to a solver."""

_LEAST_WEIGHT = 1e-7

_MOST_RESIDUALS = 20_000_000
"""A pool with more than these does not keep them, and is built anew when the weights change."""


class Pool:
    """For each row and member: `parts`, the objective as weights on (θ, 1), and the `losses`.

    Parts count from the row's `origin`, its first member. `shares` weights the rows, and `scale`
    measures the unknowns.
    """

    def __init__(
        self, shares: Floats, scale: Floats, parts: Floats, losses: Floats, residuals: Floats
    ) -> None:
        self.shares, self.origin, self.units = shares, parts, np.append(scale, 1.0)
        self.parts = np.zeros((len(parts), 1, parts.shape[1]))
        self.losses = losses[:, None].copy()
        self.counts: Indices = np.ones(len(parts), np.intp)
        self._columns: int = residuals.shape[1]
        self._residuals = [(np.arange(len(parts)), self.counts - 1, residuals)]

    @property
    def held(self) -> Mask:
        """Marks the places that hold a member."""
        return np.arange(self.losses.shape[1]) < self.counts[:, None]

    @property
    def least_losses(self) -> Floats:
        """The loss of each row's best member."""
        least: Floats = np.where(self.held, self.losses, np.inf).min(axis=1)
        return least

    @property
    def floor(self) -> float:
        """The loss if every row picked its best member."""
        return float(self.shares @ self.least_losses)

    @property
    def can_reweigh(self) -> bool:
        """Whether the members' residuals are still kept."""
        return int(self.counts.sum()) * self._columns <= _MOST_RESIDUALS

    def add(self, rows: Indices, parts: Floats, losses: Floats, residuals: Floats) -> int:
        """Add a decision for each of some distinct rows, and return how many are new.

        Two decisions with the same parts tie at every θ, and count as the one with the lower loss.
        """
        parts = parts - self.origin[rows]
        size = (np.abs(self.origin[rows]) + np.abs(parts)) @ self.units
        same = np.abs(self.parts[rows] - parts[:, None]) @ self.units <= _TIE * size[:, None]
        same &= self.held[rows]
        new = ~same.any(axis=1)
        places = np.where(new, self.counts[rows], same.argmax(axis=1))
        if places.max(initial=0) == self.losses.shape[1]:
            self.parts = np.concatenate((self.parts, self.parts[:, :1]), axis=1)
            self.losses = np.concatenate((self.losses, self.losses[:, :1]), axis=1)
        self.parts[rows[new], places[new]] = parts[new]
        self.counts[rows[new]] += 1
        kept = new | (losses < self.losses[rows, places])
        self.losses[rows[kept], places[kept]] = losses[kept]
        if not self.can_reweigh:
            self._residuals.clear()
        elif kept.any():
            self._residuals.append((rows[kept], places[kept], residuals[kept]))
        return int(new.sum())

    def reweigh(self, loss: Callable[[Floats], Floats]) -> None:
        """Give the members another loss, which is a function of all the rows' residuals."""
        for rows, places, residuals in self._residuals:
            whole = np.zeros((len(self.counts), self._columns))
            whole[rows] = residuals
            self.losses[rows, places] = loss(whole)[rows]

    def costs(self, theta: Floats) -> Floats:
        """Return each member's objective, and infinity for an empty place."""
        flat = self.parts.reshape(-1, self.parts.shape[2]) @ np.append(theta, 1.0)
        return np.where(self.held, flat.reshape(self.losses.shape), np.inf)

    def value(self, theta: Floats) -> float:
        """Return the loss over all rows, counting a tie as its worst member."""
        costs = self.costs(theta)
        margin = _TIE * (np.abs(self.origin) @ np.append(np.abs(theta), 1.0))
        cheapest = costs <= (costs.min(axis=1) + margin)[:, None]
        return float(self.shares @ np.where(cheapest, self.losses, 0.0).max(axis=1))

    def typical_gap(self) -> float:
        """Return how much a move of one scale changes the lead of one member over another."""
        gaps = np.linalg.norm((self.parts[self.held] * self.units)[:, :-1], axis=1)
        return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0

    def soft_minimum(self, scores: Floats) -> tuple[float, Floats]:
        """Return the mean of `−log Σ exp(−scores)` over the rows, and each member's odds."""
        least = scores.min(axis=1)
        odds = np.exp(least[:, None] - scores)
        total = odds.sum(axis=1)
        return float(self.shares @ (least - np.log(total))), odds / total[:, None]

    def mean_parts(self, odds: Floats) -> Floats:
        """Return each row's expected weights on θ."""
        mean: Floats = (odds[:, None, :] @ self.parts)[:, 0, :-1]
        return mean

    def covariance(self, odds: Floats, mean: Floats) -> Floats:
        """Return the mean over rows of the covariance of the members' weights on θ."""
        rows, members = np.nonzero(odds > _LEAST_WEIGHT)
        roots = np.sqrt(odds[rows, members] * self.shares[rows])[:, None]
        away = (self.parts[rows, members, :-1] - mean[rows]) * roots
        covariance: Floats = away.T @ away
        return covariance

    def cuts(self, theta: Floats) -> tuple[Floats, Indices, Floats]:
        """Return the planes on (θ, 1) that keep the rows from worse members.

        Also return each plane's row, and how much that row's loss rises beyond it.
        """
        winners = self.costs(theta).argmin(axis=1)
        current = self.losses[np.arange(len(winners)), winners][:, None]
        row, member = np.nonzero(self.held & (self.losses > current + _TIE * np.abs(current)))
        rises = self.losses[row, member] - current[row, 0]
        return self.parts[row, member] - self.parts[row, winners[row]], row, rises
