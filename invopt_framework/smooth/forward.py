"""Solves a smooth problem for every row of a table, starting from what the last pass found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.programs.solver import Solver
from invopt_framework.smooth import failures, sensitivity, starts
from invopt_framework.smooth.convexity import faults
from invopt_framework.smooth.interior import COLD_STEPS, WARM_STEPS, Smoothing, interior_point
from invopt_framework.smooth.points import Point, Units, on_bounds
from invopt_framework.smooth.problems import Problems
from invopt_framework.smooth.sequential import sequential_qp, single_step
from invopt_framework.smooth.systems import Systems

if TYPE_CHECKING:
    from invopt_framework.smooth.program import SmoothProgram

_CHUNK_CELLS = 250_000
"""The numbers in the derivatives of the rows that are solved together."""

_SAMPLED_ROWS = 64
_SOFTNESS = 0.01
"""δ over μ, as on the central path of a QP."""

_APPROACH = 1e-3
"""The error down to which the interior-point method leads a row, before a named backend takes over."""


@attrs.frozen(eq=False)
class _Pass:
    """What became of one chunk of rows: their problems, their last points, and which are solved."""

    problems: Problems
    point: Point
    solved: Mask
    smoothing: Smoothing | None = None


class _Rows(Forward):
    """What the true problems and their central path share: chunks, warm starts and Jacobians."""

    def __init__(
        self, program: SmoothProgram, model: Model, data: Observations, solver: Solver
    ) -> None:
        super().__init__(model, data, solver)
        self.program, self.systems = program, Systems()
        cells = program.local.width + (program.n + program.m) * len(model.unknowns) // 16
        step = max(_CHUNK_CELLS // cells, 1)
        self.chunks = [slice(top, top + step) for top in range(0, len(data), step)]
        self._starts: dict[int, _Pass] = {}
        self._last: tuple[Decisions, list[_Pass]] | None = None

    @property
    def cost(self) -> float:
        program = self.program
        each = 0.5 * program.local.width + 0.02 * program.local.operations
        return 3000.0 + len(self.data) * (each + 0.6 * (program.n + program.m))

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
        return found

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> _Pass:
        raise NotImplementedError

    def passes(self, decisions: Decisions) -> Iterator[tuple[slice, _Pass]]:
        """Yield each chunk with its pass at some decisions, solving again if they are not the last."""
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

    def _descended(self, problems: Problems, rows: slice, smoothing: Smoothing | None) -> _Pass:
        """Solve each row from its last solution, and from a cold start if that fails."""
        count, program, last = len(problems), self.program, self._starts.get(rows.start)
        solved = np.zeros(count, bool)
        if last is None:
            sizes = program.n, program.n, program.m, problems.paired.shape[1]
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
            start = starts.widened(problems[cold], point[cold], self.systems)
            start = self._led(problems[cold], start, rows.start + cold, cold=True)
            point[cold], solved[cold] = interior_point(
                problems[cold], start, self.systems, COLD_STEPS, part
            )
        return _Pass(problems, point, solved, smoothing)

    def _led(self, problems: Problems, point: Point, rows: Indices, cold: bool) -> Point:
        """Return the points from which the interior-point method is to finish."""
        return point

    def _record(self, done: _Pass, x: Floats, found: Decisions) -> tuple[Floats, Floats]:
        """Fill in the decisions and the user's duals. Return the transform's two numbers."""
        program = self.program
        factor, positive = done.problems.evaluate(program.factor, done.point.x)[:2]
        found.x[:] = x[:, : program.stated]
        duals = (program.duals @ done.point.y.T).T * factor
        found.y[:] = np.nan_to_num(duals, posinf=0.0, neginf=0.0)
        return factor[:, 0], positive[:, 0]


class SmoothForward(_Rows):
    """The problems of some rows. With `quadratic`, each is an LP, a QP or a MILP."""

    def __init__(
        self,
        program: SmoothProgram,
        model: Model,
        data: Observations,
        solver: Solver,
        quadratic: bool,
    ) -> None:
        super().__init__(program, model, data, solver)
        self.quadratic = quadratic
        self._active = np.zeros((len(data), program.n + program.m), np.int8)

    @property
    def cost(self) -> float:
        searches = len(self.data) * 1500.0 * bool(len(self.program.quadratic.integer))
        return super().cost + searches

    def solve(self, theta: Floats) -> Decisions:
        if self._last is not None and self._last[0].theta.tobytes() == theta.tobytes():
            return self._last[0]
        return super().solve(theta)

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> _Pass:
        if self.quadratic:
            done, x = self._in_one_step(problems, rows, found)
        else:
            done = self._descended(problems, rows, None)
        point, solved = done.point, done.solved
        local = problems.local(point.x, point.y)
        units = Units.at(problems, point, local)
        if not self.quadratic:
            x = on_bounds(problems, point, local, units)
        factor, positive = self._record(done, x, found)
        bent = (faults(problems, point.x, units.sizes).formula >= 0) & problems.possible
        found.outcome[bent] = OUTCOMES.index("not convex")
        for row in np.flatnonzero(~solved & found.solved).tolist():
            outcome = failures.diagnosed(problems[[row]], point[[row]], self.solver, False)[0]
            found.outcome[row] = OUTCOMES.index(outcome)
        lost = (positive < 0) | (~np.isfinite(factor) & self.model.observed.has_duals)
        found.outcome[lost & found.solved] = OUTCOMES.index("undefined")
        solved &= found.solved
        found.duals[:, : self.program.stated] = np.nan_to_num(
            units.reduced * (x != point.x) * factor[:, None], posinf=0.0, neginf=0.0
        )[:, : self.program.stated]
        self._starts[rows.start] = done
        return done

    def _in_one_step(
        self, problems: Problems, rows: slice, found: Decisions
    ) -> tuple[_Pass, Floats]:
        """Hand the rows that are convex to the backend. Also return their exact decisions."""
        point, integer = starts.cold(problems), self.program.quadratic.integer
        x, solved = point.x.copy(), np.zeros(len(problems), bool)
        usable = problems.possible & problems.local(point.x, point.y).finite
        usable &= faults(problems, point.x, point.guess).formula < 0
        if usable.any():
            active = self._active[rows]
            last = active[usable] if rows.start in self._starts else None
            ends, step = single_step(problems[usable], point[usable], self.solver, last)
            solved[usable], found.outcome[usable] = step.solved, step.outcome
            active[usable], x[usable], point[solved] = step.active, step.x, ends[step.solved]
        if len(integer) and len(integer) < self.program.n and solved.any():
            # A search gives no duals, so the slopes come from the rest with the integers held.
            lower, upper = problems.lower.copy(), problems.upper.copy()
            lower[:, integer] = upper[:, integer] = x[:, integer]
            held = attrs.evolve(problems, lower=lower, upper=upper)
            return _Pass(held, self._relaxed(held, point, solved), solved), x
        return _Pass(problems, point, solved), x

    def _relaxed(self, problems: Problems, point: Point, rows: Mask) -> Point:
        part = problems[rows]
        point[rows] = interior_point(part, starts.cold(part), self.systems, COLD_STEPS)[0]
        return point

    def _led(self, problems: Problems, point: Point, rows: Indices, cold: bool) -> Point:
        """A backend that the user names takes the last steps, as QPs."""
        if self.solver.automatic:
            return point
        if cold:
            point = interior_point(problems, point, self.systems, COLD_STEPS, None, _APPROACH)[0]
        point, self._active[rows] = sequential_qp(problems, point, self.solver, self._active[rows])
        return point

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        if len(self.program.quadratic.integer) < self.program.n:
            return super().jacobians(decisions)
        shape = (*self.data.values.shape, len(decisions.theta))
        return iter([(slice(0, shape[0]), np.broadcast_to(0.0, shape))])

    def central_path(self, theta: Floats, sizes: Floats) -> SmoothPath:
        return SmoothPath(self)

    def natural_sizes(self, theta: Floats) -> Floats:
        features = self.data.sample(_SAMPLED_ROWS).features
        with np.errstate(all="ignore"):
            problems = Problems.of(self.program, features, np.zeros(len(theta)))
            effects = sensitivity.effects(problems, starts.cold(problems))
        return 1 / np.where(effects > 0, effects, np.nan)

    def cause(self, decisions: Decisions, row: int) -> str:
        rows, done = next(pair for pair in self.passes(decisions) if row < pair[0].stop)
        one = np.array([row - rows.start])
        problems, point = done.problems[one], done.point[one]
        with np.errstate(all="ignore"):
            return failures.cause(problems, point, decisions.why(row), self.solver)


class SmoothPath(_Rows):
    """The points at `mu` on the rows' central paths, which `lean` draws towards the records.

    As for a QP, inequalities are a little soft, so that an infeasible row has a point too. An
    exponent changes the objective's size by orders, so the units are measured anew at each μ.
    """

    def __init__(self, true: SmoothForward) -> None:
        super().__init__(true.program, true.model, true.data, true.solver)
        self.mu, self.lean, self.true = 0.1, 0.0, true
        records = np.full((len(self.data), self.program.n), np.nan)
        records[:, : self.program.stated] = self.model.observed.variables(self.data.values)
        self.recorded, self.records = ~np.isnan(records), np.nan_to_num(records)
        self._measured_at, self._units = np.nan, dict[int, tuple[Floats, Floats, Floats]]()

    def solve(self, theta: Floats) -> Decisions:
        if self._measured_at != self.mu:
            self._measured_at = self.mu
            with np.errstate(all="ignore"):
                passes = self.true.passes(self.true.solve(theta))
                self._units = {rows.start: self._measure(done, rows) for rows, done in passes}
        return super().solve(theta)

    def _measure(self, done: _Pass, rows: slice) -> tuple[Floats, Floats, Floats]:
        """Return the sizes of the variables, of the rows of g, and of a term of the objective."""
        problems, point = done.problems, done.point.copy()
        if not done.solved.all():
            point[~done.solved] = starts.cold(problems[~done.solved])
        local = problems.local(point.x, point.y)
        units = Units.at(problems, point, local)
        sizes = np.maximum(units.sizes, np.abs(self.records[rows]))
        spans = local.magnitudes.times(sizes) + np.abs(local.values)
        stakes = np.abs(local.gradient) + local.magnitudes.T.times(np.abs(point.y))
        stakes = (stakes + local.curvatures * units.reach) * sizes
        term = np.maximum(units.objective, np.median(stakes, axis=1, keepdims=True))
        parts = sizes, spans, term / self.program.n
        one, two, three = (np.where(np.isfinite(part) & (part > 0), part, 1.0) for part in parts)
        return one, two, three

    def _pass(self, problems: Problems, rows: slice, found: Decisions) -> _Pass:
        program, (sizes, spans, term) = self.program, self._units[rows.start]
        own = np.array([side.owner >= 0 for side in program.sides], bool) & (program.defined < 0)
        delta, stated = _SOFTNESS * self.mu, np.arange(program.n) < program.stated
        lean = self.lean * self.recorded[rows]
        smoothing = Smoothing(
            self.mu * term,
            delta * (own & ~program.equal) * spans**2 / term,
            (delta * stated + lean) * term / sizes**2,
            self.records[rows] * lean / (delta + lean),
        )
        done = self._descended(problems, rows, smoothing)
        self._record(done, done.point.x, found)
        found.outcome[~done.solved] = OUTCOMES.index("failed")
        units = Units.at(problems, done.point, problems.local(done.point.x, done.point.y))
        bent = faults(problems, done.point.x, units.sizes).formula >= 0
        found.outcome[bent] = OUTCOMES.index("not convex")
        done.solved[bent] = False
        self._starts[rows.start] = done
        return done
