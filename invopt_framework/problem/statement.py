"""The decision maker's problem, as a forward model states it."""

from __future__ import annotations

import collections
import math
import numbers
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Sparse
from invopt_framework.errors import InputError, unrecognised
from invopt_framework.problem.expressions import Expression

_RELATIONS = {">=": (True, False), "<=": (False, True), "==": (True, True), "=": (True, True)}


def _read_out(_: type, fields: list[attrs.Attribute[Any]]) -> list[attrs.Attribute[Any]]:
    """Make every field take a generator, or the keys or values of a dict, as a list."""
    return [field.evolve(converter=_kept) for field in fields]


def _kept(given: Any) -> Any:
    return list(given) if isinstance(given, Iterator | KeysView | ValuesView) else given


@attrs.frozen(kw_only=True, eq=False, field_transformer=_read_out)
class Problem:
    """Optimise `x'Qx/2 + c'x + constant` subject to `A x (relations) b`, `lower <= x <= upper`.

    An entry is a number, a string of arithmetic or an `Expression`, affine in the unknowns;
    every other name in it is a signal. A vector is a list, an array, one entry for all, or a
    mapping from name or position to entry. A matrix is a list of rows, an array, a SciPy sparse
    matrix, a mapping from (row, column) to entry, or one from row to vector. A vector for `Q` is
    its diagonal.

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
            if not isinstance(self.relations, str) or self.relations != ">=":
                raise InputError(
                    "relations go with b, not with row_lower and row_upper; "
                    "for an equation, give the same entry in both"
                )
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
    wanted = f'{key} must be a list of names, such as ["x1", "x[a,2]"]'
    if not _is_list(names):
        raise InputError(f"{wanted}, not {names!r:.60}")
    for name in names:
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"{wanted}, but it holds {name!r:.60}")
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
            if isinstance(cell, tuple) and len(cell) == 2:
                i = _place(key, cell[0], rows, "row")
                yield i, _place(key, cell[1], columns, "variable"), entry
            elif _is_row(entry):
                yield from _row(key, cell, _place(key, cell, rows, "row"), entry, columns)
            else:
                raise InputError(f"{key} must be a list of rows, or map (row, column) to entries")
    elif hasattr(given, "tocoo") or isinstance(given, Sparse) or _is_numeric_matrix(given):
        matrix = Sparse.of(given)
        if tuple(matrix.shape) != (len(rows), len(columns)):
            raise InputError(f"{key} has shape {matrix.shape}, not {(len(rows), len(columns))}")
        triplets = (matrix.rows.tolist(), matrix.columns.tolist(), matrix.values.tolist())
        yield from zip(*triplets, strict=True)
    elif not _is_list(given) or not all(_is_row(row) for row in given):
        raise InputError(f"{key} must be a list of rows, such as [[1, 2], [3, 4]]")
    elif len(given) != len(rows):
        raise InputError(f"{key} has {len(given)} rows, but {len(rows)} are needed")
    else:
        for i, row in enumerate(given):
            yield from _row(key, i + 1, i, row, columns)


def _row(
    key: str, name: object, i: int, row: Any, columns: Mapping[str, int]
) -> Iterator[tuple[int, int, Any]]:
    title = f"row {name} of {key}"
    if isinstance(row, Mapping):
        return ((i, _place(title, v, columns, "variable"), entry) for v, entry in row.items())
    return ((i, j, entry) for j, entry in enumerate(vector(title, row, columns, "variables", 0)))


def hessian_cells(given: Any, columns: Mapping[str, int]) -> Iterator[tuple[int, int, Any]]:
    """Yield the cells of `Q`, which may be a vector for a diagonal."""
    if isinstance(given, Mapping):
        flat = not any(isinstance(cell, tuple) or _is_row(entry) for cell, entry in given.items())
    elif _is_list(given):
        flat = not any(_is_row(row) for row in given)
    else:
        flat = isinstance(given, numbers.Real | str | Expression)
    if flat:
        return ((j, j, e) for j, e in enumerate(vector("Q", given, columns, "variables", 0)))
    return cells("Q", given, columns, columns)


def _is_list(given: Any) -> bool:
    if hasattr(given, "tocoo") or isinstance(given, str | Mapping):
        return False
    return isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0


def _is_row(given: Any) -> bool:
    return _is_list(given) or isinstance(given, Mapping)


def _is_numeric_matrix(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "fiu"


def _place(key: str, name: Any, index: Mapping[str, int], what: str = "name") -> int:
    if isinstance(name, int | np.integer) and 0 <= name < len(index):
        return int(name)
    if name not in index:
        raise InputError(f"{key}: {unrecognised(what, name, index)}")
    return index[name]
