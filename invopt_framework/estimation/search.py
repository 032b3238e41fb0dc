"""The default fit: a few methods, chosen by what the solution map can do, under one budget.

1. From a start, follow the central path down to the true map, if the map is smoothable.
2. Descend by a trust region on the true map.
3. Where decisions are a step function of the costs, or nearly, search those through a pool.
4. Scan each other unknown that has little or no slope.
5. Repeat 2 to 4 while they gain, and 1 to 4 from other starts until several agree.
6. Move the costs off ties or, if they waver from row to row, to where the records are likeliest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.estimation import noise
from invopt_framework.estimation.allowance import Allowance
from invopt_framework.estimation.continuation import MUS, follow_path
from invopt_framework.estimation.cost_search import CostSearch
from invopt_framework.estimation.domain import made_solvable
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.scanning import first_to_change, scan
from invopt_framework.estimation.trust_region import descend
from invopt_framework.model.maps import Linear

_PASSES = 60
"""A search may do the work of this many passes, and a quarter of that on further rows."""

_MOST_STARTS = 12
_AGREEING = (2, 5)
"""The starts that must reach the best fit, if its residuals look like noise and if they do not."""

_SAME_FIT = 2.0
"""Fits whose χ² differ by less are the same."""

_MOST_ROUNDS = 6
_LEAN = 30.0
"""The path's lean towards the records, over √μ."""

_WIDEST = 1e3
"""The furthest that a random start reaches, in scales."""


@attrs.frozen(eq=False)
class Start:
    """Where a start begins, and how it follows the central path."""

    theta: Floats
    mus: tuple[float, ...] = MUS
    lean: float = 0.0


