"""Searches the costs of an LP or a MILP, on which the loss is a step function, through a pool.

Each round fits the pool's likelihood at falling temperatures, solves the rows at that proposal,
and adds what is new. Only those solves decide which costs are best. The estimate then moves to the
centre of the costs that fit as well, so that it rests on no tie.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.allowance import Allowance
from invopt_framework.estimation.neighbours import random_steps, towards_records
from invopt_framework.estimation.noise import lacks_fit
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.pool import Pool
from invopt_framework.estimation.prior import Expansion, lasso_value
from invopt_framework.estimation.surrogates import LogBarrier, Logit
from invopt_framework.estimation.trust_region import minimise
from invopt_framework.model.maps import Linear

_TEMPERATURES = 0.1 * 0.25 ** np.arange(11)
"""As shares of the typical gap between two members."""

_COLD = _TEMPERATURES[6]
"""Below this the cooling goes on only while it gains."""

_STEPS = 12
_NATS = 0.02
"""A gain in log-likelihood that is not worth another step."""

_REACHES = (0.3, 0.003)
"""The range of the steps, in scales, at which neighbouring decisions are sought."""

_WIDE_REACHES = (3.0, 0.1)
"""Costs that waver also lead to distant decisions."""

_LEAST_NOISE = 0.02
"""Of the loss that the pool could still remove: smaller differences between members are noise."""

_FOCUS, _FOCUS_REACHES = 12, (1.0, 0.001)
"""A pass over the worst rows solves each this many times, at steps of every size."""

_EXACT = 1e-10
_WRONG_ROWS, _KNOWN_ROWS = 0.1, 0.5
"""Costs waver if this share of the rows is mispredicted, and that share of those is in the pool."""

_PATIENCE = 2
_LOGIT_ROUNDS = 8
_CENTRE_STEPS = 60
_CENTRE_SHARES = (1.0, 1.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001)
_CENTRE_PRICE = 1e-4
"""The share of a prior or of the duals' loss that the move off a tie may add."""

_STIFFEST = 1e10
_EXPLORATIONS, _RAYS, _HITS = 4, 512, 4


