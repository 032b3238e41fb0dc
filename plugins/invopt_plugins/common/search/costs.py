"""Searches for costs where decisions jump with them, as on LPs and MILPs.

Each round proposes costs from the pool, solves the forward problems there, and adds what it
finds to the pool. Only ordinary forward solves decide which proposal is best.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Score
from invopt_plugins.common.imputing import recorded_decisions
from invopt_plugins.common.scales import middle, objective_only, with_fixed_scale
from invopt_plugins.common.search.lack_of_fit import lacks_fit
from invopt_plugins.common.search.pool import Pool
from invopt_plugins.common.search.surrogate import Surrogate

_REACHES = (0.02, 0.1, 0.003, 0.3, 0.0003)


class CostSearch:
    """A search over the unknowns of the objective, with the others held where `best` has them."""

    def __init__(
        self, misfit: invopt.Misfit, best: Score, scale: Floats, pool: Pool | None = None
    ) -> None:
        self.misfit, self.best, self.scale = misfit, best, scale
        self.context = context = misfit.context
        self.free = objective_only(context.model) & (context.region.lower < context.region.upper)
        self.region = context.region.holding(~self.free, best.theta)
        self.rng = np.random.default_rng(misfit.forward.passes)
        self.pool = pool or Pool.of(misfit.shares * best.decisions.solved, *self._member(best))
        self._add(best)
        self.smooth = self._smooth_part()

    def glide(self, passes: int) -> None:
        """Take BFGS steps on the Fenchel-Young loss, which is all but smooth on a large model.

        Residuals of the size of the noise are left out of the slope, so that it vanishes at the
        truth. Every variable must be recorded.
        """
        misfit, program = self.misfit, self.context.model.program
        records = recorded_decisions(self.context, misfit.forward)

        def mean_parts(x: Floats) -> Floats:
            parts = invopt.objective_parts(program, misfit.data.features, x)
            return np.asarray(self.pool.shares @ parts[:, :-1])

        score, curvature, stale = self.best, None, 0
        for _ in self._rounds(passes):
            x, before = score.decisions.x, self.best
            away = records - x
            plain = np.abs(away) > 4 * np.median(np.abs(away))
            slope = mean_parts(x + away * plain) - (here := mean_parts(x))
            if self.exact or stale >= 4 or not slope.any():
                return
            first = np.diag(np.abs(slope * self.scale).max() / 0.25 / self.scale**2)
            metric = first if curvature is None else curvature
            theta = self._of_this_size(score.theta).step(score.theta, metric, slope)
            trial = self._try(theta)[0]
            step, change = trial.theta - score.theta, here - mean_parts(trial.decisions.x)
            if curvature is None and step @ change > 0:
                metric = first * (change @ np.linalg.solve(first, change)) / (step @ change)
            # Powell's damping keeps the matrix definite where a step changes few decisions.
            pushed = metric @ step
            if step @ pushed > 0:
                share = min(1.0, 0.8 * (step @ pushed) / max(step @ (pushed - change), 1e-300))
                change = share * change + (1 - share) * pushed
                curvature = metric + np.outer(change, change) / (step @ change)
                curvature -= np.outer(pushed, pushed) / (step @ pushed)
            score = trial if trial.value < 2 * score.value else score
            stale = 0 if self.best.beats(before, 0.005) else stale + 1

    def _of_this_size(self, theta: Floats) -> invopt.Region:
        """Hold a free scale still: shrinking all the costs lowers a convex loss to no purpose."""
        if with_fixed_scale(self.context, theta, self.scale) is None:
            return self.region
        size = (theta * self.free / self.scale**2)[None]
        size /= np.abs(size).max()
        return self.region.cut(size, size @ theta, size @ theta)

    def approach(self, passes: int) -> None:
        """Come near the answer from anywhere, by a proximal bundle method on a convex loss.

        The loss itself rises and falls on the way, so only the convex one judges the progress.
        """
        centre, reach, stiffness, stale = self.best.theta, 0.15, 0.7, 0.0
        self._explore(centre, 0.1)
        for _ in self._rounds(passes):
            before = self.best
            if self.exact or stale >= (12 if lacks_fit(self.misfit, before) else 4):
                return
            surrogate = attrs.evolve(self._surrogate(), region=self._of_this_size(centre))
            gap = surrogate.typical_gap()
            temperature = 0.05 * gap * reach
            loss = functools.partial(
                surrogate.mismatch, target=self.target, temperature=temperature
            )
            theta = surrogate.matching(centre, self.target, temperature, stiffness * gap)
            promised, moved = (
                loss(centre) - loss(theta),
                np.linalg.norm((theta - centre) / self.scale),
            )
            score, added = self._try(theta)
            gained = loss(centre) - loss(theta) if score.failed <= before.failed else -np.inf
            reach = float(np.clip(moved, 0.4 * reach, 1.5 * reach))
            if serious := gained > 0.1 * promised:
                centre = score.theta
            stiffness *= 0.4 if gained > 0.5 * promised else 1.0 if serious else 1.5
            stale += 2 if not added or moved < 1e-4 else 0.4 if serious and moved > 0.01 else 1
            stale *= not self.best.beats(before, 0.01)

    def refine(self, passes: int, patience: int, reach: float = 0.05) -> None:
        """Lower the loss itself, until several rounds in a row have gained nothing."""
        stale = 0.0
        for _ in self._rounds(passes):
            poor = lacks_fit(self.misfit, self.best)
            if self.exact or stale >= patience * (min(1 + self.free.sum() / 2, 8) if poor else 1):
                return
            before = self.best
            proposal = self._proposal([reach, *_REACHES] if poor and stale >= 2 else [reach])
            added = 0 if proposal is None else self._try(proposal)[1]
            if self.best.beats(before, 1e-3):
                stale, reach = 0, min(1.3 * reach, 0.3)
            elif added:
                stale, reach = stale + 0.5, max(reach * 0.6, 1e-4)
            else:
                reach = _REACHES[int(stale) % len(_REACHES)]
                if poor and int(stale) % 3 == 2:
                    self.centre(2)
                self._explore(self.best.theta)
                stale += 1

    def _proposal(self, reaches: list[float]) -> Floats | None:
        """Return costs that the pool expects to be better, from the first reach that has any."""
        surrogate, lines = self._surrogate(), min(4 * int(self.free.sum()), 60) // len(reaches)
        bar = surrogate.value(self.best.theta) * (1 - 1e-6)
        if self.pool.floor >= self.pool.value(self.best.theta) and not self.smooth.cost.any():
            return None
        for reach in reaches:
            theta = surrogate.annealed(self.best.theta, self._noise(), reach)
            theta = surrogate.polished(theta, self.rng, lines, 3 * reach)
            if surrogate.value(theta) < bar:
                return theta
        return None

    def centre(self, passes: int) -> None:
        """Move towards the middle of the costs that fit as well as the best."""
        bounded = np.isfinite(self.region.upper - self.region.lower)
        anchor = np.where(bounded, middle(self.region, self.scale), self.best.theta)
        # Among many costs, the pool knows too few of the cell's walls to go far.
        share, passes = (1.0, passes) if self.free.sum() <= 40 else (0.01, min(passes, 1))
        for _ in self._rounds(passes):
            before = self.best
            centre = self._surrogate().centred(before.theta, anchor)
            theta = self.region.clip(before.theta + share * (centre - before.theta))
            added = self._try(theta, ties_win=True)[1]
            if not added or (self.best is not before and not self.best.beats(before, 1e-6)):
                return
            share *= 0.6 if self.best is before else 1.0

    def _rounds(self, passes: int) -> Iterator[int]:
        """Count rounds until so many more forward passes are spent."""
        forward = self.misfit.forward
        last = forward.passes + passes
        return itertools.takewhile(lambda _: forward.passes < last, range(passes))

    @property
    def exact(self) -> bool:
        """Whether the best score is zero, up to rounding."""
        return self.misfit.is_zero(self.best)

    def _surrogate(self) -> Surrogate:
        return Surrogate(self.pool, self.region, self.scale, self.smooth)

    def _try(self, theta: Floats, ties_win: bool = False) -> tuple[Score, int]:
        """Score a proposal, keep it if it is the best, and count the pool's new members."""
        misfit, fixed = self.misfit, with_fixed_scale(self.context, theta, self.scale)
        if fixed is not None and misfit.pull is None and self.region.contains(fixed):
            theta = fixed
        score = misfit(theta)
        added = self._add(score)
        if score.failed > self.best.failed:
            smaller = invopt.solvable_region(
                self.context, self.region, misfit.forward, score.decisions, self.scale
            )
            self.region = smaller or self.region
            return self.best, added + (smaller is not None)
        if score < self.best or (
            ties_win and (misfit.is_zero(score) or not self.best.beats(score, 1e-9))
        ):
            self.best = score
        return score, added

    def _explore(self, theta: Floats, least: float = 3e-4) -> None:
        """Solve each row at its own nearby costs, which lean towards its record."""
        forward, pool = self.misfit.forward, self.pool
        winners = pool.parts[np.arange(len(pool.parts)), pool.costs(theta).argmin(axis=1)]
        lean = (winners + pool.origin - self.target)[:, :-1] * self.scale * self.free
        lean /= np.linalg.norm(lean, axis=1, keepdims=True) + 1e-300
        chance = self.rng.normal(size=lean.shape) * self.free
        reach = least ** (self.rng.random((len(lean), 1)) ** 2)
        steps = (lean + chance / np.sqrt(self.free.sum())) * reach
        if len(theta) <= 40:
            # Half the rows step in the shape of their own cell, so that they cross few walls.
            shapes = pool.cell_shapes(theta, self.scale * self.free)
            root = np.linalg.cholesky(shapes + np.eye(len(theta)) * (4 / reach[:, :, None] + 1e-3))
            aim = np.linalg.solve(root, lean[:, :, None])
            aim /= np.linalg.norm(aim, axis=1, keepdims=True) + 1e-300
            shaped = np.linalg.solve(root.transpose(0, 2, 1), 2 * aim + chance[:, :, None])[:, :, 0]
            steps = np.where(self.rng.random(reach.shape) < 0.5, shaped * self.free, steps)
        steps = self.region.clip(theta + steps * self.scale) - theta
        self._add(self.misfit.score(forward.solve(theta, forward.tilt(steps))))

    def _add(self, score: Score) -> int:
        units = np.append(self.scale, 1.0)
        return self.pool.add(*self._member(score), score.decisions.solved, units)

    def _member(self, score: Score) -> tuple[Floats, Floats]:
        """Return the decisions' objectives, and their losses on all but the dual columns."""
        model = self.context.model
        parts = invopt.objective_parts(model.program, self.misfit.data.features, score.decisions.x)
        if not model.observed.has_duals:
            return parts, score.losses
        return parts, self.misfit.penalty(score.residuals * ~model.observed.is_dual)[0]

    @functools.cached_property
    def target(self) -> Floats:
        """The records' objectives."""
        model, forward = self.context.model, self.misfit.forward
        try:
            x = recorded_decisions(self.context, forward, self.best.theta)
        except invopt.SolveError:
            x = self.best.decisions.x
        return invopt.objective_parts(model.program, forward.data.features, x)

    def _smooth_part(self) -> invopt.Quadratic:
        """Return the local quadratic model of the dual columns' loss and of the pull."""
        misfit, best, count = self.misfit, self.best, len(self.scale)
        is_dual = self.context.model.observed.is_dual
        if not is_dual.any() and misfit.pull is None:
            return invopt.Quadratic(invopt.Sparse((count, count)), np.zeros(count))
        hessian, slope = misfit.linearised(best, is_dual)
        if (pull := misfit.pull) is not None:
            # |d| lies below the parabola that touches it at the current distance.
            away = best.theta - pull.centre
            bent = pull.lasso / np.maximum(np.abs(away), 1e-3 * self.scale)
            hessian, slope = hessian + np.diag(bent), slope + bent * away
        level = best.value - float(self.pool.shares @ self._member(best)[1])
        model = invopt.Quadratic(invopt.Sparse.of(hessian), slope - hessian @ best.theta)
        return attrs.evolve(model, constant=level - model(best.theta))

    def _noise(self) -> float:
        """Return the loss by which one member must beat another to be told apart from it."""
        least, columns = self.pool.floor, self.misfit.data.values.shape[1]
        return max(2 * least / columns, 0.02 * (self.best.value - least), 1e-300)
