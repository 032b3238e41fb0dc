"""Backend `scip`: every kind of program, with pairs as SOS1 sets, and no licence."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Indices, Program, Solution, Sparse
from invopt_plugins.backends import solvers
from invopt_plugins.backends.sessions import CheckedSession, Settings

_STATUS: dict[str, invopt.Status] = {
    "optimal": "optimal",
    "gaplimit": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "unbounded",
    "timelimit": "time-limit",
}
_ALWAYS = {
    "misc/catchctrlc": False,
    "limits/gap": solvers.GAP,
    "limits/absgap": solvers.GAP,
    "constraints/nonlinear/assumeconvex": True,
    # Its LP solver cannot go tighter, and says so on standard error whatever the verbosity.
    "constraints/nonlinear/tightenlpfeastol": False,
    # This one only lifts the epigraphs of a point that is otherwise feasible.
    "heuristics/trysol/freq": 1,
}
_MAGNIFIED = 100.0
"""An epigraph holds to an absolute 1e-6, so it is stated in smaller units than the objective."""


@attrs.frozen
class Scip:
    """SCIP, for every kind of program."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic", "integer", "pairs"},)

    def missing(self) -> str | None:
        return solvers.not_installed("pyscipopt")

    def open(self, program: Program) -> ScipSession:
        return ScipSession(program)


class ScipSession(CheckedSession):
    """Builds a SCIP model for each solve, so that nothing of the last one lingers."""

    def __init__(self, program: Program) -> None:
        # Cuts close the gap of a quadratic objective only so far, and a convex one needs no tree.
        limits: dict[str, float] = {"limits/gap": 1e-8, "limits/absgap": 1e-8}
        if program.features == {"quadratic"}:
            limits["limits/nodes"] = 100
        own = limits if len(program.hessian.rows) else {}
        super().__init__([own | {"heuristics": on} for on in (False, True)])

    def another(self, program: Program) -> ScipSession:
        return ScipSession(program)

    def load(self, program: Program) -> None:
        import pyscipopt

        model: Any = pyscipopt.Model()
        self.model = model
        model.hideOutput()
        lower, upper = (b.clip(-1e20, 1e20).tolist() for b in (program.lower, program.upper))
        kinds = np.full(program.n, "C")
        kinds[program.integer] = "I"
        self.x = x = [
            model.addVar(vtype=kind, lb=low, ub=high, obj=cost)
            for kind, cost, low, high in zip(
                kinds.tolist(), program.cost.tolist(), lower, upper, strict=False
            )
        ]
        model.addObjoffset(program.constant)
        rows = [pyscipopt.Expr() for _ in range(program.m)]
        matrix = solvers.by_rows(program.matrix)
        for i, j, value in zip(matrix.rows, matrix.columns, matrix.values.tolist(), strict=True):
            rows[i] += value * x[j]
        sides = zip(rows, lower[program.n :], upper[program.n :], strict=True)
        self.rows = [model.addCons(pyscipopt.ExprCons(*row)) for row in sides]
        for first, second in program.pairs:
            model.addConsSOS1([x[first], x[second]])
        for weight, columns, form in _squares(program.hessian):
            self._add_square(weight, columns, form, -float(program.cost[columns] @ form) / weight)

    def counts(self) -> tuple[float, float]:
        # SCIP has no counts before its search begins, or after an error.
        if self.model.getStageName() not in ("SOLVING", "SOLVED"):
            return 0, 0
        return self.model.getNLPIterations() + self.model.getNTotalNodes(), 0

    def _add_square(self, weight: float, columns: Indices, form: Floats, centre: float) -> None:
        """Add `weight (form' x[columns])² / 2` to the objective, through an epigraph."""
        import pyscipopt

        model, root = self.model, self.x[columns[0]]
        if len(columns) > 1:
            root = model.addVar(lb=None)
            terms = (value * self.x[j] for j, value in zip(columns, form.tolist(), strict=True))
            model.addCons(root == pyscipopt.quicksum(terms))
        half, above = _MAGNIFIED * weight / 2, model.addVar(obj=1 / _MAGNIFIED)
        model.addCons(half * root * root <= above)
        # Without tangents on both sides the first LP may be unbounded, and SCIP then never ends.
        reach = 100 * (1 + abs(centre))
        for at in (centre - reach, centre + reach):
            if abs(at) < 1e7:
                model.addCons(2 * half * at * root - half * at * at <= above)

    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        from pyscipopt.scip import PY_SCIP_PARAMSETTING

        model, off = self.model, PY_SCIP_PARAMSETTING.OFF
        settings = dict(settings)
        if not settings.pop("heuristics"):
            model.setHeuristics(off)
        if not program.features:
            # An LP's duals survive only where nothing is done to it first.
            model.setPresolve(off)
            model.disablePropagation()
        model.setParams({**_ALWAYS, **settings, "limits/time": min(time_limit, 1e20)})
        try:
            solvers.interruptible(model.optimizeNogil, model.interruptSolve)
        except Exception as error:  # PySCIPOpt has no narrower class.
            return Solution("failed", message=str(error))
        status = _STATUS.get(model.getStatus(), "failed")
        if status in ("infeasible", "unbounded"):
            return Solution(status)
        bound = -math.inf if model.getDualbound() <= -1e20 else model.getDualbound()
        if not model.getNSols():
            return Solution(status, bound=bound, message=model.getStatus())
        best = model.getBestSol()
        x = np.array([best[variable] for variable in self.x])
        duals = None
        if status == "optimal" and not program.features:
            prices = np.array([model.getDualsolLinear(row) for row in self.rows])
            duals = solvers.with_reduced_costs(program, x, prices)
        return Solution(status, x, duals, bound, model.getStatus() if status == "failed" else "")


def _squares(hessian: Sparse) -> Iterator[tuple[float, Indices, Floats]]:
    """Write x'Qx as a weighted sum of squares of linear forms, on which cuts converge quickly."""
    if not len(hessian.rows):
        return
    from scipy.sparse.csgraph import connected_components

    matrix = hessian.csr
    _, block = connected_components(matrix, directed=False)
    alone, diagonal = np.bincount(block)[block] == 1, matrix.diagonal()
    for j in np.flatnonzero(alone & (diagonal > 0)).tolist():
        yield float(diagonal[j]), np.array([j]), np.ones(1)
    for label in np.unique(block[~alone]):
        members = np.flatnonzero(block == label)
        weights, forms = np.linalg.eigh(matrix[members][:, members].toarray())
        for k in np.flatnonzero(weights > 1e-14 * weights[-1]):
            yield float(weights[k]), members, forms[:, k]


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("scip", Scip)
