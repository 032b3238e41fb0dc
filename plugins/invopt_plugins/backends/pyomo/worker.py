"""A second process, for calls that can be stopped only by killing it.

Python 3.11's executors cannot kill a worker, and joblib's reports leaks after it.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from invopt_framework import end_with_parent
from invopt_plugins.backends.solvers import interruptible

_T = TypeVar("_T")
_idle: list[Any] = []


def in_worker(function: Callable[..., _T], *arguments: object) -> _T | None:
    """Return what a module's function returns in the worker, or None if the worker dies."""
    worker: Any = _idle.pop() if _idle else None
    if worker is None or worker.poll() is not None:
        from_main_thread = threading.current_thread() is threading.main_thread()
        origin = str(os.getpid()), str(int(from_main_thread))
        command, pipe = [sys.executable, "-P", "-m", __name__, *origin], subprocess.PIPE
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        atexit.register(_end, worker)

    def exchange() -> Any:
        pickle.dump((function, arguments), worker.stdin)
        worker.stdin.flush()
        return pickle.load(worker.stdout)

    try:
        # Some solvers leave signals so that Ctrl-C no longer breaks into a blocking read.
        result: _T = interruptible(exchange, worker.kill)
    except BaseException as error:
        _end(worker)
        if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            return None
        raise
    _idle.append(worker)
    return result


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.wait()


def _serve(parent: int, from_main_thread: int) -> None:
    end_with_parent(parent, bool(from_main_thread))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Whatever a solver prints must not mix with the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(function(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
