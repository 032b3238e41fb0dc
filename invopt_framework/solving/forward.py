"""Solves the forward problem for every row of a table, again and again as the unknowns move."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Indices, Scatter
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations
from invopt_framework.solving.active_sets import DENSE_SIZE
from invopt_framework.solving.batches import Batch
from invopt_framework.solving.decisions import Decisions
from invopt_framework.solving.piece import Piece, chunks
from invopt_framework.solving.program import Solution
from invopt_framework.solving.solver import Opened, Solver

LARGE_TABLE = 4096
"""Above this many rows, a pass is cut into pieces that workers may solve."""


class Forward:
    """The forward problems of some rows, with what the last pass learned of their solutions.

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

    @property
    def cost(self) -> float:
        """A rough count of the microseconds in a warm pass, by which searches size their effort."""
        program, rows = self.model.program, len(self.data)
        size = program.n + program.m
        if len(program.integer):
            return rows * (1500.0 + 20 * size)
        if size <= DENSE_SIZE:
            return 1000 + rows * size * (0.3 if program.definite else 2.0)
        return rows * (200 + 0.3 * len(program.base))

    def tilt(self, steps: Floats) -> Floats:
        """Return the change in each row's costs when its unknowns move by its own row of steps."""
        program = self.model.program
        terms, tilt = program.unknown_terms("cost"), np.zeros((len(steps), program.n))
        moves = self.data.features[:, terms.feature] * terms.weight * steps[:, terms.unknown]
        return Scatter(terms.slot).add(moves, tilt)

    def chunks(self, width: int = 1) -> Iterator[slice]:
        """Divide the rows so that `width` numbers for each constraint of each fit in memory."""
        return chunks(self.model.program, len(self.data), width)

    def batch(self, theta: Floats, rows: slice | Indices) -> Batch:
        """Return the programs of some rows."""
        program = self.model.program
        return Batch.of(program, program.numbers(self.data.features[rows], theta))

    def outputs(self, decisions: Decisions) -> Floats:
        """Return the observed columns that the decisions predict."""
        return self.model.observed.values(decisions.x, decisions.y)

    def solve(self, theta: Floats, tilt: Floats | None = None) -> Decisions:
        """Return an ordinary optimum for each row. `tilt` is added to each row's costs."""
        last, program, features = self._last, self.model.program, self.data.features
        if (
            last is not None
            and tilt is None
            and not self._tilted
            and last.theta.tobytes() == theta.tobytes()
        ):
            return last
        found = Decisions.blank(theta.copy(), len(features), program.n, program.m)
        active = None if last is None else last.active
        whole = Piece(
            program, self.solver, theta, features, tilt, active, self._starts, self._opened
        )
        if len(features) <= LARGE_TABLE:
            whole.solve(found)
            self._opened = whole.opened
        else:
            self._solve_in_pieces(whole, found)
        self.passes += 1
        self._last, self._tilted = found, tilt is not None
        return found

    def _solve_in_pieces(self, whole: Piece, found: Decisions) -> None:
        """Solve pieces that share nothing, so that the number of workers changes no result."""
        program = whole.program
        quick = program.definite and program.n + program.m <= DENSE_SIZE
        step = LARGE_TABLE * 16 if quick and not len(program.integer) else LARGE_TABLE // 4
        cuts = [slice(top, top + step) for top in range(0, len(self.data), step)]
        pieces = [
            attrs.evolve(
                whole,
                features=whole.features[rows],
                tilt=None if whole.tilt is None else whole.tilt[rows],
                last=None if whole.last is None else whole.last[rows],
                starts=None,
            )
            for rows in cuts
        ]
        spread = self.solver.spread if len(pieces) > 1 else None
        solved = map(_solved, pieces) if spread is None else spread(_solved, pieces)
        for rows, (part, used) in zip(cuts, solved, strict=True):
            for name in ("x", "duals", "active", "outcome"):
                getattr(found, name)[rows] = getattr(part, name)
            self.solver.used |= used


def _solved(piece: Piece) -> tuple[Decisions, set[str]]:
    found = Decisions.blank(piece.theta, len(piece.features), piece.program.n, piece.program.m)
    piece.solve(found)
    piece.opened = None
    return found, piece.solver.used
