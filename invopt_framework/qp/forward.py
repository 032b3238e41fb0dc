"""Solves an LP, QP or MILP for every row of a table, starting from what the last pass found."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, Scatter, cached
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.programs.program import Solution
from invopt_framework.programs.scaling import Scaling
from invopt_framework.programs.solver import Opened, Solver
from invopt_framework.qp import sensitivity, ties
from invopt_framework.qp.active_sets import DENSE_SIZE
from invopt_framework.qp.barrier import Barrier
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.chunks import Chunk, chunks
from invopt_framework.qp.conflicts import conflict, ray
from invopt_framework.qp.parametric import ParametricProgram
from invopt_framework.qp.solvable import cut_off
from invopt_framework.qp.units import Magnitudes, in_units

LARGE_TABLE = 4096
"""Above this many rows, a pass is cut into chunks that workers may solve."""

_COMPARABLE = 2.0**6
"""Active sets are judged against a row's largest value, so the others must be this near to it."""


class QpForward(Forward):
    """The programs of some rows, with every capability of a solution map."""

    def __init__(
        self, model: Model, data: Observations, solver: Solver, equilibrated: bool = False
    ) -> None:
        super().__init__(model, data, solver)
        self.program: ParametricProgram = model.program
        self._last: Decisions | None = None
        self._perturbed = False
        self._opened: Opened | None = None
        self._starts: dict[int, Solution] = {}
        self._scaling: Scaling | None = None
        self._twin: QpForward | None = None
        self._measured = equilibrated

    @property
    def overhead(self) -> float:
        program, rows = self.program, len(self.data)
        if self.solver.automatic and (points := program.point_count):
            return 400 + rows * points * (1 + program.m) * 0.005
        return 400 + rows * len(program.base) * 0.02

    def chunks(self, width: int = 1) -> Iterator[slice]:
        """Divide the rows so that `width` numbers for each constraint of each fit in memory."""
        return chunks(self.program, len(self.data), width)

    def batch(self, theta: Floats, rows: slice | Indices) -> Batch:
        """Return the programs of some rows."""
        return Batch.of(self.program, self.program.numbers(self.data.features[rows], theta))

    def solve(self, theta: Floats, perturbation: Floats | None = None) -> Decisions:
        """Return an optimum for each row, with any `perturbation` added to each row's costs."""
        last, plain = self._last, perturbation is None
        same = last is not None and last.theta.tobytes() == theta.tobytes()
        if last is not None and same and plain and not self._perturbed:
            return last
        # A single row goes straight to a solver, which equilibrates it.
        twin = self if len(self.data) == 1 else self._in_good_units(theta)
        if twin is self or (scaling := self._scaling) is None:
            found = self._pass(theta, perturbation)
        else:
            scaled = None if perturbation is None else perturbation * scaling.per_cost
            found = twin.solve(theta, scaled).in_units(1 / scaling.units, 1 / scaling.objective)
        self._last, self._perturbed = found, not plain
        return found

    def solve_near(self, theta: Floats, steps: Floats) -> Decisions:
        program, features = self.program, self.data.features
        terms, change = program.unknown_terms("cost"), np.zeros((len(steps), program.n))
        moves = features[:, terms.feature] * terms.weight * steps[:, terms.unknown]
        Scatter(terms.slot).add(moves, change)
        return self.solve(theta, change)

    def may_matter(self, theta: Floats) -> Mask:
        if "movable" not in self.kept:
            batches = (self.batch(theta, rows) for rows in self.chunks())
            self.kept["movable"] = np.any([(b.lower < b.upper).any(axis=0) for b in batches], 0)
        terms = self.program.unknown_terms("cost")
        costs = np.isin(np.arange(len(theta)), terms.unknown[self.kept["movable"][terms.slot]])
        return costs | self.program.unknowns_in("hessian")

    def objective_parts(self, decisions: Decisions) -> Floats:
        return sensitivity.objective_parts(self.program, self.data.features, decisions.x)

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        return sensitivity.jacobians(self, decisions)

    def central_path(self, theta: Floats, sizes: Floats) -> Barrier:
        magnitudes = Magnitudes.of(self, theta, sizes)
        model = in_units(self.model, magnitudes.units, magnitudes.objective)
        return Barrier(model, self.data, self.solver)

    def nearest(self, decisions: Decisions) -> Floats:
        return ties.nearest(self, decisions)

    def resolved(self, decisions: Decisions) -> Floats:
        return self._known_ties.outputs(decisions)

    @cached
    def _known_ties(self) -> ties.KnownTies:
        return ties.KnownTies(self)

    def natural_sizes(self, theta: Floats) -> Floats:
        return Magnitudes.of(self, theta).of_unknowns(self)

    def cut_off(self, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
        return cut_off(self, decisions, region, sizes)

    def cause(self, decisions: Decisions, row: int) -> str:
        find = {"infeasible": conflict, "unbounded": ray}.get(decisions.why(row))
        program = self.program.at(self.data.features[row], decisions.theta)
        return find(self.program, program, self.solver) if find else ""

    def equilibrated(self, decisions: Decisions) -> tuple[QpForward, Decisions, Scaling | None]:
        """Return the same problems and decisions in units near 1, with the scaling, if any."""
        twin, scaling = self._in_good_units(decisions.theta), self._scaling
        if scaling is None:
            return self, decisions, None
        return twin, decisions.in_units(scaling.units, scaling.objective), scaling

    def _in_good_units(self, theta: Floats) -> QpForward:
        """Return the same problems in the units that suited the first θ."""
        if not self._measured:
            self._measured = True
            if self._opened is None:
                typical = self.program.typical(self.data.features, theta)
                self._scaling = Scaling.of(typical, _COMPARABLE)
            else:
                self._scaling = self._opened.scaling
            if self._scaling is not None:
                model = in_units(self.model, self._scaling.units, self._scaling.objective)
                self._twin = QpForward(model, self.data, self.solver, equilibrated=True)
        return self._twin or self

    def _pass(self, theta: Floats, perturbation: Floats | None) -> Decisions:
        program, features = self.program, self.data.features
        found = Decisions.blank(theta.copy(), len(features), program.n, program.m)
        active = None if self._last is None else self._last.active
        whole = Chunk(
            program, self.solver, theta, features, perturbation, active, self._starts, self._opened
        )
        if len(features) <= LARGE_TABLE:
            whole.solve(found)
            self._opened = whole.opened
        else:
            self._solve_in_chunks(whole, found)
        return found

    def _solve_in_chunks(self, whole: Chunk, found: Decisions) -> None:
        """Solve chunks that share nothing, so that the number of workers changes no result."""
        program = whole.program
        quick = program.definite and program.n + program.m <= DENSE_SIZE
        step = LARGE_TABLE * 16 if quick and not len(program.integer) else LARGE_TABLE // 4
        cuts = [slice(top, top + step) for top in range(0, len(self.data), step)]
        spread = self.solver.spread if len(cuts) > 1 else None
        parts = [
            attrs.evolve(
                whole,
                solver=self.solver if spread is None else self.solver.for_worker(),
                features=whole.features[rows],
                perturbation=None if whole.perturbation is None else whole.perturbation[rows],
                last=None if whole.last is None else whole.last[rows],
                starts=None,
            )
            for rows in cuts
        ]
        solved = map(_solved, parts) if spread is None else spread(_solved, parts)
        for rows, (part, used, work) in zip(cuts, solved, strict=True):
            for name in ("x", "duals", "active", "outcome"):
                getattr(found, name)[rows] = getattr(part, name)
            self.solver.used |= used
            self.solver.budget.charge(0 if spread is None else work)


def _solved(chunk: Chunk) -> tuple[Decisions, set[str], float]:
    found = Decisions.blank(chunk.theta, len(chunk.features), chunk.program.n, chunk.program.m)
    chunk.solve(found)
    chunk.opened = None
    return found, chunk.solver.used, chunk.solver.budget.spent
