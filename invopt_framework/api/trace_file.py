"""The file of `--trace`, which outlasts an interrupted run and grows with a stream's state."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from types import TracebackType
from typing import IO

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, listed
from invopt_framework.files.atomic import writing
from invopt_framework.files.headers import Wanted
from invopt_framework.files.notation import Notation
from invopt_framework.files.sources import blocks
from invopt_framework.files.text import naming
from invopt_framework.files.writing import write_table
from invopt_framework.inference.trace import Step, Trace


class TraceFile(contextlib.AbstractContextManager["TraceFile"]):
    """Collects steps in a spool, and writes the table when its block is left, in whatever way.

    For a `resumable` run the spool lies beside the table, where the next run finds it after a kill.
    """

    def __init__(self, path: str, unknowns: tuple[str, ...], resumable: bool) -> None:
        self._path, self._unknowns = path, unknowns
        self._trace = Trace(unknowns)
        self._earlier = self._trace.table
        target = Path(path).resolve()
        lasting = resumable and (target.is_file() or not os.path.exists(path))
        self._spool = target.with_name(f".{target.name}.steps") if lasting else None
        self._file: IO[bytes] | None = None

    def begin(self, updates: int) -> None:
        """Keep the steps that a state with this many updates has made, and drop any later ones."""
        if updates and os.path.isfile(self._path) and os.path.getsize(self._path):
            table = self._read()
            self._earlier = table[table[:, 0] <= updates]
        with writing(self._path):
            self._file = self._spool.open("a+b") if self._spool else tempfile.TemporaryFile()  # noqa: SIM115
            self._trace = Trace(self._unknowns, self._file)
            self._trace.truncate(updates)

    def add(self, step: Step) -> None:
        """Record a step, if it was an update."""
        with writing(self._path):
            self._trace.add(step)
            # A saved state must never be ahead of its steps.
            self._trace.flush()

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if self._file is None:
            return
        with writing(self._path), self._file:
            new = self._trace.table
        if len(new) or kind is None:
            # A kill between this write and the spool's removal leaves the same steps in both.
            earlier = self._earlier[self._earlier[:, 0] < new[:, 0].min(initial=np.inf)]
            write_table(self._trace.named(np.vstack((earlier, new))), self._path)
        if self._spool:
            self._spool.unlink(missing_ok=True)

    def _read(self) -> Floats:
        columns, parts = self._trace.columns, [self._earlier]
        foreign = InputError(
            f"this run would extend it, but it is not a trace with the columns {listed(columns)}; "
            "remove it, or name another file"
        )
        with naming(self._path):
            try:
                for block in blocks(self._path, Wanted(columns)):
                    if block.header != columns:
                        raise foreign
                    parts.append(Notation(".").read(block.cells(range(len(columns)))))
            except InputError:
                raise foreign from None
        return np.vstack(parts)
