"""Reads Excel and OpenDocument workbooks. The sheet is the one that has the model's columns."""

import itertools
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from invopt_framework.base.errors import InputError, listed, unrecognised
from invopt_framework.files.blocks import Block, block_rows, is_blank
from invopt_framework.files.formulas import Place, uncalculated
from invopt_framework.files.headers import MAX_TITLE_ROWS, Candidate, Wanted, as_text, find_header

MAX_UNPACKED_BYTES = 2_000_000_000


def workbook_blocks(file: IO[bytes], wanted: Wanted, sheet: str | None) -> Iterator[Block]:
    """Yield the rows below the header, from the named sheet or else the one that fits."""
    import python_calamine as calamine

    try:
        _check_size(file)
        book = calamine.load_workbook(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise unrecognised("sheet", sheet, book.sheet_names)
        shown = [
            s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([sheet] if sheet else shown)
        }
        formulas = uncalculated(file, sheets)
    except (calamine.CalamineError, zipfile.BadZipFile, ParseError) as error:
        raise InputError(f"cannot read it as a workbook: {error}") from None
    headers = {name: found for name, s in sheets.items() if (found := _header(s, wanted))}
    if not any(wanted.matches(header.cells) for header in headers.values()):
        # The header may be a row of formulas, and so have passed for an empty row.
        for name, cells in formulas.items():
            last = headers[name].line if name in headers else MAX_TITLE_ROWS + 1
            _refuse_formulas(name, [cell for cell in cells if cell.line <= last])
    if not headers:
        return
    name = _chosen(headers, wanted)
    header, cells = headers[name], formulas.get(name, [])
    if _lacking(header, wanted):
        _refuse_formulas(name, [cell for cell in cells if cell.line == header.line])
    # Calamine's rows begin at the first column that holds a value.
    _, margin = sheets[name].start or (0, 0)
    read = {margin + place for place in wanted.places(header.cells)}
    _refuse_formulas(name, [c for c in cells if c.line > header.line and c.column in read])
    below = itertools.islice(_rows(sheets[name]), header.line, None)
    rows = (row for row in below if not is_blank(row[1]))
    while chunk := list(itertools.islice(rows, block_rows(len(header.cells)))):
        yield Block.of_rows(header.cells, chunk)


def _check_size(file: IO[bytes]) -> None:
    if zipfile.is_zipfile(file):
        size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes; use CSV")
    file.seek(0)


def _rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield a sheet's rows with their numbers. An error such as #DIV/0! is text, not a blank."""
    for line, row in enumerate(sheet.iter_rows(preserve_errors=True) if sheet.end else (), 1):
        yield line, [getattr(cell, "value", cell) for cell in row]


def _header(sheet: Any, wanted: Wanted) -> Candidate | None:
    top = itertools.islice(_rows(sheet), MAX_TITLE_ROWS + 1)
    return find_header(wanted, (Candidate(tuple(map(as_text, row)), line) for line, row in top))


def _lacking(header: Candidate, wanted: Wanted) -> int:
    return len(set(wanted.needed) - set(wanted.matches(header.cells)))


def _refuse_formulas(sheet: str, cells: list[Place]) -> None:
    if cells:
        raise InputError(
            f"sheet {sheet!r}, cell {cells[0]}: the formula has no stored value; open the "
            "workbook in a spreadsheet program and save it, or write values in place of formulas"
        )


def _chosen(headers: dict[str, Candidate], wanted: Wanted) -> str:
    lacking = {name: _lacking(header, wanted) for name, header in headers.items()}
    complete = [repr(name) for name, count in lacking.items() if not count]
    if len(complete) > 1:
        raise InputError(
            f"the sheets {listed(complete)} each have the model's columns; "
            "name one after the file, as in data.xlsx#Sheet1"
        )
    return min(lacking, key=lacking.__getitem__)
