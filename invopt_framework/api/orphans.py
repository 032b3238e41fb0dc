"""Ends a worker process when its parent has gone."""

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_SECONDS_BETWEEN_LOOKS = 0.2


def end_with_parent(parent: int, from_main_thread: bool) -> None:
    """Make this process end when the process `parent` does, even if that is killed.

    `from_main_thread` says that the parent's main thread started this process. Linux then ends it
    even inside a solver that holds the interpreter's lock. On Windows this does nothing.
    """
    if os.name != "posix":
        return
    # The signal comes when the starting thread ends, and only the main one lasts to the end.
    if sys.platform == "linux" and from_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=_watch, args=(parent,), name="invopt-parent", daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