class Search:
    """A search for the least misfit, within a `share` of the usual budget.

    With `balance`, it weights the columns as their residuals suggest, and `misfit` changes. One
    that is `wary` wants more starts to agree on a fit whose residuals do not look like noise.
    `unfinished` says that the budget ran out while the fit was still improving.
    """

    def __init__(
        self, misfit: Misfit, share: float = 1.0, balance: bool = False, wary: bool = True
    ) -> None:
        self.balance, self.wary, self.context = balance, wary, misfit.context
        self.budget, self.traits = self.context.budget, self.context.model.traits
        self.capabilities = self.context.model.map.capabilities
        self.free = self.context.region.lower < self.context.region.upper
        self.pooled = self.free & self.traits.stepwise & self.traits.costs
        self.pooled &= "linear" in self.capabilities
        self.share, self.rng = share, np.random.default_rng(0)
        self.wavers = False
        self.methods: dict[str, None] = {}
        self.starts = 0
        self._leader: Score | None = None
        self.move_to(misfit, _PASSES)

    def move_to(self, misfit: Misfit, passes: int = _PASSES // 4) -> None:
        """Go on with an objective over other rows, and a budget that suits them."""
        self.misfit, self.unfinished = misfit, False
        self.allowance = Allowance(self.budget, misfit.forward, passes, self.share)
        self._costs: CostSearch | None = None

    def affordable(self) -> bool:
        """Say whether any of the budget is left."""
        return self.allowance.left > 0

    def run(self, best: Score | None = None) -> Score:
        """Search from several starts, and return the best score, which may be the one given."""
        if self.balance:
            self.misfit = self.misfit.replaced(weights=noise.search_weights(self.misfit, best))
            best = best and self.misfit.rescored(best)
        agreeing = 0
        for start in self._starts():
            self.starts, self._leader = self.starts + 1, best
            findings, rival = (self.unfinished, self.wavers), self._from(start)
            # A plainly better fit restarts the count, and one that is no worse adds to it.
            if best is None or self.plainly_beats(rival, best):
                agreeing = 0
            agreeing += best is None or not self.plainly_beats(best, rival)
            if best is None or rival < best:
                best, self.budget.best = rival, rival.theta
            else:
                self.unfinished, self.wavers = findings
            if self._settled(best, agreeing):
                break
            if self.balance and best is rival:
                best = self._balanced(best)
                best = descend(self.misfit, best, tolerance=1e-4)
        assert best is not None
        self._leader = None
        if not self.traits.monotone and noise.is_loose(self.misfit, best):
            # Large residuals leave narrow basins, often at a bound, which starts seldom hit.
            scanned = self._scans(best, np.flatnonzero(self.free & ~self.pooled).tolist())
            best = self.improve(scanned) if self.plainly_beats(scanned, best) else best
        return best

    def improve(self, best: Score, tolerance: float = 1e-8) -> Score:
        """Take turns at the local methods, for as long as they gain."""
        best = descended = self._descend(best, tolerance)
        for _ in range(_MOST_ROUNDS):
            before = best
            if self.pooled.any() or (self.affordable() and self._nearly_stepwise(best)):
                costs = self.cost_search(best)
                costs.lower_loss(self.allowance, self._publish)
                if self.pooled.any():
                    self.wavers = costs.wavers() and noise.may_balance(self.misfit)
                best = self._descend(costs.best, tolerance)
            self._publish(best)
            best = self._scans(best, self._scanned(best))
            self._publish(best)
            gained = self.plainly_beats(best, before)
            self.unfinished |= gained and not self.affordable()
            if self.starts == 1 and not self.allowance.covers_a_guess(poor=True):
                self.unfinished |= noise.lacks_fit(self.misfit, best)
            if not self.affordable() or not gained or not (self.free & ~self.pooled).any():
                break
        gained = best.beats(descended, self.misfit.negligible)
        return self._descend(best, tolerance) if gained else best

    def polish(self, best: Score, thoroughly: bool = True) -> Score:
        """Adapt a fit to new rows or weights, by descent alone unless `thoroughly`."""
        best = self._descend(best, 1e-7) if self.descends_only(thoroughly) else self.improve(best)
        self.budget.best = best.theta
        return best

    def descends_only(self, thoroughly: bool) -> bool:
        """Say whether `polish` is no more than a descent."""
        return not thoroughly or self.traits.monotone

    def finish(self, best: Score) -> Score:
        """Return costs that fit as well, and rest on no tie."""
        if not self.pooled.any():
            return best
        costs = self.cost_search(best)
        costs.centre()
        return self._descend(costs.best, 1e-8) if self.misfit.pull is None else costs.best

    def binding(self, best: Score) -> Floats:
        """Return each row's share of being first to change as the unknowns with no slope move."""
        parts = np.zeros(len(self.misfit.data))
        for j in self._scanned(best):
            parts += first_to_change(self.misfit, best, j, self.rng)
        return parts + self.cost_search(best).binding() if self.pooled.any() else parts

    def without_effect(self, best: Score) -> Mask:
        """Mark the free unknowns on which no prediction depends, as far as that can be told."""
        idle = self.free & ~self.traits.stepwise
        if idle.any():
            idle &= self.misfit.acting(best) == 0
        if self.pooled.any():
            idle |= self.pooled & ~cast(Linear, self.misfit.forward).may_matter(best.theta)
        return idle

    def _settled(self, best: Score, agreeing: int) -> bool:
        """Say whether further starts are unlikely to gain, now that so many agree on a fit."""
        if self.wavers or (self.misfit.is_zero(best) and self.misfit.pull is None):
            return True
        doubtful = self.wary and noise.lacks_fit(self.misfit, best)
        if not self.allowance.covers_a_guess(doubtful):
            return True
        convex = self.traits.monotone and not self._nearly_stepwise(best)
        if convex and not doubtful and self.budget.effort <= 1:
            return True
        # Where the loss is nearly convex, odd residuals are far likelier to be odd noise.
        doubtful = doubtful and not convex
        return agreeing >= max(_AGREEING[doubtful] * self.budget.effort, _AGREEING[0])

    def _nearly_stepwise(self, best: Score) -> bool:
        """Say whether most costs have little slope, as in a QP that is nearly an LP."""
        costs = self.free & self.traits.costs & ("linear" in self.capabilities)
        return bool(costs.any() and costs[self._scanned(best)].sum() > costs.sum() / 2)

    def cost_search(self, best: Score) -> CostSearch:
        """Return a search from a score. A pool stays true while the feasible sets stay the same."""
        self.methods["a pool of decisions"] = None
        if self._costs is None or not self._costs.holds_for(self.misfit, best):
            self._costs = CostSearch(self.misfit, best, self.rng)
        self._costs.reweigh(self.misfit)
        self._costs.restart(best)
        return self._costs

    def solvable(self, theta: Floats) -> Score:
        """Score the point nearest to θ at which the forward problems have optima."""
        misfit, context = self.misfit, self.context
        scale = misfit.sizes.scale
        return misfit(made_solvable(context, context.region, misfit.forward, theta, scale)[0])

    def _starts(self) -> Iterator[Start]:
        sizes, region = self.misfit.sizes, self.context.region
        if region.unknowns.starts_given:
            yield Start(region.start, mus=())
        if self.traits.monotone:
            # Such a loss is nearly convex, and a descent alone is far quicker than the path.
            yield Start(sizes.centre, mus=())
        yield Start(sizes.centre, MUS[3:], _LEAN)
        yield Start(sizes.centre, MUS)
        width = np.clip((region.upper - region.lower) / sizes.scale, 1.0, _WIDEST)
        for count in range(2, int(_MOST_STARTS * max(self.budget.effort, 1))):
            # Generous bounds may mean what they say, so some starts reach further out.
            reach = sizes.scale * width ** (self.rng.random() ** 3)
            theta = sizes.centre + reach * self.rng.uniform(-0.5, 0.5, len(reach))
            lean = 0.0 if count % 2 else _LEAN
            yield Start(region.project(theta, sizes.scale), MUS[count % 3 :], lean)

    def _from(self, start: Start) -> Score:
        theta = start.theta
        if self.budget.best is None:
            self.budget.best = theta
        if start.mus and "smoothable" in self.capabilities:
            self.methods["barrier continuation"] = None
            theta = self._followed(start)
        score = self.solvable(theta)
        if self.balance and self._leader is None and start.mus:
            score = self._balanced(score)
        return self.improve(score, tolerance=1e-5)

    def _followed(self, start: Start) -> Floats:
        """Return the end of a start's path, or where it is when the budget runs out."""
        theta, before = start.theta, self.budget.spent
        for theta in follow_path(self.misfit, start.theta, start.mus, start.lean, self.balance):
            if self.starts == 1:
                self.budget.best = theta
            elif not self.affordable():
                break
        if self.starts == 1:
            # The first path is free, so that a large model still gets its local search.
            self.allowance.forgive(self.budget.spent - before)
        return theta

    def _balanced(self, score: Score) -> Score:
        """Weight the columns by a score's residuals, and return it in those terms."""
        self.misfit = self.misfit.replaced(weights=noise.search_weights(self.misfit, score))
        return self.misfit.rescored(score)

    def _descend(self, score: Score, tolerance: float) -> Score:
        if "differentiable" not in self.capabilities:
            return score
        self.methods["a trust region"] = None
        passes = self.allowance.left / self.misfit.forward.cost
        steps = int(np.clip(passes / 2, 4, 60))
        if not self.allowance.is_ample:
            # Digits that noise leaves uncertain are not worth more than the least work.
            tolerance = max(tolerance, _SAME_FIT / self.misfit.cells)
        return descend(self.misfit, score, steps=steps, tolerance=tolerance, reached=self._publish)

    def _publish(self, score: Score) -> None:
        """Offer a score as the estimate if the fit is stopped, unless another start leads."""
        if self._leader is None or score < self._leader:
            if self.budget.best is not score.theta:
                self.allowance.note_gain()
            self.budget.best = score.theta

    def _scanned(self, best: Score) -> list[int]:
        """Return the unknowns outside the pool that move few rows, or none."""
        chosen = self.free & ~self.pooled
        if chosen.any():
            chosen &= ~self.misfit.often_acting(best)
        return np.flatnonzero(chosen).tolist()

    def _scans(self, best: Score, unknowns: list[int]) -> Score:
        for j in unknowns:
            if self.affordable():
                self.methods["scans"] = None
                best = scan(self.misfit, best, j, self.rng)
        return best

    def plainly_beats(self, better: Score, worse: Score) -> bool:
        """Say whether one fit is better than another by more than noise explains."""
        return better.beats(worse, _SAME_FIT / self.misfit.cells) and not self.misfit.is_zero(worse)
