"""What a check is, and how it passes, fails or is skipped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias
from unittest import SkipTest

import attrs
import numpy as np

from invopt_framework.base.errors import InvoptError
from invopt_framework.planning.registry import Registry
from invopt_framework.planning.vetting import described, missing


@attrs.frozen(eq=False)
class Subject:
    """The component under test, and the others that it may work with."""

    kind: str
    name: str
    component: Any
    registry: Registry
    given: Mapping[str, Any] = attrs.field(factory=dict)


Test: TypeAlias = Callable[[Subject], None]
Suite: TypeAlias = Iterator[tuple[str, Test]]


@attrs.frozen
class Outcome:
    """How a check ended, with the `reason` for a failure or a skip."""

    check: str
    result: Literal["passed", "failed", "skipped"]
    reason: str = ""


@attrs.frozen(eq=False)
class Check:
    """One property of one component.

    Calling it raises `AssertionError` on a failure, and `unittest.SkipTest`, which pytest honours,
    where it cannot be tried.
    """

    name: str
    _test: Test = attrs.field(repr=False)
    _subject: Subject = attrs.field(repr=False)

    def __str__(self) -> str:
        return self.name

    def __call__(self) -> None:
        subject = self._subject
        # A forward model is still a class here.
        if subject.kind != "model" and (reason := missing(subject.component)):
            raise SkipTest(f"{subject.name} cannot run: {reason}")
        try:
            self._test(subject)
        except InvoptError as error:
            raise Nonconformance(str(error)) from error

    def outcome(self) -> Outcome:
        """Run the check, and raise nothing."""
        try:
            self()
        except SkipTest as skip:
            return Outcome(self.name, "skipped", str(skip))
        except (Exception, SystemExit) as error:
            reason = str(error) if isinstance(error, Nonconformance) else described(error)
            return Outcome(self.name, "failed", reason)
        return Outcome(self.name, "passed")


class Nonconformance(AssertionError):
    """A component does not do what its kind must."""


def expect(holds: object, complaint: str) -> None:
    """Fail unless something holds. Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise Nonconformance(complaint)


def expect_close(found: Any, right: Any, what: str, tolerance: float = 1e-5) -> None:
    """Fail unless numbers have the right shape and values."""
    close = (
        found is not None
        and np.shape(found) == np.shape(right)
        and np.allclose(found, right, rtol=tolerance, atol=tolerance)
    )
    expect(close, f"{what} is {shown(found)}, and should be {shown(right)}")


def shown(numbers: Any) -> str:
    """Return numbers for a message, on one line."""
    if numbers is None:
        return "None"
    return np.array2string(
        np.ravel(numbers) if np.ndim(numbers) else np.asarray(numbers),
        max_line_width=1000,
        threshold=12,
        formatter={"float_kind": lambda number: f"{number + 0.0:.6g}"},
    )
