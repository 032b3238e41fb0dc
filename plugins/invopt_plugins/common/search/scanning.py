"""A way out of flat regions and poor local minima: scans along one unknown at a time."""

from __future__ import annotations

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Score

_CLEARANCE = 0.25


def scan(misfit: invopt.Misfit, best: Score, j: int, scale: Floats, thorough: bool) -> Score:
    """Return a score at least as good as `best`, after a scan along unknown j.

    If the unknown sits in a flat stretch, descent restarts from just beyond its ends, where the
    unknown acts. If that gains nothing, the unknown moves to the middle of the stretch.
    """
    line = _Line(misfit, best, j, scale)
    rivals: list[Score] = []
    ends = []
    for end in line.ends:
        flat, beyond = line.edge(end, 7 if thorough else 5)
        ends.append(flat)
        rivals += [] if beyond is None else [line.at(beyond)]
    if thorough:
        ladder = np.outer(line.ends, [1.0, 0.75, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003]).ravel()
        for t in np.sort(ladder[(ladder < ends[0]) | (ladder > ends[1])]):
            line.at(t)
    found = min(line.scores.values())
    is_flat = ends[0] < ends[1]
    starts = [found] if found.beats(best, misfit.negligible) else rivals if is_flat else []
    for start in starts:
        if start.failed <= best.failed:
            found = min(found, invopt.descend(misfit, start, tolerance=1e-6))
    if found.beats(best, 1e-9):
        return found
    centre = sum(ends) / 2
    if not line.bounded:
        # An open stretch has no middle. Only keep clear of a wall that new rows might run into.
        room = _CLEARANCE * scale[j]
        walled = any(rival.failed > best.failed for rival in rivals)
        is_flat &= walled and ends[1] - ends[0] > 2 * room
        centre = float(np.clip(0.0, ends[0] + room, ends[1] - room))
    if is_flat and line.is_flat(centre):
        # At the stretch's end, rows that would have no optimum may have held the others back.
        return invopt.descend(misfit, line.at(centre), tolerance=1e-3)
    return best


class _Line:
    """The scores along one unknown, with the others following only as their relations demand."""

    def __init__(self, misfit: invopt.Misfit, best: Score, j: int, scale: Floats) -> None:
        self.misfit, self.best, self.j, self.scale = misfit, best, j, scale
        region, at = misfit.context.region, best.theta[j]
        reach = 4 * max(scale[j], abs(at))
        self.bounded = bool(np.isfinite(region.upper[j] - region.lower[j]))
        self.ends = (max(region.lower[j] - at, -reach), min(region.upper[j] - at, reach))
        self.scores = {0.0: best}

    def at(self, t: float) -> Score:
        if t not in self.scores:
            theta = self.best.theta.copy()
            theta[self.j] += t
            stiff = np.where(np.arange(len(theta)) == self.j, 0.01, 1.0)
            self.scores[t] = self.misfit(
                self.misfit.context.region.project(theta, self.scale * stiff)
            )
        return self.scores[t]

    def is_flat(self, t: float) -> bool:
        score = self.at(t)
        moved = np.abs(score.residuals - self.best.residuals).max()
        return score.failed == self.best.failed and moved <= 1e-9 * self.misfit.size**0.5

    def edge(self, end: float, halvings: int) -> tuple[float, float | None]:
        """Return the furthest flat point found towards an end, and the nearest one beyond it."""
        if not self.is_flat(end * 1e-4):
            return 0.0, end * 1e-4
        if self.is_flat(end):
            return end, None
        flat, beyond = end * 1e-4, end
        for _ in range(halvings):
            between = (
                (flat + beyond) / 2 if beyond / flat < 8 else (flat * beyond) ** 0.5 * np.sign(end)
            )
            flat, beyond = (between, beyond) if self.is_flat(between) else (flat, between)
        return flat, beyond
