"""Solves the forward problems of a run of rows, sharing work between those that are alike.

A row first tries its last active set, and another row's: if the KKT conditions then hold, that
is its optimum, with no call to a solver. Only where the backend is `auto` are active sets also
improved here, and small integer programs enumerated: a backend that the user names gets the rest.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.programs.convexity import curvature
from invopt_framework.programs.program import ActiveSets, Program, Solution
from invopt_framework.programs.solver import Opened, Solver
from invopt_framework.qp import active_sets as sets
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.enumeration import enumerated
from invopt_framework.qp.parametric import ParametricProgram

_CHUNK_CELLS = 1_000_000
_CHUNK_ROWS = 2048
_FEW_ROWS = 4
_ROUNDS = 12
_LARGE = 2000


def chunks(program: ParametricProgram, count: int, width: int = 1) -> Iterator[slice]:
    """Divide rows so that `width` numbers for each constraint of each fit in memory."""
    size = program.n + program.m
    cells = size * max(width, size if size <= sets.DENSE_SIZE else 8) + len(program.base)
    step = min(max(_CHUNK_CELLS // cells, 1), _CHUNK_ROWS)
    return (slice(top, top + step) for top in range(0, count, step))


def is_convex(program: ParametricProgram, numbers: Floats) -> Mask:
    """Mark the rows of numbers whose Hessian is convex. Only unknowns in Q can make one not so."""
    convex = np.ones(len(numbers), bool)
    if len(program.unknown_terms("hessian")):
        values = numbers[:, program.sections.hessian]
        if (program.hessian.rows == program.hessian.columns).all():
            convex &= values.min(axis=1) >= -1e-14 * np.abs(values).max(axis=1)
        else:
            distinct = values[:1] if (values == values[0]).all() else values
            hessians = (attrs.evolve(program.hessian, values=row) for row in distinct)
            convex &= np.array([curvature(hessian) >= 0 for hessian in hessians])
    return convex


@attrs.define(eq=False)
class Chunk:
    """Rows of features at one θ, each with a `perturbation` of its costs and `last` active set.

    `starts` holds, by row, what a backend needs to start warm; None keeps none.
    """

    program: ParametricProgram
    solver: Solver
    theta: Floats
    features: Floats
    perturbation: Floats | None
    last: ActiveSets | None
    starts: dict[int, Solution] | None = None
    opened: Opened | None = None
    successes: int = attrs.field(default=0, init=False)

    def solve(self, found: Decisions) -> None:
        """Fill in the decisions of all the rows."""
        program = self.program
        few_points = len(program.integer) and self.solver.automatic and program.point_count
        if len(self.features) == 1 and program.n <= sets.DENSE_SIZE and not few_points:
            numbers = program.numbers(self.features[0], self.theta)
            if self.perturbation is not None:
                numbers[: program.n] += self.perturbation[0]
            if not len(program.unknown_terms("hessian")) or self._convex(numbers[None], found)[0]:
                self._ask(program.program(numbers), 0, found)
            return
        for rows in chunks(program, len(self.features)):
            numbers = program.numbers(self.features[rows], self.theta)
            if self.perturbation is not None:
                numbers[:, : program.n] += self.perturbation[rows]
            if few_points:
                found.x[rows], feasible = enumerated(program, Batch.of(program, numbers))
                found.outcome[rows] = ~feasible * OUTCOMES.index("infeasible")
            else:
                self._solve_rows(numbers, rows, found)

    def _solve_rows(self, numbers: Floats, rows: slice, everything: Decisions) -> None:
        program, found = self.program, everything[rows]
        size, batch = program.n + program.m, Batch.of(program, numbers)
        pending = np.flatnonzero(self._convex(numbers, found))
        last = None if self.last is None else self.last[rows]
        together = sets.is_vectorised(program.n, program.m, sets.is_separable(program.hessian))
        alike = not (program.varies("hessian") or program.varies("matrix"))
        # A simplex solver that starts from its last basis is faster than a new factorisation,
        # so an LP's active set is worth trying only where several rows share it.
        cheap = together or program.quadratic
        reuse = not len(program.integer) and (cheap or (alike and size <= _LARGE))
        fewest = 1 if program.quadratic and size > 4 * sets.DENSE_SIZE else _FEW_ROWS
        if reuse and len(pending) >= fewest:
            if last is not None:
                tried = pending if cheap else pending[_shared(last[pending])]
                left = self._settle(batch, tried, last[tried], found)
                pending = left if cheap else np.union1d(left, np.setdiff1d(pending, tried))
            elif rows.start:
                pending = self._settle(batch, pending, everything.active[[rows.start - 1]], found)
        misses = 0
        while len(pending):
            row, pending = int(pending[0]), pending[1:]
            self._ask(program.program(numbers[row]), rows.start + row, everything)
            if reuse and misses < 2 and len(pending) >= fewest and found.outcome[row] == 0:
                before = len(pending)
                pending = self._settle(batch, pending, found.active[[row]], found)
                misses = misses + 1 if before - len(pending) < 2 + 0.04 * before else 0

    def _settle(
        self, batch: Batch, pending: Indices, guess: ActiveSets, found: Decisions
    ) -> Indices:
        """Record the rows that guessed active sets solve, and return the others."""
        size = self.program.n + self.program.m
        guess = np.broadcast_to(guess, (len(pending), size))
        if size <= _LARGE:
            return self._improve(batch, pending, guess, found)
        # Each try at a large program is dear, so trying stops once most tries have failed.
        left = []
        for place, row in enumerate(pending):
            hopeful = self.successes > -2
            if not hopeful or len(self._improve(batch, row[None], guess[[place]], found)):
                left.append(row)
                self.successes -= hopeful
            else:
                self.successes += 1
        return np.array(left, np.intp)

    def _improve(
        self, batch: Batch, pending: Indices, guess: ActiveSets, found: Decisions
    ) -> Indices:
        program, size = self.program, guess.shape[1]
        curved = program.definite or (program.quadratic and size <= sets.DENSE_SIZE)
        rounds = _ROUNDS if self.solver.automatic and curved else 1
        for attempt in range(rounds if len(pending) else 0):
            part = batch if len(pending) == len(batch) else batch[pending]
            with np.errstate(all="ignore"):
                x, duals, proven, better = sets.try_active_sets(part, guess)
            self.solver.budget.charge(sets.system_work(program, guess))
            done = pending[proven]
            if len(pending) == len(batch):
                # A plain copy is faster, and the rows that are not proven will be overwritten.
                found.x[:], found.duals[:], found.active[:] = x, duals, guess
            else:
                found.x[done], found.duals[done] = x[proven], duals[proven]
                found.active[done] = guess[proven]
            pending, guess = pending[~proven], better[~proven]
            few = len(pending) < 2 and program.n <= sets.DENSE_SIZE
            stuck = attempt >= 2 and not len(done) and not program.definite
            if not len(pending) or few or stuck:
                break
        return pending

    def _convex(self, numbers: Floats, found: Decisions) -> Mask:
        """Mark the rows whose Hessian is convex, and record the others as such."""
        convex = is_convex(self.program, numbers)
        found.outcome[~convex] = OUTCOMES.index("not convex")
        return convex

    def _ask(self, program: Program, row: int, found: Decisions) -> None:
        """Have a backend solve one row."""
        if len(program.integer):
            # A search's gap is relative to the objective, so a constant would widen it.
            program = attrs.evolve(program, constant=0.0)
        if self.opened is None or not self.opened.fits(program):
            self.opened = self.solver.open(program)
        solution = self.opened.solve(program, self.starts.get(row) if self.starts else None)
        if solution.status != "optimal":
            found.outcome[row] = OUTCOMES.index(solution.status)
            found.x[row] = found.duals[row] = found.active[row] = 0
            return
        found.x[row] = solution.x
        if solution.basis is not None and self.starts is not None:
            self.starts[row] = Solution("optimal", basis=solution.basis)
        if solution.duals is not None and not len(program.integer):
            found.duals[row] = duals = solution.duals
            if (scaling := self.opened.scaling) is not None:
                program, duals = scaling.apply(program), duals * scaling.units / scaling.objective
            found.active[row] = sets.active_set(program, duals)


def _shared(active: ActiveSets) -> Mask:
    """Mark the rows whose linear system is also that of several others."""
    keys = np.packbits(active != 0, axis=1)
    _, group, counts = np.unique(
        keys.view(f"V{keys.shape[1]}"), return_inverse=True, return_counts=True
    )
    shared: Mask = counts[group.ravel()] >= 3
    return shared
