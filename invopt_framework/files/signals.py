"""Reads a table of signals, and joins decisions to it with its other columns kept."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, listed
from invopt_framework.files.blocks import Cells, is_numeric
from invopt_framework.files.frames import as_frame
from invopt_framework.files.reader import Parsed, Reader
from invopt_framework.files.sources import file_name
from invopt_framework.files.text import naming
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations


@attrs.frozen(eq=False)
class SignalTable:
    """The `rows` to solve, and what is `kept` of the input: its columns by name, or its frame."""

    rows: Observations
    kept: Any
    weighted: bool = False

    @classmethod
    def read(cls, model: Model, data: Any) -> SignalTable:
        """Read any table. For a model with no signals, None or a number of rows will do."""
        if isinstance(data, Observations):
            return cls(data, dict(zip(model.signals, data.features.T[1:], strict=False)))
        if data is None or isinstance(data, int):
            if model.signals:
                raise InputError(f"a table is needed, with the signals {listed(model.signals)}")
            return cls(model.observations(np.empty((1 if data is None else data, 0))), {})
        reader, parts = Reader(model, decisions=False), list[Observations]()
        pieces: dict[int, list[Cells]] = {}
        with naming(file_name(data)):
            frame = as_frame(data)
            for part in reader.parse(data if frame is None else frame):
                header, before = part.block.header, sum(map(len, parts))
                parts.append(reader.observations(part))
                found = reader.wanted.matches(header)
                decided = {*model.variables, *model.observed.columns}
                recorded = {place for name in decided for place in found.get(name, ())}
                weight = found.get(model.row_weight or "", [])
                for place in range(len(header)) if frame is None else ():
                    if place not in recorded:
                        # A key of JSON Lines may first appear late in the file.
                        earlier = [] if place in pieces or not before else [np.full(before, None)]
                        column = _carried(reader, part, place, place in weight)
                        pieces.setdefault(place, earlier).append(column)
        rows = Observations.joined(parts)
        if frame is not None:
            return cls(rows, frame.drop([frame.columns[p] for p in recorded]), bool(weight))
        return cls(rows, _named(header, pieces, decided), bool(weight))

    def joined(self, columns: Mapping[str, Floats]) -> Any:
        """Return the kept columns and then these: a frame like the input's, or else a dict."""
        if isinstance(self.kept, dict):
            return self.kept | dict(columns)
        import narwhals

        backend = self.kept.implementation
        series = (narwhals.new_series(name, c, backend=backend) for name, c in columns.items())
        return self.kept.with_columns(*series).to_native()


def _carried(reader: Reader, part: Parsed, place: int, is_weight: bool) -> Cells:
    """Return a column as it was, but signals and weights as numbers, in whatever notation."""
    cells = part.block.column(place)
    if is_numeric(cells):
        return cells
    if place in part.places:
        return part.numbers[:, part.places.index(place)].copy()
    if is_weight and not np.isinf(weights := reader.notation.read(cells)).any():
        return weights
    # A copy, so that the rest of the block's cells can be freed.
    return cells.copy()


def _named(
    header: tuple[str, ...], pieces: dict[int, list[Cells]], taken: set[str]
) -> dict[str, Cells]:
    """Join each column's pieces. A repeated name gets a number, and an empty margin is dropped."""
    columns: dict[str, Cells] = {}
    for place in list(pieces):
        name, column = header[place], np.concatenate(pieces.pop(place))
        if name.strip() or any(cell not in ("", None) for cell in column):
            choices = itertools.chain([name], (f"{name}.{i}" for i in itertools.count(1)))
            columns[next(c for c in choices if c not in columns and c not in taken)] = column
    return columns
