"""Keeps what a solver prints off standard output, which carries results."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from typing import Any


class _Diversion:
    """Sends standard output to standard error while any thread is inside a `with` block."""

    def __init__(self) -> None:
        self._lock, self._depth, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._depth += 1
            if self._depth > 1:
                return
            self._undo.enter_context(contextlib.redirect_stdout(sys.stderr))
            with contextlib.suppress(OSError):  # A process may have no standard streams.
                original = os.dup(1)
                self._undo.callback(os.close, original)
                self._undo.callback(os.dup2, original, 1)
                # C buffers its output, and would otherwise write it after the block.
                self._undo.callback(_c_library().fflush, None)
                os.dup2(2, 1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._undo.close()


@functools.cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)


stdout_diverted = _Diversion()
