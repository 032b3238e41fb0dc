"""Forward model `mps`: an MPS or LP file, with some of its numbers replaced by entries."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES
from invopt_plugins.models.mps.reading import read_mps

_PLACEHOLDER = re.compile(r"\{(\w*)\}")
# A name in an entry, placeholders and all.
_WORD = re.compile(r"`[^`]*`|(?:[\w.]|\{\w*\}|\[[^\[\]]*\])+")


@attrs.frozen(kw_only=True, eq=False)
class MpsModel:
    """The problem in an MPS or LP file. Each table maps a name or a pattern to an entry.

    In an entry, `{name}` stands for the name that matched and `{value}` for the file's number.
    `coefficients` is a table of rows, each a table of columns, and has `{row}` and `{column}`.
    """

    example = EXAMPLES / "mps.toml"

    file: Path = attrs.field(converter=Path)
    cost: Mapping[str, Any] = attrs.field(factory=dict)
    lower: Mapping[str, Any] = attrs.field(factory=dict)
    upper: Mapping[str, Any] = attrs.field(factory=dict)
    rhs: Mapping[str, Any] = attrs.field(factory=dict)
    row_lower: Mapping[str, Any] = attrs.field(factory=dict)
    row_upper: Mapping[str, Any] = attrs.field(factory=dict)
    coefficients: Mapping[str, Any] = attrs.field(factory=dict)

    def problem(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.Problem:
        read, sides = read_mps(self.file)
        columns = {name: j for j, name in enumerate(read.variables)}
        rows = {name: i for i, name in enumerate(read.row_names())}
        new = {
            "c": _entries("cost", self.cost, "column", columns, read.c),
            "lower": _entries("lower", self.lower, "column", columns, read.lower),
            "upper": _entries("upper", self.upper, "column", columns, read.upper),
        }
        moved = _entries("rhs", self.rhs, "row", rows, sides)
        for key in ("row_lower", "row_upper"):
            ends = getattr(read, key)
            # As in the file, a ranged row keeps its width when its right-hand side moves.
            new[key] = {
                i: entry + (ends[i] - sides[i])
                for i, entry in moved.items()
                if math.isfinite(ends[i])
            } | _entries(key, getattr(self, key), "row", rows, ends)
        parts: dict[str, Any] = {
            key: dict(enumerate(getattr(read, key))) | entries for key, entries in new.items()
        }
        cells = _coefficients(self.coefficients, rows, columns, read.A)
        entries = [*(entry for table in new.values() for entry in table.values()), *cells.values()]
        names = {name: 0 for entry in entries for name in entry.names()}
        members = {
            key: _matches("unknowns", key, "name", names) for key in unknowns if _is_pattern(key)
        }
        return attrs.evolve(read, **parts, A=read.A | cells, members=members)


def _entries(
    key: str, table: Any, what: str, index: Mapping[str, int], values: Sequence[float]
) -> dict[int, invopt.Expression]:
    """Return the entries that one table gives, by position."""
    return {
        index[name]: _filled(f"{key}.{name}", entry, values[index[name]], name=name, **{what: name})
        for pattern, entry in _in_order(key, table)
        for name in _matches(key, pattern, what, index)
    }


def _coefficients(
    table: Any,
    rows: Mapping[str, int],
    columns: Mapping[str, int],
    matrix: Mapping[tuple[int, int], float],
) -> dict[tuple[int, int], invopt.Expression]:
    """Return the new cells. A pattern matches only those that the file has."""
    cells = {}
    row_names, column_names = list(rows), list(columns)
    for row_key, inner in _in_order("coefficients", table):
        key = f"coefficients.{row_key}"
        wanted = [rows[name] for name in _matches("coefficients", row_key, "row", rows)]
        for column_key, entry in _in_order(key, inner):
            across = [columns[name] for name in _matches(key, column_key, "column", columns)]
            if row_key in rows and column_key in columns:
                found = [(wanted[0], across[0])]
            else:
                down, along = set(wanted), set(across)
                found = [(i, j) for i, j in matrix if i in down and j in along]
            if not found:
                raise invopt.InputError(f"{key}: '{column_key}' matches no coefficient of the file")
            for i, j in found:
                names = {"row": row_names[i], "column": column_names[j]}
                cells[i, j] = _filled(f"{key}.{column_key}", entry, matrix.get((i, j), 0), **names)
    return cells


def _in_order(key: str, table: Any) -> list[tuple[str, Any]]:
    """Put patterns before names, so that a name overrides any pattern that it matches."""
    if not isinstance(table, Mapping) or not all(isinstance(name, str) for name in table):
        raise invopt.InputError(f'{key} must be a table of names, such as {{ X01 = "c1" }}')
    return sorted(table.items(), key=lambda item: not _is_pattern(item[0]))


def _is_pattern(key: str) -> bool:
    return "*" in key or "?" in key


def _matches(key: str, pattern: str, what: str, names: Mapping[str, int]) -> list[str]:
    import fnmatch

    if pattern in names:
        return [pattern]
    if not _is_pattern(pattern):
        raise invopt.InputError(f"{key}: {invopt.unrecognised(what, pattern, names)}")
    # Brackets are common in names, so here they mean themselves.
    found = list(filter(re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match, names))
    if not found:
        there = invopt.listed(names) or "none"
        raise invopt.InputError(f"{key}: '{pattern}' matches no {what}; there are {there}")
    return found


def _filled(place: str, entry: Any, value: float, **names: str) -> invopt.Expression:
    """Read an entry, with its placeholders filled in."""

    def placeholder(match: re.Match[str]) -> str:
        if match[1] not in names:
            raise invopt.unrecognised("placeholder", match[1], [*names, "value"])
        return names[match[1]]

    def word(match: re.Match[str]) -> str:
        text = _PLACEHOLDER.sub(placeholder, match[0])
        # A file's names may hold any character, which only backticks can carry.
        return text if text == match[0] else f"`{text.strip('`')}`"

    try:
        if isinstance(entry, Mapping):
            raise invopt.InputError('put quotes around a name that holds a dot: "x.1" = "c1"')
        if isinstance(entry, str):
            entry = _WORD.sub(word, entry.replace("{value}", f"({value!r})"))
        return invopt.expression(entry)
    except invopt.InputError as error:
        raise invopt.InputError(f"{place}: {error}") from None


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("mps", MpsModel)
