"""The state file of a stream: versioned JSON with a checksum, in which numbers stay exact."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.files.atomic import STATE_KIND, write_text

FORMAT = 2


def write_state(path: str | os.PathLike[str], content: Mapping[str, Any]) -> None:
    """Replace a state file, whole or not at all."""
    document = {"kind": STATE_KIND, "format": FORMAT} | encoded(content)
    write_text(path, json.dumps(document | {"checksum": _checksum(document)}) + "\n", state=True)


def read_state(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what `write_state` was given and its `format`, or refuse the file."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path}: a state must be an ordinary file")
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read the state: {error.strerror}") from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise damaged(path) from None
    if not isinstance(document, dict) or document.get("kind") != STATE_KIND:
        raise damaged(path)
    if document.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: the state has format {document.get('format')!r:.20}, and this release "
            f"reads formats up to {FORMAT}; use the release that wrote it"
        )
    try:
        if document.pop("checksum") != _checksum(document):
            raise ValueError
        return dict(_decoded(document))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise damaged(path) from None


def damaged(path: str | os.PathLike[str]) -> InputError:
    """Return the error for a file that cannot be trusted as a state."""
    return InputError(
        f"{path}: this is not a stream's state, or it is damaged. It has been left as it is; "
        "restore it from a copy, or name a new file to start afresh"
    )


@contextlib.contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other runs off a state file. The system frees the lock if this process dies."""
    import filelock

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"{path}: cannot write it: there is no folder {Path(path).parent}")
    try:
        held = filelock.FileLock(target.with_name(f".{target.name}.lock")).acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(f"{path}: another run is using this state; wait for it to end") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
    with held:
        yield


def encoded(value: Any) -> Any:
    """Return a value in JSON's own types. A float's shortest digits read back exactly."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        # Products round differently by memory order, so that is part of an exact copy.
        order: Any = "F" if np.isfortran(np.asarray(value)) else "C"
        cells = value.ravel(order).tolist()
        if not np.isfinite(value).all():
            cells = [cell if math.isfinite(cell) else str(cell) for cell in cells]
        return {"$array": value.dtype.name, "shape": [*value.shape], "order": order, "cells": cells}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: encoded(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [encoded(member) for member in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"a state file holds numbers, text and arrays, and this stream's learner or options "
        f"hold a {type(value).__name__}"
    )


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(member) for member in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        array = np.array(value["cells"], np.dtype(value["$array"]))
        return array.reshape(value["shape"], order=value["order"])[()]
    if "$float" in value:
        return float(value["$float"])
    return {key: _decoded(member) for key, member in value.items()}


def _checksum(document: Mapping[str, Any]) -> str:
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()
