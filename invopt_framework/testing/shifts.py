"""The check that a constant added to a loss changes no estimate, and keeps no fit from stopping."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.testing.core import expect, shown

TITLE = "a constant added to the loss changes nothing"

_CONSTANTS = (100.0, -100.0)
_MOST_CALLS = 200_000
"""Far more evaluations of a loss than any search needs for two unknowns."""

_SLOWER = 10
"""A fit that takes this many times the calls that it took with no constant does not stop."""


def expect_no_effect(loss: Any, fit: Callable[[Any], Floats]) -> None:
    """Fail unless `fit`, which takes a loss, gives one estimate whatever is added to this one."""
    calls = itertools.count()
    plain = fit(_Shifted(loss, 0.0, calls, _MOST_CALLS))
    most = _SLOWER * next(calls) + 100
    for constant in _CONSTANTS:
        theta = fit(_Shifted(loss, constant, itertools.count(), most))
        expect(
            np.allclose(theta, plain, rtol=0, atol=1e-3),
            f"with {constant:g} added the estimate is {shown(theta)}, not {shown(plain)}",
        )


class _Shifted:
    """A loss plus a constant, in the same forms. It fails once its `calls` reach `most`."""

    def __init__(self, loss: Any, constant: float, calls: Iterator[int], most: int) -> None:
        self._loss, self._constant, self._calls, self._most = loss, constant, calls, most

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._loss, name)
        if name == "calibrated":
            return lambda given: _Shifted(own(given), self._constant, self._calls, self._most)
        if name in ("residuals", "gradient", "terms"):
            return lambda *arguments: self._shifted(name, own(*arguments))
        return own

    def _shifted(self, form: str, answer: Any) -> Any:
        complaint = f"with {self._constant:g} added the fit does not stop in {self._most} calls"
        expect(next(self._calls) < self._most, complaint)
        if form == "terms":
            return attrs.evolve(answer, constant=answer.constant + self._constant)
        return answer[0] + self._constant, answer[1]
