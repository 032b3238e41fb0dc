"""Scans along one unknown, where slopes say nothing: in a flat region, or on a step function."""

from __future__ import annotations

import bisect

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.trust_region import descend

_LADDER = 2.0 ** np.arange(-9, 3)
"""The steps that a scan takes to each side, in scales."""

_HOPELESS = 5.0
"""A side is given up once the loss has risen by this factor."""

_HALVINGS, _HALVINGS_AT_A_JUMP = 12, 4
_AT_THE_EDGE = 1.02
"""A point is just beyond a flat stretch if its loss is within this factor."""

_STEPS = 10


def scan(misfit: Misfit, best: Score, j: int, rng: np.random.Generator) -> Score:
    """Return a score at least as good as `best`, after a scan along unknown j.

    Where the unknown has no effect, a descent starts from just beyond each end of the flat
    stretch. If that gains nothing, it moves to the middle of the stretch.
    """
    line = _Line(misfit, best, j)
    ends = line.ends(rng)
    found = min(line.scores.values())
    starts = [found] if found.beats(best, misfit.negligible) else []
    starts = starts or [line.at(beyond) for flat, beyond in ends if flat and beyond is not None]
    for start in starts:
        if start.failed <= best.failed:
            found = min(found, descend(misfit, start, steps=_STEPS, tolerance=misfit.negligible))
    if found.beats(best, misfit.negligible):
        return found
    middle = np.clip([flat for flat, _ in ends], *line.likely).mean()
    return line.at(middle) if line.is_flat(middle) else best


def first_to_change(misfit: Misfit, best: Score, j: int, rng: np.random.Generator) -> Floats:
    """Return each row's share of what changes first as unknown j moves, added over both sides."""
    line, shares = _Line(misfit, best, j), np.zeros(len(misfit.data))
    for score in (line.at(beyond) for _, beyond in line.ends(rng) if beyond is not None):
        lost = best.decisions.solved & ~score.decisions.solved
        change = lost + misfit.distance(score.residuals - best.residuals) / misfit.size
        shares += change / (change.sum() or 1.0)
    return shares


class _Line:
    """The scores along one unknown, with the others following only as their relations demand."""

    def __init__(self, misfit: Misfit, best: Score, j: int) -> None:
        self.misfit, self.best, self.j, self.scores = misfit, best, j, {0.0: best}
        region, sizes, at = misfit.context.region, misfit.sizes, best.theta[j]
        self.unit = max(sizes.scale[j], abs(at - sizes.centre[j]))
        box = sizes.box(region, best.theta)
        self.room = (region.lower[j] - at) / self.unit, (region.upper[j] - at) / self.unit
        self.likely = (box.lower[j] - at) / self.unit, (box.upper[j] - at) / self.unit

    def at(self, t: float) -> Score:
        if t not in self.scores:
            own, scale = np.arange(len(self.best.theta)) == self.j, self.misfit.sizes.scale
            theta = self.best.theta + own * t * self.unit
            region = self.misfit.context.region
            self.scores[t] = self.misfit(region.project(theta, scale * np.where(own, 0.01, 1.0)))
        return self.scores[t]

    def is_flat(self, t: float) -> bool:
        score, best = self.at(t), self.best
        moved = np.abs(score.residuals - best.residuals).max(axis=0)
        same = score.failed == best.failed and bool((moved**2 <= self.misfit.resolution).all())
        return same and not best.beats(score, self.misfit.negligible)

    def ends(self, rng: np.random.Generator) -> list[tuple[float, float | None]]:
        """Walk to each side."""
        # No descent can finish the search of a step function, so its steps begin finer.
        stepwise = self.misfit.context.model.traits.stepwise[self.j]
        ladder = np.union1d(_LADDER, _LADDER / 16**stepwise)
        return [self._walk(sign * ladder * 2 ** -rng.random()) for sign in (-1, 1)]

    def _walk(self, steps: Floats) -> tuple[float, float | None]:
        """Take ever longer steps. Return the last at which nothing has changed, and the next."""
        rungs = list(dict.fromkeys(np.clip(steps, *self.room).tolist()))
        # The points that change nothing form an interval, so its end can be bisected.
        first = 0
        if self.is_flat(rungs[0]):
            first = bisect.bisect(rungs, False, lo=1, key=lambda t: not self.is_flat(t))
        for t in rungs[first:]:
            score = self.at(t)
            if score.failed > self.best.failed or score.value > _HOPELESS * self.best.value:
                break
        if first == len(rungs):
            return rungs[-1], None
        return self._edge(rungs[first - 1], rungs[first]) if first else (0.0, rungs[0])

    def _edge(self, flat: float, beyond: float) -> tuple[float, float]:
        jumps = self.misfit.context.model.traits.jumps[self.j]
        for _ in range(_HALVINGS_AT_A_JUMP if jumps else _HALVINGS):
            if not jumps and self.at(beyond).value <= _AT_THE_EDGE * self.best.value:
                break
            between = (flat + beyond) / 2
            flat, beyond = (between, beyond) if self.is_flat(between) else (flat, between)
        return flat, beyond
