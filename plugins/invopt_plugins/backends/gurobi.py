"""Backend `gurobi`: every kind of program, with pairs as SOS1 sets."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Indices, Program, Solution
from invopt_plugins.backends import solvers
from invopt_plugins.backends.sessions import CheckedSession, Settings

_STATUS: dict[int, invopt.Status] = {
    2: "optimal",
    3: "infeasible",
    4: "unbounded",
    5: "unbounded",
    9: "time-limit",
}
_INTERRUPTED, _TOO_LARGE = 11, 10010
# With the default tolerance a large M leaks, and presolve would put one in place of a set.
_SEARCH = {
    "MIPGap": solvers.GAP,
    "MIPGapAbs": solvers.GAP,
    "IntFeasTol": 1e-9,
    "IntegralityFocus": 1,
    "PreSOS1BigM": 0,
}


@attrs.frozen
class Gurobi:
    """Gurobi, for every kind of program. Large ones need a licence."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic", "integer", "pairs"},)

    def missing(self) -> str | None:
        if remedy := solvers.not_installed("gurobipy"):
            return remedy
        import gurobipy

        try:
            _environment(threading.get_ident())
        except gurobipy.GurobiError as error:
            return f"it has no valid licence ({error}); set GRB_LICENSE_FILE to a licence file"
        return None

    def open(self, program: Program) -> GurobiSession:
        return GurobiSession(program)


@functools.cache
def _environment(thread: int) -> Any:
    """Start Gurobi once for each thread, as it requires. Only here can the banner be hidden."""
    import gurobipy

    return gurobipy.Env(params={"OutputFlag": 0, "Threads": 1})


class GurobiSession(CheckedSession):
    """One Gurobi model. A row with two different sides is entered twice, once for each."""

    def __init__(self, program: Program) -> None:
        tight = {"FeasibilityTol": solvers.tolerance(program), "OptimalityTol": 1e-9}
        if len(program.pairs) or len(program.integer):
            super().__init__([_SEARCH])
        else:
            simplex, barrier = {"Method": 1}, {"Method": 2, "BarHomogeneous": 1}
            large = len(program.hessian.rows) and not solvers.is_quick(program)
            methods = (barrier, simplex) if large else (simplex, barrier)
            super().__init__([tight | method for method in methods])

    def another(self, program: Program) -> GurobiSession:
        return GurobiSession(program)

    def load(self, program: Program) -> None:
        import gurobipy

        model: Any = gurobipy.Model(env=_environment(threading.get_ident()))
        self.model = model
        kinds = np.full(program.n, "C")
        kinds[program.integer] = "I"
        self.x = model.addMVar(program.n, vtype=kinds)
        self.ranged = _ranged(program)
        self.entered = np.concatenate((np.arange(program.m), self.ranged))
        matrix = program.matrix.csr[self.entered]
        self.rows = model.addMConstr(matrix, self.x, "=", np.zeros(len(self.entered)))
        if program.hessian.csr.nnz:
            model.setMObjective(solvers.strictly_convex(program.hessian).csr / 2, None, 0.0)
        for pair in program.pairs:
            model.addSOS(gurobipy.GRB.SOS_TYPE1, self.x[pair].tolist())
        self.update(program, program)

    def update(self, old: Program, new: Program) -> bool:
        if not np.isin(_ranged(new), self.ranged).all():
            return False
        n = new.n
        self.x.Obj, self.model.ObjCon = new.cost, new.constant
        self.x.LB, self.x.UB = new.lower[:n], new.upper[:n]
        lower, upper = new.lower[n + self.entered], new.upper[n + self.entered]
        twice = np.isin(self.entered, self.ranged)
        below = np.where(twice, np.arange(len(twice)) < new.m, lower > -math.inf)
        senses = np.where((lower == upper) & ~twice, "=", np.where(below, ">", "<"))
        self.model.setAttr("Sense", self.rows.tolist(), senses.tolist())
        self.rows.RHS = np.where(below, lower, upper)
        return True

    def counts(self) -> tuple[float, float]:
        pivots, nodes, interior = (
            getattr(self.model, name, 0) for name in ("IterCount", "NodeCount", "BarIterCount")
        )
        return pivots + nodes, interior

    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        import gurobipy

        model = self.model
        for name, value in {**settings, "TimeLimit": time_limit}.items():
            model.setParam(name, value)
        try:
            solvers.interruptible(model.optimize, model.terminate)
        except gurobipy.GurobiError as error:
            if error.errno != _TOO_LARGE:
                return Solution("failed", message=str(error))
            raise invopt.PlanningError(
                f"a program of {model.NumVars} variables and {model.NumConstrs} rows is too large "
                "for Gurobi's size-limited licence, which allows 2,000 of each, or 200 variables "
                "with a quadratic objective; install a full licence, or use --backend highs"
            ) from None
        if model.Status == _INTERRUPTED:
            raise KeyboardInterrupt
        status = _STATUS.get(model.Status, "failed")
        message = f"status code {model.Status}" if status == "failed" else ""
        x = self.x.X if model.SolCount and status not in ("infeasible", "unbounded") else None
        if model.IsMIP:
            return Solution(status, x, bound=getattr(model, "ObjBound", -math.inf), message=message)
        if status != "optimal":
            return Solution(status, x, message=message)
        try:
            prices = np.bincount(self.entered, self.rows.Pi, program.m)
            return Solution(status, x, np.concatenate((self.x.RC, prices)))
        except gurobipy.GurobiError:  # It can end "optimal" with no duals, which refining finds.
            return Solution(status, x)


def _ranged(program: Program) -> Indices:
    width = (program.upper - program.lower)[program.n :]
    return np.flatnonzero((width > 0) & (width < math.inf))


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("gurobi", Gurobi)
