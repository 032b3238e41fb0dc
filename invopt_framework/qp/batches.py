"""Many programs of one pattern, held as arrays with a row for each."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, Sparse
from invopt_framework.programs.program import Program
from invopt_framework.qp.parametric import ParametricProgram


@attrs.frozen(eq=False)
class Stack:
    """Matrices of one pattern. `values` has a row for each, or is None if they are all alike."""

    pattern: Sparse
    values: Floats | None

    def __getitem__(self, rows: Indices | Mask | slice) -> Stack:
        return self if self.values is None else Stack(self.pattern, self.values[rows])

    @property
    def entries(self) -> Floats:
        """The values, with a single row if the matrices are all alike."""
        return self.pattern.values[None] if self.values is None else self.values

    def member(self, row: int) -> Sparse:
        """Return one of the matrices."""
        if self.values is None:
            return self.pattern
        return attrs.evolve(self.pattern, values=self.values[row])

    @property
    def T(self) -> Stack:
        """The transposes."""
        return Stack(self.pattern.T, self.values)

    @functools.cached_property
    def dense(self) -> Floats:
        """The matrices as one array, whose first axis has length 1 if they are all alike."""
        if self.values is None:
            return self.pattern.dense[None]
        shape = (len(self.values), *self.pattern.shape)
        dense = np.zeros(shape, order="F" if self.values.flags.f_contiguous else "C")
        dense[:, self.pattern.rows, self.pattern.columns] = self.values
        return dense

    def times(self, vectors: Floats) -> Floats:
        """Multiply each matrix by its own row of `vectors`."""
        pattern = self.pattern
        if self.values is None:
            return each_times(pattern.operator, vectors)
        return each_times(_adder(pattern), self.values * vectors[:, pattern.columns])

    @functools.cached_property
    def row_sizes(self) -> Floats:
        """The sum of the magnitudes in each row of each matrix, or 1 for a row of zeros."""
        sizes = each_times(_adder(self.pattern), np.abs(self.entries))
        return np.where(sizes > 0, sizes, 1.0)


@functools.lru_cache(maxsize=16)
def _adder(pattern: Sparse) -> Floats:
    """Return the matrix that adds a pattern's entries up by row."""
    count = len(pattern.rows)
    adder = Sparse((pattern.shape[0], count), pattern.rows, np.arange(count), np.ones(count))
    return adder.operator  # type: ignore[no-any-return]


def each_times(matrix: Floats, vectors: Floats) -> Floats:
    """Multiply a matrix by each row of `vectors`, leaving the result's columns contiguous."""
    product: Floats = (matrix @ vectors.T).T
    return product


@attrs.frozen(eq=False)
class Batch:
    """Convex programs that share a pattern with no repeated cells. Bounds are stacked."""

    hessian: Stack
    matrix: Stack
    cost: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, program: ParametricProgram, numbers: Floats) -> Batch:
        """Return the forward problems with these rows of numbers."""
        at = program.sections
        return cls(
            Stack(program.hessian, numbers[:, at.hessian] if program.varies("hessian") else None),
            Stack(program.matrix, numbers[:, at.matrix] if program.varies("matrix") else None),
            numbers[:, at.cost],
            numbers[:, at.lower],
            numbers[:, at.upper],
        )

    @classmethod
    def single(cls, program: Program) -> Batch:
        """Return a batch of one."""
        vectors = (program.cost[None], program.lower[None], program.upper[None])
        return cls(Stack(program.hessian, None), Stack(program.matrix, None), *vectors)

    def __len__(self) -> int:
        return len(self.cost)

    def __getitem__(self, rows: Indices | Mask | slice) -> Batch:
        vectors = (self.cost[rows], self.lower[rows], self.upper[rows])
        return Batch(self.hessian[rows], self.matrix[rows], *vectors)

    @property
    def n(self) -> int:
        """The number of variables."""
        return self.matrix.pattern.shape[1]

    @property
    def m(self) -> int:
        """The number of rows."""
        return self.matrix.pattern.shape[0]

    def activity(self, x: Floats) -> Floats:
        """Return the stacked values that the bounds apply to."""
        return np.concatenate((x, self.matrix.times(x)), axis=1)

    @functools.cached_property
    def sizes(self) -> Floats:
        """The stacked sizes of the constraints: 1 for a variable, and a row's magnitude."""
        rows = self.matrix.row_sizes
        sizes = np.ones((len(rows), self.n + self.m), order="F")
        sizes[:, self.n :] = rows
        return sizes
