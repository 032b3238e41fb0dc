"""The barrier method's linear systems, `[[Q + D, A'], [A, −R]]`, for many rows at once.

D and R are positive diagonals, so the matrix is quasi-definite and needs no pivoting. Small
systems are solved densely. Large ones are the blocks of one sparse matrix, ordered only once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.parametric import ParametricProgram

_DENSE_SIZE = 16
_REGULARISATION = 1e-7
"""Keeps the factors stable. It changes only the steps, and not the point that they lead to."""

_FLOPS = 1000
"""The multiplications that a factorisation does in a nominal microsecond."""


class NewtonSystems:
    """The systems of `count` rows of a program.

    `work` is the nominal microseconds in a Newton step, with the factors' fill once that is known.
    """

    def __init__(
        self, program: ParametricProgram, count: int, regularisation: float = _REGULARISATION
    ) -> None:
        hessian, matrix, n = program.hessian, program.matrix, program.n
        self.regularisation = regularisation
        self.count, self.size = count, n + program.m
        self.signs = np.where(np.arange(self.size) < n, 1.0, -1.0)
        self.above = np.flatnonzero(hessian.rows < hessian.columns)
        self.on = np.flatnonzero(hessian.rows == hessian.columns)
        each = np.arange(self.size)
        self.rows = np.concatenate((each, hessian.rows[self.above], matrix.columns))
        self.columns = np.concatenate((each, hessian.columns[self.above], n + matrix.rows))
        self.order = np.lexsort((self.rows, self.columns))
        self._dense = np.zeros((count if self.size <= _DENSE_SIZE else 0, self.size, self.size))
        self.work = round(400 + 0.1 * count * len(program.base))
        self._upper: Any = None
        self._factors: Any = None

    @property
    def pivots(self) -> bool:
        """Whether the systems are solved densely, with pivots."""
        return len(self._dense) > 0

    def factor(self, batch: Batch, diagonal: Floats) -> None:
        """Set the matrices, given each row's D and then its R."""
        hessian, matrix = batch.hessian.entries, batch.matrix.entries
        values, last = np.empty((self.count, len(self.rows))), self.size + len(self.above)
        values[:, : self.size] = (diagonal + self.regularisation) * self.signs
        values[:, batch.hessian.pattern.rows[self.on]] += hessian[:, self.on]
        values[:, self.size : last], values[:, last:] = hessian[:, self.above], matrix
        if len(self._dense):
            self._dense[:, self.rows, self.columns] = values
            self._dense[:, self.columns, self.rows] = values
        elif self._factors is None:
            self._analyse(values[:, self.order].ravel())
        else:
            self._upper.data[:] = values[:, self.order].ravel()
            self._factors.update(self._upper, upper=True)

    def solve(self, right: Floats) -> Floats:
        """Solve for right-hand sides of shape (rows, size, any). NaN marks a breakdown."""
        if len(self._dense):
            try:
                return np.asarray(np.linalg.solve(self._dense, right), float)
            except np.linalg.LinAlgError:
                return np.full(right.shape, np.nan)
        sides = np.ascontiguousarray(right.reshape(-1, right.shape[2]).T)
        for side in sides:
            side[:] = self._factors.solve(side)
        return sides.T.reshape(right.shape)

    def _analyse(self, values: Floats) -> None:
        import qdldl
        import scipy.sparse

        rows = (self.rows[self.order] + self.size * np.arange(self.count)[:, None]).ravel()
        starts = np.append(0, np.cumsum(np.tile(np.bincount(self.columns), self.count)))
        self._upper = scipy.sparse.csc_matrix((values, rows, starts))
        self._factors = qdldl.Solver(self._upper, upper=True)
        fill = np.diff(self._factors.factors()[0].indptr).astype(float)
        self.work += round(fill @ fill / _FLOPS)
