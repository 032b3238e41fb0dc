"""Notices a spreadsheet's row of totals, which would otherwise pass for one huge decision."""

import re
from collections.abc import Sequence

from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block

_LABEL = re.compile(r"\s*((grand |sub-?)?totals?|sum)\s*:?\s*", re.IGNORECASE)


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
