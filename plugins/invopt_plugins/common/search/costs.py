"""Searches for costs where decisions jump with them, as on LPs and MILPs.

Each round proposes costs from the pool, solves the forward problems there, and adds what it
finds to the pool. Only ordinary forward solves decide which proposal is best.
"""

from __future__ import annotations

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Score
from invopt_plugins.common.imputing import is_recorded, recorded_decisions
from invopt_plugins.common.scales import middle, objective_only, with_fixed_scale
from invopt_plugins.common.search.pool import Pool
from invopt_plugins.common.search.surrogate import Surrogate
from invopt_plugins.common.solvable import solvable_region


class CostSearch:
    """A search over the unknowns of the objective, with the others held where `best` has them."""

    def __init__(self, misfit: invopt.Misfit, best: Score, scale: Floats, seed: int = 0) -> None:
        self.misfit, self.best, self.scale = misfit, best, scale
        self.context = context = misfit.context
        self.free = objective_only(context.model) & (context.region.lower < context.region.upper)
        self.region = context.region.holding(~self.free, best.theta)
        self.rng = np.random.default_rng(seed)
        self.pool = Pool.of(misfit.shares * best.decisions.solved, *self._member(best))
        self.smooth = self._smooth_part()
        self.target = self._target()

    def approach(self, rounds: int) -> None:
        """Come near the answer from anywhere, on a convex loss."""
        theta = self.best.theta
        self._explore(theta, 0.5)
        for round_ in range(rounds):
            if self.exact:
                return
            surrogate = self._surrogate()
            cooling = 0.75**round_
            temperature = surrogate.typical_gap() * 0.03 * cooling
            theta = surrogate.matching(theta, self.target, temperature, 0.3 / cooling)
            theta = self._try(theta)[0].theta
            if round_ % 2 == 0:
                self._explore(theta, 0.3 * cooling)

    def refine(self, rounds: int, patience: int) -> None:
        """Lower the loss itself, until several rounds in a row have gained nothing."""
        stale, reach = 0, 0.25
        for _ in range(rounds):
            if self.exact or stale >= patience:
                return
            before, surrogate = self.best, self._surrogate()
            theta = surrogate.annealed(before.theta, self._noise(), (0.003, 0.03, 0.01)[stale % 3])
            theta = surrogate.polished(theta, self.rng, min(4 * int(self.free.sum()), 60), reach)
            promising = surrogate.value(theta) < surrogate.value(before.theta) * (1 - 1e-9)
            added = self._try(theta)[1] if promising else 0
            if self.best.beats(before, 1e-4):
                stale = 0
            elif added:
                reach = max(reach * 0.7, 0.02)
            else:
                self._explore(self.best.theta, (0.03, 0.2, 0.01, 0.08, 0.5)[stale % 5])
                stale += 1

    def centre(self, rounds: int) -> None:
        """Move to the middle of the costs that fit as well as the best."""
        anchor = np.where(
            np.isfinite(self.region.upper - self.region.lower),
            middle(self.region, self.scale),
            self.best.theta,
        )
        self.smooth = self._smooth_part()
        for _ in range(rounds):
            if self._try(self._surrogate().centred(self.best.theta, anchor), ties_win=True)[1] == 0:
                return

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
            smaller = solvable_region(
                self.context, self.region, misfit.forward, score.decisions, self.scale
            )
            self.region = smaller or self.region
            return self.best, added + (smaller is not None)
        if score < self.best or (
            ties_win and (misfit.is_zero(score) or not self.best.beats(score, 1e-9))
        ):
            self.best = score
            self.smooth = self._smooth_part()
        return score, added

    def _explore(self, theta: Floats, reach: float) -> None:
        """Solve each row at its own nearby costs, which lean towards its record."""
        forward, program, pool = self.misfit.forward, self.context.model.program, self.pool
        winners = pool.parts[np.arange(len(pool.parts)), pool.costs(theta).argmin(axis=1)]
        lean = (winners + pool.origin - self.target)[:, :-1] * self.scale * self.free
        lean /= np.linalg.norm(lean, axis=1, keepdims=True) + 1e-300
        chance = self.rng.normal(size=lean.shape) * self.free / np.sqrt(self.free.sum())
        steps = (lean + chance) * reach * self.rng.uniform(0.3, 1.5, (len(lean), 1))
        steps = self.region.clip(theta + steps * self.scale) - theta
        terms = program.unknown_terms("cost")
        tilt = np.zeros((len(lean), program.n))
        moves = forward.data.features[:, terms.feature] * terms.weight * steps[:, terms.unknown]
        np.add.at(tilt.T, terms.slot, moves.T)
        self._add(self.misfit.score(forward.solve(theta, tilt)))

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

    def _target(self) -> Floats:
        """Return the records' objectives."""
        model, forward = self.context.model, self.misfit.forward
        if is_recorded(model, forward.data) or self.best.failed == 0:
            x = recorded_decisions(self.context, forward, self.best.theta)
        else:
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
        pool = self.pool
        least = float(pool.shares @ np.where(pool.held, pool.losses, np.inf).min(axis=1))
        columns = self.misfit.data.values.shape[1]
        return max(2 * least / columns, 0.02 * (self.best.value - least), 1e-300)
