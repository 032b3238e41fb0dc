"""Finds a table's header, and in it the columns that a model needs."""

from __future__ import annotations

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from invopt_framework.base.errors import InputError, listed

MAX_TITLE_ROWS = 100

# What parts two digits is kept, since x_1_11 is not x_11_1; so is the sign in price-1.
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\s_]+(?=\d)")
_DECORATION = re.compile(r"""^[#'\s]+|[\s_"\ufeff\u200b]|-(?=[^\W\d])|'(?=.*\])""")
_NUMBER = re.compile(r"\s*[-+(]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\)?\s*")


@functools.lru_cache(maxsize=65_536)
def folded(name: str) -> str:
    """Return what is left of a name without its case and spacing."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return _DECORATION.sub("", _BETWEEN_DIGITS.sub("\0", plain))


@attrs.frozen
class Wanted:
    """The columns to look for: those that must hold `numbers`, `labels`, and optional `others`.

    A header that is exactly one of these names is never taken for another.
    """

    numbers: tuple[str, ...]
    labels: tuple[str, ...] = ()
    others: tuple[str, ...] = ()

    @property
    def needed(self) -> tuple[str, ...]:
        """The columns that must be there."""
        return self.numbers + self.labels

    def matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the places that may hold each name, leaving out the names that have none."""
        names = dict.fromkeys(self.needed + self.others)
        found, loose = collections.defaultdict(list), collections.defaultdict(list)
        for place, cell in enumerate(header):
            if (name := cell if cell in names else cell.strip()) in names:
                found[name].append(place)
            else:
                loose[folded(cell)].append(place)
        rest = {name: folded(name) for name in names if name not in found}
        rivals = collections.Counter(rest.values())
        return found | {
            n: loose[key] for n, key in rest.items() if key in loose and rivals[key] == 1
        }

    @functools.lru_cache(maxsize=64)  # noqa: B019 (the cache is bounded, and holds only names)
    def places(self, header: tuple[str, ...]) -> list[int]:
        """Return the place of each needed column, or say what is missing or doubled."""
        found = self.matches(header)
        if missing := [name for name in self.needed if name not in found]:
            taken = {place for places in found.values() for place in places}
            raise _missing(missing, [c for place, c in enumerate(header) if place not in taken])
        for name in self.needed:
            if len(found[name]) > 1:
                twins = listed(f"{header[place]!r} (column {place + 1})" for place in found[name])
                raise InputError(f"duplicate columns for {name!r}: {twins}; keep only one")
        return [found[name][0] for name in self.needed]


@attrs.frozen
class Candidate:
    """A row, split in one way, that may be the header. A `sure` one needs no comparison."""

    cells: tuple[str, ...]
    line: int
    separator: str = ""
    sure: bool = True


def find_header(wanted: Wanted, candidates: Iterable[Candidate]) -> Candidate | None:
    """Return the candidate that names most of the columns, reading no further than needed."""
    best, best_rank, needed = None, (-1, False, 0, 0), len(wanted.needed)
    for candidate in candidates:
        filled = [cell for cell in candidate.cells if cell.strip()]
        if not filled:
            continue
        found = wanted.matches(candidate.cells)
        count = sum(name in found for name in wanted.needed) if needed else len(found)
        if needed and count == needed and candidate.sure:
            return candidate
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        # Where nothing matches, the widest row of words is the likeliest header.
        width = len(filled) if candidate.sure and not numbers else 0
        rank = (count, candidate.sure, width, -candidate.line)
        if rank > best_rank:
            best, best_rank = candidate, rank
        elif 2 * best_rank[0] >= needed and numbers >= max(best_rank[0], 2):
            break  # The data have begun, and a live stream must not be kept waiting.
    return best


def as_text(cell: Any) -> str:
    """Return a header or label as text. A spreadsheet stores the label 201 as 201.0."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _missing(names: list[str], spare: list[str]) -> InputError:
    import difflib

    by_folded = {folded(cell): cell for cell in spare[:10_000] if cell.strip()}
    nearest = difflib.get_close_matches(folded(names[0]), by_folded, n=1, cutoff=0.5)
    if nearest:
        advice = f"the nearest is {by_folded[nearest[0]]!r:.60}: rename it if it is the same"
    elif by_folded:
        advice = f"the other columns are {listed(f'{c!r:.40}' for c in by_folded.values())}"
    else:
        advice = "add it, correct the name in the model, or list it there under [unknowns]"
    if not ("".join(names).isascii() or "".join(by_folded.values()).isascii()):
        advice += "; if the file's names come out garbled, save it as UTF-8"
    more = f" (also missing: {listed(names[1:])})" if names[1:] else ""
    return InputError(f"column {names[0]!r} is missing; {advice}{more}")
