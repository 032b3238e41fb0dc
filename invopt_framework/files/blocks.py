"""A run of a table's rows, in the form that every source gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from invopt_framework.base.arrays import Indices

Cells: TypeAlias = NDArray[Any]

BLOCK_CELLS = 200_000
"""About how many cells are held as Python objects at a time."""


@attrs.frozen(eq=False)
class Block:
    """Cells as the source holds them. `lines` has the number by which a message calls each row.

    `content` is a grid, or a function that fetches a column. `point_may_group` is set where
    the layout hints at a language that writes a thousand as 1.000.
    """

    header: tuple[str, ...]
    lines: Indices
    content: Cells | Callable[[int], Cells]
    point_may_group: bool = False

    @classmethod
    def of_rows(
        cls,
        header: tuple[str, ...],
        rows: Sequence[tuple[int, Sequence[Any]]],
        point_may_group: bool = False,
    ) -> Block:
        """Gather numbered rows that are as wide as the header."""
        grid = objects(cell for _, row in rows for cell in row).reshape(len(rows), len(header))
        return cls(header, np.array([line for line, _ in rows], np.intp), grid, point_may_group)

    def column(self, place: int) -> Cells:
        """Return one column."""
        return self.content(place) if callable(self.content) else self.content[:, place]

    def cells(self, places: Sequence[int]) -> Cells:
        """Return some columns side by side, as numbers or else as Python objects."""
        if not callable(self.content):
            return self.content[:, places]
        columns = [self.content(place) for place in places]
        if not all(map(is_numeric, columns)):
            # One by one, since a cast would turn a date into a count of nanoseconds.
            columns = [c if c.dtype == object else objects(c) for c in columns]
        return np.column_stack(columns) if columns else np.empty((len(self.lines), 0))


def objects(cells: Iterable[Any]) -> Cells:
    """Return a flat array of the cells as they are, even where a cell is itself a list."""
    return np.fromiter(cells, object)


def is_numeric(cells: Cells) -> bool:
    """Say whether an array holds only real numbers."""
    return cells.dtype.kind in "fiub"


def is_blank(row: Iterable[Any]) -> bool:
    """Say whether a row holds nothing but spaces."""
    return not any(str(cell).strip() for cell in row)


def block_rows(width: int) -> int:
    """Return how many rows of this width make a block."""
    return max(BLOCK_CELLS // max(width, 1), 1)
