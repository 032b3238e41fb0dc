"""Reads tables that are held by column: mappings, data frames and Parquet files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block, Cells, is_numeric, objects

if TYPE_CHECKING:
    import narwhals

_PARQUET_ROWS = 65_536


def mapping_block(columns: Mapping[Any, Any]) -> Block:
    """Return a mapping of columns as a block. A single value stands for a whole column."""
    if columns and all(isinstance(column, Mapping) for column in columns.values()):
        index = dict.fromkeys(row for column in columns.values() for row in column)
        columns = {name: [column.get(row) for row in index] for name, column in columns.items()}
    arrays = {name: _array(name, column) for name, column in columns.items()}
    lengths = {len(array): name for name, array in arrays.items() if array.ndim}
    if len(lengths) > 1:
        sizes = " but ".join(f"{name!r} has {n}" for n, name in list(lengths.items())[:2])
        raise InputError(f"the columns differ in length: {sizes}")
    count = next(iter(lengths), 1)
    whole = [array if array.ndim else np.repeat(array, count) for array in arrays.values()]
    return Block(tuple(map(str, arrays)), np.arange(1, count + 1), whole.__getitem__)


def as_frame(data: Any) -> narwhals.DataFrame[Any] | None:
    """Return a pandas, Polars or Arrow table under one interface, and None for anything else."""
    if not any(hasattr(data, name) for name in ("collect_schema", "columns")):
        return None
    import narwhals

    try:
        frame = narwhals.from_native(data, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"duplicate columns: {' '.join(str(error).split())}") from None
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return frame if isinstance(frame, narwhals.DataFrame) else None


def frame_block(frame: narwhals.DataFrame[Any], before: int = 0) -> Block:
    """Return a data frame as a block, whose first row has `before` rows above it."""
    names = frame.columns

    def column(place: int) -> Cells:
        series = frame.get_column(names[place])
        if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
            return series.to_numpy()
        # NumPy's own types would lose time zones, and the last digits of large identifiers.
        cells = objects(series.to_list())
        cells[series.is_null().to_numpy()] = None
        return cells

    return Block(tuple(map(str, names)), np.arange(len(frame)) + before + 1, column)


def parquet_blocks(file: IO[bytes]) -> Iterator[Block]:
    """Yield the rows of a Parquet file."""
    import pyarrow.parquet

    before = 0
    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(_PARQUET_ROWS):
            frame = as_frame(pyarrow.Table.from_batches([batch]))
            assert frame is not None
            yield frame_block(frame, before)
            before += len(batch)
    except pyarrow.ArrowException as error:
        raise InputError(f"cannot read it as Parquet: {error}") from None


def _array(name: Any, column: Any) -> Cells:
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    if isinstance(column, list | tuple | Iterator):
        cells = objects(column)
        plain = all(isinstance(cell, int | float | np.number) for cell in cells)
        return np.array(cells.tolist()) if plain else cells
    array = np.asarray(column)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim > 1:
        raise InputError(f"column {name!r} has shape {array.shape}, but must be one-dimensional")
    return array if is_numeric(array) or array.dtype.kind in "mM" else array.astype(object)
