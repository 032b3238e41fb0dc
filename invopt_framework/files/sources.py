"""Opens whatever a user gives as a table. A file's content, not its suffix, tells its format."""

import contextlib
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from invopt_framework.base.errors import InputError
from invopt_framework.files.blocks import Block
from invopt_framework.files.delimited import delimited_blocks
from invopt_framework.files.frames import as_frame, frame_block, mapping_block, parquet_blocks
from invopt_framework.files.headers import Wanted
from invopt_framework.files.records import json_blocks, record_blocks
from invopt_framework.files.text import decoded

MAX_LINE = 100_000_000

_WORKBOOK, _PARQUET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1"
_FENCE = re.compile(r"```\w*\s*")
# What `surrogateescape` makes of a bad byte, and the zeros of UTF-16.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_JSON = re.compile(r"\s*(\{|\[\s*(\{|\]|$))")


def file_name(data: Any) -> str | None:
    """Return what a message calls a file, and None for a table that is not one."""
    if isinstance(data, str | os.PathLike):
        return "standard input" if str(data) == "-" else str(data)
    return str(getattr(data, "name", "the file")) if isinstance(data, io.IOBase) else None


def blocks(data: Any, wanted: Wanted, singly: bool = False) -> Iterator[Block]:
    """Yield a table's rows. `singly` is for a live feed: UTF-8, each line as soon as it arrives."""
    if file_name(data) is not None:
        yield from _file_blocks(data, wanted, singly)
    elif isinstance(data, Mapping):
        yield mapping_block(data)
    elif names := getattr(getattr(data, "dtype", None), "names", None):
        yield mapping_block({name: data[name] for name in names})
    elif (frame := as_frame(data)) is not None:
        yield frame_block(frame)
    elif hasattr(data, "items"):
        yield from record_blocks([(1, data)], singly)
    elif isinstance(data, Iterable) and not hasattr(data, "shape"):
        yield from record_blocks(enumerate(data, 1), singly)
    else:
        raise InputError(
            "a table must be a path, a data frame, a mapping of columns or a list of rows "
            f"with named cells, not {type(data).__name__}"
        )


def _file_blocks(source: Any, wanted: Wanted, singly: bool) -> Iterator[Block]:
    with contextlib.ExitStack() as stack:
        sheet = None
        if isinstance(source, io.IOBase) or str(source) == "-":
            file: Any = source if isinstance(source, io.IOBase) else sys.stdin
            file = sys.stdin.buffer if file is sys.stdin and hasattr(file, "buffer") else file
        else:
            path, _, name = str(source).rpartition("#")
            if os.path.isfile(path) and not os.path.exists(source):
                source, sheet = path, name
            file = stack.enter_context(open(source, "rb"))
        if not isinstance(file, io.TextIOBase):
            file, magic = _with_magic(file, singly)
            if magic == _PARQUET:
                yield from parquet_blocks(file)
                return
            if magic in _WORKBOOK:
                from invopt_framework.files.workbooks import workbook_blocks

                yield from workbook_blocks(file, wanted, sheet)
                return
            if singly:
                file = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
                # Left attached, the wrapper would close a file that belongs to the caller.
                stack.callback(lambda: file.closed or file.detach())
            else:
                file = decoded(file)
        if sheet is not None:
            raise InputError("only a workbook has sheets")
        lines = _lines(file)
        yield from _text_blocks(_utf8_only(lines) if singly else lines, wanted, singly)


def _with_magic(file: Any, singly: bool) -> tuple[IO[bytes], bytes]:
    """Return a file and its first bytes. A pipe is read whole unless its lines are awaited."""
    if not file.seekable():
        if singly and hasattr(file, "peek") and file.peek()[:4] not in (_PARQUET, *_WORKBOOK):
            return file, b""
        file = io.BytesIO(file.read())
    magic = file.read(4)
    file.seek(-len(magic), os.SEEK_CUR)
    return file, magic


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE:,} characters")
        # A table that was copied from a page may come with its code fence.
        yield "\n" if line.startswith("```") and _FENCE.fullmatch(line) else line


def _utf8_only(lines: Iterator[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if _NOT_UTF8.search(line):
            raise InputError(
                f"line {number} is not UTF-8, which a live feed must be; convert it, as with "
                "`iconv -f ENCODING -t UTF-8`, or give the file's path in place of -"
            )
        yield line


def _text_blocks(lines: Iterator[str], wanted: Wanted, singly: bool) -> Iterator[Block]:
    top = []
    for line in lines:
        top.append("\n" if line.startswith("// ") else line.removeprefix("\ufeff"))
        if top[-1].strip():
            lines = itertools.chain(top, lines)
            is_json = _JSON.match(top[-1])
            return (
                json_blocks(lines, singly) if is_json else delimited_blocks(lines, wanted, singly)
            )
    raise InputError("it is empty: there is no header and there are no rows")
