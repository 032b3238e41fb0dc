"""Backend `daqp`: a dense active-set solver, and the fastest on small programs."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Program, Solution
from invopt_plugins.backends import solvers

_STATUS: dict[int, invopt.Status] = {-1: "infeasible", -3: "unbounded", -7: "time-limit"}
_EQUALITY = np.intc(5)
_INFINITY = 1e30
_ROOM = 1e-8
_SETTINGS = {"primal_tol": 1e-9, "eta_prox": 1e-9, "eq_reduction": -1, "iter_limit": 20_000}
_LEAST_PATIENCE, _SECONDS_PER_FLOP = 1.0, 1e-8
_CELLS_IN_A_MICROSECOND = 2000
"""An iteration reads each cell of the dense constraints once."""


@attrs.frozen
class Daqp:
    """DAQP, for small dense LPs and QPs."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic"},)
    # With big-M rows and a semidefinite Hessian it calls feasible programs infeasible.
    branches: ClassVar[set[invopt.Feature]] = {"pairs"}
    silent: ClassVar[bool] = True

    def priority(self, program: Program) -> int | None:
        if program.n * (program.n + program.m) > (4e6 if len(program.hessian.rows) else 5e5):
            return None
        return 100 if program.n <= (400 if len(program.hessian.rows) else 40) else 10

    def open(self, program: Program) -> DaqpSession:
        return DaqpSession()


class DaqpSession:
    """One workspace, which keeps its factors and its last active set."""

    def __init__(self) -> None:
        self.model: Any = None
        self.first = True
        self.cost: Floats | None = None
        self.limit = math.inf
        self.work = 0.0

    def solve(self, program: Program, time_limit: float, start: Solution | None) -> Solution:
        # A cycling solve factors anew at each of its iterations, which then bound nothing.
        # Many times what a sound solve needs is allowed, and running out of that is a failure.
        n, size = len(program.cost), len(program.lower)
        patience = min(_LEAST_PATIENCE + _SECONDS_PER_FLOP * n * n * size, time_limit)
        if size <= solvers.SMALL:
            solution = self._solve(program, patience)
        else:
            solution = solvers.interruptible(lambda: self._solve(program, patience), self._abandon)
        if solution.status == "time-limit" and patience < time_limit:
            return Solution("failed", message="it cycles")
        return solution

    def _abandon(self) -> None:
        """Leave the workspace to a solve that cannot be stopped, and soon ends by itself."""
        self.cost = None

    def _solve(self, program: Program, time_limit: float) -> Solution:
        # DAQP silently misreads strided vectors; these calls make contiguous copies.
        lower, upper = np.maximum(program.lower, -_INFINITY), np.minimum(program.upper, _INFINITY)
        if np.count_nonzero(lower > upper):
            return Solution("infeasible")
        fresh, first, self.first = self.cost is None, self.first, False
        sense = (lower == upper) * _EQUALITY
        # Most sessions solve once, for which a workspace costs more than it saves.
        if first or not len(program.hessian.rows):
            solution = self._solve_once(program, lower, upper, sense, time_limit)
        else:
            solution = self._solve_again(program, lower, upper, sense, time_limit)
        if solution.status in ("unbounded", "failed") or (
            fresh and solution.status == "infeasible"
        ):
            # DAQP can take its first step, which only reaches the equalities, for an endless ray,
            # and can miss a feasible set that is a single point. A little room cures both.
            lower, upper = lower - _ROOM * (1 + np.abs(lower)), upper + _ROOM * (1 + np.abs(upper))
            solution = self._solve_once(program, lower, upper, 0 * sense, time_limit)
            return invopt.refine(program, solution)
        return solution

    def _solve_again(
        self, program: Program, lower: Floats, upper: Floats, sense: np.ndarray, time_limit: float
    ) -> Solution:
        if self.cost is None:
            self.model, self.limit = _library().Model(), math.inf
            self.model.settings = _settings(program)
            hessian, cost = program.hessian.dense, program.cost.copy()
            flag, _ = self.model.setup(hessian, cost, program.matrix.dense, upper, lower, sense)
        else:
            changed = None if program.cost is self.cost else program.cost.copy()
            flag = self.model.update(f=changed, bupper=upper, blower=lower, sense=sense)
        self.cost = program.cost if flag >= 0 else None
        if flag >= 0:
            if time_limit != self.limit:
                self.model.settings = {"time_limit": time_limit}
                self.limit = time_limit
            return self._read(program, *self.model.solve())
        return Solution(_STATUS.get(flag, "failed"), message=f"exit flag {flag}")

    def _solve_once(
        self, program: Program, lower: Floats, upper: Floats, sense: np.ndarray, time_limit: float
    ) -> Solution:
        """Solve with no workspace. An LP always does, since a workspace needs a Hessian."""
        hessian = program.hessian.dense if len(program.hessian.rows) else None
        problem = (hessian, program.cost.copy(), program.matrix.dense, upper, lower, sense)
        answer = _library().solve(*problem, time_limit=time_limit, **_settings(program))
        return self._read(program, *answer)

    def _read(
        self, program: Program, x: Floats, _: float, flag: int, details: dict[str, Any]
    ) -> Solution:
        self.work += details["iterations"] * len(x) * len(program.lower) / _CELLS_IN_A_MICROSECOND
        if flag == 1:
            return Solution("optimal", x, -details["lam"])
        return Solution(_STATUS.get(flag, "failed"), message=f"exit flag {flag}")


@functools.cache
def _library() -> Any:
    import daqp

    return daqp


def _settings(program: Program) -> dict[str, float]:
    """Regularise in step with the costs that meet no curvature: rounding grows as their ratio."""
    if not len(program.hessian.rows):
        return _SETTINGS
    flat = np.abs(program.cost) * (program.hessian.main_diagonal == 0)
    return _SETTINGS | {"eps_prox": -max(1e-3 * flat.item(flat.argmax()), 1e-6)}


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("daqp", Daqp)
