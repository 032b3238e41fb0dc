"""Solves the forward problem for every row of a table, again and again as the unknowns move."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Indices
from invopt_framework.problem.convexity import curvature
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations
from invopt_framework.solving import active_sets as sets
from invopt_framework.solving.batches import Batch
from invopt_framework.solving.decisions import OUTCOMES, Decisions
from invopt_framework.solving.program import Program, Solution
from invopt_framework.solving.solver import Opened, Solver

_CHUNK_CELLS = 1_000_000
_CHUNK_ROWS = 2048
_FEW_ROWS = 4
_ROUNDS = 12


class Forward:
    """The forward problems of some rows, with what the last pass learned of their solutions.

    A row first tries its last active set, and another row's: if the KKT conditions then hold,
    that is its optimum, with no call to a solver. Only where the backend is `auto` are active
    sets also improved here, since a backend that the user names must do all the solving.

    `passes` counts the passes so far. Components keep what they derive from the rows in `kept`.
    """

    def __init__(self, model: Model, data: Observations, solver: Solver) -> None:
        self.model, self.data, self.solver = model, data, solver
        self.passes = 0
        self.kept: dict[str, Any] = {}
        self._last: Decisions | None = None
        self._tilted = False
        self._opened: Opened | None = None
        self._starts: dict[int, Solution] = {}

    def chunks(self, width: int = 1) -> Iterator[slice]:
        """Divide the rows so that `width` numbers for each constraint of each fit in memory."""
        program = self.model.program
        size = program.n + program.m
        cells = size * max(width, min(size, sets.DENSE_SIZE)) + len(program.base)
        step = min(max(_CHUNK_CELLS // cells, 1), _CHUNK_ROWS)
        return (slice(top, top + step) for top in range(0, len(self.data), step))

    def batch(self, theta: Floats, rows: slice | Indices) -> Batch:
        """Return the programs of some rows."""
        program = self.model.program
        return Batch.of(program, program.numbers(self.data.features[rows], theta))

    def outputs(self, decisions: Decisions) -> Floats:
        """Return the observed columns that the decisions predict."""
        return self.model.observed.values(decisions.x, decisions.y)

    def solve(self, theta: Floats, tilt: Floats | None = None) -> Decisions:
        """Return an ordinary optimum for each row. `tilt` is added to each row's costs."""
        last, program = self._last, self.model.program
        if last is not None and tilt is None and not self._tilted and (last.theta == theta).all():
            return last
        found = Decisions.blank(theta.copy(), len(self.data), program.n, program.m)
        if len(self.data) == 1 and program.n <= sets.DENSE_SIZE:
            numbers = program.numbers(self.data.features[0], theta)
            if tilt is not None:
                numbers[: program.n] += tilt[0]
            if self._convex(numbers[None], found)[0]:
                self._ask(program.program(numbers), 0, found)
        else:
            for rows in self.chunks():
                numbers = program.numbers(self.data.features[rows], theta)
                if tilt is not None:
                    numbers[:, : program.n] += tilt[rows]
                self._solve_chunk(numbers, rows, found)
        self.passes += 1
        self._last, self._tilted = found, tilt is not None
        return found

    def _solve_chunk(self, numbers: Floats, rows: slice, everything: Decisions) -> None:
        program, found = self.model.program, everything[rows]
        pending = np.flatnonzero(self._convex(numbers, found))
        together = sets.is_vectorised(program.n, program.m, sets.is_separable(program.hessian))
        # A large LP is better left to a simplex solver that starts from its last basis.
        reuse = not len(program.integer) and (together or program.quadratic)
        batch = Batch.of(program, numbers)
        fewest = _FEW_ROWS if program.n + program.m <= 4 * sets.DENSE_SIZE else 1
        if reuse and len(pending) >= fewest:
            if self._last is not None:
                pending = self._settle(batch, pending, self._last.active[rows][pending], found)
            elif rows.start:
                pending = self._settle(batch, pending, everything.active[[rows.start - 1]], found)
        while len(pending):
            row, pending = int(pending[0]), pending[1:]
            self._ask(program.program(numbers[row]), rows.start + row, everything)
            if reuse and len(pending) >= fewest and found.outcome[row] == 0:
                before = len(pending)
                pending = self._settle(batch, pending, found.active[[row]], found)
                reuse = len(pending) < 0.85 * before

    def _settle(
        self, batch: Batch, pending: Indices, guess: sets.ActiveSets, found: Decisions
    ) -> Indices:
        """Record the rows that guessed active sets solve, and return the others."""
        program = self.model.program
        guess = np.broadcast_to(guess, (len(pending), program.n + program.m))
        for attempt in range(_ROUNDS if self.solver.automatic and program.quadratic else 1):
            part = batch if len(pending) == len(batch) else batch[pending]
            with np.errstate(all="ignore"):
                x, duals, proven, better = sets.try_active_sets(part, guess)
            done = pending[proven]
            found.x[done], found.duals[done] = x[proven], duals[proven]
            found.active[done] = guess[proven]
            pending, guess = pending[~proven], better[~proven]
            few = len(pending) < _FEW_ROWS and program.n <= sets.DENSE_SIZE
            stuck = attempt >= 2 and not len(done) and not program.definite
            if not len(pending) or few or stuck:
                break
        return pending

    def _convex(self, numbers: Floats, found: Decisions) -> np.ndarray:
        """Mark the rows whose Hessian is convex, and record the others as such."""
        program = self.model.program
        convex = np.ones(len(numbers), bool)
        if program.varies("hessian") and len(program.unknown_terms("hessian")):
            values = numbers[:, program.sections.hessian]
            if (program.hessian.rows == program.hessian.columns).all():
                convex = values.min(axis=1) >= -1e-14 * np.abs(values).max(axis=1)
            else:
                alike = bool((values == values[0]).all())
                hessians = (
                    attrs.evolve(program.hessian, values=v) for v in values[: 1 if alike else None]
                )
                convex &= np.array([curvature(hessian) >= 0 for hessian in hessians])
            found.outcome[~convex] = OUTCOMES.index("not convex")
        return convex

    def _ask(self, program: Program, row: int, found: Decisions) -> None:
        """Have a backend solve one row."""
        if self._opened is None or not self._opened.fits(program):
            self._opened = self.solver.open(program)
        solution = self._opened.solve(program, self._starts.get(row))
        found.outcome[row] = OUTCOMES.index(solution.status)
        if solution.status != "optimal":
            return
        found.x[row] = solution.x
        if solution.basis is not None:
            self._starts[row] = Solution("optimal", basis=solution.basis)
        if solution.duals is not None and not len(program.integer):
            sizes = np.concatenate((np.ones(program.n), program.matrix.row_sizes()))
            active = sets.active_sets(solution.duals, sizes, program.lower == program.upper)
            active[np.isinf(np.where(active > 0, program.lower, program.upper))] = 0
            found.duals[row], found.active[row] = solution.duals, active
