"""The steps of an online run."""

from __future__ import annotations

import array
import io
import math
from typing import IO, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats


@attrs.frozen
class Step:
    """One row of a stream: its `loss` before the update, and `theta` after it.

    `t` counts the updates so far. `loss` is None where the estimate left the forward problem
    without an optimum. `objective` is the update problem's optimal value, for a learner that has
    one. While a mini-batch fills, `updated` is False; its last row has the batch's mean loss.
    A row of weight 0 has no loss and makes no update.
    """

    t: int
    loss: float | None
    objective: float | None
    theta: dict[str, float]
    status: str
    updated: bool = True
    gap: float | None = None


class Trace:
    """Every update of a run, as a table with the columns of `--trace`.

    The numbers are kept in memory, or in `file` for a stream that has no known end.
    """

    def __init__(self, unknowns: tuple[str, ...], file: IO[bytes] | None = None) -> None:
        own = ("t", "loss", "objective")
        self.columns = (*own, *(f"theta[{name}]" if name in own else name for name in unknowns))
        self._file = io.BytesIO() if file is None else file

    def add(self, step: Step) -> None:
        """Record a step, if it was an update."""
        if step.updated:
            known = [math.nan if value is None else value for value in (step.loss, step.objective)]
            self._file.write(array.array("d", (step.t, *known, *step.theta.values())))

    @property
    def table(self) -> Floats:
        """A row for each update, with NaN for what is missing."""
        self._file.seek(0)
        content, width = self._file.read(), len(self.columns)
        # A kill or a full disk may have cut the last row short.
        return np.frombuffer(content, count=len(content) // (8 * width) * width).reshape(-1, width)

    def flush(self) -> None:
        """Hand the rows so far to the system."""
        self._file.flush()

    def truncate(self, updates: int) -> None:
        """Drop the rows after this many updates."""
        table = self.table
        self._file.seek(self._file.truncate(table[table[:, 0] <= updates].nbytes))

    def to_columns(self) -> dict[str, Any]:
        """Return the table by column, as a data frame's constructor takes it."""
        return self.named(self.table)

    def named(self, table: Floats) -> dict[str, Any]:
        """Return any rows of this shape by column."""
        columns = dict(zip(self.columns, table.T, strict=True))
        return columns | {"t": columns["t"].astype(int)}
