"""Checks a command's output files before the work starts."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from invopt_framework.base.errors import InputError
from invopt_framework.files.atomic import refuse_state
from invopt_framework.files.writing import check_writable


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output, named by its option, that cannot be written or would replace another file.

    Among the inputs, "-" is standard input, which may be redirected from a file.
    """
    taken = {_identity(path): "an input of this run" for path in inputs if path is not None}
    for option, path in outputs.items():
        if path is None:
            continue
        if path in ("", "-"):
            raise InputError(f"{option} needs the name of a file, not '{path}'")
        check_writable(path)
        if os.path.exists(path) and not os.path.isfile(path):
            continue  # A device or a pipe replaces nothing.
        if not os.access(Path(path).resolve().parent, os.W_OK | os.X_OK):
            raise InputError(f"{path}: cannot write it: its folder is missing or read-only")
        if owner := taken.get(_identity(path)):
            raise InputError(f"{option} {path} would overwrite {owner}; name another file")
        if option != "--state":
            refuse_state(path)
        taken[_identity(path)] = f"the file of {option}"


def _identity(path: str | Path) -> object:
    """Return what two names of one file have in common."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        found = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
        return found.st_dev, found.st_ino
    return os.path.realpath(path)
