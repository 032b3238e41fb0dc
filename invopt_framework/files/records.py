"""Reads rows that name their own cells: JSON Lines, a JSON document, or a list of mappings."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block, block_rows
from invopt_framework.files.frames import mapping_block


def json_blocks(lines: Iterator[str], singly: bool) -> Iterator[Block]:
    """Yield the rows of JSON Lines, of one array of rows, or of one object of columns."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    start, first = next(numbered)
    if first.lstrip().startswith("{") and first.rstrip().endswith("}"):
        document = parsed_json(first, start)
        if not all(isinstance(value, list | dict) for value in document.values()):
            rest = ((number, parsed_json(line, number)) for number, line in numbered)
            return record_blocks(itertools.chain([(start, document)], rest), singly)
    document = parsed_json(first + "".join(lines), start)
    if isinstance(document, list):
        return record_blocks(enumerate(document, 1), singly)
    return iter([mapping_block(document)])


def record_blocks(records: Iterable[tuple[int, Any]], singly: bool) -> Iterator[Block]:
    """Yield numbered rows in blocks. A key that only some rows have is empty in the others."""
    keys: dict[Any, Any] = {}
    waiting: list[tuple[int, Mapping[Any, Any]]] = []

    def gathered() -> Block:
        rows = [(line, [record.get(key) for key in keys]) for line, record in waiting]
        waiting.clear()
        return Block.of_rows(tuple(map(str, keys)), rows)

    for line, record in records:
        waiting.append((line, as_record(record, line)))
        keys.update(waiting[-1][1])
        if singly or len(waiting) >= block_rows(len(keys)):
            yield gathered()
    if waiting:
        yield gathered()


def as_record(row: Any, line: int) -> Mapping[Any, Any]:
    """Return a mapping, a pandas Series or a named tuple as a mapping from column to cell."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "items") or hasattr(row, "_asdict"):
        return _distinct(list((row if hasattr(row, "items") else row._asdict()).items()))
    raise InputError(f"row {line} must map the names of columns to values, but is {row!r:.60}")


def parsed_json(text: str, line: int = 1) -> Any:
    """Parse JSON that starts at this line of its file."""
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        raise InputError(f"line {line + error.lineno - 1} is not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"line {line}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"line {line}: {error}") from None


def _distinct(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        twin = next(key for key, _ in pairs if record.pop(key, record) is record)
        raise InputError(f"duplicate key {twin!r:.60}; keep only one")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_distinct)
