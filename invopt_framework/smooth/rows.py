"""What the true problems and their central path share: chunks, warm starts and Jacobians."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.solvable import Cut, projection_cut, with_cuts
from invopt_framework.smooth import sensitivity, starts
from invopt_framework.smooth.interior import COLD_STEPS, WARM_STEPS, Smoothing, interior_point
from invopt_framework.smooth.points import Point
from invopt_framework.smooth.problems import Problems
from invopt_framework.smooth.systems import Systems, step_work

if TYPE_CHECKING:
    from invopt_framework.smooth.program import SmoothProgram

_CHUNK_CELLS = 250_000
"""The numbers in the derivatives of the rows that are solved together."""

_CLEARANCE, _NO_MOVE = 1e-4, 1e-7
"""Of the unknowns' sizes: the room that a cut leaves inside a domain, and a solver's rounding."""


@attrs.frozen(eq=False)
class Pass:
    """What became of one chunk of rows: their problems, their last points, and which are solved."""

    problems: Problems
    point: Point
    solved: Mask
    smoothing: Smoothing | None = None


class Rows(Forward):
    """The rows of a table, solved chunk by chunk from what the last pass found."""

    def __init__(
        self, program: SmoothProgram, model: Model, data: Observations, solver: Solver
    ) -> None:
        super().__init__(model, data, solver)
        self.program, self.systems = program, Systems(solver.budget)
        cells = program.local.width + (program.n + program.m) * len(model.unknowns) // 16
        step = max(_CHUNK_CELLS // cells, 1)
        self.chunks = [slice(top, top + step) for top in range(0, len(data), step)]
        self._starts: dict[int, Pass] = {}
        self._last: tuple[Decisions, list[Pass]] | None = None

    @property
    def overhead(self) -> float:
        """That of the checks and the Jacobians, since each Newton step is charged by itself."""
        return 2 * step_work(self.program, len(self.data))

    def solve(self, theta: Floats) -> Decisions:
        program = self.program
        found = Decisions.blank(
            theta.copy(), len(self.data), program.stated, program.duals.shape[0]
        )
        with np.errstate(all="ignore"):
            passes = [
                self._pass(Problems.of(program, self.data.features[rows], theta), rows, found[rows])
                for rows in self.chunks
            ]
        found.x[~found.solved] = found.duals[~found.solved] = 0.0
        self._last = found, passes
        self._starts = {rows.start: done for rows, done in zip(self.chunks, passes, strict=True)}
        return found

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> Pass:
        raise NotImplementedError

    def passes(self, decisions: Decisions) -> Iterator[tuple[slice, Pass]]:
        """Yield each chunk with its pass at some decisions, solved again unless the last."""
        if self._last is None or self._last[0] is not decisions:
            self.solve(decisions.theta)
        assert self._last is not None
        return zip(self.chunks, self._last[1], strict=True)

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        observed = self.model.observed
        for rows, done in self.passes(decisions):
            slopes = np.zeros((len(done.solved), len(observed.columns), len(decisions.theta)))
            if (kept := done.solved).any():
                with np.errstate(all="ignore"):
                    slopes[kept] = sensitivity.jacobian(
                        *(done.problems[kept], done.point[kept], observed, self.systems),
                        done.smoothing and done.smoothing[kept],
                    )
            yield rows, slopes

    def cut_off(self, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
        """Cut off a θ that leaves no point within the bounds, the domains and the linear rows."""
        theta = decisions.theta

        def cut_of(row: int) -> Cut | None:
            problems = Problems.of(self.program, self.data.features[[row]], theta)
            x = np.nan_to_num(problems.inside(starts.guessed_sizes(problems)))
            allowed = region.confine(sensitivity.feasible_set(problems, x, theta))
            cut = projection_cut(self, allowed, theta, sizes)
            return cut if cut and np.abs(cut[0] * sizes).max() > _NO_MOVE else None

        with np.errstate(all="ignore"):
            return with_cuts(self, decisions, region, sizes, cut_of, _CLEARANCE)

    def _descended(self, problems: Problems, rows: slice, smoothing: Smoothing | None) -> Pass:
        """Solve each row from its last solution, and from a cold start if that fails."""
        count, program, last = len(problems), self.program, self._starts.get(rows.start)
        solved = np.zeros(count, bool)
        if last is None:
            sizes = program.n, program.n, 1, program.m, problems.paired.shape[1]
            point = Point(*(np.ones((count, size)) for size in sizes))
        else:
            point = starts.warm(problems, last.point, last.problems)
            usable = (
                last.solved & problems.possible & (problems.paired == last.problems.paired).all(1)
            )
            if smoothing is None:
                point = starts.recentred(problems, point)
            if program.loose_domains:
                usable &= problems.in_domain(point.x)
            if len(warm := np.flatnonzero(usable)):
                part = smoothing and smoothing[warm]
                start = self._led(problems[warm], point[warm], rows.start + warm, cold=False)
                point[warm], solved[warm] = interior_point(
                    problems[warm], start, self.systems, WARM_STEPS, part
                )
        if len(cold := np.flatnonzero(~solved)):
            point[cold] = starts.cold(problems[cold])
        if len(cold := cold[problems.possible[cold]]):
            part = smoothing and smoothing[cold]
            start = point[cold]
            if program.loose_domains:
                start = starts.into_domains(problems[cold], start, self.systems)
            start = starts.widened(problems[cold], start, self.systems)
            start = self._led(problems[cold], start, rows.start + cold, cold=True)
            point[cold], solved[cold] = interior_point(
                problems[cold], start, self.systems, COLD_STEPS, part
            )
        return Pass(problems, point, solved, smoothing)

    def _led(self, problems: Problems, point: Point, rows: Indices, cold: bool) -> Point:
        """Return the points from which the interior-point method is to finish."""
        return point

    def _record(self, done: Pass, x: Floats, y: Floats, found: Decisions) -> tuple[Floats, Floats]:
        """Fill in the decisions and the user's duals. Return the transform's two numbers."""
        program = self.program
        factor, positive = done.problems.evaluate(program.factor, done.point.x)[:2]
        found.x[:] = x[:, : program.stated]
        duals = (program.duals @ y.T).T * factor
        found.y[:] = np.nan_to_num(duals, posinf=0.0, neginf=0.0)
        return factor[:, 0], positive[:, 0]
