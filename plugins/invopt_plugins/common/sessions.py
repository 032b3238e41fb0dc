"""What every session does around its solver: retry, refine, and doubt a verdict."""

from __future__ import annotations

import abc
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Program, Solution, Sparse

Settings: TypeAlias = Mapping[str, Any]


class CheckedSession(abc.ABC):
    """A session that tries its solver's settings in turn, until an answer holds up.

    The settings that last succeeded are tried first.
    """

    def __init__(self, attempts: Sequence[Settings]) -> None:
        self.attempts = list(attempts)
        self.loaded: Program | None = None

    @abc.abstractmethod
    def load(self, program: Program) -> None:
        """Build the solver's model. Pairs arrive between variables with lower bounds of zero."""

    def update(self, old: Program, new: Program) -> bool:
        """Change the model's costs and bounds in place, or return False to have it built anew."""
        return False

    @abc.abstractmethod
    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        """Call the solver once on its model.

        "unbounded" is only a suspicion, which also stands for "infeasible or unbounded". A
        failure may carry the point at which the solver gave up, and duals may be left out.
        """

    @abc.abstractmethod
    def another(self, program: Program) -> CheckedSession:
        """Open the same solver on another program."""

    def solve(self, program: Program, time_limit: float, start: Solution | None) -> Solution:
        if (program.lower > program.upper).any():
            return Solution("infeasible")
        deadline = time.monotonic() + time_limit
        diagnosed, message = False, ""
        for index, settings in enumerate(self.attempts):
            found = self._attempt(program, settings, deadline, start)
            if found.status == "unbounded" and not diagnosed:
                diagnosed = True
                if verdict := self._diagnose(program, deadline):
                    return Solution(verdict)
            if found.status in ("optimal", "infeasible", "time-limit"):
                if found.status == "optimal" and index:
                    self.attempts.insert(0, self.attempts.pop(index))
                return found
            message = found.message or "it reports an unbounded program that has no ray"
        verdict = None if diagnosed else self._diagnose(program, deadline)
        return Solution(verdict) if verdict else Solution("failed", message=message)

    def _attempt(
        self, program: Program, settings: Settings, deadline: float, start: Solution | None
    ) -> Solution:
        found = self._call(program, settings, deadline, start)
        if len(program.pairs) or len(program.integer):
            return found if found.x is None else attrs.evolve(found, x=found.x[: program.n])
        if found.x is None or found.status not in ("optimal", "failed"):
            return Solution(found.status, message=found.message)
        refined = invopt.refine(program, found)
        if refined is not found or found.status == "failed":
            return refined
        wrong = "no duals prove its point" if found.duals is None else invopt.fault(program, found)
        return Solution("failed", message=wrong) if wrong else found

    def _call(
        self, program: Program, settings: Settings, deadline: float, start: Solution | None
    ) -> Solution:
        # After an interrupt the old model may still be in the solver's hands.
        old, self.loaded = self.loaded, None
        if len(program.pairs):
            old, program = None, invopt.with_slacks(program)
        if old is None or not self.update(old, program):
            self.load(program)
        left = deadline - time.monotonic()
        found = self.run(program, settings, left, start) if left > 0 else Solution("time-limit")
        self.loaded = program
        return found

    def _diagnose(self, program: Program, deadline: float) -> invopt.Status | None:
        """Prove a program infeasible or unbounded, with programs that can be neither in doubt."""

        def solved(linear: Program) -> Solution:
            session = self.another(linear)
            return session._attempt(linear, session.attempts[0], deadline, None)

        n = program.n
        point = solved(attrs.evolve(program, cost=np.zeros(n), hessian=Sparse((n, n))))
        if point.status != "optimal" or point.x is None:
            return point.status if point.status in ("infeasible", "time-limit") else None
        rays = _rays(program, point.x)
        ray = solved(rays)
        if ray.status != "optimal" or ray.x is None:
            return "time-limit" if ray.status == "time-limit" else None
        return "unbounded" if rays.cost @ ray.x < -1e-9 else None


def _rays(program: Program, x: Floats) -> Program:
    """Return the LP for the steepest direction from x that meets no bound and no curvature."""
    n, curved = program.n, program.hessian.take(np.unique(program.hessian.rows))
    lower = np.where(program.lower > -math.inf, 0.0, -math.inf)
    upper = np.where(program.upper < math.inf, 0.0, math.inf)
    excess = (program.activity(x) - program.lower)[program.pairs]
    upper[program.pairs[np.arange(len(excess)), excess.argmin(axis=1)]] = 0.0
    lower[:n], upper[:n] = lower[:n].clip(-1), upper[:n].clip(None, 1)
    cost = program.cost / (np.abs(program.cost).max() or 1.0)
    cone = Program(cost, program.matrix, lower, upper)
    return cone.extended(np.zeros(0), np.zeros(0), curved.scaled(1 / curved.row_sizes()), 0.0, 0.0)
