"""Damped Gauss-Newton descent through the solution map."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.arrays import Floats
from invopt_framework.errors import SolveError
from invopt_framework.fitting.misfit import Misfit, Score
from invopt_framework.fitting.region import Region
from invopt_framework.fitting.solvable import solvable_region
from invopt_framework.solving.decisions import OUTCOMES

_LEAST_DAMPING = 1e-9
_MOST_WALLS = 5


def descend(
    misfit: Misfit,
    score: Score,
    region: Region | None = None,
    steps: int = 60,
    tolerance: float = 1e-8,
) -> Score:
    """Go downhill from a score, until a step would gain less than `tolerance` of the value.

    It tries at most about `steps` points. Damping is relative to the Hessian's diagonal, so the
    path does not depend on any units. An unknown that moves no prediction stays where it is,
    unless a relation drags it. Where a kink cuts steps short, descent only zigzags, so there it
    ends once the gains are negligible beside the noise.
    """
    region = region or misfit.context.region
    pull = misfit.pull
    lasso = (pull.centre, pull.lasso) if pull is not None and pull.lasso.any() else None
    damping, slow, last = _LEAST_DAMPING, 0, misfit.forward.passes + steps
    model_of, walls, stretch = None, 0, 1.0
    for _ in range(steps):
        if misfit.forward.passes >= last:
            break
        if model_of is not score:
            model_of, (hessian, slope, metric) = score, _local_model(misfit, score, region)
        if not (slope.any() or lasso):
            break
        try:
            theta = region.step(score.theta, hessian + np.diag(damping * metric), slope, lasso)
        except SolveError:
            damping = max(100 * damping, 1e-5)
            continue
        step = theta - score.theta
        promised = -float(step @ (0.5 * hessian @ step + slope))
        if lasso is not None:
            centre, weights = lasso
            promised += weights @ (np.abs(score.theta - centre) - np.abs(theta - centre))
        if promised <= tolerance * score.value or (np.abs(step) <= 1e-13 * np.abs(theta)).all():
            break
        if (
            stretch > 1
            and (far := misfit(region.project(score.theta + stretch * step, metric**-0.5))) < score
        ):
            gained, score = (score.value - far.value) / promised, far
            stretch = 3.0 if gained > 2 else 1.0
            continue
        if walls < _MOST_WALLS and (walled := _walled(misfit, score, step, region)):
            region, walls = walled, walls + 1
            continue
        trial, share = _along(misfit, score, step, region)
        tolerance = tolerance if share == 1 else max(tolerance, misfit.negligible)
        if trial is None:
            if damping >= 0.1 or promised <= 10 * tolerance * score.value:
                break
            damping, stretch = 0.1, 1.0
            continue
        damping = max(damping / 10, _LEAST_DAMPING) if share == 1 else damping
        slow = 0 if trial.beats(score, tolerance) else slow + (1 if share == 1 else 2)
        kept = (score.value - trial.value) / promised if share == 1 else 0.0
        # A gain beyond the promise means that the slope is fading, so the steps fall short.
        stretch = 3.0 if kept > 1.08 else 1.0
        score = trial
        # A gain just as promised confirms the local model, whose minimum this is.
        confirmed = abs(kept - 1) < 0.05 and promised < 1e-3 * score.value and damping < 1e-6
        if confirmed and 10 * (kept - 1) ** 2 * promised < tolerance * score.value:
            break
        if slow >= 2:
            break
    return score


def _local_model(misfit: Misfit, score: Score, region: Region) -> tuple[Floats, Floats, Floats]:
    """Return the Hessian, the slope, and the diagonal metric that damps the step.

    An effect at the level of rounding counts as none: scaled up, it would look like any other.
    """
    hessian, slope = misfit.linearised(score)
    width = _width(region, score.theta)
    effect = hessian.diagonal() * width**2
    acts = effect > 1e-18 * max(effect.max(), 1e-2 * score.value)
    least = effect[acts].min() if acts.any() else 1.0
    metric = np.where(acts, hessian.diagonal(), least / width**2)
    return hessian * acts * acts[:, None], slope * acts, metric


def _width(region: Region, theta: Floats) -> Floats:
    width = region.upper - region.lower
    return np.where(np.isfinite(width) & (width > 0), width, np.abs(theta) + (theta == 0))


def _walled(misfit: Misfit, score: Score, step: Floats, region: Region) -> Region | None:
    """Return the region without the step's end, if more rows are infeasible there.

    Shorter steps would only stop at that wall, where the way down may lead along it.
    """
    forward = misfit.forward
    decisions = forward.solve(region.clip(score.theta + step))
    newly = (decisions.outcome == OUTCOMES.index("infeasible")) & score.decisions.solved
    if not newly.any():
        return None
    lost = attrs.evolve(decisions, outcome=decisions.outcome * newly)
    return solvable_region(misfit.context, region, forward, lost, _width(region, score.theta))


def _along(
    misfit: Misfit, score: Score, step: Floats, region: Region
) -> tuple[Score | None, float]:
    """Return the first of ever shorter steps that improves the score, and its share."""
    for share in (1.0, 0.3, 0.05):
        trial = misfit(region.clip(score.theta + share * step))
        if trial < score:
            return trial, share
    return None, 0.0
