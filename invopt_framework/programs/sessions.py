"""Calls the backends on an equilibrated program, and trusts no answer unchecked."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from invopt_framework.base.budget import Budget
from invopt_framework.base.errors import InvoptError
from invopt_framework.programs.backend import Backend, Session
from invopt_framework.programs.checks import EXACT, fault
from invopt_framework.programs.polish import refine
from invopt_framework.programs.program import Program, Solution
from invopt_framework.programs.quiet import stdout_diverted

_UNDISTURBED = contextlib.nullcontext()

_CALL_WORK, _WORK_PER_NUMBER = 100, 0.25
"""The nominal microseconds that it takes to hand a program over, and to check the answer."""


class Sessions:
    """Sessions on programs that share their matrices, opened as they are needed.

    `backends` is in order of preference. The name of each that runs is added to `used`, and
    its work is charged to the `budget`.
    """

    def __init__(
        self, backends: Mapping[str, Backend], used: set[str], budget: Budget | None = None
    ) -> None:
        self.backends, self.used, self.budget = backends, used, budget or Budget()
        self.open: dict[tuple[str, bool], Session] = {}

    def convex(
        self, program: Program, time_limit: float, start: Solution | None, confirm: bool = True
    ) -> Solution:
        """Solve a program with no pairs or integers, on the first backend that succeeds.

        With `confirm`, a verdict of infeasible or unbounded is put to the next backend too.
        """
        best: Solution | None = None
        for name in self.backends:
            solution = _checked(name, program, self.call(name, program, time_limit, start))
            if solution.status in ("optimal", "time-limit"):
                return solution
            if solution.status == "infeasible" and not confirm:
                return solution
            if best is None or solution.status != "failed":
                best = solution
        assert best is not None
        lower, upper = program.lower, program.upper
        if (lower > upper).any() and (lower - upper <= 1e-12 * abs(upper)).all():
            # Bounds that should meet have crossed by rounding.
            return self.convex(program.within(lower.clip(max=upper), upper), time_limit, start)
        return best

    def call(
        self, name: str, program: Program, time_limit: float, start: Solution | None
    ) -> Solution:
        """Return a backend's own answer. Whatever its solver raises is a failure."""
        backend, key = self.backends[name], (name, len(program.pairs) + len(program.integer) > 0)
        self.used.add(name)
        work = _CALL_WORK + _WORK_PER_NUMBER * program.size
        try:
            with _UNDISTURBED if getattr(backend, "silent", False) else stdout_diverted:
                if key not in self.open:
                    self.open[key] = backend.open(program)
                session = self.open[key]
                before = getattr(session, "work", 0)
                solution = session.solve(program, self.budget.seconds_for_solve(time_limit), start)
                work += getattr(session, "work", 0) - before
        except (InvoptError, MemoryError, TimeoutError):
            raise
        except Exception as error:
            self.open.pop(key, None)
            solution = Solution("failed", message=f"{type(error).__name__}: {error}")
        self.budget.charge(round(work))
        return solution


def _checked(name: str, program: Program, solution: Solution) -> Solution:
    """Return an answer that holds up, if need be after refining it, or else a failure."""
    wrong = fault(program, solution, EXACT)
    if wrong and solution.status == "optimal":
        x, duals = solution.x, solution.duals
        if x is not None and x.shape == program.cost.shape:
            whole = duals is None or duals.shape == program.lower.shape
            solution = refine(program, solution) if whole else solution
        wrong = fault(program, solution)
    if solution.status == "time-limit" and wrong:
        return Solution("time-limit", bound=solution.bound)
    if wrong or solution.status == "failed":
        return Solution("failed", message=f"{name} failed: {solution.message or wrong}")
    return solution