class CostSearch:
    """A search over the costs, with the other unknowns held where `best` has them."""

    def __init__(self, misfit: Misfit, best: Score, rng: np.random.Generator) -> None:
        self.misfit, self.best, self.rng = misfit, best, rng
        self.forward, self.scale = cast(Linear, misfit.forward), misfit.sizes.scale
        context = misfit.context
        self.free = context.model.traits.costs & (context.region.lower < context.region.upper)
        self.region = context.region.holding(~self.free, best.theta)
        shares = misfit.shares * best.decisions.solved
        self.pool = Pool(shares, self.scale, *self._member(best), best.residuals)
        self.explored = False

    def holds_for(self, misfit: Misfit, score: Score) -> bool:
        """Say whether the pool can serve an objective, and the feasible sets of a score."""
        same = (score.theta == self.best.theta)[~self.free].all()
        alike = misfit.forward is self.misfit.forward and misfit.data is self.misfit.data
        serves = misfit is self.misfit or (alike and self.pool.can_reweigh)
        return serves and bool(same) and not (score.failed or self.best.failed)

    def reweigh(self, misfit: Misfit) -> None:
        """Judge the members by an objective for which the pool holds."""
        if misfit is not self.misfit:
            self.misfit = misfit
            self.pool.reweigh(functools.partial(_primal_losses, misfit))

    def restart(self, score: Score) -> None:
        """Go on from a score for which the pool holds."""
        self.best = score
        if self._add(score) or not self.explored:
            self._explore(score)
        self.explored = True

    @property
    def fewest_wavering(self) -> float:
        """The mispredicted rows that show wavering. Fewer may only need a longer search."""
        return max(3.0, float(self.free.sum()) / 2)

    def wavers(self) -> bool:
        """Say whether many records are exactly decisions, and yet not those of the best costs."""
        exact = self.misfit.size * _EXACT
        wrong = self._member(self.best)[1] > exact
        known = self.pool.least_losses[wrong] <= exact
        enough = known.sum() >= self.fewest_wavering
        return bool(enough and wrong.mean() > _WRONG_ROWS and known.mean() > _KNOWN_ROWS)

    def lower_loss(self, allowance: Allowance, reached: Callable[[Score], None]) -> None:
        """Propose and try costs, until some rounds in a row have gained nothing.

        `reached` is told of each better score.
        """
        idle = 0.0
        while allowance.left > 0 and not self.misfit.is_zero(self.best):
            poor = lacks_fit(self.misfit, self.best)
            if idle >= _PATIENCE * (3 if poor and not self.wavers() else 1):
                break
            before, proposal = self.best, self._proposal()
            added = proposal is not None and self._try(proposal)
            if self.best.beats(before, self.misfit.negligible):
                idle = 0.0
                reached(self.best)
            elif added:
                idle += 0.25
            elif not allowance.covers_a_guess(poor):
                break
            elif poor and idle % 2 < 1:
                self._explore_worst()
                idle += 1
            else:
                self._explore(self.best)
                idle += 1

    def likeliest(self) -> tuple[Logit, Floats]:
        """Return the logit and the costs under which wavering decisions are likeliest."""
        theta = self.best.theta
        for _ in range(_LOGIT_ROUNDS):
            logit, theta = list(self._annealed(theta, until_worse=True))[-1]
            before = int(self.pool.counts.sum())
            self._explore(self.misfit(theta), _WIDE_REACHES)
            if self.pool.counts.sum() <= before + len(self.pool.counts) / 50:
                break
        return logit, theta

    def centre(self) -> None:
        """Move towards the analytic centre of the costs that fit as well as the best."""
        target = None
        for share in _CENTRE_SHARES:
            before = self.best
            target = self._analytic_centre() if target is None else target
            added = self._try(before.theta + share * (target - before.theta), _CENTRE_PRICE * 3)
            if self.best is not before and not self.best.beats(before, _CENTRE_PRICE):
                return
            target = None if added else target

    def binding(self) -> Floats:
        """Weight the rows by how often they are the first to get worse as the costs move."""
        theta, count = self.best.theta, len(self.misfit.data)
        for _ in range(_EXPLORATIONS):
            self._explore(self.best)
        cuts, rows, rises = self.pool.cuts(theta)
        if not len(rows):
            return np.zeros(count)
        room = np.maximum(cuts @ np.append(theta, 1.0), _EXACT * np.abs(cuts) @ self.pool.units)
        slopes = cuts[:, :-1] * self.scale * self.free / (room[:, None] + 1e-100)
        # The rays follow the region's own shape, since those of a sphere miss a thin one's ends.
        curvatures, axes = np.linalg.eigh(slopes.T @ slopes)
        rays = axes / np.sqrt(1 + curvatures.clip(0)) @ self.rng.normal(size=(len(theta), _RAYS))
        speeds = np.zeros((count, _RAYS))
        # Slight rises can be outvoted by later rows, so each ray heeds only those above some size.
        least = np.geomspace(self.misfit.variance(self.best) / 10, rises.max(), _RAYS)
        heeded = rises[:, None] >= least
        np.maximum.at(speeds, rows, -(slopes @ rays) * heeded)
        ranks = (-speeds).argsort(axis=0).argsort(axis=0)
        hits: Floats = ((speeds > 0) * (ranks < _HITS) / 2.0 ** ranks.clip(max=_HITS)).sum(axis=1)
        return hits * (int(self.free.sum()) / _RAYS)

    def _proposal(self) -> Floats | None:
        """Return costs that the pool expects to be better, if it knows of any."""
        pool, theta, smooth = self.pool, self.best.theta, self._smooth_terms()

        def expected(at: Floats) -> float:
            return pool.value(at) + smooth(at) + lasso_value(self.misfit.kinks, at)

        bar = expected(theta) * (1 - self.misfit.negligible)
        if pool.floor >= bar:
            return None
        found = min((at for _, at in self._annealed(theta)), key=expected)
        return found if expected(found) < bar else None

    def _annealed(self, theta: Floats, until_worse: bool = False) -> Iterator[tuple[Logit, Floats]]:
        """Yield the likeliest costs at each temperature, or `until_worse` at the likeliest one."""
        pool, misfit, rows = self.pool, self.misfit, len(self.misfit.data)
        floor = pool.floor
        noise = 2 * max(floor * rows / misfit.cells, _LEAST_NOISE * (self.best.value - floor))
        noise = max(noise, misfit.size * 1e-18)
        anchor = np.where(self.free & until_worse, misfit.sizes.centre, theta)
        near = Expansion.ridge(anchor, 0.5 / rows / (_REACHES[0] * self.scale) ** 2)
        smooth = self._smooth_terms() * (1 / noise) + near
        kinks = misfit.kinks and (misfit.kinks[0], misfit.kinks[1] / noise)
        previous, skipped = np.inf, 0 if until_worse else self.rng.integers(3)
        gap, loss = pool.typical_gap(), np.inf
        for share in _TEMPERATURES[skipped:]:
            misfit.context.budget.spend(
                _STEPS * (200 + pool.parts.size / 200 + len(theta) ** 2 / 10)
            )
            logit = Logit(smooth, kinks, pool, gap * share, noise)
            found = minimise(
                logit, logit(theta), self.region, self.scale, _STEPS, _NATS, unit=1 / rows
            )
            if until_worse and found.value > previous - 1 / rows:
                return
            theta, previous = found.theta, found.value
            yield logit, theta
            before, loss = loss, pool.value(theta)
            if (loss <= floor and not until_worse) or (share <= _COLD and loss >= before):
                return

    def _analytic_centre(self) -> Floats:
        theta, region = self.best.theta, self.misfit.sizes.box(self.region, self.best.theta)
        limits = region.program()
        rows, apart = (
            np.vstack((np.eye(len(theta)), limits.matrix.dense)),
            limits.lower < limits.upper,
        )
        sides = [
            sign * np.column_stack((rows, -bound))[apart & np.isfinite(bound)]
            for sign, bound in ((1.0, limits.lower), (-1.0, limits.upper))
        ]
        cuts = np.vstack((self.pool.cuts(theta)[0], *sides))
        sizes = np.linalg.norm(cuts[:, :-1] * self.scale * self.free, axis=1)
        cuts = cuts[sizes > 1e-9 * sizes.max()] / sizes[sizes > 1e-9 * sizes.max(), None]
        # Drop duplicate cuts, since each adds a barrier term.
        cuts = cuts[np.unique((cuts * self.pool.units).round(9), axis=0, return_index=True)[1]]
        smooth, kinks = self._smooth_terms(), self.misfit.kinks
        stiffest = float((smooth.hessian.diagonal() * self.scale**2).max())
        rest = self.best.value - float(self.pool.shares @ self._member(self.best)[1])
        weight = max(_CENTRE_PRICE * rest / self.free.sum(), stiffest / _STIFFEST) or 1.0
        barrier = LogBarrier(smooth * (1 / weight), kinks and (kinks[0], kinks[1] / weight), cuts)
        found = minimise(
            barrier, barrier(theta), region, self.scale, _CENTRE_STEPS, _NATS, unit=1.0
        )
        return found.theta

    def _smooth_terms(self) -> Expansion:
        """Return what moves continuously with the costs: the loss of any duals, and the priors."""
        return self.misfit.expanded(self.best, self.misfit.context.model.observed.is_dual)

    def _try(self, theta: Floats, allowance: float = 0.0) -> int:
        """Score costs, keep them if they are the best, and count the pool's new members."""
        score, best = self.misfit(self.region.clip(theta)), self.best
        added = self._add(score)
        if score.failed > best.failed:
            smaller = self.misfit.cut_off(score, best, self.region)
            self.region = smaller or self.region
            return added + (smaller is not None)
        as_good = score.value <= best.value * (1 + allowance) + _EXACT * self.misfit.size
        if score < best or (allowance and as_good):
            self.best = score
        return added

    def _explore(self, score: Score, reaches: tuple[float, float] = _REACHES) -> None:
        """Solve each row at nearby costs: once leaning to its record, and once at random."""
        towards = towards_records(self.misfit, score, self.free)
        for steps in self._steps(score.theta, towards, reaches):
            with self.misfit.forward.metered():
                self._add(self.misfit.score(self.forward.solve_near(score.theta, steps)))

    def _explore_worst(self) -> None:
        """Spend the same two passes on only the rows that have the largest residuals."""
        misfit, best, count = self.misfit, self.best, len(self.misfit.data)
        largest = (misfit.cell_weights(best) * best.residuals**2).max(axis=1)
        worst = np.argsort(-largest, kind="stable")[: math.ceil(count / _FOCUS)]
        rows = np.repeat(worst, _FOCUS)
        copies = misfit.on(misfit.data[rows])
        forward = cast(Linear, copies.forward)
        towards = towards_records(misfit, best, self.free)[rows]
        for steps in self._steps(best.theta, towards, _FOCUS_REACHES):
            with copies.forward.metered():
                found = copies.score(forward.solve_near(best.theta, steps))
            parts = forward.objective_parts(found.decisions)
            for turn in np.arange(len(rows)).reshape(-1, _FOCUS).T:
                at = turn[found.decisions.solved[turn]]
                whole = np.zeros(best.residuals.shape)
                whole[rows[at]] = found.residuals[at]
                losses = _primal_losses(misfit, whole)[rows[at]]
                self.pool.add(rows[at], parts[at], losses, found.residuals[at])

    def _steps(self, theta: Floats, towards: Floats, reaches: tuple[float, float]) -> list[Floats]:
        drawn = random_steps(towards, self.free, reaches, self.rng)
        return [self.region.clip(theta + steps * self.scale) - theta for steps in drawn]

    def _add(self, score: Score) -> int:
        """Add a score's decisions to the pool, and count the new members."""
        rows = np.flatnonzero(score.decisions.solved)
        parts, losses = self._member(score)
        return self.pool.add(rows, parts[rows], losses[rows], score.residuals[rows])

    def _member(self, score: Score) -> tuple[Floats, Floats]:
        """Return the decisions' objectives, and their losses on all but the dual columns."""
        has_duals = self.misfit.context.model.observed.has_duals
        losses = _primal_losses(self.misfit, score.residuals) if has_duals else score.losses
        return self.forward.objective_parts(score.decisions), losses


def _primal_losses(misfit: Misfit, residuals: Floats) -> Floats:
    """Return each row's loss on all but the dual columns."""
    return misfit.penalty(residuals * ~misfit.context.model.observed.is_dual)[0]
