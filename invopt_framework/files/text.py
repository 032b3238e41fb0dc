"""Opens users' files as text, and names the file in whatever goes wrong with it."""

import contextlib
import functools
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from invopt_framework.errors import InputError, InvoptError

MAX_DOCUMENT_BYTES = 50_000_000

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = ("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030")


@contextlib.contextmanager
def naming(name: object) -> Iterator[None]:
    """Put a file's name before the errors of a block, and turn the system's into ours."""
    try:
        yield
    except InvoptError as error:
        if not name or str(error).startswith(f"{name}: "):
            raise
        raise type(error)(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror or error}") from None
    except UnicodeError as error:
        raise InputError(f"{name}: cannot read it as text ({error}); save it as UTF-8") from None


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the text of a model file or a saved estimate, with Unix line ends."""
    with naming(path), Path(path).open("rb") as file:
        content = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        return io.TextIOWrapper(io.BytesIO(content), _encoding([content])).read()


def decoded(file: IO[bytes]) -> io.TextIOWrapper:
    """Return a file as text. Of a pipe, only what has already arrived is looked at."""
    if isinstance(file, io.BufferedReader) and not file.seekable():
        # A character that comes later and does not fit is then text, and never a number.
        return io.TextIOWrapper(file, _encoding([file.peek()]), "replace", newline="")
    start = file.tell()
    encoding = _encoding(iter(functools.partial(file.read, 2**20), b""))
    file.seek(start)
    return io.TextIOWrapper(file, encoding, newline="")


def _encoding(pieces: Iterable[bytes]) -> str:
    sample = next((piece for piece in pieces if not piece.isascii() or b"\0" in piece), None)
    if sample is None:
        return "utf-8"
    import chardet

    if b"\0" not in sample:
        # A table is mostly digits, which would drown the few words that tell code pages apart.
        sample = b" ".join(cell for cell in re.split(rb"[,;\t\n]", sample) if not cell.isascii())
    found = chardet.detect(sample + b"    ", include_encodings=_UNICODE + _WINDOWS)["encoding"]
    if found is None:
        raise InputError("it is not a text file; if it is compressed, unpack it first")
    return found
