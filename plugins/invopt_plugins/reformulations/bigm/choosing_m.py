"""Derives how large each member of each complementarity pair can be.

The bounds keep, for every allowed θ, every optimal decision x and at least one of its
multipliers; where the data record duals, all of them. Four arguments narrow them in turn, the
cheapest first, until they are small enough.

1. Interval arithmetic on the KKT conditions without their pairs.
2. A cut from a point x̂ that is feasible for every θ. With d = x − x̂ and g = ∇f(x̂, θ),

       d'Qd + Σ multiplier · slack(x̂) = −g'd.

   This bounds x, and the multiplier of every constraint that x̂ meets strictly.
3. Some multiplier rests on independent constraints, so it solves B'λ = ∇f for a square part B
   of A. A small A has few such parts. This needs no x̂.
4. An LP for each member, over the conditions and all that 2 and 3 have added.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Mask
from invopt_plugins.reformulations.bigm.ranges import Ranges, extent

ZERO = 1e-9
"""A member with this bound or less is always zero."""

_MODEST = 1e3
_MAX_CELLS = 20_000_000
_MAX_BASES = 5000


def pair_bounds(context: invopt.Context, encoding: invopt.Encoding, given: Floats) -> Floats:
    """Return a bound, perhaps infinite, on the slack and the multiplier of each pair.

    `given` holds the user's M where there is one, and NaN elsewhere. The work stops once those
    are proven or one is beyond proof, and the other bounds are modest.
    """
    program = encoding.program
    relaxed = context.region.confine(program.within(program.lower, program.upper))
    ranges = Ranges(relaxed, context.solver)
    unset = np.isnan(given)
    wanted = np.where(unset, _MODEST, given * (1 + ZERO))

    def bounds() -> Floats:
        found: Floats = (ranges.high[: len(program.lower)] - program.lower)[program.pairs]
        return found

    if (bounds() > wanted).any() and program.m * program.n <= _MAX_CELLS:
        primal = _Primal(context, encoding, ranges)
        primal.cut()
        if (bounds() > wanted).any() and not context.model.observed.has_duals:
            primal.limit_to_bases()
    provable = True
    for pair, member in np.argwhere(bounds() > wanted):
        if provable or unset[pair, member]:
            ranges.narrow(program.pairs[pair, member])
            needed = bounds()[pair]
            if needed[member] == np.inf:
                ranges.narrow(program.pairs[pair, 1 - member])
            if not unset[pair, member] and needed[member] > wanted[pair, member]:
                provable = bounds()[pair].min() <= ZERO
    if np.isinf(bounds()[unset]).any() and context.solver.solve(relaxed).status == "infeasible":
        return np.zeros(given.shape)
    return bounds()


class _Primal:
    """The forward problem as the conditions hold it, in terms of v = (θ, x).

    The gradient is `gradient @ v + cost`. The constraints are `rows @ v >= right`, or `==` where
    `equal`. `slacks` and `multipliers` give each one's places in the stacked conditions.
    """

    def __init__(self, context: invopt.Context, encoding: invopt.Encoding, ranges: Ranges) -> None:
        program, kkt = encoding.program, context.kkt
        self.ranges, self.solver, self.floor = ranges, context.solver, program.lower
        self.p, self.n = p, n = len(context.model.unknowns), context.model.program.n
        matrix, width = program.matrix.dense[:, : p + n], program.n
        self.gradient, self.cost = matrix[:n], -program.lower[width : width + n]
        self.rows = np.concatenate((np.eye(n, p + n, p)[kkt.anchored - p], matrix[n:]))
        self.slacks = np.append(kkt.anchored, np.arange(width + n, len(program.lower)))
        self.multipliers = np.append(width + kkt.anchored - p, np.arange(p + n, width))
        self.right = program.lower[self.slacks]
        self.equal = program.upper[self.slacks] == self.right
        self.is_row = np.append(np.zeros(len(kkt.anchored), bool), kkt.constraint >= n)

    def cut(self) -> None:
        """Impose argument 2."""
        p, n, ranges = self.p, self.n, self.ranges
        ranges.close(np.arange(p))
        # x̂ = centre + drift θ, where the drift follows the unknowns in the equalities.
        drift, equalities = np.zeros((n, p)), self.rows[self.equal]
        if equalities[:, :p].any():
            drift = _cleaned(-np.linalg.pinv(equalities[:, p:]) @ equalities[:, :p])
        box = ranges.low[:p], ranges.high[:p]
        along = np.concatenate((np.eye(p), drift))
        least, most = extent(_cleaned(self.rows @ along), *box)
        if np.isinf(least).any() or (most - least)[self.equal].max(initial=0) > ZERO:
            return
        centre = self._interior(self.right - least)
        if centre is None:
            return
        hessian, x = self.gradient[:, p:], p + np.arange(n)
        g = np.array(extent(self.gradient @ along, *box)) + hessian @ centre + self.cost
        point = np.array(extent(drift, *box)) + centre

        def steps() -> Floats:
            return np.array((ranges.low[x] - point[1], ranges.high[x] - point[0]))

        radius, budget = _ball(hessian, g, steps())
        ranges.limit(x, point[0] - radius, point[1] + radius)
        ranges.close(x[np.isinf(steps()).all(axis=0) & (g[0] < g[1])])
        slack = self.rows[:, p:] @ centre + least - self.right
        strict = (slack > ZERO) & ~self.equal
        places, slack = self.multipliers[strict], slack[strict]
        ranges.limit(places, -np.inf, self.floor[places] + budget / slack)
        slope, height = _secants(g, steps())
        if np.isfinite(height).all():
            weights = np.zeros(len(ranges.low))
            weights[:p], weights[x], weights[places] = slope @ drift, -slope, slack
            most = height.sum() - slope @ centre + slack @ self.floor[places]
            ranges.cut(weights, most + 1e-12 * (height.sum() + np.abs(slope) @ np.abs(centre)))

    def _interior(self, right: Floats) -> Floats | None:
        """Return an x that meets `rows @ x >= right`, strictly wherever a slack can be positive."""
        x = self._deepest(right, ~self.equal)
        if x is not None and x[-1] <= ZERO:
            for place in self.slacks[~self.equal]:
                self.ranges.narrow(place)
            x = self._deepest(right, self.ranges.high[self.slacks] - self.right > ZERO)
        return None if x is None else x[:-1]

    def _deepest(self, right: Floats, loose: Mask) -> Floats | None:
        """Return x and the least of the loose slacks, which is as large as can be, up to 1."""
        n, endless = self.n, np.full(self.n, np.inf)
        matrix = invopt.Sparse.of(np.column_stack((self.rows[:, self.p :], -1.0 * loose)))
        lower = np.concatenate((-endless, [0.0], right))
        upper = np.concatenate((endless, [1.0], np.where(self.equal, right, np.inf)))
        return self.solver.solve(invopt.Program(-np.eye(1, n + 1, n)[0], matrix, lower, upper)).x

    def limit_to_bases(self) -> None:
        """Impose argument 3."""
        p, n, ranges = self.p, self.n, self.ranges
        matrix, free = self.rows[self.is_row, p:], self.equal[self.is_row]
        m = len(matrix)
        if math.comb(n + m, m) > _MAX_BASES:
            return
        ranges.close(np.flatnonzero(self.gradient.any(axis=0)))
        g = np.array(extent(self.gradient, ranges.low[: p + n], ranges.high[: p + n])) + self.cost
        low, high = np.zeros(m), np.zeros(m)
        for size in range(1, min(m, n) + 1):
            subsets = (itertools.combinations(range(count), size) for count in (m, n))
            rows, columns = np.array(list(itertools.product(*subsets))).swapaxes(0, 1)
            parts = matrix[rows[:, None, :], columns[:, :, None]]
            regular = np.linalg.matrix_rank(parts) == size
            least, most = extent(np.linalg.inv(parts[regular]), *g[:, columns[regular]])
            rows = rows[regular]
            possible = ((most >= -ZERO) | free[rows]).all(axis=1)
            np.minimum.at(low, rows[possible], least[possible])
            np.maximum.at(high, rows[possible], most[possible])
        low[~free] = 0.0
        ranges.limit(self.multipliers[self.is_row], low, high)
        # What the rows leave of the gradient falls on one of the variable's two bounds.
        left = g + extent(-matrix.T, low, high)
        bounds = ~self.is_row & ~self.equal
        places = self.multipliers[bounds]
        most = extent(self.rows[bounds, p:], *left)[1].clip(0)
        ranges.limit(places, -np.inf, self.floor[places] + most)


def _cleaned(matrix: Floats) -> Floats:
    """Remove what is left of a cancellation, which an unbounded unknown would blow up."""
    return np.where(np.abs(matrix) > 1e-13, matrix, 0.0)


def _gains(g: Floats, d: Floats) -> Floats:
    """Return the greatest −g d at each d, for g between its two rows."""
    worst = np.where(d < 0, g[1], g[0])
    gains: Floats = -np.where(worst == 0, 0.0, d) * np.where(d == 0, 0.0, worst)
    return gains


def _secants(g: Floats, d: Floats) -> tuple[Floats, Floats]:
    """Return lines `slope * d + height` that lie above −g d, for g and d between their rows."""
    below, above = np.minimum(d[0], 0.0), np.maximum(d[1], 0.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.nan_to_num(1 / (1 - above / below), nan=0.0).clip(0, 1)
        share[below == 0] = 0.0
        spread = g[1] - g[0]
        reach = 1 / (1 / above + 1 / np.abs(below))
        return -g[0] - share * spread, np.where(spread == 0, 0.0, spread * reach)


def _ball(hessian: Floats, g: Floats, d: Floats) -> tuple[Floats, float]:
    """Return bounds on each |d| and on −g'd − d'Qd, if Q is definite where it is not zero."""
    curved = hessian.diagonal() > 0
    radius, block = np.full(len(curved), np.inf), hessian[np.ix_(curved, curved)]
    flat = float(_gains(g, d).max(axis=0)[~curved].clip(0).sum())
    if not curved.any():
        return radius, flat
    if flat == np.inf or np.isinf(g).any() or invopt.curvature(invopt.Sparse.of(block)) <= 0:
        return radius, np.inf
    inverse = np.linalg.inv(block)
    middle, half = g[:, curved].mean(axis=0), (g[1] - g[0])[curved] / 2
    # With r = |d| in Q's norm and |g| <= 2 pull in its inverse's, r² <= 2 pull r + flat.
    pull = (math.sqrt(middle @ inverse @ middle) + math.sqrt(half @ np.abs(inverse) @ half)) / 2
    radius[curved] = (pull + math.sqrt(pull**2 + flat)) * np.sqrt(inverse.diagonal())
    return radius, pull**2 + flat
