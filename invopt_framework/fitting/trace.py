"""The steps of an online run."""

from __future__ import annotations

import array
import math

import attrs
import numpy as np

from invopt_framework.arrays import Floats


@attrs.frozen
class Step:
    """One row of a stream: its `loss` before the update, and `theta` after it.

    `t` counts the updates so far. `loss` is None where the estimate left the forward problem
    without an optimum. `objective` is the update problem's optimal value, for a learner that has
    one. While a mini-batch fills, `updated` is False; its last row has the batch's mean loss.
    """

    t: int
    loss: float | None
    objective: float | None
    theta: dict[str, float]
    status: str
    updated: bool = True
    gap: float | None = None


class Trace:
    """Every update of a run, as a table with the columns of `--trace`."""

    def __init__(self, unknowns: tuple[str, ...]) -> None:
        self.columns = ("t", "loss", "objective", *unknowns)
        self._numbers = array.array("d")

    def add(self, step: Step) -> None:
        """Record a step, if it was an update."""
        if step.updated:
            known = [math.nan if value is None else value for value in (step.loss, step.objective)]
            self._numbers.extend((step.t, *known, *step.theta.values()))

    @property
    def table(self) -> Floats:
        """A row for each update, with NaN for what is missing."""
        return np.array(self._numbers).reshape(-1, len(self.columns))
