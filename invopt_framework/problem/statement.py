"""The decision maker's problem, as a forward model states it."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Sparse
from invopt_framework.errors import InputError, unrecognised

_RELATIONS = {">=": (True, False), "<=": (False, True), "==": (True, True), "=": (True, True)}


@attrs.frozen(kw_only=True, eq=False)
class Problem:
    """Optimise `x'Qx/2 + c'x + constant` subject to `A x (relations) b`, `lower <= x <= upper`.

    An entry is a number, a string of arithmetic or an `Expression`, affine in the unknowns;
    every other name in it is a signal. A vector is a list, an array, one entry for all, or a
    mapping from name or position to entry. A matrix is a list of rows, an array, a SciPy sparse
    matrix, or a mapping from (row, column) to entry. A flat `Q` is a diagonal.

    Give ranged rows as `row_lower` and `row_upper`, in place of `relations` and `b`.
    `members` lets one name under `[unknowns]` stand for several, such as an indexed cost.
    `observed` lists the variables that data record unless the user says otherwise, and
    `no_duals` maps a row whose dual cannot be observed to the reason.
    """

    variables: Sequence[str]
    c: Any
    sense: str = "min"
    Q: Any = None
    constant: float = 0.0
    constraints: Sequence[str] | None = None
    A: Any = None
    relations: str | Sequence[str] = ">="
    b: Any = None
    row_lower: Any = None
    row_upper: Any = None
    lower: Any = -math.inf
    upper: Any = math.inf
    integer: Sequence[str] = ()
    members: Mapping[str, Sequence[str]] = attrs.field(factory=dict)
    observed: Sequence[str] | None = None
    no_duals: Mapping[str, str] = attrs.field(factory=dict)

    def row_names(self) -> Sequence[str]:
        """Return the names of the rows, which are numbered from 1 unless given."""
        if self.constraints is not None:
            return self.constraints
        if isinstance(self.A, Mapping):
            raise InputError("A is given as a mapping, so `constraints` must name its rows")
        if self.A is not None and not (_is_list(self.A) or hasattr(self.A, "shape")):
            raise InputError("A must be a list of rows, such as [[1, 2], [3, 4]]")
        count = 0 if self.A is None else getattr(self.A, "shape", None) or len(self.A)
        return [str(i + 1) for i in range(count if isinstance(count, int) else count[0])]

    def row_sides(self, rows: Mapping[str, int]) -> tuple[list[Any], list[Any]]:
        """Return the lower and the upper entry of every row."""
        if self.row_lower is not None or self.row_upper is not None:
            if self.b is not None:
                raise InputError("give either b, or row_lower and row_upper, but not both")
            return (
                vector("row_lower", self.row_lower, rows, "rows", -math.inf),
                vector("row_upper", self.row_upper, rows, "rows", math.inf),
            )
        if rows and (self.b is None or self.A is None):
            raise InputError(f"{'b' if self.b is None else 'A'} is missing; rows need both A and b")
        lower, upper = [], []
        relations = vector("relations", self.relations, rows, "rows of A", ">=")
        sides = vector("b", self.b, rows, "rows of A", 0.0)
        for name, relation, side in zip(rows, relations, sides, strict=True):
            if str(relation).strip() not in _RELATIONS:
                raise InputError(f"relations: row {name} has {relation!r}; use >=, <= or ==")
            below, above = _RELATIONS[relation.strip()]
            lower.append(side if below else -math.inf)
            upper.append(side if above else math.inf)
        return lower, upper


def positions(key: str, names: Any) -> dict[str, int]:
    """Return the position of each name in a list of distinct names."""
    if not _is_list(names) or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f'{key} must be a list of names, such as ["x1", "x2"]')
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f"{key} holds '{name}' {count} times; names must be distinct")
    return {str(name): place for place, name in enumerate(names)}


def vector(key: str, given: Any, index: Mapping[str, int], what: str, default: Any) -> list[Any]:
    """Return one entry for each name of `index`."""
    if isinstance(given, Mapping):
        entries = [default] * len(index)
        for name, entry in given.items():
            entries[_place(key, name, index)] = entry
        return entries
    if not _is_list(given):
        return [default if given is None else given] * len(index)
    if len(given) != len(index):
        raise InputError(f"{key} has {len(given)} entries, but there are {len(index)} {what}")
    return [default if entry is None else entry for entry in given]


def cells(
    key: str, given: Any, rows: Mapping[str, int], columns: Mapping[str, int]
) -> Iterator[tuple[int, int, Any]]:
    """Yield (row, column, entry) for a matrix in any of its forms."""
    if given is None:
        return
    if isinstance(given, Mapping):
        for cell, entry in given.items():
            if not (isinstance(cell, tuple) and len(cell) == 2):
                raise InputError(f"{key} must be a list of rows, or map (row, column) to entries")
            yield _place(key, cell[0], rows), _place(key, cell[1], columns), entry
    elif hasattr(given, "tocoo") or isinstance(given, Sparse) or _is_numeric_matrix(given):
        matrix = Sparse.of(given)
        if tuple(matrix.shape) != (len(rows), len(columns)):
            raise InputError(f"{key} has shape {matrix.shape}, not {(len(rows), len(columns))}")
        triplets = (matrix.rows.tolist(), matrix.columns.tolist(), matrix.values.tolist())
        yield from zip(*triplets, strict=True)
    elif not _is_list(given) or not all(_is_list(row) for row in given):
        raise InputError(f"{key} must be a list of rows, such as [[1, 2], [3, 4]]")
    elif len(given) != len(rows):
        raise InputError(f"{key} has {len(given)} rows, but {len(rows)} are needed")
    else:
        for i, row in enumerate(given):
            for j, entry in enumerate(
                vector(f"row {i + 1} of {key}", row, columns, "variables", 0)
            ):
                yield i, j, entry


def hessian_cells(given: Any, columns: Mapping[str, int]) -> Iterator[tuple[int, int, Any]]:
    """Yield the cells of `Q`, which may be a flat list for a diagonal."""
    if _is_list(given) and not any(_is_list(row) for row in given):
        return ((j, j, e) for j, e in enumerate(vector("Q", given, columns, "variables", 0)))
    return cells("Q", given, columns, columns)


def _is_list(given: Any) -> bool:
    if hasattr(given, "tocoo") or isinstance(given, str | Mapping):
        return False
    return isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0


def _is_numeric_matrix(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "fiu"


def _place(key: str, name: Any, index: Mapping[str, int]) -> int:
    if isinstance(name, int | np.integer) and 0 <= name < len(index):
        return int(name)
    if name not in index:
        raise InputError(f"{key}: {unrecognised('name', name, index)}")
    return index[name]
