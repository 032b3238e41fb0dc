"""Writes a file whole or not at all, and never over a stream's state by mistake."""

import contextlib
import mmap
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from invopt_framework.base.errors import InputError

STATE_KIND = "invopt stream state"


def refuse_state(path: str | os.PathLike[str]) -> None:
    """Refuse, as an output, a file that holds a stream's state, even a damaged one."""
    if _is_state(path):
        raise InputError(
            f"{path}: this is a stream's state, and writing here would lose what it has learned; "
            "name another file"
        )


def _is_state(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.read(1) == b"{":
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(f'"{STATE_KIND}"'.encode()) >= 0
    return False


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors in a block into ours, which name the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, state: bool = False) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds.

    Only a `state` may replace a state.
    """
    if not state:
        refuse_state(path)
    given = Path(path)
    # A device or a pipe, such as /dev/stdout, cannot be replaced and is written directly.
    direct = given.exists() and not given.is_file()
    target = given.resolve()
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.tmp{target.suffix}")
    try:
        with writing(path):
            yield given if direct else scratch
            if not direct:
                with scratch.open("ab") as file:
                    os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, scratch)
                scratch.replace(target)
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_text(path: str | os.PathLike[str], text: str, *, state: bool = False) -> None:
    """Replace a file's content with UTF-8 text."""
    with replacing(path, state=state) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace", newline="")
