"""What the data record of each decision: variables, sums of them, and duals."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.base.errors import InputError
from invopt_framework.model.expressions import expression, symbol
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.names import positions
from invopt_framework.model.unknowns import linear

_DUAL = re.compile(r"\s*dual\s*\(\s*`?(.*?)`?\s*\)\s*", re.IGNORECASE)


@attrs.frozen(eq=False)
class Observed:
    """Each recorded column as `primal @ x + dual @ y + offset`, for the rows' multipliers y."""

    columns: tuple[str, ...]
    primal: Sparse
    dual: Sparse
    offset: Floats

    @classmethod
    def of(cls, given: Any, source: SolutionMap) -> Observed:
        """Read a model's `observed`: nothing, a list of variables, or a table of expressions."""
        given = source.variables if given is None else given
        if not isinstance(given, Mapping | Sequence) or isinstance(given, str) or not given:
            raise InputError("observed must be a list of variables or a table, and not empty")
        if not isinstance(given, Mapping):
            given = {name: symbol(name) for name in positions("observed", given)}
        variables = {name: j for j, name in enumerate(source.variables)}
        primal: list[tuple[int, int, float]] = []
        dual: list[tuple[int, int, float]] = []
        offset = np.zeros(len(given))
        for i, (column, entry) in enumerate(given.items()):
            try:
                if isinstance(entry, str) and (match := _DUAL.fullmatch(entry)):
                    dual.append((i, *source.dual(match[1])))
                    continue
                named = isinstance(entry, str) and entry in variables
                weights, offset[i] = linear(
                    symbol(entry) if named else expression(entry), variables, "variable"
                )
                if not weights:
                    raise InputError("it holds no variable")
                primal += [(i, j, weight) for j, weight in weights.items()]
            except InputError as error:
                raise InputError(f"observed.{column}: {error}") from None
        return cls(
            tuple(given),
            _matrix((len(given), len(variables)), primal),
            _matrix((len(given), len(source.constraints)), dual),
            offset,
        )

    @property
    def has_duals(self) -> bool:
        """Whether any column records a dual."""
        return len(self.dual.rows) > 0

    @functools.cached_property
    def is_dual(self) -> Mask:
        """Marks the columns that record a dual."""
        return np.isin(np.arange(len(self.columns)), self.dual.rows)

    @functools.cached_property
    def plain(self) -> bool:
        """Whether the columns are exactly the variables, in order."""
        primal, order = self.primal, np.arange(self.primal.shape[1])
        return (
            len(self.columns) == len(order)
            and np.array_equal(primal.rows, order)
            and np.array_equal(primal.columns, order)
            and bool((primal.values == 1).all() and not self.offset.any())
        )

    def variables(self, values: Floats) -> Floats:
        """Return the variables that a column records alone, and NaN for the others."""
        return values.copy() if self.plain else self._alone(self.primal, values)

    def multipliers(self, values: Floats) -> Floats:
        """Return the rows' multipliers that a column records, and NaN for the others."""
        return self._alone(self.dual, values)

    def _alone(self, matrix: Sparse, values: Floats) -> Floats:
        alone = np.bincount(matrix.rows, minlength=matrix.shape[0])[matrix.rows] == 1
        found = np.full((len(values), matrix.shape[1]), np.nan)
        recorded = (values - self.offset)[:, matrix.rows[alone]]
        found[:, matrix.columns[alone]] = recorded / matrix.values[alone]
        return found

    def change(self, x: Floats, y: Floats) -> Floats:
        """Apply the linear part along the second axis, to steps or derivatives of x and y."""
        if self.plain:
            return x
        columns = _along_second_axis(self.primal, x)
        return columns + _along_second_axis(self.dual, y) if self.has_duals else columns

    def values(self, x: Floats, y: Floats) -> Floats:
        """Return the columns for each row of decisions x and of multipliers y."""
        return x if self.plain else self.change(x, y) + self.offset


def _along_second_axis(matrix: Sparse, array: Floats) -> Floats:
    moved = np.moveaxis(array, 1, 0)
    product = matrix @ moved.reshape(len(moved), -1)
    return np.moveaxis(product.reshape(matrix.shape[0], *moved.shape[1:]), 0, 1)


def _matrix(shape: tuple[int, int], triplets: list[tuple[int, int, float]]) -> Sparse:
    rows, columns, values = np.array(triplets, float).reshape(-1, 3).T.copy()
    return Sparse(shape, rows.astype(np.intp), columns.astype(np.intp), values)
