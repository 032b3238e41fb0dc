"""Turns blocks of cells into checked numbers for one model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block
from invopt_framework.files.headers import Wanted
from invopt_framework.files.notation import LARGEST, Notation
from invopt_framework.files.sources import blocks, file_name
from invopt_framework.files.totals import refuse_labelled_totals
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations


@attrs.frozen(eq=False)
class Parsed:
    """A block, the `places` of the needed columns, their `numbers`, and which of them are `bad`."""

    block: Block
    places: list[int]
    numbers: Floats
    bad: Mask


class Reader:
    """Reads one table. Its numbers are the signals, then the decisions, then the weight."""

    def __init__(self, model: Model, decisions: bool = True, labels: tuple[str, ...] = ()) -> None:
        self.model, self.notation = model, Notation()
        recorded = model.observed.columns + ((model.row_weight,) if model.row_weight else ())
        self.wanted = Wanted(
            model.signals + (recorded if decisions else ()), labels, recorded + model.variables
        )
        first = len(model.signals)
        self._decisions = slice(first, first + len(model.observed.columns)) if decisions else None
        self._weighted = decisions and bool(model.row_weight)

    def parse(self, data: Any, singly: bool = False) -> Iterator[Parsed]:
        """Yield each block of a table with its numbers, and refuse a table with no rows."""
        count, is_file = 0, file_name(data) is not None
        for block in blocks(data, self.wanted, singly):
            parsed = self.parse_block(block)
            if is_file:
                refuse_labelled_totals(block, parsed.places[: len(self.wanted.numbers)])
            count += len(block.lines)
            yield parsed
        if not count:
            raise InputError("there are no rows of data")

    def parse_block(self, block: Block) -> Parsed:
        """Find a block's columns, and read their cells."""
        places = self.wanted.places(block.header)
        cells = block.cells(places[: len(self.wanted.numbers)])
        numbers = self.notation.read(cells, block.point_may_group)
        bad = ~(np.abs(numbers) < LARGEST)
        if self._decisions:
            bad[:, self._decisions] &= ~np.isnan(numbers[:, self._decisions])
        if self._weighted:
            bad[:, -1] |= numbers[:, -1] < 0
        return Parsed(block, places, numbers, bad)

    def observations(self, parsed: Parsed, rows: Indices | slice = slice(None)) -> Observations:
        """Return some rows of a block, or raise the error of their first bad cell."""
        if parsed.bad[rows].any():
            row, column = np.argwhere(parsed.bad[rows])[0]
            raise self._error(parsed, int(np.arange(len(parsed.bad))[rows][row]), int(column))
        numbers = parsed.numbers[rows]
        return self.model.observations(
            numbers[:, : len(self.model.signals)],
            numbers[:, self._decisions].copy() if self._decisions else None,
            numbers[:, -1].copy() if self._weighted else None,
            parsed.block.lines[rows],
        )

    def _error(self, parsed: Parsed, row: int, column: int) -> InputError:
        block, place, number = parsed.block, parsed.places[column], parsed.numbers[row, column]
        is_signal = column < len(self.model.signals)
        is_weight = self._weighted and column == len(self.wanted.numbers) - 1
        if np.isnan(number):
            role = "signal" if is_signal else "weight"
            fault = f"the cell is empty or NaN, but a {role} needs a value in every row"
        elif abs(number) < LARGEST:
            fault = f"the weight {number:g} is negative; use zero or more"
        else:
            fault = self.notation.complaint(block.column(place)[row])
            if fault.endswith("not a number") and not (is_signal or is_weight):
                fault += "; leave the cell empty if it was not observed"
        return InputError(
            f"row {block.lines[row]}, column {block.header[place].strip()!r}: {fault}"
        )
