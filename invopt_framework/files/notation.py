"""Reads numbers as a table writes them, with a decimal point or a decimal comma.

A cell such as 1,234 means two things. It is read only where other cells show which: 0,5 shows a
decimal comma, and 1,234.5 a comma that groups thousands. Parentheses, as in accounts, mean a minus.
"""

import contextlib
import math
import re
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.files.blocks import Cells, is_numeric

LARGEST = 1e100
"""Sums of squares of numbers below this cannot overflow."""

_EMPTY = frozenset({"", "NA", "NaN", "nan", "<NA>"})
_PLAIN_SIGNS = str.maketrans("−－．，（）", "--.,()")
_PARENTHESISED = re.compile(r"\(\s*([.,]?\d[^()]*)\)")
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}


@attrs.define
class Notation:
    """What a table has shown so far: its `decimal` mark, and whether the other one groups."""

    decimal: str | None = None
    grouped: bool = False

    def read(self, cells: Cells, point_may_group: bool = False) -> Floats:
        """Return the numbers, with NaN for an empty cell and infinity for an unreadable one."""
        if is_numeric(cells):
            return cells.astype(float, copy=False)
        flat = cells.ravel().tolist()
        if self.decimal is None:
            self._find_mark([_tidy(c) for c in flat if isinstance(c, str)], point_may_group)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return np.array(self._plain(flat)).reshape(cells.shape)
        if self.decimal and not self.grouped:
            other = _OTHER[self.decimal]
            marked = (_tidy(c) for c in flat if isinstance(c, str) and other in c)
            self.grouped = any(_shows(text, self.decimal) for text in marked)
        return np.array([self._number(cell) for cell in flat]).reshape(cells.shape)

    def complaint(self, cell: Any) -> str:
        """Say why a cell that is not empty gave no finite number."""
        written = str(cell).strip()
        text = _tidy(written)
        shown = repr(written if len(written) <= 40 else written[:37] + "...")
        if _AMBIGUOUS.fullmatch(text):
            whole, fraction = re.split("[.,]", text)
            return (
                f"{shown} is ambiguous; write {whole}{fraction} if the {_NAMES[text[-4]]} groups "
                f"thousands, or {whole}{self.decimal or text[-4]}{fraction}0 if it marks decimals"
            )
        if self.decimal and _OTHER[self.decimal] in text and _shows(text, _OTHER[self.decimal]):
            return f"{shown} is not a number in a table with decimal {_NAMES[self.decimal]}s"
        with contextlib.suppress(ValueError):
            if abs(float(text)) >= LARGEST:
                return f"{shown} is not a finite number below {LARGEST:g}"
        return f"{shown} is not a number"

    def _find_mark(self, texts: list[str], point_may_group: bool) -> None:
        marked = {mark: [text for text in texts if mark in text] for mark in _OTHER}
        if marked["."] and not (marked[","] or point_may_group):
            self.decimal = "."
            return
        # By majority, so that a stray cell is the one reported.
        votes = {m: sum(_shows(text, m) for text in marked["."] + marked[","]) for m in _OTHER}
        if any(votes.values()):
            self.decimal = max(votes, key=votes.__getitem__)

    def _plain(self, cells: list[Any]) -> list[float]:
        """Convert cells that need no more than their decimal mark changed, or raise an error."""
        if self.decimal == ".":
            return [float(cell) if cell != "" else math.nan for cell in cells]
        if "." in "".join(cells):
            raise ValueError
        mark = "." if self.decimal else ","
        return [float(cell.replace(",", mark) or "nan") for cell in cells]

    def _number(self, cell: Any) -> float:
        if cell is None:
            return math.nan
        if isinstance(cell, float | bool | np.bool_):
            return float(cell)
        text = _tidy(str(cell))
        if text in _EMPTY:
            return math.nan
        mark = self.decimal or "."
        if not isinstance(cell, str):
            mark = "."
        elif _AMBIGUOUS.fullmatch(text) and text[-4] != self.decimal and not self.grouped:
            return math.inf
        if not (_SPELLINGS[mark].fullmatch(text) and re.match(r"[-+]?[.,]?\d", text)):
            return math.inf
        return float(re.sub(rf"[{_OTHER[mark]}\s'’]", "", text).replace(",", "."))


def _tidy(text: str) -> str:
    text = text.strip().translate(_PLAIN_SIGNS)
    negative = _PARENTHESISED.fullmatch(text)
    return f"-{negative[1].rstrip()}" if negative else text


def _shows(text: str, mark: str) -> bool:
    """Say whether a text with a point or a comma in it is a number only under this decimal mark."""
    return bool(_SPELLINGS[mark].fullmatch(text)) and not _SPELLINGS[_OTHER[mark]].fullmatch(text)
