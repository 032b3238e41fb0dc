"""Notices a spreadsheet's row of totals, which would otherwise pass for one huge decision."""

import re
from collections.abc import Sequence

import numpy as np

from invopt_framework.errors import InputError
from invopt_framework.files.blocks import Block
from invopt_framework.problem.observations import Observations

_LABEL = re.compile(r"\s*((grand |sub-?)?totals?|sum)\s*:?\s*", re.IGNORECASE)
_FEWEST_TERMS = 5


def refuse_labelled_totals(block: Block, numeric: Sequence[int]) -> None:
    """Refuse a row that starts with a word such as Total."""
    first = next((place for place, name in enumerate(block.header) if name.strip()), 0)
    for place in {0, first}.difference(numeric) if block.header else ():
        for row, cell in enumerate(block.column(place).tolist()):
            if isinstance(cell, str) and _LABEL.fullmatch(cell):
                raise InputError(
                    f"row {block.lines[row]} starts with {cell!r}, so it looks like a row of "
                    "totals; delete it, or relabel it if it is an observation"
                )


def refuse_summed_totals(rows: Observations, signals: int) -> None:
    """Refuse a last row that is the sum of the others in every column, whatever its label."""
    summed = 0
    for column in (*rows.features.T[1 : 1 + signals], *rows.values.T):
        if np.isnan(column[-1]):
            continue
        above = column[:-1][~np.isnan(column[:-1])]
        if abs(above.sum() - column[-1]) > 1e-3 * abs(column[-1]):
            return
        summed += bool(column[-1] and np.count_nonzero(above) >= _FEWEST_TERMS)
    # In a single column, such a sum is too easily chance.
    if summed > 1:
        raise InputError(
            f"row {rows.lines[-1]} is the sum of the rows above, so it looks like a row of "
            "totals; delete it, or move it up if it is an observation"
        )
