"""Writes a table of results. A file's suffix gives its format, and CSV is the default."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.files.atomic import replacing
from invopt_framework.files.blocks import block_rows

_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?\s*\Z)(\s*[-+=@]|[\t\r])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_writable(path: str | os.PathLike[str] | None) -> None:
    """Refuse a path that `write_table` would refuse, before any work is spent on its content."""
    if path is None:
        return
    if Path(path).suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        raise InputError(f"{path}: cannot write a workbook; use .csv, which spreadsheets open")
    if Path(path).is_dir():
        raise InputError(f"{path}: cannot write it: it is a folder")
    if not Path(path).parent.is_dir():
        raise InputError(f"{path}: cannot write it: there is no folder {Path(path).parent}")


def write_table(columns: Mapping[str, Any], path: str | os.PathLike[str] | None = None) -> None:
    """Write columns to a file, whole or not at all, or to standard output. NaN is left empty."""
    if path is None or str(path) == "-":
        if hasattr(sys.stdout, "reconfigure") and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        _write_delimited(columns, sys.stdout, ",")
        return
    check_writable(path)
    suffix = Path(path).suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            _write_parquet(columns, scratch)
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix in (".json", ".jsonl", ".ndjson"):
                _write_json(columns, file, as_lines=suffix != ".json")
            else:
                _write_delimited(columns, file, "\t" if suffix in (".tsv", ".tab") else ",")


def _pieces(columns: Mapping[str, Any]) -> Iterator[list[list[Any]]]:
    """Yield the columns a few rows at a time, as Python values."""
    count, step = max(map(len, columns.values()), default=0), block_rows(len(columns))
    for top in range(0, count, step):
        yield [_values(column[top : top + step]) for column in columns.values()]


def _values(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        column = column.astype(str)
    cells = column.tolist() if hasattr(column, "tolist") else column
    return [None if isinstance(cell, float) and cell != cell else cell for cell in cells]


def _write_delimited(columns: Mapping[str, Any], file: IO[str], separator: str) -> None:
    on_terminal = file.isatty()

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return float.__repr__(cell).removesuffix(".0")
        if not isinstance(cell, str):
            return "" if cell is None else str(cell)
        if "\r" in cell and "\n" not in cell:
            cell = cell.replace("\r", "\n")  # The csv module may leave a lone CR unquoted.
        if on_terminal:
            cell = _CONTROL.sub(lambda match: repr(match[0])[1:-1], cell)
        # A spreadsheet would run this text as a formula; an apostrophe keeps it text.
        return f"'{cell}" if _FORMULA.match(cell) else str(cell)

    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(text, columns))
    for piece in _pieces(columns):
        writer.writerows(zip(*(map(text, cells) for cells in piece), strict=True))


def _write_json(columns: Mapping[str, Any], file: IO[str], as_lines: bool) -> None:
    rows = (row for piece in _pieces(columns) for row in zip(*piece, strict=True))
    opening, between, closing = ("", "\n", "\n") if as_lines else ("[\n", ",\n", "\n]\n")
    file.write(opening)
    for number, row in enumerate(rows):
        record = json.dumps(dict(zip(columns, row, strict=True)), default=str, ensure_ascii=False)
        file.write(between + record if number else record)
    file.write(closing)


def _write_parquet(columns: Mapping[str, Any], path: Path) -> None:
    import pyarrow.parquet

    def array(column: Any) -> Any:
        try:
            return pyarrow.array(column, from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):
            # A Parquet column has one type, and a spreadsheet's may mix several.
            return pyarrow.array([c if c is None else str(c) for c in _values(column)])

    table = pyarrow.table({name: array(column) for name, column in columns.items()})
    # Given a path, Arrow would delete it after a failure, even if it is a pipe.
    with path.open("wb") as file:
        pyarrow.parquet.write_table(table, file)
