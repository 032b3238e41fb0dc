"""Proposes costs from a pool of decisions, with no call to a forward solver."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.common.search.pool import Pool

_Local = tuple[float, Callable[[], tuple[Floats, Floats]]]
"""A function's value at a point, and a way to get its Hessian and gradient there."""


@attrs.frozen(eq=False)
class Surrogate:
    """The pool's loss plus a `smooth` quadratic, for what moves continuously with the costs."""

    pool: Pool
    region: invopt.Region
    scale: Floats
    smooth: invopt.Quadratic

    def value(self, theta: Floats) -> float:
        """Return the loss that the pool expects."""
        return self.pool.value(theta) + self.smooth(theta)

    def typical_gap(self) -> float:
        """Return how much a move of one scale changes the lead of one member over another."""
        gaps = np.linalg.norm(
            self.pool.parts[:, 1:, :-1][self.pool.held[:, 1:]] * self.scale, axis=1
        )
        return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0

    def mismatch(self, theta: Floats, target: Floats, temperature: float) -> float:
        """Return the smoothed Fenchel-Young loss: the records' cost less the pool's least."""
        pool = self.pool
        recorded = pool.shares @ (target - pool.origin) @ np.append(theta, 1.0)
        return float(recorded) - temperature * pool.soft_minimum(theta, temperature)[0]

    def matching(
        self, theta: Floats, target: Floats, temperature: float, stiffness: float
    ) -> Floats:
        """Minimise the `mismatch`, which is convex, plus a spring to `theta`.

        At its minimum the predicted decisions match the `target` parts on average.
        """
        pool = self.pool
        wanted = pool.shares @ (target - pool.origin)[:, :-1]

        def local(at: Floats) -> _Local:
            least, weights = pool.soft_minimum(at, temperature)

            def derivatives() -> tuple[Floats, Floats]:
                mean = pool.mean_parts(weights)
                slope = (wanted - pool.shares @ mean) / temperature
                return pool.spread(weights, mean) / temperature**2, slope

            return float(wanted @ at) / temperature - least, derivatives

        return self._minimise(local, theta, theta, stiffness / temperature, 8)

    def annealed(self, theta: Floats, noise: float, reach: float) -> Floats:
        """Return the best of the likeliest costs at falling temperatures.

        A row picks each member with odds exp(−cost / temperature), and then shows the record with
        odds exp(−loss / noise). As the temperature falls, this becomes the loss itself.
        """
        best, least, at = theta, self.value(theta), theta
        stiffness = 1 / reach**2 / len(self.pool.shares)
        for temperature in self.typical_gap() * reach * 0.1 * 0.25 ** np.arange(4):
            at = self._likeliest(at, theta, noise, temperature, stiffness)
            if (value := self.value(at)) < least:
                best, least = at, value
        return best

    def _likeliest(
        self, theta: Floats, anchor: Floats, noise: float, temperature: float, stiffness: float
    ) -> Floats:
        pool, smooth = self.pool, self.smooth
        handicap = pool.losses / noise

        def local(at: Floats) -> _Local:
            least, weights = pool.soft_minimum(at, temperature)
            hoped, hopes = pool.soft_minimum(at, temperature, handicap)

            def derivatives() -> tuple[Floats, Floats]:
                mean = pool.mean_parts(weights)
                slope = pool.shares @ (pool.mean_parts(hopes) - mean) / temperature
                hessian = pool.spread(weights, mean) / temperature**2
                bent = smooth.hessian.dense / noise
                return hessian + bent, slope + bent @ at + smooth.cost / noise

            return hoped - least + smooth(at) / noise, derivatives

        return self._minimise(local, theta, anchor, stiffness, 5)

    def polished(self, theta: Floats, rng: np.random.Generator, lines: int, reach: float) -> Floats:
        """Move to the middle of the best stretch of one line after another."""
        pool, free = self.pool, self.region.lower < self.region.upper
        relations = self.region.unknowns
        equal = (
            relations.matrix.dense[relations.row_lower == relations.row_upper] * self.scale * free
        )
        keep = np.eye(len(theta)) - np.linalg.pinv(equal) @ equal
        axes = rng.permutation(np.flatnonzero(free))
        for line in range(lines):
            direction = np.zeros(len(theta))
            direction[axes[line // 2 % len(axes)]] = 1.0
            if line % 2:
                direction += (
                    rng.normal(size=len(theta)) * free * (rng.random(len(theta)) < 3 / len(axes))
                )
            direction = keep @ direction * self.scale
            low, high = np.clip(self.region.span(theta, direction), -reach, reach)
            if high - low < 1e-12 or not direction.any():
                continue
            edges, values = pool.profile(theta, direction, low, high)
            middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
            bent = self.smooth.hessian @ direction
            values += middles * (
                theta @ bent + self.smooth.cost @ direction + middles * (direction @ bent) / 2
            )
            values[widths < 1e-8] = np.inf
            best = np.flatnonzero(values <= values.min() + 1e-12 * abs(values.min()))
            moved = self.region.clip(theta + middles[best[widths[best].argmax()]] * direction)
            if self.value(moved) < self.value(theta) * (1 - 1e-10):
                theta = moved
        return theta

    def centred(self, theta: Floats, anchor: Floats) -> Floats:
        """Return the analytic centre of the cell in which no row's prediction gets worse."""
        region = self.region.program()
        rows = np.vstack((np.eye(len(theta)), region.matrix.dense))
        apart = region.lower < region.upper
        sides = [
            np.column_stack((sign * rows, -sign * bound))[apart & np.isfinite(bound)]
            for sign, bound in ((1.0, region.lower), (-1.0, region.upper))
        ]
        walls = np.vstack((self.pool.walls(theta), *sides))
        sizes = np.linalg.norm(walls[:, :-1] * self.scale * apart[: len(theta)], axis=1)
        walls = walls[sizes > 0] / sizes[sizes > 0, None]
        # A wall that stands many times would push many times as hard.
        walls = walls[
            np.unique((walls * np.append(self.scale, 1)).round(9), axis=0, return_index=True)[1]
        ]
        # What the smooth part determines must stay where it is.
        bent = self.smooth.hessian.dense
        bent = bent * (1e14 / (np.abs(bent * self.scale * self.scale[:, None]).max() or 1.0))
        edge = 1e-9

        def local(at: Floats) -> _Local:
            slack = walls @ np.append(at, 1.0)
            # Below the edge the logarithm continues as a parabola, so a wall may be touched.
            safe = np.maximum(slack, edge)
            over = (safe - slack) / edge
            away = at - theta

            def derivatives() -> tuple[Floats, Floats]:
                scaled = walls[:, :-1] / safe[:, None]
                return scaled.T @ scaled + bent, bent @ away - (1 + over) @ scaled

            value = np.sum(over + over**2 / 2 - np.log(safe)) + away @ bent @ away / 2
            return float(value), derivatives

        bounded = np.isfinite(self.region.upper - self.region.lower)
        return self._minimise(
            local, theta, anchor, np.where(bounded, 1e-3, 1.0 + len(walls) / len(theta)), 60
        )

    def _minimise(
        self,
        local: Callable[[Floats], _Local],
        theta: Floats,
        anchor: Floats,
        stiffness: Floats | float,
        steps: int,
    ) -> Floats:
        """Take damped Newton steps on a function plus a spring to the anchor."""
        spring = stiffness / self.scale**2

        def total(at: Floats) -> _Local:
            value, derivatives = local(at)
            return value + float(spring @ (at - anchor) ** 2) / 2, derivatives

        value, derivatives = total(theta)
        for _ in range(steps):
            hessian, slope = derivatives()
            slope = slope + spring * (theta - anchor)
            metric = hessian + np.diag(spring + 1e-11 * hessian.diagonal())
            try:
                step = self.region.step(theta, metric, slope) - theta
            except invopt.SolveError:
                break
            if -slope @ step < 1e-2 / len(self.pool.shares):
                break
            for share in 0.25 ** np.arange(8):
                trial = total(theta + share * step)
                if trial[0] < value:
                    theta, (value, derivatives) = theta + share * step, trial
                    break
            else:
                break
        return self.region.clip(theta)
