"""Array types, and a sparse matrix that is cheap enough to build for every update."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import scipy.sparse

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

NO_INDICES: Indices = np.zeros(0, np.intp)
DENSE_CELLS = 40_000
"""Up to this many cells, a product is faster through a dense copy."""

V = TypeVar("V")


class cached(Generic[V]):
    """`functools.cached_property` without the lock that Python 3.11 takes on every first use."""

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, kind: type | None = None) -> V:
        if owner is None:
            return self  # type: ignore[return-value]
        value = owner.__dict__[self.compute.__name__] = self.compute(owner)
        return value


def largest(values: Floats) -> float:
    """Return the maximum of a short vector, several times faster than `max` does."""
    return values.item(values.argmax())


@attrs.frozen(eq=False, slots=False)
class Sparse:
    """A matrix as (row, column, value) triplets. Triplets at the same place add up.

    SciPy takes longer to construct a small matrix than a solver takes to solve with it, so
    programs hold this type, and `csr` and `csc` convert it where a library needs that.
    """

    shape: tuple[int, int]
    rows: Indices = NO_INDICES
    columns: Indices = NO_INDICES
    values: Floats = attrs.field(factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, matrix: Any) -> Sparse:
        """Convert a nested list, a NumPy array or a SciPy sparse matrix."""
        if isinstance(matrix, Sparse):
            return matrix
        if hasattr(matrix, "tocoo"):
            coo = matrix.tocoo()
            return cls(
                coo.shape, coo.row.astype(np.intp), coo.col.astype(np.intp), coo.data.astype(float)
            )
        dense = np.asarray(matrix, float)
        rows, columns = (dense != 0).nonzero()
        return cls((dense.shape[0], dense.shape[1]), rows, columns, dense[rows, columns])

    @classmethod
    def owning(cls, dense: Floats) -> Sparse:
        """Convert an array that nobody will change, and keep it as `dense`."""
        matrix = cls.of(dense)
        matrix.__dict__["dense"] = dense
        return matrix

    @classmethod
    def diagonal(cls, values: ArrayLike) -> Sparse:
        """Return the square matrix with this diagonal."""
        entries = np.asarray(values, float)
        index = np.arange(len(entries))
        return cls((len(entries), len(entries)), index, index, entries)

    @classmethod
    def assemble(cls, shape: tuple[int, int], *blocks: tuple[int, int, Sparse]) -> Sparse:
        """Add up blocks, each given as (first row, first column, matrix)."""
        return cls(
            shape,
            np.concatenate([part.rows + top if top else part.rows for top, _, part in blocks]),
            np.concatenate([part.columns + at if at else part.columns for _, at, part in blocks]),
            np.concatenate([part.values for _, _, part in blocks]),
        )

    @cached
    def dense(self) -> Floats:
        """The matrix as a NumPy array, which callers share and must not change."""
        height, width = self.shape
        return sum_at(self.rows * width + self.columns, self.values, height * width).reshape(
            self.shape
        )

    @cached
    def csr(self) -> scipy.sparse.csr_array[np.float64]:
        """The matrix for SciPy, by rows, with no duplicate or zero entries."""
        import scipy.sparse

        matrix = scipy.sparse.csr_array((self.values, (self.rows, self.columns)), shape=self.shape)
        matrix.eliminate_zeros()
        return matrix

    @cached
    def csc(self) -> scipy.sparse.csc_array[np.float64]:
        """The matrix for SciPy, by columns, with no duplicate or zero entries."""
        return self.csr.tocsc()

    @cached
    def T(self) -> Sparse:
        """The transpose."""
        return Sparse((self.shape[1], self.shape[0]), self.columns, self.rows, self.values)

    @cached
    def operator(self) -> Any:
        """Whichever of `dense` and `csr` multiplies faster."""
        return self.dense if self.shape[0] * self.shape[1] <= DENSE_CELLS else self.csr

    def __matmul__(self, other: Floats) -> Floats:
        product: Floats = self.operator.dot(other)
        return product

    @cached
    def main_diagonal(self) -> Floats:
        """The diagonal of a square matrix."""
        return sum_at(self.rows, self.values * (self.rows == self.columns), self.shape[0])

    def scaled(self, by: float | Floats, columns: Floats | None = None) -> Sparse:
        """Multiply by a number or each row by its own, and each column by its own if given."""
        values = self.values * (by[self.rows] if isinstance(by, np.ndarray) else by)
        if columns is not None:
            values *= columns[self.columns]
        return Sparse(self.shape, self.rows, self.columns, values)

    def take(self, rows: Indices | Sequence[int]) -> Sparse:
        """Return the given rows, which must be distinct, in the given order."""
        place = np.full(self.shape[0], -1)
        place[rows] = np.arange(len(rows))
        kept = place[self.rows] >= 0
        shape = (len(rows), self.shape[1])
        return Sparse(shape, place[self.rows[kept]], self.columns[kept], self.values[kept])

    def row_sizes(self) -> Floats:
        """Return the largest magnitude in each row, or 1 for a row of zeros."""
        return self._row_sizes

    @cached
    def _row_sizes(self) -> Floats:
        sizes = np.zeros(self.shape[0])
        np.maximum.at(sizes, self.rows, np.abs(self.values))
        sizes[sizes == 0] = 1.0
        sizes.flags.writeable = False
        return sizes

    def gram(self, weights: Floats) -> Sparse:
        """Return M' diag(weights) M."""
        size = self.shape[1]
        if self._one_entry_a_row:
            values = self.values**2 * weights[self.rows]
            return Sparse((size, size), self.columns, self.columns, values)
        return Sparse.of(self.T.operator @ self.scaled(weights).operator)

    @cached
    def _one_entry_a_row(self) -> bool:
        return len(np.unique(self.rows)) == len(self.rows)


def sum_at(places: Indices, values: Floats, size: int) -> Floats:
    """Return a vector of `size` that holds the sum of the values at each place."""
    return np.bincount(places, values, size).astype(float, copy=False)


class Scatter:
    """Adds up the second axis of an array into fixed places, for many rows at once."""

    def __init__(self, places: Indices) -> None:
        self.order = np.argsort(places, kind="stable")
        self.places, self.starts = np.unique(places[self.order], return_index=True)
        self.distinct = len(self.places) == len(places)
        self._given = places

    def add(self, values: Floats, onto: Floats) -> Floats:
        """Add `values[:, i]` to `onto[:, places[i]]` in place, and return `onto`."""
        if self.distinct:
            onto[:, self._given] += values
        else:
            onto[:, self.places] += np.add.reduceat(values[:, self.order], self.starts, axis=1)
        return onto
