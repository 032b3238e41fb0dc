"""A pool of decisions seen for each row, which stands in for the forward solver.

With the feasible set fixed, each decision's objective is affine in the unknowns and its loss is
a constant. A row's prediction is then the cheapest member of its pool, so the loss over all rows
can be searched with no solver. That is exact wherever the pool holds the true optimum.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework import Floats, Indices, Mask

_TIE = 1e-9


@attrs.define(eq=False)
class Pool:
    """For each row and member: `parts`, the objective as weights on (θ, 1), and the `losses`.

    Parts are kept relative to the row's `origin`, its first member. `shares` weights the rows.
    """

    shares: Floats
    origin: Floats
    parts: Floats
    losses: Floats
    counts: Indices

    @classmethod
    def of(cls, shares: Floats, parts: Floats, losses: Floats) -> Pool:
        """Start with one member for each row."""
        first = np.zeros((len(parts), 1, parts.shape[1]))
        return cls(shares, parts, first, losses[:, None].copy(), np.ones(len(parts), np.intp))

    @property
    def held(self) -> Mask:
        """Marks the places that hold a member."""
        return np.arange(self.losses.shape[1]) < self.counts[:, None]

    @property
    def floor(self) -> float:
        """The loss if every row picked its best member."""
        return float(self.shares @ np.where(self.held, self.losses, np.inf).min(axis=1))

    def add(self, parts: Floats, losses: Floats, solved: Mask, units: Floats) -> int:
        """Add the solved rows' decisions where they are new, and return how many are."""
        parts = parts - self.origin
        size = (np.abs(self.origin) + np.abs(parts)) @ units
        same = np.abs(self.parts - parts[:, None]) @ units <= _TIE * size[:, None]
        rows = np.flatnonzero(solved & ~(same & self.held).any(axis=1))
        if len(rows) and self.counts[rows].max() == self.losses.shape[1]:
            self.parts = np.concatenate((self.parts, self.parts[:, :1]), axis=1)
            self.losses = np.concatenate((self.losses, self.losses[:, :1]), axis=1)
        self.parts[rows, self.counts[rows]] = parts[rows]
        self.losses[rows, self.counts[rows]] = losses[rows]
        self.counts[rows] += 1
        return len(rows)

    def costs(self, theta: Floats) -> Floats:
        """Return each member's objective, and infinity for an empty place."""
        return np.where(self.held, self._times(theta, 1.0), np.inf)

    def _times(self, vector: Floats, constant: float) -> Floats:
        flat: Floats = self.parts.reshape(-1, self.parts.shape[2]) @ np.append(vector, constant)
        return flat.reshape(self.losses.shape)

    def value(self, theta: Floats) -> float:
        """Return the loss over all rows, counting a tie as its worst member."""
        costs = self.costs(theta)
        margin = _TIE * (np.abs(self.origin) @ np.append(np.abs(theta), 1.0))
        cheapest = costs <= (costs.min(axis=1) + margin)[:, None]
        return float(self.shares @ np.where(cheapest, self.losses, 0.0).max(axis=1))

    def profile(
        self, theta: Floats, direction: Floats, low: float, high: float
    ) -> tuple[Floats, Floats]:
        """Return the edges of the stretches of `theta + t * direction`, and the loss on each."""
        slopes = self._times(direction, 0.0)
        costs = self.costs(theta) + low * slopes
        rows = np.arange(len(costs))
        winners = (costs + 1e-12 * (high - low) * slopes).argmin(axis=1)
        first = float(self.shares @ self.losses[rows, winners])
        places, changes = [np.array([low])], [np.array([first])]
        while len(rows):
            closing = slopes[rows, winners][:, None] - slopes[rows]
            lead = costs[rows] - costs[rows, winners][:, None]
            crossing = np.divide(lead, closing, out=np.full(lead.shape, np.inf), where=closing > 0)
            successors, at = crossing.argmin(axis=1), low + crossing.min(axis=1)
            on = at < high
            rows, winners, successors = rows[on], winners[on], successors[on]
            places.append(at[on].clip(low))
            changes.append(
                self.shares[rows] * (self.losses[rows, successors] - self.losses[rows, winners])
            )
            winners = successors
        edges = np.concatenate(places)
        order = np.argsort(edges, kind="stable")
        return np.append(edges[order], high), np.cumsum(np.concatenate(changes)[order])

    def soft_minimum(
        self, theta: Floats, temperature: float, handicap: Floats | float = 0.0
    ) -> tuple[float, Floats]:
        """Return the mean smoothed minimum of cost / temperature + handicap, and its weights."""
        scores = self.costs(theta) / temperature + handicap
        least = scores.min(axis=1)
        weights = np.exp((least[:, None] - scores).clip(-60.0)) * self.held
        total = weights.sum(axis=1)
        return float(self.shares @ (least - np.log(total))), weights / total[:, None]

    def mean_parts(self, weights: Floats) -> Floats:
        """Return each row's weighted mean of its members' weights on θ."""
        mean: Floats = (weights[:, None, :] @ self.parts)[:, 0, :-1]
        return mean

    def spread(self, weights: Floats, mean: Floats) -> Floats:
        """Return the mean over rows of the covariance of the members' weights on θ."""
        rows, members = np.nonzero((weights > 1e-7) & (weights.max(axis=1) < 1 - 1e-9)[:, None])
        root = np.sqrt(weights[rows, members] * self.shares[rows])[:, None]
        away = (self.parts[rows, members, :-1] - mean[rows]) * root
        covariance: Floats = away.T @ away
        return covariance

    def cell_shapes(self, theta: Floats, scale: Floats) -> Floats:
        """Return, for each row, the Hessian of a log barrier on the cell of its cheapest member.

        It is large across the thin directions of the cell, with the unknowns in units of `scale`.
        """
        costs = self.costs(theta)
        winners = self.parts[np.arange(len(costs)), costs.argmin(axis=1)]
        normals = (self.parts - winners[:, None])[:, :, :-1] * scale
        sizes = np.linalg.norm(normals, axis=2)
        lead = np.maximum(costs - costs.min(axis=1, keepdims=True), 1e-6 * sizes + 1e-300)
        normals /= lead[:, :, None]
        shapes: Floats = normals.transpose(0, 2, 1) @ normals
        return shapes

    def walls(self, theta: Floats) -> Floats:
        """Return the planes on (θ, 1) whose positive side keeps each row from a worse member."""
        rows = np.arange(len(self.losses))
        winners = self.costs(theta).argmin(axis=1)
        worse = self.held & (self.losses > self.losses[rows, winners][:, None])
        row, member = np.nonzero(worse)
        walls: Floats = self.parts[row, member] - self.parts[row, winners[row]]
        return walls
