"""How long a fit may work, and what it has to show if it is stopped."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Iterator

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError

_GRACE = 0.05
"""A solver gets these seconds beyond the limit, so that its stop is not taken for a failure."""


class OutOfTime(BaseException):
    """Ends a fit at its time limit. Like Ctrl-C, it passes through a plugin's handlers."""


class Budget:
    """The work that a fit has `spent`, in nominal microseconds, so that results repeat.

    `effort` multiplies what a search allows itself. `best` is the estimate to give if the fit is
    stopped. `progress` is called with the work spent, and the most that is `planned`.
    """

    def __init__(self, effort: float = 1.0, max_time: float | None = None) -> None:
        for name, value in ("effort", effort), ("max_time", 1 if max_time is None else max_time):
            number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (number and 0 < value < math.inf):
                raise InputError(f"{name} must be a finite number above zero, not {value!r}")
        self.effort = effort
        self.deadline = math.inf if max_time is None else time.monotonic() + max_time
        self.spent = self.planned = 0.0
        self.best: Floats | None = None
        self.progress: Callable[[int, int], None] | None = None
        self._stoppable = False

    @property
    def seconds_left(self) -> float:
        """The time until the limit, which may be infinite."""
        return self.deadline - time.monotonic()

    def spend(self, work: float) -> None:
        """Count some work that is about to be done, or raise `OutOfTime`."""
        if self.seconds_left <= 0:
            raise OutOfTime
        self.spent += work
        if self.progress is not None and self.planned:
            self.progress(int(min(self.spent, self.planned)), int(self.planned))

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        """Let the time limit stop the solves in a block. Others, such as predictions, run on."""
        before, self._stoppable = self._stoppable, True
        try:
            yield
        finally:
            self._stoppable = before

    def charge(self, work: float) -> None:
        """Count a solve's work. Within `stoppable`, this may raise `OutOfTime`."""
        self.spent += work
        if self._stoppable:
            self.spend(0.0)

    def seconds_for_solve(self, wanted: float) -> float:
        """Return the time limit for a solve that would otherwise have this one."""
        if not self._stoppable or self.deadline == math.inf:
            return wanted
        return min(wanted, max(self.seconds_left, 0.0) + _GRACE)
