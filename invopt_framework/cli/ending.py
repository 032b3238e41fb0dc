"""Ends a command that cannot finish with one line and an exit code."""

import contextlib
import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn, TextIO

import click

from invopt_framework.base.errors import InvoptError

_NO_MEMORY = "Error: out of memory; use fewer rows or fewer jobs"
_FULL = "free some space, or write elsewhere"
_ADVICE = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EPIPE: "its reader stopped before the end",
}


def prepare_streams() -> None:
    """Have the console spell out, as in \\xe9, a character that its encoding lacks."""
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C within a block, unless the caller has a use of its own for it."""
    with contextlib.ExitStack() as stack:
        free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if free and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Report our errors, an interruption, and a lack of memory, space or a reader."""
    try:
        yield
        if sys.stdout is not None:
            sys.stdout.flush()
    except InvoptError as error:
        _end(f"Error: {error}", error.exit_code)
    except KeyboardInterrupt:
        _end("Interrupted.", 130)
    except MemoryError:
        _end(_NO_MEMORY, 1)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            _end(_NO_MEMORY, 1)
        if error.errno not in _ADVICE:
            raise
        name = error.filename or "the output"
        _end(f"Error: cannot write {name}: {error.strerror}; {_ADVICE[error.errno]}", 1)


def _end(line: str, code: int) -> NoReturn:
    _drain(sys.stdout)
    with contextlib.suppress(OSError):
        click.echo(line, err=True)
    _drain(sys.stderr)
    raise click.exceptions.Exit(code)


def _drain(stream: TextIO | None) -> None:
    """Flush a stream, or else discard what it holds, since Python would try again as it exits."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
