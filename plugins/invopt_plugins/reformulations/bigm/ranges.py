"""The range of each variable and row of a program, by interval arithmetic and by LPs."""

from __future__ import annotations

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Indices

_ROUNDS = 6


def extent(matrix: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the least and greatest `matrix @ v` over a box, for one matrix or a stack."""
    ends = [np.where(matrix == 0, 0.0, end[..., None, :]) * matrix for end in (low, high)]
    return np.minimum(*ends).sum(axis=-1), np.maximum(*ends).sum(axis=-1)


class Ranges:
    """Limits `low` and `high` on a program's stacked values, which only ever narrow."""

    def __init__(self, program: invopt.Program, solver: invopt.Solver) -> None:
        n, m = program.n, program.m
        # Each row's value becomes a variable, so that a cut may speak of it.
        values = invopt.Sparse.diagonal(np.full(m, -1.0))
        matrix = invopt.Sparse.assemble((m, n + m), (0, 0, program.matrix), (0, n, values))
        lower, upper = np.append(program.lower, np.zeros(m)), np.append(program.upper, np.zeros(m))
        self.program, self.solver = invopt.Program(np.zeros(n + m), matrix, lower, upper), solver
        self.low, self.high = program.lower.copy(), program.upper.copy()
        self._opened = solver.open(self.program)
        self._propagate()

    def limit(self, places: Indices, low: Floats | float, high: Floats | float) -> None:
        """Impose limits that do not follow from the rows."""
        self.program = self.program.within(self.program.lower.copy(), self.program.upper.copy())
        for lower, upper in (self.low, self.high), (self.program.lower, self.program.upper):
            lower[places] = np.maximum(lower[places], low)
            upper[places] = np.maximum(np.minimum(upper[places], high), lower[places])
        self._propagate()

    def cut(self, weights: Floats, most: float) -> None:
        """Impose `weights @ values <= most`."""
        nothing = np.zeros(0)
        row = invopt.Sparse.of(weights[None])
        self.program = self.program.extended(nothing, nothing, row, -np.inf, most)
        self._propagate()

    def narrow(self, place: int, side: int = 1) -> None:
        """Find a value's greatest (side 1) or least (side -1) by an LP."""
        cost = np.zeros(self.program.n)
        cost[place] = -side
        if not self._opened.fits(self.program):
            self._opened = self.solver.open(self.program)
        solution = self._opened.solve(attrs.evolve(self.program, cost=cost))
        if solution.status == "optimal" and solution.x is not None:
            ends = self.high if side > 0 else self.low
            ends[place] = np.clip(solution.x[place], self.low[place], self.high[place])

    def close(self, places: Indices) -> None:
        """Try an LP for every infinite limit of these values."""
        for side, ends in (-1, self.low), (1, self.high):
            for place in places[np.isinf(ends[places])]:
                self.narrow(place, side)

    def _propagate(self) -> None:
        """Limit each variable by what the other terms of its rows leave over."""
        program, low, high = self.program, self.low, self.high
        held = program.matrix.csr.tocoo()
        # Every row is read as two rows `terms <= most`.
        rows, columns = np.append(held.row, program.m + held.row), np.tile(held.col, 2)
        values = np.append(held.data, -held.data)
        most = np.append(program.upper[program.n :], -program.lower[program.n :])[rows]
        rising = values > 0
        for _ in range(_ROUNDS):
            least = values * np.where(rising, low[columns], high[columns])
            endless = np.isinf(least)
            least[endless] = 0.0
            others = np.bincount(rows, least)[rows] - least
            rounding = 1e-14 * np.bincount(rows, np.abs(least))[rows]
            room = np.where(np.bincount(rows, endless)[rows] > endless, np.inf, most - others)
            ends = (room + rounding) / values
            np.maximum.at(low, columns[~rising], ends[~rising])
            np.minimum(low, high, out=low)
            np.minimum.at(high, columns[rising], ends[rising])
            np.maximum(high, low, out=high)
