"""Opens users' files as text, and names the file in whatever goes wrong with it."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from invopt_framework.base.errors import InputError, InvoptError

MAX_DOCUMENT_BYTES = 50_000_000

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)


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
        return io.TextIOWrapper(io.BytesIO(content), _encoding(content)).read()


def decoded(file: IO[bytes]) -> io.TextIOWrapper:
    """Read a binary file to its end, and return it as text with its own line ends."""
    content = file.read()
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content), newline="")


def _encoding(content: bytes) -> str:
    import chardet

    # By default chardet stops at 200,000 bytes, and would miss a character that comes later.
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise InputError("it is not a text file; if it is compressed, unpack it first")
    return found["encoding"]
