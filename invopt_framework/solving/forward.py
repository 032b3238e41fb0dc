"""Solves the forward problem for every row of a table, again and again as the unknowns move."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Indices, Scatter
from invopt_framework.errors import listed
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations
from invopt_framework.solving.active_sets import DENSE_SIZE
from invopt_framework.solving.batches import Batch
from invopt_framework.solving.conflicts import conflict, ray
from invopt_framework.solving.decisions import Decisions
from invopt_framework.solving.piece import Piece, chunks
from invopt_framework.solving.program import Solution
from invopt_framework.solving.scaling import Scaling
from invopt_framework.solving.solver import Opened, Solver

LARGE_TABLE = 4096
"""Above this many rows, a pass is cut into pieces that workers may solve."""

_COMPARABLE = 2.0**6
"""Active sets are judged against a row's largest value, so the others must be this near to it."""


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
        self._scaling: Scaling | None = None
        self._twin: Forward | None = None
        self._measured = False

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

    def explain(self, decisions: Decisions) -> str:
        """Name the rows that have no optimum and, for the first of each kind, the cause."""
        named, sentences = self.model.program, []
        for outcome in np.unique(decisions.outcome[~decisions.solved]):
            rows = np.flatnonzero(decisions.outcome == outcome)
            lines, why = self.data.lines[rows], decisions.why(rows[0])
            many = len(rows) > 1
            sentence = f"rows {listed(lines, 5)} are {why}" if many else f"row {lines[0]} is {why}"
            if cause := {"infeasible": conflict, "unbounded": ray}.get(why):
                program = named.at(self.data.features[rows[0]], decisions.theta)
                sentence += (
                    f" ({f'in row {lines[0]}, ' * many}{cause(named, program, self.solver)})"
                )
            sentences.append(sentence)
        return "; ".join(sentences)

    def equilibrated(self, decisions: Decisions) -> tuple[Forward, Decisions, Scaling | None]:
        """Return the same problems and decisions in units near 1, with the scaling, if any."""
        twin, scaling = self._in_good_units(decisions.theta), self._scaling
        if scaling is None:
            return self, decisions, None
        return twin, decisions.in_units(scaling.units, scaling.objective), scaling

    def _in_good_units(self, theta: Floats) -> Forward:
        """Return the same problems in the units that suited the first θ."""
        if not self._measured:
            self._measured, opened = True, self._opened
            if opened is None:
                typical = self.model.program.typical(self.data.features, theta)
                self._scaling = Scaling.of(typical, _COMPARABLE)
            else:
                self._scaling = opened.scaling
            if self._scaling is not None:
                model = self.model.in_units(self._scaling.units, self._scaling.objective)
                self._twin = Forward(model, self.data, self.solver)
                self._twin._measured = True
        return self._twin or self

    def solve(self, theta: Floats, tilt: Floats | None = None) -> Decisions:
        """Return an ordinary optimum for each row. `tilt` is added to each row's costs."""
        last = self._last
        if (
            last is not None
            and tilt is None
            and not self._tilted
            and last.theta.tobytes() == theta.tobytes()
        ):
            return last
        # A single row goes straight to a solver, which equilibrates it.
        twin = self if len(self.data) == 1 else self._in_good_units(theta)
        if twin is self or self._scaling is None:
            found = self._pass(theta, tilt)
        else:
            units, objective = self._scaling.units, self._scaling.objective
            found = twin.solve(theta, None if tilt is None else tilt * self._scaling.per_cost)
            found = found.in_units(1 / units, 1 / objective)
        self.passes += 1
        self._last, self._tilted = found, tilt is not None
        return found

    def _pass(self, theta: Floats, tilt: Floats | None) -> Decisions:
        last, program, features = self._last, self.model.program, self.data.features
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
