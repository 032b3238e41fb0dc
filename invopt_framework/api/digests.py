"""Recognises input that a stream has consumed, from a few bytes kept for each earlier input."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

import attrs

from invopt_framework.files.fingerprints import NO_ROWS, RowHasher
from invopt_framework.model.observations import Observations

MOST_HELD_BACK = 1024
NO_MARK = "----"
MARK_DIGITS = len(NO_MARK)
_HASH_DIGITS = 16


@attrs.frozen
class Digest:
    """A count of `rows` and their chained `hash`, or its first digits. The chain starts at `seed`.

    `marks` joins the first digits of the hash after 1, 2, 4, ... rows. Marks tell other input
    apart early, so that a live feed is not held back; only the hash proves a repeat.
    """

    rows: int = 0
    hash: str = NO_ROWS
    marks: str = ""
    seed: str = NO_ROWS

    def extended(self, hasher: RowHasher, row: Observations) -> Digest:
        """Return the digest with one more row."""
        rows, link = self.rows + 1, hasher(self.hash, row)
        return Digest(rows, link, marked(self.marks, rows, link), self.seed)

    def shortened(self) -> Digest:
        """Return the digest as it is stored, which cannot be extended."""
        return Digest(self.rows, self.hash[:_HASH_DIGITS], self.marks, self.seed)

    def mark(self, rows: int) -> str:
        """Return the mark at a power of two."""
        start = (rows.bit_length() - 1) * MARK_DIGITS
        return self.marks[start : start + MARK_DIGITS]


def marked(marks: str, rows: int, link: str) -> str:
    """Return the marks of a chain that has just reached this many rows."""
    return marks + link[:MARK_DIGITS] if rows.bit_count() == 1 else marks


@attrs.frozen(eq=False)
class Overlap:
    """How an input begins: with the `repeated` rows of an earlier one, and then the `held` rows.

    `held` is None if too many of those rows repeat a part of an earlier input. `ended_after` is
    the input's length, if it ended while it still agreed with a longer one.
    """

    repeated: Digest
    held: list[Observations] | None
    ended_after: int | None


def find_overlap(
    rows: Iterator[Observations], known: Sequence[Digest], hasher: RowHasher
) -> Overlap:
    """Read just enough rows to find the longest known input that they begin with."""
    by_length = collections.defaultdict(list)
    for digest in known:
        by_length[digest.rows].append(digest)
    links = {digest.seed: digest.seed for digest in known}
    longest = max(by_length, default=0)
    read = repeated = Digest()
    held: list[Observations] | None = []
    while read.rows < longest:
        if (row := next(rows, None)) is None:
            return Overlap(repeated, held, read.rows)
        read = read.extended(hasher, row)
        count = read.rows
        links = {seed: hasher(link, row) for seed, link in links.items()}
        if held is not None:
            held.append(row)
        if count.bit_count() == 1:
            known = [d for d in known if d.mark(count) in (links[d.seed][:MARK_DIGITS], NO_MARK)]
            longest = max((digest.rows for digest in known), default=0)
            if known and count - repeated.rows >= MOST_HELD_BACK:
                held = None
        if any(links[d.seed].startswith(d.hash) for d in by_length.get(count, ())):
            repeated, held = read, []
    return Overlap(repeated, held, None)
