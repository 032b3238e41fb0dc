"""Intervals of costs that make decisions jump, as on LPs and MILPs.

The costs that keep a row's decision optimal form a polyhedron. Starting from the whole region,
LPs find each cost's extremes, and forward solves test them. Where a row then fits plainly worse,
the plane between its two decisions becomes a cut. The ranges only ever shrink, so they are safe
whenever the work stops.
"""

from __future__ import annotations

import functools
from typing import cast

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Sparse
from invopt_framework.estimation.objective import Score
from invopt_framework.inference.local_fit import GUARD, LocalFit
from invopt_framework.inference.profiles import is_a_dip
from invopt_framework.inference.verdicts import Interval
from invopt_framework.model.maps import Linear
from invopt_framework.programs.program import Program

_FAR = 1e3
_INSIDE = 1e-5
_MOST_CUTS = 40


class CriticalRegions:
    """An outer bound on the costs that fit, as steps from the best in units of their scale."""

    def __init__(self, fit: LocalFit, chosen: Indices) -> None:
        self.fit, self.chosen = fit, chosen
        self.misfit, self.theta, self.scale = fit.misfit, fit.best.theta, fit.scale
        self.model = self.misfit.context.model
        self.forward = cast(Linear, self.misfit.forward)
        self.limit = GUARD * fit.sums.threshold()[0]
        self.cuts: dict[bytes, Floats] = {}
        self._reopened = False
        if len(chosen):
            self.parts, self.losses = self._parts(fit.best), self._losses(fit.best)

    def intervals(self) -> dict[int, Interval]:
        """Return the interval of each chosen cost."""
        ends = [(int(j), sign) for j in self.chosen for sign in (-1, 1)]
        tested: set[tuple[int, int]] = set()
        self._sweep()
        while self.fit.left >= len(ends) - len(tested) > 0:
            for end in ends:
                if end not in tested and not self._cuts_off(self._extremes([end])[0]):
                    tested.add(end)
        steps = np.array(self._extremes(ends))[np.arange(len(ends)), [j for j, _ in ends]]
        free = np.array(self._extremes(ends, data=False))[
            np.arange(len(ends)), [j for j, _ in ends]
        ]
        if not self.model.observed.plain or self.misfit.missing is not None:
            self._reopen(ends, steps, free)
        closed = np.abs(steps - free) > 1e-7
        values = np.where(np.abs(steps) >= _FAR / 2, np.copysign(np.inf, steps), steps)
        closed &= np.isfinite(values)
        involved = np.abs(self._cut_matrix()[:, :-1]).max(axis=0, initial=0.0) > 0
        intervals = {}
        for place, j in enumerate(map(int, self.chosen)):
            down, up = 2 * place, 2 * place + 1
            low, high = self.theta[j] + self.scale[j] * values[[down, up]]
            loose = not tested.issuperset(ends[down : up + 1]) and bool(
                involved[j] or self.forward.may_matter(self.theta)[j]
            )
            partners = tuple(
                int(k) for k in np.flatnonzero(self.fit.null_space[j] > 1e-6) if k != j
            )
            flat = values[up] - values[down] > 1e-6
            intervals[j] = Interval(
                low, high, bool(closed[down]), bool(closed[up]), flat, loose, partners
            )
        return intervals

    def furthest(self, gradient: Floats, lower: Floats, upper: Floats) -> Floats:
        """Return the step, between two others, that raises a linear function most."""
        step = np.where(gradient > 0, upper, lower) / self.scale
        for _ in range(_MOST_CUTS):
            program = self._program(data=True, cuts=not self._reopened)
            least, most = program.lower.copy(), program.upper.copy()
            count = len(gradient)
            least[:count] = np.maximum(least[:count], (lower / self.scale).clip(max=0))
            most[:count] = np.minimum(most[:count], (upper / self.scale).clip(0))
            cost = -gradient * self.scale / np.abs(gradient * self.scale).max()
            program = attrs.evolve(program, cost=cost, lower=least, upper=most)
            if (found := self.fit.region.solver.solve(program).x) is None:
                break
            step = found
            if self._reopened or not (
                len(self.chosen) and self.fit.left > 0 and self._cuts_off(step)
            ):
                break
        return np.asarray(step * self.scale)

    def _reopen(self, ends: list[tuple[int, int]], steps: Floats, free: Floats) -> None:
        """Move out each end beyond which the fit is as good, as far as the passes allow.

        A cut takes the best fit's hidden variables for true, though others may look the same.
        """
        for place in np.flatnonzero(np.abs(steps - free) > 1e-7):
            j, outside = ends[place][0], free[place]
            inside = steps[place] + 0.002 * (outside - steps[place])
            if not self._fits_alone(j, inside):
                continue
            for _ in range(0 if self._fits_alone(j, outside * (1 - _INSIDE)) else 8):
                if self.fit.left > 0:
                    between = (inside + outside) / 2
                    fits = self._fits_alone(j, between)
                    inside, outside = (between, outside) if fits else (inside, between)
            steps[place], self._reopened = outside, True

    def _fits_alone(self, j: int, step: float) -> bool:
        theta = self.theta.copy()
        theta[j] += step * self.scale[j]
        allowed = self.fit.left > 0 and self.fit.region.contains(theta)
        return allowed and self.fit.rise(self.misfit(theta)) <= self.limit

    def _sweep(self) -> None:
        """Learn many cuts in each pass, by moving one cost in each row."""
        forward, rng = self.misfit.forward, np.random.default_rng(0)
        rows = np.arange(len(forward.data))
        moving = self.chosen[self.forward.may_matter(self.theta)[self.chosen]]
        for _ in range(min(self.fit.left, 12) if len(moving) else 0):
            j, down = rng.choice(moving, len(rows)), rng.random(len(rows)) < 0.5
            cuts = self._cut_matrix()
            region = self.fit.region
            room = np.where(down, self.theta[j] - region.lower[j], region.upper[j] - self.theta[j])
            slopes = cuts[:, j] * np.where(down, 1.0, -1.0)
            blocked = np.divide(
                cuts[:, -1:], slopes, out=np.full(slopes.shape, np.inf), where=slopes > 0
            )
            room = np.minimum(room / self.scale[j], blocked.min(axis=0, initial=4.0))
            steps = np.zeros((len(rows), len(self.theta)))
            steps[rows, j] = (
                np.where(down, -1, 1) * room * rng.uniform(0.3, 0.999, len(rows)) * self.scale[j]
            )
            with forward.metered():
                score = self.misfit.score(self.forward.solve_near(self.theta, steps))
            self._add(self._planes(score)[self._rises(score) > self.limit])

    def _cuts_off(self, step: Floats) -> bool:
        """Test a point just inside an extreme, and say whether that gave a new cut."""
        step = step * (1 - _INSIDE)
        score = self.misfit(self.fit.region.clip(self.theta + self.scale * step))
        if score.failed > self.fit.best.failed and np.abs(step).max() > 1e-3:
            # Costs with no optimum cannot have made the data, but nearer ones may show a cut.
            return self._cuts_off(step * 0.7)
        rises, planes = self._rises(score), self._planes(score)
        self.fit.rise(score)
        if rises.sum() <= self.limit:
            return False
        # Rows that each say little may say enough together: take them in the order of the way out.
        slopes = planes[:, :-1] @ step
        crossed = np.flatnonzero(slopes < 0)
        order = crossed[np.argsort(planes[crossed, -1] / -slopes[crossed])]
        enough = np.flatnonzero(np.cumsum(rises[order]) > self.limit)[:1]
        return self._add(planes[np.union1d(order[enough], crossed[rises[crossed] > self.limit])])

    def _parts(self, score: Score) -> Floats:
        return self.forward.objective_parts(score.decisions)

    def _losses(self, score: Score) -> Floats:
        losses = self.misfit.penalty(score.residuals * ~self.model.observed.is_dual)[0]
        return np.asarray(losses * self.misfit.shares * self.fit.unit)

    def _rises(self, score: Score) -> Floats:
        solved = score.decisions.solved & self.fit.best.decisions.solved
        return np.where(solved, self._losses(score) - self.losses, 0.0)

    def _planes(self, score: Score) -> Floats:
        """Return how much dearer each row's new decision is, as weights on (step, 1)."""
        parts = self._parts(score) - self.parts
        noise = 1e-10 * (np.abs(self.parts[:, :-1]) * self.scale).max(axis=1, keepdims=True)
        normals = parts[:, :-1] * self.scale
        normals[np.abs(normals) <= noise] = 0.0
        lead = (parts @ np.append(self.theta, 1.0)).clip(0)
        sizes = np.abs(normals).max(axis=1, keepdims=True)
        planes: Floats = np.column_stack((normals, lead)) / np.where(sizes > 0, sizes, np.inf)
        return planes

    def _add(self, planes: Floats) -> bool:
        known = len(self.cuts)
        self.cuts.update({plane.round(7).tobytes(): plane for plane in planes if plane[:-1].any()})
        return len(self.cuts) > known

    def _cut_matrix(self) -> Floats:
        return np.array(list(self.cuts.values())).reshape(-1, len(self.theta) + 1)

    def _program(self, data: bool, cuts: bool = True) -> Program:
        """Return the region and, with `data`, what the slopes determine and any `cuts`."""
        region, count = self.fit.region.program(), len(self.theta)
        at = region.activity(self.theta)
        units = np.concatenate((self.scale, np.ones(region.m)))
        lower, upper = (
            ((region.lower - at) / units).clip(max=0),
            ((region.upper - at) / units).clip(0),
        )
        lower[:count], upper[:count] = lower[:count].clip(-_FAR), upper[:count].clip(max=_FAR)
        program = Program(
            np.zeros(count), Sparse.of(region.matrix.dense * self.scale), lower, upper
        )
        if not data:
            return program
        slabs, half = self._slabs
        planes = self._cut_matrix()[: None if cuts else 0]
        rows = Sparse.of(np.vstack((slabs, planes[:, :-1])))
        sides = np.append(-half, -planes[:, -1]), np.append(half, np.full(len(planes), np.inf))
        return program.extended(np.zeros(0), np.zeros(0), rows, *sides)

    @functools.cached_property
    def _slabs(self) -> tuple[Floats, Floats]:
        """The directions in which predictions have a slope, and how far a step may go in each."""
        hessian = self.fit.hessian * self.scale * self.scale[:, None]
        for j in self.chosen[~self.model.traits.stepwise[self.chosen]]:
            if hessian[j, j] > 0 and is_a_dip(self.fit, j, self.scale[j]):
                hessian = hessian - np.outer(hessian[j], hessian[j]) / hessian[j, j]
                hessian[j] = hessian[:, j] = 0.0
        acting = np.flatnonzero(hessian.diagonal() > 1e-12 * hessian.max())
        units = np.sqrt(hessian.diagonal()[acting])
        curvatures, directions = np.linalg.eigh(
            hessian[np.ix_(acting, acting)] / units / units[:, None]
        )
        curved = curvatures > 1e-9
        slabs = np.zeros((int(curved.sum()), len(hessian)))
        slabs[:, acting] = directions[:, curved].T * units
        sizes = np.abs(slabs).max(axis=1, initial=0.0)
        steps = np.zeros(slabs.shape)
        steps[:, acting] = directions[:, curved].T / units
        limits = [GUARD * self.fit.sums.threshold(step * self.scale)[0] for step in steps]
        half = np.sqrt(2 * np.array(limits) / self.fit.unit / curvatures[curved])
        return slabs / sizes[:, None], half / sizes

    def _extremes(self, ends: list[tuple[int, int]], data: bool = True) -> list[Floats]:
        """Return, for each end, the step that takes its cost furthest down (-1) or up (1)."""
        program = self._program(data)
        opened, steps = self.fit.region.solver.open(program), []
        linked = np.isin(np.arange(program.n), program.matrix.columns)
        for j, sign in ends:
            alone = np.where(
                np.arange(program.n) == j, (program.upper if sign > 0 else program.lower)[j], 0.0
            )
            cost = -sign * (np.arange(program.n) == j).astype(float)
            x = opened.solve(attrs.evolve(program, cost=cost)).x if linked[j] else None
            steps.append(alone if x is None else np.where(linked, x, 0.0))
        return steps
