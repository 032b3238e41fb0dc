"""Solves any program on the planned backends, in units that suit them."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Mask, Sparse
from invopt_framework.base.budget import Budget
from invopt_framework.base.errors import PlanningError, SolveError
from invopt_framework.programs.backend import Backend
from invopt_framework.programs.branching import Search
from invopt_framework.programs.checks import INTEGRALITY
from invopt_framework.programs.program import Feature, Program, Solution
from invopt_framework.programs.scaling import Scaling, has_drifted
from invopt_framework.programs.sessions import Sessions

_DISCRETE: frozenset[Feature] = frozenset({"integer", "pairs"})

_PATIENCE = 30.0
"""The seconds after which a search is given up, if its integers let it go on for ever."""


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
    """The backends of a plan. With several, a program goes to the next if one fails on it.

    Every solve is charged to the `budget`.
    """

    def __init__(self, backends: Mapping[str, Backend], automatic: bool = False) -> None:
        self.backends = dict(backends)
        self.automatic = automatic
        self.used: set[str] = set()
        self.budget = Budget()
        self.spread: Callable[..., list[Any]] | None = None
        self._rankings: dict[object, dict[str, Backend]] = {}
        limits = [getattr(backend, "time_limit", None) for backend in backends.values()]
        self.time_limit: float = min(math.inf if limit is None else limit for limit in limits)

    def for_worker(self) -> Solver:
        """Return the same solver with a budget of its own, for its owner to charge afterwards."""
        other = copy.copy(self)
        other.budget = Budget()
        return other

    def ranked(self, program: Program) -> dict[str, Backend]:
        """Return the backends that can solve a program, best first."""
        key = (program.features, program.matrix.shape)
        if key not in self._rankings:
            self._rankings[key] = {name: self.backends[name] for name in self._ranked(program)}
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
        return Opened(self, program)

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
    """A solver that is open on one `program`, with the `scaling` that it needs, if any."""

    def __init__(self, solver: Solver, program: Program) -> None:
        self.solver, self.program, self.scaling = solver, program, Scaling.of(program)
        self._backends = solver.ranked(program)
        self._sessions = self._new_sessions()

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
        if program is not self.program and has_drifted(self.program, program):
            self._rescale(program)
        scaling = self.scaling
        if scaling is not None:
            program = scaling.apply(program)
        if len(program.pairs) or len(program.integer):
            solution = self._finite_search(_with_whole_bounds(program), guess, time_limit)
        else:
            limit = math.inf if time_limit is None else time_limit
            solution = self._sessions.convex(program, limit, start)
        return solution if scaling is None else scaling.undo(solution)

    def _rescale(self, program: Program) -> None:
        old, self.program, self.scaling = self.scaling, program, Scaling.of(program)
        if old is not self.scaling:
            self._sessions = self._new_sessions()

    def _new_sessions(self) -> Sessions:
        return Sessions(self._backends, self.solver.used, self.solver.budget)

    def _finite_search(self, program: Program, guess: Mask | None, limit: float | None) -> Solution:
        limit, at = self.solver.time_limit if limit is None else limit, program.integer
        if limit == math.inf and len(at) and np.isinf(program.upper[at] - program.lower[at]).any():
            solution = self._search(program, guess, _PATIENCE)
            if solution.status != "time-limit":
                return solution
            if self._is_endless(program, has_incumbent=solution.x is not None):
                raise SolveError(
                    f"a search has not ended in {_PATIENCE:g} seconds, and may never, since "
                    "nothing limits its integer variables; give them bounds, or set a time_limit"
                )
        return self._search(program, guess, limit)

    def _is_endless(self, program: Program, has_incumbent: bool) -> bool:
        """Say whether the integers can move without end in the part that is left to search."""
        n, none = program.n, np.zeros(0)
        if has_incumbent:
            rays = program.rays().extended(none, none, Sparse.of(program.cost[None]), row_upper=0.0)
        else:
            rays = attrs.evolve(program, hessian=Sparse((n, n))).rays()
        # No ray is at right angles to a random direction.
        cost = np.zeros(n)
        cost[program.integer] = np.random.default_rng(0).uniform(1, 2, len(program.integer))
        ends = (self.solver.solve(attrs.evolve(rays, cost=sign * cost)).x for sign in (1, -1))
        return any(x is None or abs(cost @ x) > INTEGRALITY for x in ends)

    def _search(self, program: Program, guess: Mask | None, time_limit: float) -> Solution:
        # With a gap, the relaxation's Hessian is not the program's, so no session can be kept.
        sessions = self._sessions if program.gap is None else self._new_sessions()
        search = Search(program, sessions, time.monotonic() + time_limit)
        name, backend = next(iter(self._backends.items()))
        if solves_natively(backend, program.features):
            tight = attrs.evolve(search.relaxation, integer=program.integer, pairs=program.pairs)
            settled = search.confirm(sessions.call(name, tight, time_limit, None), guess)
            if settled is not None:
                return settled
        return search.run(guess)


def _with_whole_bounds(program: Program) -> Program:
    """Round the bounds of the integer variables inwards."""
    at = program.integer
    if not len(at):
        return program
    lower, upper = program.lower.copy(), program.upper.copy()
    lower[at], upper[at] = np.ceil(lower[at] - INTEGRALITY), np.floor(upper[at] + INTEGRALITY)
    return attrs.evolve(program, lower=lower + 0.0, upper=upper)
