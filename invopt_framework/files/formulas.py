"""Finds a workbook's formulas that have no stored value, which calamine gives as empty cells.

Scripts write such formulas, since only a spreadsheet program calculates. The binary formats
store a value with every formula.
"""

import posixpath
import re
import zipfile
from collections.abc import Container, Iterator
from io import BytesIO
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse

_FORMULA_TAG = re.compile(rb"[<:]f[\s/>]")
_REFERENCE = re.compile(r"([A-Z]+)\$?\d")


class Place(NamedTuple):
    """A cell, by its row from 1 and its column from 0."""

    line: int
    column: int

    def __str__(self) -> str:
        letters, rest = "", self.column + 1
        while rest:
            rest, digit = divmod(rest - 1, 26)
            letters = chr(ord("A") + digit) + letters
        return f"{letters}{self.line}"


def uncalculated(file: IO[bytes], sheets: Container[str]) -> dict[str, list[Place]]:
    """Return the formulas with no stored value in these sheets.

    Of one formula that fills several rows, only the first row is given.
    """
    found: dict[str, list[Place]] = {}
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            cells = _open_document if "content.xml" in archive.namelist() else _excel
            for sheet, place in cells(archive, sheets):
                found.setdefault(sheet, []).append(place)
    return found


def _excel(archive: zipfile.ZipFile, sheets: Container[str]) -> Iterator[tuple[str, Place]]:
    parts = {name.lower(): name for name in archive.namelist()}
    book, links = parts.get("xl/workbook.xml"), parts.get("xl/_rels/workbook.xml.rels")
    if not (book and links):
        return
    targets = {link.get("Id"): link.get("Target", "") for link in fromstring(archive.read(links))}
    for sheet in map(_attributes, fromstring(archive.read(book)).iterfind("{*}sheets/{*}sheet")):
        if sheet["name"] in sheets:
            path = posixpath.normpath(posixpath.join("/xl", targets[sheet["id"]]))
            content = archive.read(parts[path[1:].lower()])
            if _FORMULA_TAG.search(content):
                yield from ((sheet["name"], place) for place in _excel_sheet(content))


def _excel_sheet(content: bytes) -> Iterator[Place]:
    line = 0
    for _, row in iterparse(BytesIO(content)):
        if not row.tag.endswith("}row"):
            continue
        line, column = int(row.get("r", line + 1)), -1
        for cell in row:
            column = next(_columns(cell.get("r", "")), column + 1)
            children = {_local(child.tag): child for child in cell}
            if "f" in children and not _is_stored(cell, children):
                formula = children["f"]
                filled = formula.get("ref", "") if formula.get("t") == "array" else ""
                last = max(_columns(filled), default=column)
                yield from (Place(line, place) for place in range(column, last + 1))
        row.clear()


def _is_stored(cell: Element, children: dict[str, Element]) -> bool:
    """Say whether an Excel cell has a value. An empty one counts only if it is marked as text."""
    value = children.get("v")
    return "is" in children or (value is not None and bool(value.text or cell.get("t") == "str"))


def _columns(reference: str) -> Iterator[int]:
    """Yield the columns that a reference such as B2 or B2:D9 names."""
    for letters in _REFERENCE.findall(reference):
        yield sum((ord(c) - ord("A") + 1) * 26**k for k, c in enumerate(letters[::-1])) - 1


def _open_document(archive: zipfile.ZipFile, sheets: Container[str]) -> Iterator[tuple[str, Place]]:
    content = archive.read("content.xml")
    if b":formula=" not in content:
        return
    sheet, line = "", 1
    for event, element in iterparse(BytesIO(content), ("start", "end")):
        if event == "start" and element.tag.endswith("}table"):
            sheet, line = _attributes(element).get("name", ""), 1
        elif event == "end" and element.tag.endswith("}table-row"):
            if sheet in sheets:
                yield from ((sheet, Place(line, column)) for column in _open_document_row(element))
            line += int(_attributes(element).get("number-rows-repeated", 1))
            element.clear()


def _open_document_row(row: Element) -> Iterator[int]:
    column = 0
    for cell in row:
        given = _attributes(cell)
        count = int(given.get("number-columns-repeated", 1))
        has_value = any(key.endswith("value") for key in given) or cell.find("{*}p") is not None
        if "formula" in given and not has_value:
            yield from range(column, column + count)
        column += count


def _attributes(element: Element) -> dict[str, str]:
    return {_local(key): value for key, value in element.items()}


def _local(name: str) -> str:
    return name.rpartition("}")[2]
