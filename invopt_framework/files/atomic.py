"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from invopt_framework.errors import InputError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds."""
    given = Path(path)
    # A device or a pipe, such as /dev/stdout, cannot be replaced and is written directly.
    direct = given.exists() and not given.is_file()
    target = given.resolve()
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.tmp{target.suffix}")
    try:
        yield given if direct else scratch
        if not direct:
            with scratch.open("ab") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replace a file's content with UTF-8 text."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
