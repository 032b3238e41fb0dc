"""Solves any program on the planned backends, and trusts no answer unchecked."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from invopt_framework.arrays import Mask, cached
from invopt_framework.errors import PlanningError
from invopt_framework.solving.branching import Search
from invopt_framework.solving.checks import fault
from invopt_framework.solving.program import Feature, Program, Solution
from invopt_framework.solving.scaling import Scaling

if TYPE_CHECKING:
    from invopt_framework.contracts import Backend, Session

_DISCRETE: frozenset[Feature] = frozenset({"integer", "pairs"})


def solves_natively(backend: Backend, features: Iterable[Feature]) -> bool:
    """Say whether the solver itself takes programs with these features."""
    return any(combination.issuperset(features) for combination in backend.solves)


def can_solve(backend: Backend, features: frozenset[Feature]) -> bool:
    """Say whether a backend takes such programs, by itself or under the core's search."""
    return solves_natively(backend, features) or (
        solves_natively(backend, features - _DISCRETE)
        and features & _DISCRETE <= set(getattr(backend, "branches", _DISCRETE))
    )


class Solver:
    """The backends of a plan. With several, a program goes to the next if one fails on it."""

    def __init__(self, backends: Mapping[str, Backend], automatic: bool = False) -> None:
        self.backends = dict(backends)
        self.automatic = automatic
        self.used: set[str] = set()
        self.spread: Callable[..., list[Any]] | None = None
        self._rankings: dict[object, list[str]] = {}
        limits = [getattr(backend, "time_limit", None) for backend in backends.values()]
        self.time_limit: float = min(math.inf if limit is None else limit for limit in limits)

    def ranked(self, program: Program) -> list[str]:
        """Return the backends that can solve a program, best first."""
        key = (program.features, program.matrix.shape)
        if key not in self._rankings:
            self._rankings[key] = self._ranked(program)
        return self._rankings[key]

    def _ranked(self, program: Program) -> list[str]:
        features = program.features
        able = [name for name, backend in self.backends.items() if can_solve(backend, features)]
        if self.automatic:
            priorities = {n: self.backends[n].priority(program) for n in able}  # type: ignore[attr-defined]
            able = [name for name in able if priorities[name] is not None]
            able.sort(key=lambda name: -priorities[name])
        if not able:
            raise PlanningError(
                f"backend {'+'.join(self.backends)} cannot solve a program that is "
                f"{' and '.join(sorted(features)) or 'linear'}; choose another with --backend"
            )
        return able

    def open(self, program: Program) -> Opened:
        """Keep a solver open, for many programs that share their matrices."""
        return Opened(self, program, self.ranked(program))

    def solve(
        self, program: Program, guess: Mask | None = None, time_limit: float | None = None
    ) -> Solution:
        """Solve one program to global optimality, or until the time limit.

        `guess` is a pattern to try first: for each pair whether its first member is at its
        bound, and then for each binary whether it is 1. The backend's own time limit applies
        to searches; a convex program runs to its end unless `time_limit` is given.
        """
        return self.open(program).solve(program, guess=guess, time_limit=time_limit)


class Opened:
    """Sessions on one program, opened as they are needed."""

    def __init__(self, solver: Solver, program: Program, names: list[str]) -> None:
        self.solver, self.program, self.names = solver, program, names
        self.sessions: dict[tuple[str, bool], Session] = {}

    @cached
    def scaling(self) -> Scaling | None:
        """How the programs are scaled for the solver."""
        return Scaling.of(self.program)

    def fits(self, program: Program) -> bool:
        """Say whether a program shares the opened one's matrices."""
        return program.matrix is self.program.matrix and program.hessian is self.program.hessian

    def solve(
        self,
        program: Program,
        start: Solution | None = None,
        guess: Mask | None = None,
        time_limit: float | None = None,
    ) -> Solution:
        """Solve a program that `fits`."""
        if not (len(program.pairs) or len(program.integer)):
            return self.convex(program, math.inf if time_limit is None else time_limit, start)
        time_limit = self.solver.time_limit if time_limit is None else time_limit
        search = Search(program, self._relaxer, time.monotonic() + time_limit)
        name = self.names[0]
        if solves_natively(self.solver.backends[name], program.features):
            tight = attrs.evolve(search.relaxation, integer=program.integer, pairs=program.pairs)
            settled = search.confirm(search.opened._ask(name, tight, time_limit, None), guess)
            if settled is not None:
                return settled
        return search.run(guess)

    def convex(
        self, program: Program, time_limit: float, start: Solution | None, confirm: bool = True
    ) -> Solution:
        """Solve a program with no pairs or integers, on the first backend that succeeds.

        With `confirm`, a verdict of infeasible or unbounded is put to the next backend too.
        """
        best: Solution | None = None
        for name in self.names:
            solution = self._ask(name, program, time_limit, start)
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

    def _relaxer(self, relaxation: Program) -> Opened:
        return self if self.fits(relaxation) else Opened(self.solver, relaxation, self.names)

    def _ask(
        self, name: str, program: Program, time_limit: float, start: Solution | None
    ) -> Solution:
        scaling = self.scaling
        if scaling is not None:
            program = scaling.apply(program)
        key = (name, len(program.pairs) + len(program.integer) > 0)
        if key not in self.sessions:
            self.sessions[key] = self.solver.backends[name].open(program)
            self.solver.used.add(name)
        solution = self.sessions[key].solve(program, time_limit, start)
        wrong = fault(program, solution)
        if wrong and solution.status == "optimal" and not key[1]:
            solution = _mended(program, solution)
            wrong = fault(program, solution)
        if wrong:
            if solution.status == "time-limit":
                solution = Solution("time-limit", bound=solution.bound)
            else:
                solution = Solution("failed", message=wrong)
        if solution.status == "failed":
            return Solution("failed", message=f"{name} failed: {solution.message}")
        return solution if scaling is None else scaling.undo(solution)


def _mended(program: Program, solution: Solution) -> Solution:
    """Return the exact optimum near a point that falls short, where there is one."""
    from invopt_framework.solving.polish import refine

    x, duals = solution.x, solution.duals
    if x is None or len(x) != program.n or duals is None or len(duals) != len(program.lower):
        return solution
    return refine(program, solution)
