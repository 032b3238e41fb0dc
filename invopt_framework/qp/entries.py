"""Reads a problem's vectors and matrices, in each of the forms that they may take."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.expressions import Expression
from invopt_framework.model.names import is_list


def vector(key: str, given: Any, index: Mapping[str, int], what: str, default: Any) -> list[Any]:
    """Return one entry for each name of `index`."""
    if isinstance(given, Mapping):
        entries = [default] * len(index)
        for name, entry in given.items():
            entries[_place(key, name, index)] = entry
        return entries
    if not is_list(given):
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
    elif not is_list(given) or not all(_is_row(row) for row in given):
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
    elif is_list(given):
        flat = not any(_is_row(row) for row in given)
    else:
        flat = isinstance(given, numbers.Real | str | Expression)
    if flat:
        return ((j, j, e) for j, e in enumerate(vector("Q", given, columns, "variables", 0)))
    return cells("Q", given, columns, columns)


def _is_row(given: Any) -> bool:
    return is_list(given) or isinstance(given, Mapping)


def _is_numeric_matrix(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "fiu"


def _place(key: str, name: Any, index: Mapping[str, int], what: str = "name") -> int:
    if isinstance(name, int | np.integer) and 0 <= name < len(index):
        return int(name)
    if name not in index:
        raise InputError(f"{key}: {unrecognised(what, name, index)}")
    return index[name]
