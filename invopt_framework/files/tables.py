"""Reads the columns that a model needs from a table: whole, by group, or row by row."""

from __future__ import annotations

import collections
import contextlib
import math
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from invopt_framework.base.errors import InputError, listed
from invopt_framework.files.headers import as_text
from invopt_framework.files.notation import LARGEST
from invopt_framework.files.reader import Reader
from invopt_framework.files.records import as_record, record_blocks
from invopt_framework.files.sources import file_name
from invopt_framework.files.text import naming
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations


def read_observations(model: Model, data: Any, *, decisions: bool = True) -> Observations:
    """Read a path ("-" for standard input), a data frame, a mapping of columns or a list of rows.

    `decisions=False` reads only the signals.
    """
    if isinstance(data, Observations):
        return data
    reader = Reader(model, decisions)
    with naming(file_name(data)):
        rows = Observations.joined([reader.observations(part) for part in reader.parse(data)])
        return _checked(model, rows) if decisions else rows


def read_row(model: Model, row: Mapping[str, Any], line: int) -> Observations:
    """Read one row of a stream. This is on the hot path of `Stream.update`."""
    if type(row) is not dict:
        row = dict(as_record(row, line))
    try:
        cells = [float(row[name]) for name in model.signals + model.observed.columns]
        weight = float(row[model.row_weight]) if model.row_weight else 1.0
    except (KeyError, TypeError, ValueError, OverflowError):
        cells, weight = [], math.nan
    if weight >= 0 and math.hypot(weight, *cells) < LARGEST:
        numbers, first = np.array([cells]), len(model.signals)
        return model.observations(
            numbers[:, :first], numbers[:, first:], np.array([weight]), np.array([line])
        )
    reader = Reader(model)
    return reader.observations(reader.parse_block(next(record_blocks([(line, row)], singly=True))))


def iter_rows(model: Model, source: Any) -> Iterator[Observations]:
    """Yield each row of a live feed, which is UTF-8, as soon as it has arrived, keeping none."""
    reader = Reader(model)
    with naming(file_name(source)):
        for part in reader.parse(source, singly=True):
            for row in range(len(part.numbers)):
                yield reader.observations(part, slice(row, row + 1))


def read_groups(model: Model, data: Any, column: str) -> dict[str, Observations | InputError]:
    """Split a table by the labels in a column. A group with a bad cell is given as its error."""
    reader, name = Reader(model, labels=(column,)), file_name(data)
    parts: dict[str, list[Observations]] = {}
    errors: dict[str, InputError] = {}
    spellings: dict[str, tuple[str, int]] = {}

    @contextlib.contextmanager
    def within(label: str) -> Iterator[None]:
        try:
            with naming(name):
                yield
        except InputError as error:
            errors.setdefault(label, error)

    with naming(name):
        for part in reader.parse(data):
            members = collections.defaultdict(list)
            for row, cell in enumerate(part.block.column(part.places[-1])):
                members[unicodedata.normalize("NFC", as_text(cell))].append(row)
            for written, rows in members.items():
                label, line = written.strip(), part.block.lines[rows[0]]
                first, first_line = spellings.setdefault(label.casefold(), (written, line))
                if label and written != first:
                    raise InputError(
                        f"column {column!r}: the labels {first!r} (row {first_line}) and "
                        f"{written!r} (row {line}) differ only in case or surrounding space; "
                        "spell them alike if they are one group, or else rename one"
                    )
                kept = parts.setdefault(label, [])
                with within(label):
                    if not label:
                        raise InputError(f"row {line}, column {column!r}: the label is empty")
                    kept.append(reader.observations(part, np.array(rows)))
    groups = {}
    for label in parts.keys() - errors.keys():
        with within(label):
            groups[label] = _checked(model, Observations.joined(parts[label]))
    return {label: errors.get(label) or groups[label] for label in parts}


def _checked(model: Model, rows: Observations) -> Observations:
    """Apply the checks that need all the rows."""
    if np.isnan(rows.values).all():
        raise InputError(
            f"nothing is observed: every cell of {listed(model.observed.columns)} is empty"
        )
    if not rows.weights.any():
        raise InputError(f"every weight in column {model.row_weight!r} is zero")
    return rows
