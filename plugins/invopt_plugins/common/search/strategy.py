"""Which searches run on which model, and for how long."""

from __future__ import annotations

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Score
from invopt_plugins.common.imputing import is_recorded
from invopt_plugins.common.scales import middle, objective_only
from invopt_plugins.common.search.costs import CostSearch
from invopt_plugins.common.search.lack_of_fit import lacks_fit
from invopt_plugins.common.search.pool import Pool
from invopt_plugins.common.search.scanning import scan
from invopt_plugins.common.search.starts import convex_rows, starts


class Search:
    """A search for the least misfit. Its effort follows from the problem's size, not the clock."""

    def __init__(self, misfit: invopt.Misfit, scale: Floats, effort: float = 1.0) -> None:
        self.misfit, self.scale, self.context = misfit, scale, misfit.context
        model, region = self.context.model, self.context.region
        program = model.program
        self.free = region.lower < region.upper
        self.costs = objective_only(model) & self.free
        curved = program.definite or (
            program.quadratic
            and invopt.curvature(program.at(misfit.data.features[0], middle(region, scale)).hessian)
            > 0
        )
        self.continuous = not len(program.integer)
        self.jumps = bool(self.costs.any()) and not (curved and self.continuous)
        self.benign = (
            program.definite and self.continuous and not program.unknowns_in("matrix").any()
        )
        # A convex fit to all the rows and their duals leaves little to search for.
        informed = model.observed.has_duals and convex_rows(model) >= len(misfit.data)
        affordable = effort * 4e6 / misfit.forward.cost
        least = max(min(18 + 140 * effort, 22 * affordable), 12)
        most = min(200 + 100 * self.free.sum(), 1500)
        self.passes = int(min(affordable / 4 if informed else max(affordable, least), most))
        self.pool: Pool | None = None
        self.deadline = misfit.forward.passes + self.passes

    @property
    def left(self) -> int:
        """The forward passes that the search may still make."""
        return self.deadline - self.misfit.forward.passes

    def run(self) -> Score:
        """Search from scratch."""
        misfit = self.misfit
        points = {theta.tobytes(): theta for theta in starts(misfit, self.scale)}
        scores = sorted(self.solvable(theta) for theta in points.values())
        best = self.improve(scores[0], from_afar=True)
        if self.benign and self.costs.sum() == self.free.sum():
            return best
        if self.jumps and self.costs.sum() == self.free.sum() and not lacks_fit(misfit, best):
            return best
        rng, region = np.random.default_rng(0), self.context.region
        centre = middle(region, self.scale)
        # Unknowns in A give the most local minima.
        rugged = self.context.model.program.unknowns_in("matrix").any()
        attempts = 2 if self.benign or self.jumps else min(2 + len(centre), 8)
        for attempt in range(attempts * (5 if rugged else 1)):
            if self.left < self.passes / 4 or misfit.is_zero(best):
                break
            theta = region.project(
                centre + self.scale * rng.uniform(-0.5, 0.5, len(centre)), self.scale
            )
            start = scores[attempt + 1] if attempt + 1 < len(scores) else self.solvable(theta)
            rival = self._descend(start, 1e-4)
            if self.jumps:
                rival = self._alternate(rival, True, 1)
            if rival.beats(best, 1e-4):
                best = self.improve(rival)
        return best

    def improve(self, best: Score, from_afar: bool = False) -> Score:
        """Search on from a score, which `from_afar` says may be poor."""
        best = descended = self._descend(best)
        for round_ in range(6):
            before = best
            if self.jumps:
                best = self._alternate(best, from_afar and round_ == 0, 4)
            best = self._scans(best)
            if not best.beats(before, 1e-3) or self.left <= 0:
                break
        return self._descend(best) if best.beats(descended, self.misfit.negligible) else best

    def solvable(self, theta: Floats) -> Score:
        """Score the point nearest to θ at which the forward problems have optima."""
        context, forward = self.context, self.misfit.forward
        return self.misfit(
            invopt.made_solvable(context, context.region, forward, theta, self.scale)[0]
        )

    def _descend(self, score: Score, tolerance: float = 1e-8) -> Score:
        if self.jumps and self.left <= 0 and self.context.model.observed.has_duals:
            return score
        return invopt.descend(
            self.misfit,
            score,
            steps=max(self.left // 4, 3 if self.jumps else 20),
            tolerance=tolerance,
        )

    def _alternate(self, best: Score, from_afar: bool, turns: int) -> Score:
        """Take turns between the costs, and whatever moves the predictions continuously."""
        alone = self.costs.sum() == self.free.sum()
        for turn in range(turns):
            if self.left < 10:
                break
            before, passes = best, self.left if alone else min(self.left // 4 + 4, 40)
            # A pool stays true for as long as the feasible sets stay the same.
            kept = self.pool if alone and not best.failed else None
            search = CostSearch(self.misfit, best, self.scale, kept)
            self.pool = None if best.failed else search.pool
            model, glided = self.context.model, False
            if from_afar and turn == 0 and not model.observed.has_duals:
                many = self.costs.sum() >= 20 and model.program.n >= 15 * self.costs.sum()
                if glided := bool(many and is_recorded(model, self.misfit.data)):
                    search.glide(min(passes // 2, 25))
                if not glided or (self.left >= 60 and lacks_fit(self.misfit, search.best)):
                    search.approach(min(passes // 2, self.left // 2, 60))
            search.refine(min(passes, self.left - 3), 5 if alone else 2, 0.002 if glided else 0.05)
            refined = search.best
            search.centre(min(passes // 4 + 1, 8))
            best = self._descend(search.best)
            if not (best.beats(before, 1e-3) and best.beats(refined, 1e-4)):
                break
        return best

    def _scans(self, best: Score) -> Score:
        misfit, program = self.misfit, self.context.model.program
        if self.benign:
            chosen = ~misfit.often_acting(best, self.scale) | ~self.costs
        else:
            # Among other unknowns, an LP's cost may be stranded far out in a flat stretch.
            mixed = self.costs.sum() < self.free.sum()
            chosen = ~self.costs | (program.quadratic or mixed)
        for j in np.flatnonzero(chosen & self.free):
            if self.left <= 0 or (self.jumps and misfit.is_zero(best)):
                break
            best = scan(
                misfit, best, int(j), self.scale, thorough=not (self.benign and self.costs[j])
            )
        return best
