"""What every session does around its solver: retry, refine, and doubt a verdict."""

from __future__ import annotations

import abc
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Program, Solution, Sparse
from invopt_plugins.backends import solvers

Settings: TypeAlias = Mapping[str, Any]

_REFINING = 5
"""Refining an answer takes about as long as this many factorisations by a solver."""


class CheckedSession(abc.ABC):
    """A session that tries its solver's settings in turn, until an answer holds up.

    The settings that last succeeded are tried first.
    """

    def __init__(self, settings: Sequence[Settings]) -> None:
        self.attempts = list(settings)
        self.loaded: Program | None = None
        self.work = 0.0
        self._helpers: dict[str, CheckedSession] = {}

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

    def counts(self) -> tuple[float, float]:
        """Return the last run's pivots and nodes, and its interior-point iterations, if known."""
        return 0, 0

    @abc.abstractmethod
    def another(self, program: Program) -> CheckedSession:
        """Open the same solver on another program."""

    def solve(self, program: Program, time_limit: float, start: Solution | None) -> Solution:
        if (program.lower > program.upper).any():
            return Solution("infeasible")
        deadline = time.monotonic() + time_limit
        diagnosed, best = False, Solution("failed")
        for index, settings in enumerate(self.attempts):
            found, final = self._attempt(program, settings, deadline, start)
            if final:
                if found.status == "optimal" and index:
                    self.attempts.insert(0, self.attempts.pop(index))
                return found
            if found.status == "unbounded" and not diagnosed:
                diagnosed = True
                if verdict := self._diagnose(program, deadline):
                    return Solution(verdict)
            if best.status != "optimal":
                best = found
        if best.status == "optimal":
            return best
        verdict = None if diagnosed else self._diagnose(program, deadline)
        message = best.message or "it calls the program unbounded, but no ray confirms that"
        return Solution(verdict) if verdict else Solution("failed", message=message)

    def _attempt(
        self, program: Program, settings: Settings, deadline: float, start: Solution | None
    ) -> tuple[Solution, bool]:
        """Return the solver's answer, and whether that settles it."""
        found = self._call(program, settings, deadline, start)
        if len(program.pairs) or len(program.integer):
            found = found if found.x is None else attrs.evolve(found, x=found.x[: program.n])
            return found, found.status not in ("failed", "unbounded")
        if found.x is None or found.status not in ("optimal", "failed"):
            ended = found.status in ("infeasible", "time-limit")
            return Solution(found.status, message=found.message), ended
        refined = invopt.refine(program, found)
        if refined.x is not found.x:
            self.work += solvers.work(program, factorisations=_REFINING)
        if refined is not found or found.status == "failed":
            return refined, refined is not found and not _is_adrift(program, found.x)
        wrong = "no duals prove its point" if found.duals is None else invopt.fault(program, found)
        return Solution("failed", message=wrong) if wrong else found, False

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
        self.work += solvers.work(program, *self.counts()) if left > 0 else 0
        # Copies, since a caller may change its arrays in place before it asks again.
        vectors = (program.cost.copy(), program.matrix, program.lower.copy(), program.upper.copy())
        self.loaded = Program(*vectors, program.hessian)
        return found

    def _diagnose(self, program: Program, deadline: float) -> invopt.Status | None:
        """Prove a program infeasible or unbounded, by a feasible point and a ray.

        Like programs tend to fail together, so the sessions that seek these are kept warm.
        """

        def solved(sought: str, linear: Program) -> Solution:
            session = self._helpers[sought] = self._helpers.get(sought) or self.another(linear)
            found = session._attempt(linear, session.attempts[0], deadline, None)[0]
            self.work, session.work = self.work + session.work, 0.0
            return found

        n = program.n
        point = solved("point", attrs.evolve(program, cost=np.zeros(n), hessian=Sparse((n, n))))
        if point.status != "optimal" or point.x is None:
            return point.status if point.status in ("infeasible", "time-limit") else None
        # A ray must keep each pair as the point has it.
        rays, excess = program.rays(), (program.activity(point.x) - program.lower)[program.pairs]
        rays.upper[program.pairs[np.arange(len(excess)), excess.argmin(axis=1)]] = 0.0
        ray = solved("ray", rays)
        if ray.status != "optimal" or ray.x is None:
            return "time-limit" if ray.status == "time-limit" else None
        return "unbounded" if rays.cost @ ray.x < -1e-9 else None


def _is_adrift(program: Program, x: Floats) -> bool:
    """Say whether x lies so far along a flat direction that its objective drowns in rounding."""
    hessian = program.hessian
    if not len(hessian.rows):
        return False
    terms = hessian.values * x[hessian.rows] * x[hessian.columns]
    return bool(np.abs(terms).sum() > 1e7 * (terms.sum() + abs(program.cost @ x)))
