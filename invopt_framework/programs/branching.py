"""Branch and bound over pairs and integers, on any solver of convex programs.

A node is the relaxation with some bounds changed: a pair's member held at its lower bound, or
an integer's range cut in two. A solver's failure never prunes a node.
"""

from __future__ import annotations

import heapq
import itertools
import math
import time
from typing import TypeAlias

import numpy as np

from invopt_framework.base.arrays import DENSE_CELLS, Floats, Mask, cached
from invopt_framework.programs.checks import EXACT, fault
from invopt_framework.programs.program import Program, Solution
from invopt_framework.programs.sessions import Sessions
from invopt_framework.programs.tightening import tightened

GAP = 1e-9
"""A node is pruned when it cannot improve the incumbent by this fraction."""

_SOLVER_GAP = 1e-6
_ZERO = 1e-9
_ROUNDING = 1e-14
"""The share of the objective's constant that cancellation leaves uncertain in its value."""

_Bounds: TypeAlias = tuple[Floats, Floats]


class Search:
    """One search for the global minimum of an equilibrated program with whole integer bounds."""

    def __init__(self, program: Program, sessions: Sessions, deadline: float) -> None:
        self.program, self.sessions, self.deadline = program, sessions, deadline
        self.best: Floats | None = None
        self.value = self.cutoff = math.inf
        self.nodes = 0
        self.first, self.second = program.pairs.T

    @cached
    def relaxation(self) -> Program:
        """The convex program that every node shares."""
        return tightened(self.program)

    @cached
    def compliance(self) -> Floats | None:
        """For each pair, a w such that moving its first member by d costs at least d² / w.

        With a diagonal Hessian h and the member's row a, w is 2 Σ a² / h. It is infinite where
        the row has a variable with no curvature. It is None for other Hessians, and large programs.
        """
        hessian, matrix = self.relaxation.hessian, self.relaxation.matrix
        if (
            np.count_nonzero(hessian.rows != hessian.columns)
            or math.prod(matrix.shape) > DENSE_CELLS
        ):
            return None
        give = 2 / np.maximum(hessian.main_diagonal, 1e-150)
        compliance: Floats = np.concatenate((give, matrix.dense**2 @ give))[self.first]
        return compliance * (1 + 1e-6)

    def confirm(self, claimed: Solution, guess: Mask | None) -> Solution | None:
        """Check a solver's own search, by fixing its pattern and solving again.

        Return None where its claim does not hold up, as when a large M leaks.
        """
        program = self.program
        if claimed.x is not None:
            if claimed.x.shape != program.cost.shape or not np.isfinite(claimed.x).all():
                return None
            rounded = np.round(claimed.x)
            if len(program.integer) == program.n and not (
                len(self.first) or fault(program, Solution("time-limit", rounded), EXACT)
            ):
                self._accept(rounded + 0.0)
            else:
                self._try(self._fixed(self._pattern(claimed.x)))
        if claimed.status == "time-limit":
            if guess is not None:
                self._try(self._fixed(guess))
            return self._stopped(claimed.bound)
        if claimed.status == "optimal" and claimed.x is not None and self.best is not None:
            bound = claimed.bound if claimed.bound > -math.inf else program.objective(claimed.x)
            # A guess that beats the claimed optimum shows that the solver cut it off.
            if guess is not None:
                self._try(self._fixed(guess))
            if abs(self.value - bound) <= _SOLVER_GAP * abs(self.value) + 1e-9 * abs(
                program.constant
            ):
                return Solution("optimal", self.best, bound=min(bound, self.proven))
        if claimed.status in ("infeasible", "unbounded") and not len(program.pairs):
            return claimed if guess is None else None
        return None

    def run(self, guess: Mask | None) -> Solution:
        """Dive into the better child, and take up the lowest open bound after each dive."""
        at = self.program.integer
        if len(at) and (self.program.lower[at] > self.program.upper[at]).any():
            return Solution("infeasible")
        order = itertools.count()
        waiting: list[tuple[float, int, _Bounds]] = []
        unresolved, message = math.inf, ""
        node: tuple[float, _Bounds] | None = (-math.inf, (self.program.lower, self.program.upper))
        while node is not None:
            bound, bounds = node
            solution = self._solve(bounds, self.deadline if self.nodes else math.inf)
            children: list[_Bounds] = []
            if solution.status == "time-limit":
                return self._stopped(min([bound, unresolved] + [entry[0] for entry in waiting[:1]]))
            if solution.x is not None:
                bound = self.relaxation.objective(solution.x)
                if bound < self.cutoff:
                    children = self._branch(solution.x, bound, bounds)
                if children and guess is not None:
                    self._try(self._fixed(guess))
                    guess = None
                    if self.compliance is not None:
                        children = self._branch(solution.x, bound, bounds)
            elif solution.status != "infeasible":
                children = self._branch_blindly(bounds)
                if not children and solution.status == "unbounded":
                    return solution
                if not children:
                    unresolved, message = min(unresolved, bound), solution.message
            if children and guess is not None:
                self._try(self._fixed(guess))
                guess = None
            for child in children[1:]:
                heapq.heappush(waiting, (bound, -next(order), child))
            if children and bound < self.cutoff:
                node = (bound, children[0])
            elif waiting and waiting[0][0] < self.cutoff:
                node = heapq.heappop(waiting)[::2]
            else:
                node = None
        if unresolved < self.cutoff:
            return Solution("failed", self.best, bound=unresolved, message=message)
        if self.best is None:
            return Solution("infeasible")
        return Solution("optimal", self.best, bound=self.proven)

    @property
    def proven(self) -> float:
        """The incumbent's value, less what rounding leaves uncertain in it."""
        return self.value - _ROUNDING * abs(self.program.constant)

    def _solve(self, bounds: _Bounds, deadline: float = math.inf) -> Solution:
        left = deadline - time.monotonic()
        if left <= 0:
            return Solution("time-limit")
        self.nodes += 1
        node = self.relaxation.within(*bounds)
        solution = self.sessions.convex(node, left, None, confirm=False)
        if solution.status == "infeasible" and self.best is None:
            # A warm solver can miss a node that is one point, and it may be the only one there is.
            self.sessions.open.clear()
            return self.sessions.convex(node, left, None)
        return solution

    def _stopped(self, bound: float) -> Solution:
        return Solution("time-limit", self.best, bound=min(bound, self.value))

    def _accept(self, x: Floats) -> None:
        if len(integer := self.program.integer):
            x = x.copy()
            x[integer] = np.round(x[integer]) + 0.0
        value = self.program.objective(x)
        if value < self.value:
            self.best, self.value = x, value
            self.cutoff = self.proven - GAP * abs(value)

    def _try(self, bounds: _Bounds) -> None:
        x = self._solve(bounds).x
        if x is not None:
            self._accept(x)

    def _excess(self, x: Floats) -> tuple[Floats, Floats]:
        """Return how far each pair's two members lie above their bounds."""
        above = self.program.activity(x) - self.program.lower
        return above[self.first], above[self.second]

    def _pattern(self, x: Floats) -> Floats:
        first, second = self._excess(x)
        return np.concatenate((first <= second, np.round(x[self.program.integer])))

    def _fixed(self, pattern: Floats | Mask) -> _Bounds:
        program, count = self.program, len(self.first)
        lower, upper = program.lower.copy(), program.upper.copy()
        held = np.where(pattern[:count], self.first, self.second)
        upper[held] = lower[held]
        if len(at := program.integer):
            lower[at] = upper[at] = np.clip(pattern[count:], lower[at], upper[at])
        return lower, upper

    def _branch(self, x: Floats, bound: float, bounds: _Bounds) -> list[_Bounds]:
        """Return a node's children, the more promising first, or accept its point."""
        lower, upper = bounds
        if len(self.first):
            first, second = self._excess(x)
            broken = np.minimum(first, second) > _ZERO
            if np.count_nonzero(broken):
                free = lower < upper
                free = free[self.first] & free[self.second]
                score = first * second * (broken & free)
                pair = int(score.argmax())
                if score[pair] > 0:
                    if self.best is not None and self.compliance is not None:
                        # For these first members, reaching the bound would cost too much.
                        far = free & (first * first > (self.cutoff - bound) * self.compliance)
                        upper, held = upper.copy(), self.second[far]
                        upper[held] = lower[held]
                        bounds = (lower, upper)
                        if np.count_nonzero(far & broken):
                            return [bounds]
                    return self._split_pair(bounds, pair, first[pair] <= second[pair])
        integer = self.program.integer
        if not len(integer) or (lower[integer] == upper[integer]).all():
            self._accept(x)
            return []
        rounded, damage = self._rounded(x)
        damage[lower[integer] == upper[integer]] = -1.0
        if damage.max() <= 1e-7:
            self._try(self._fixed(np.concatenate((self._pattern(x)[: len(self.first)], rounded))))
            if bound >= self.cutoff:
                return []
            damage += np.abs(x[integer] - rounded)
        worst = int(damage.argmax())
        return self._split_integer(bounds, integer[worst], x[integer[worst]], rounded[worst])

    def _rounded(self, x: Floats) -> tuple[Floats, Floats]:
        """Round each integer in the direction that breaks its rows less, and say by how much.

        A big-M binary can be fractional while its pair is already complementary. Rounding it
        then breaks nothing, so branching on it would be wasted.
        """
        program = self.program
        matrix, integer = program.matrix, program.integer
        rows = program.n + matrix.rows
        activity = program.activity(x)[rows]
        choices = np.floor(x + _ZERO), np.ceil(x - _ZERO)
        damages = []
        for choice in choices:
            moved = activity + matrix.values * (choice - x)[matrix.columns]
            broken = np.maximum(program.lower[rows] - moved, moved - program.upper[rows])
            damages.append(np.bincount(matrix.columns, broken.clip(0), program.n)[integer])
        down, up = damages
        higher = np.where(np.abs(up - down) > _ZERO, up < down, x[integer] % 1 > 0.5)
        return np.where(higher, choices[1][integer], choices[0][integer]), 1.0 * np.minimum(
            down, up
        )

    def _branch_blindly(self, bounds: _Bounds) -> list[_Bounds]:
        """Split a node that has no point to go by."""
        lower, upper = bounds
        free = lower < upper
        for pair in np.flatnonzero(free[self.first] & free[self.second]).tolist():
            return self._split_pair(bounds, pair, True)
        for j in self.program.integer:
            if 0 < upper[j] - lower[j] < math.inf:
                return self._split_integer(bounds, j, (lower[j] + upper[j]) / 2, lower[j])
        return []

    def _split_pair(self, bounds: _Bounds, pair: int, first_leads: bool) -> list[_Bounds]:
        lower, upper = bounds
        children = []
        for member in self.program.pairs[pair, :: 1 if first_leads else -1]:
            held = upper.copy()
            held[member] = lower[member]
            children.append((lower, held))
        return children

    def _split_integer(self, bounds: _Bounds, j: int, value: float, liked: float) -> list[_Bounds]:
        lower, upper = bounds
        cut = min(max(math.floor(value + _ZERO), lower[j]), upper[j] - 1)
        below, above = upper.copy(), lower.copy()
        below[j], above[j] = cut, cut + 1
        children = [(lower, below), (above, upper)][:: 1 if liked <= cut else -1]
        return [child for child in children if child[0][j] <= child[1][j]]
