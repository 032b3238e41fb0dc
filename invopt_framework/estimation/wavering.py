"""Decisions that are optimal for unknowns which vary from row to row.

Where decisions have a Jacobian J, a row's errors then have the covariance `J T J' + σ² I`, with T
the unknowns' variances. That is a model of variance components, fitted by the MM steps of Zhou,
Hu, Zhou and Lange (2019). Where they jump with the costs, it is the pool's logit.
"""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.model.forward import jacobians

_EVIDENCE = 3.0
"""Standard errors by which errors must go together along the Jacobian, before any fit is tried."""

_EXPLAINED = 0.5
"""The share of the errors' variance that wavering must explain."""

_MOST_ROWS, _MOST_WORK = 400, 4e6
_STEPS = 30
_LEAST_NOISE = 1e-4
_CLIPPED = 4.0
_DRAWS, _FEWEST_DRAWS, _DRAWS_WORK = 16, 2, 2e6
"""Pairs of opposite draws over which the decisions are averaged, within a budget."""


def spreads_of_slopes(misfit: Misfit, score: Score, scales: Floats) -> Floats | None:
    """Return how much each unknown with a slope wavers, or None if that does not explain the
    residuals. `scales` are the columns' own."""
    rows, jacobian = next(jacobians(misfit.forward, score.decisions))
    most = int(np.clip(_MOST_WORK // len(score.theta) ** 3, 0, _MOST_ROWS))
    seen = misfit.seen(score)[rows][:most]
    errors = score.residuals[rows][:most] / scales
    slopes = jacobian[:most] * (seen / scales)[:, :, None]
    sizes = np.sqrt(np.einsum("icj,icj->j", slopes, slopes) / max(len(slopes), 1))
    acting = sizes * misfit.sizes.scale > 1e-6
    slopes = slopes[:, :, acting] / sizes[acting]
    # Independent errors of any law leave these products of different cells a mean of zero.
    terms = slopes * np.clip(errors, -_CLIPPED, _CLIPPED)[:, :, None]
    products = (terms.sum(axis=1) ** 2).sum(axis=1) - (terms * terms).sum(axis=(1, 2))
    if not products.sum() > _EVIDENCE * np.linalg.norm(products) + 1e-6:
        return None
    cells = ((np.abs(errors) > 1e-6) | slopes.any(axis=2)).sum(axis=1)
    variances, noise = _variance_components(slopes, errors, cells)
    if variances.sum() < _EXPLAINED * (variances.sum() + noise * cells.mean()):
        return None
    spreads = np.zeros(len(sizes))
    spreads[acting] = np.sqrt(variances) / sizes[acting]
    return spreads


def _variance_components(slopes: Floats, errors: Floats, cells: Floats) -> tuple[Floats, float]:
    """Return the likeliest T and σ², by Woodbury's identity in the space of the unknowns."""
    count = slopes.shape[2]
    gram, moments = slopes.mT @ slopes, slopes.mT @ errors[:, :, None]
    noise = float((errors * errors).sum() / cells.sum())
    variances = np.full(count, noise * cells.mean() / count)
    for _ in range(_STEPS):
        roots = np.sqrt(np.outer(variances, variances))
        inverse = np.linalg.inv(noise * np.eye(count) + roots * gram)
        gain = roots * inverse
        left = errors - (slopes @ gain @ moments)[:, :, 0]
        seen = ((slopes.mT @ left[:, :, None]) ** 2).sum(axis=(0, 2)) / noise
        expected = np.einsum("ijj->j", gram - gram @ gain @ gram)
        freedom = float((cells - count).sum() + noise * np.einsum("ijj->", inverse))
        variances = variances * np.sqrt(seen / np.maximum(expected, 1e-300))
        noise = max(np.sqrt(noise * (left * left).sum() / max(freedom, 1e-9)), _LEAST_NOISE)
    return variances, noise


def mean_shift(misfit: Misfit, score: Score, spreads: Floats) -> Floats:
    """Return how far wavering moves each mean decision from the decision at the mean unknowns.

    It does so wherever a constraint binds for some draws and not for others.
    """
    pairs = int(np.clip(_DRAWS_WORK / misfit.forward.cost / 2, _FEWEST_DRAWS, _DRAWS))
    draws = np.random.default_rng(0).normal(size=(pairs, len(spreads)))
    # Orthogonal columns give the draws exactly the covariance that they stand for.
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    draws = left @ right
    draws *= spreads / np.sqrt((draws * draws).mean(axis=0))
    region, total = misfit.context.region, np.zeros(score.predicted.shape)
    counts = np.zeros((len(total), 1))
    for step in draws:
        ends = [misfit(region.clip(score.theta + sign * step)) for sign in (1, -1)]
        solved = (ends[0].decisions.solved & ends[1].decisions.solved)[:, None]
        total += solved * ((ends[0].predicted + ends[1].predicted) / 2 - score.predicted)
        counts += solved
    return total / np.maximum(counts, 1)
