"""Fits decisions that are exactly optimal for unknowns which vary from row to row.

Costs with which decisions jump are fitted by the pool's logit. The other unknowns take turns with
their spreads: the mean decision fits the records, and its slopes explain the residuals.
"""

from __future__ import annotations

import math

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.statistics import MEDIAN_SIZE
from invopt_framework.estimation import noise, recording
from invopt_framework.estimation.averaging import Draws
from invopt_framework.estimation.choices import Choices
from invopt_framework.estimation.likelihood import precisions, under_law
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.search import Search
from invopt_framework.estimation.trust_region import descend
from invopt_framework.estimation.variance_components import Linearised
from invopt_framework.model.noise_law import NoiseLaw

_EXPLAINED, _EXPLAINED_FULLY = 0.4, 0.75
"""Shares of the errors' variance: for wavering to be recognised, and to be all the noise."""

_WIDEST, _ABSURD = 1 / 6, 1 / 3
"""With a larger share of its range as its spread, an unknown's draws would not fit inside. Such
unknowns may explain at most this share of what all do."""

_WORSE = 2.0
"""Costs that waver leave about the least loss. If the likeliest leave this many times as much, the
rows that fit badly have another cause."""

_NO_NOISE = 1e-9
_TURNS, _STEPS = 4, 3
_REACH = 10.0
"""Wavering gives some rows far larger errors than others, so only gross ones are wild."""


def slopes_waver(misfit: Misfit, best: Score, steps: Floats, first: int) -> bool:
    """Say whether unknowns that have a slope explain the errors, from the `first` row on."""
    if (noise.deviations(misfit, best) <= steps / 2).all():
        return False
    rows = Linearised.of(misfit, best, noise.search_scales(misfit, best), first)
    if not (rows.vanish_without_slopes or rows.follow_slopes):
        return False
    spreads, shares = rows.components()
    enough = rows.vanish_without_slopes or shares.sum() > _EXPLAINED
    return bool(enough and _is_plausible(misfit, spreads, shares))


def _is_plausible(misfit: Misfit, spreads: Floats, shares: Floats) -> bool:
    """Any slip that keeps to the constraints lies along some slope, but may need absurd spreads."""
    return bool(shares[spreads > _WIDEST * misfit.sizes.scale].sum() < _ABSURD * shares.sum())


def wavering_costs(search: Search, squares: Misfit, best: Score) -> Choices | None:
    """Return the pool's logit, unless its costs predict far worse than the best."""
    search.methods["a logit over the pool"] = None
    best = squares.rescored(best)
    choices = Choices.of(squares, best, search.rng)
    return choices if squares(choices.point.theta).value <= _WORSE * best.value else None


def fit_wavering(
    search: Search, squares: Misfit, best: Score, choices: Choices | None, balance: bool, first: int
) -> tuple[NoiseLaw, Misfit, Score] | None:
    """Return the law, the least-squares objective with its weights, and the mean unknowns' score.

    `best` is scored by the search's objective, which may leave out wild cells. `choices` gives
    the costs with which decisions jump, if those waver too. Without them, return None if the
    spreads turn out absurd.
    """
    misfit, stepwise, jumps = search.misfit, search.traits.stepwise, np.zeros(len(best.theta))
    if choices is not None:
        misfit, best, jumps = squares, squares(choices.point.theta), choices.spreads
    scales = noise.search_scales(misfit, best)
    law = attrs.evolve(
        NoiseLaw.normal(scales, recording.steps(squares.data.values)), wavering=jumps
    )
    if not stepwise.all():
        squares = squares.replaced(weights=precisions(scales)) if balance else squares
        exact = Linearised.of(misfit, best, scales, first).vanish_without_slopes
        for _ in range(_TURNS):
            rows = Linearised.of(misfit, best, scales, first)
            spreads, shares = rows.components()
            if choices is None and not _is_plausible(misfit, spreads, shares):
                return None
            spreads = np.minimum(spreads, _WIDEST * misfit.sizes.scale)
            if exact and not jumps.any() and isinstance(best.decisions, Draws):
                # With no other noise, the draws must scatter as widely as the records do.
                drawn, found = _scatter(misfit, best, best.decisions, scales)
                used, now = (np.linalg.norm(one * rows.sizes) for one in (law.wavering, spreads))
                spreads *= used / now * np.sqrt(found / drawn) if now and drawn else 1.0
            law = attrs.evolve(law, wavering=np.where(stepwise, jumps, spreads), reach=_REACH)
            misfit, best = under_law(squares, law, best, False)
            best = descend(misfit, best, steps=_STEPS, tolerance=0.1 / misfit.cells)
    left = _other_noise(misfit, best, scales)
    law = attrs.evolve(law, scales=scales * left, reach=law.reach / left)
    return law, squares, squares(best.theta)


def _scatter(misfit: Misfit, best: Score, draws: Draws, scales: Floats) -> tuple[float, float]:
    """Return the mean square, in scales, of the draws and of the records about their mean."""
    drawn, seen = draws.outputs.var(axis=0) / scales**2, misfit.seen(best)
    return float(drawn[seen].mean()), float(((best.residuals / scales) ** 2)[seen].mean())


def _other_noise(misfit: Misfit, best: Score, scales: Floats) -> float:
    """Return, in scales, the noise that wavering leaves unexplained."""
    if not isinstance(best.decisions, Draws):
        # Most rows have the right vertex, and those show the noise.
        sizes = np.abs(best.residuals / scales)[misfit.seen(best)]
        return max(float(np.median(sizes)) / MEDIAN_SIZE, _NO_NOISE)
    drawn, found = _scatter(misfit, best, best.decisions, scales)
    return math.sqrt(found - drawn) if drawn < _EXPLAINED_FULLY * found else _NO_NOISE
