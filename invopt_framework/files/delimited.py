"""Reads CSV and its kin. The separator is the one under which a row names the model's columns."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block, block_rows, is_blank
from invopt_framework.files.headers import MAX_TITLE_ROWS, Candidate, Wanted, find_header

# Tab comes first: a lone column is then not cut at its decimal commas.
_SEPARATORS = "\t,;| "
_GROUPED = re.compile(r"[-(]?\d{1,3}(\.\d{3})*\)?")
_OPEN_INDEX = re.compile(r"\w\[[^\[\]]*$")


def delimited_blocks(lines: Iterator[str], wanted: Wanted, singly: bool) -> Iterator[Block]:
    """Yield the rows below the header: one at a time as they arrive, or many at once."""
    seen: list[str] = []
    found = find_header(wanted, _candidates(lines, seen))
    if found is None:
        return
    header, separator = found.cells, found.separator
    numeric = wanted.places(header)[: len(wanted.numbers)]
    lines = itertools.chain(seen[found.line - 1 :], lines)
    next(_reader(lines, separator, strict=False))
    line, size = found.line, 1 if singly else block_rows(len(header))
    while chunk := list(itertools.islice(lines, size)):
        large = not singly and line > size and separator == ","
        if large and (block := _plain_block(chunk, header, numeric, line)):
            line += len(chunk)
            yield block
            continue
        # A quoted cell may hold line breaks, and so run on past the chunk.
        reader, rows = _reader(itertools.chain(chunk, lines), separator), []
        while reader.line_num < len(chunk):
            line += 1
            try:
                row = next(reader)
            except csv.Error as error:
                raise InputError(f"row {line}: {error}; look for an unclosed quote") from None
            if len(row) != len(header):
                row = _fitted(row, header, line)
            if row and (row[0].strip() or not is_blank(row)):
                rows.append((line, row))
        if rows:
            columns = ((row[place] for _, row in rows) for place in numeric)
            doubt = separator == ";" or (separator != "," and any(map(_looks_grouped, columns)))
            yield Block.of_rows(header, rows, point_may_group=doubt)


def _looks_grouped(cells: Iterable[str]) -> bool:
    """Say whether a column holds only cells such as 950 and 1.234, and some of each."""
    dotted = set()
    for cell in filter(None, map(str.strip, cells)):
        if not _GROUPED.fullmatch(cell):
            return False
        dotted.add("." in cell)
    return len(dotted) == 2


def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _candidates(lines: Iterator[str], seen: list[str]) -> Iterator[Candidate]:
    """Split each of the first lines in every way, keeping in `seen` the lines that were read."""

    def onwards(start: int) -> Iterator[str]:
        yield from seen[start:]
        for line in lines:
            seen.append(line)
            yield line

    for start, separator in itertools.product(range(MAX_TITLE_ROWS + 1), _SEPARATORS):
        try:
            cells = next(_reader(onwards(start), separator, strict=False), None)
        except csv.Error:
            continue
        if cells is None:
            return
        # The words of a title may be the names of the columns, so spaces are the last resort.
        sure = separator != " " and not seen[start].startswith("sep=")
        yield Candidate(_rejoined(cells, separator), start + 1, separator, sure)


def _rejoined(cells: list[str], separator: str) -> tuple[str, ...]:
    """Put together a name such as flow[1,3] that was written without quotes."""
    names: list[str] = []
    for cell in cells:
        if names and len(names[-1]) < 200 and _OPEN_INDEX.search(names[-1]) and "[" not in cell:
            names[-1] += separator + cell
        else:
            names.append(cell)
    return tuple(names)


def _fitted(row: list[str], header: tuple[str, ...], line: int) -> list[str]:
    """Return a row of the wrong width at the right one, or nothing if it holds no data."""
    if is_blank(row) or re.match(r"#(\s|$)", row[0]):
        return []
    if is_blank(row[len(header) :]) and is_blank(header[len(row) :]):
        return (row + [""] * len(header))[: len(header)]
    if len(row) > len(header):
        advice = "put quotes around a cell that holds the separator, such as a decimal comma"
    else:
        advice = (
            f"it ends before column {header[len(row)]!r:.60}; an empty cell needs its separator"
        )
    raise InputError(f"row {line} has {len(row)} cells, but the header has {len(header)}: {advice}")


def _plain_block(
    chunk: list[str], header: tuple[str, ...], numeric: list[int], line: int
) -> Block | None:
    """Parse lines of plain numbers many times faster, or return None if any needs more care."""
    import pyarrow.csv

    text = "".join(chunk)
    if '"' in text or ", " in text or not numeric or any(row[0] == " " for row in chunk):
        return None
    types = {str(p): "string" for p in range(len(header))} | {str(p): "float64" for p in numeric}
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    except pyarrow.ArrowInvalid:
        return None
    lines = np.arange(line + 1, line + 1 + len(table))
    block = Block(header, lines, lambda place: table[place].to_numpy())
    has_empty_rows = len(table) < len(chunk) or np.isnan(block.cells(numeric)).all(axis=1).any()
    return None if has_empty_rows else block
