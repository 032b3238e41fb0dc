"""Runs a user's Python file, to take the objects that it defines."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import invopt_framework as invopt


def defined_in(file: Path, key: str, name: str, kind: type, what: str) -> Any:
    """Return the object that a file calls `name`, which the model's `key` gave."""
    defined = run_script(file)
    if name not in defined:
        others = [other for other, value in defined.items() if isinstance(value, kind)]
        advice = f'set {key} = "{others[0]}"' if others else f"assign {what} to it"
        raise invopt.InputError(f"{file} does not define `{name}`; {advice}")
    return defined[name]


def run_script(file: Path) -> dict[str, Any]:
    """Return a file's global names. Its `if __name__ == "__main__"` part does not run."""
    if not file.is_file():
        raise invopt.InputError(f"file {file} does not exist, or is not a file")
    script = file.absolute()
    try:
        with _started_beside(script):
            return runpy.run_path(str(script), run_name="__invopt_model__")
    except (Exception, SystemExit) as error:
        lines = [
            line
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == str(script)
        ]
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and not lines:
            lines, reason = [error.lineno or 1], f"{type(error).__name__}: {error.msg}"
        if isinstance(error, SystemExit):
            reason = 'it exits; put that part under `if __name__ == "__main__":`'
        place = f"{file}, line {lines[-1]}" if lines else file
        raise invopt.InputError(f"{place}: {reason}") from error


@contextlib.contextmanager
def _started_beside(script: Path) -> Iterator[None]:
    """Act as `python script.py` would in the script's folder, and leave nothing behind."""
    folder, loaded, arguments, path = script.parent, set(sys.modules), sys.argv, sys.path[:]
    sys.argv = [str(script)]
    sys.path.insert(0, str(folder))
    try:
        # Standard output carries results, so what the script prints goes with the messages.
        with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.argv, sys.path[:] = arguments, path
        # Another model's folder may hold a different module of the same name.
        for name in set(sys.modules) - loaded:
            source = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            home = folder / name.partition(".")[0]
            if source == home.with_suffix(".py") or source.is_relative_to(home):
                del sys.modules[name]
