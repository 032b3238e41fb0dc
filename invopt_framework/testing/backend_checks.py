"""Checks of a backend. They call its sessions directly, so that the core mends nothing."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import itertools
import math
import numbers
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import attrs
import numpy as np

from invopt_framework.planning.vetting import FEATURES
from invopt_framework.programs.program import Program, Solution
from invopt_framework.testing import programs
from invopt_framework.testing.core import Subject, Suite, expect, expect_close
from invopt_framework.testing.programs import Solved

# A solver that approximates a quadratic objective by cuts finds the point far less well than
# the value.
_POINT = 2e-3


def suite(backend: Any) -> Suite:
    """Yield the checks. Silence comes first, since a banner is printed only once."""
    yield "silence", _silence
    for features in _claimed(backend):
        yield f"solves {_title(features)}", functools.partial(_solves, features)
    yield "duals", _duals
    yield "infeasible", _infeasible
    yield "unbounded", _unbounded
    yield "time limit", _time_limit
    yield "constants", _constants
    yield "re-solve after a change", _resolve
    yield "no stale values", _no_stale_values
    yield "inputs unchanged", _inputs_unchanged
    if hasattr(backend, "priority"):
        yield "priority is a number or None", _priority


def _claimed(backend: Any) -> list[tuple[str, ...]]:
    subsets = (s for size in range(4) for s in itertools.combinations(FEATURES, size))
    return [s for s in subsets if any(set(s) <= set(claim) for claim in backend.solves)]


def _title(features: tuple[str, ...]) -> str:
    return " + ".join(features) or "linear"


def _sessions(subject: Subject) -> Iterator[tuple[str, Solved, Any]]:
    """Yield a known program for each claimed combination, with a session open on it."""
    for features in _claimed(subject.component):
        solved = programs.known(features)
        yield _title(features), solved, subject.component.open(solved.program)


def _solve(
    session: Any, program: Program, limit: float = math.inf, start: Solution | None = None
) -> Solution:
    solution: Solution = session.solve(program, limit, start)
    expect(isinstance(solution, Solution), f"solve gave {solution!r:.80}, not an invopt.Solution")
    return solution


def _expect_status(solution: Solution, status: str, what: str) -> None:
    said = f" ({solution.message})" if solution.message else ""
    complaint = f"{what}: the status is {solution.status!r}{said}, and should be {status!r}"
    expect(solution.status == status, complaint)


def _expect_optimum(solution: Solution, solved: Solved, what: str) -> None:
    _expect_status(solution, "optimal", what)
    expect(isinstance(solution.x, np.ndarray), f"{what}: x must be a NumPy array")
    expect_close(solution.x, solved.x, f"{what}: x", _POINT)
    if solution.bound > -math.inf:
        least = solved.program.objective(solved.x)
        expect_close(solution.bound, least, f"{what}: the bound on the minimum")


def _solves(features: tuple[str, ...], subject: Subject) -> None:
    solved = programs.known(features)
    solution = _solve(subject.component.open(solved.program), solved.program)
    _expect_optimum(solution, solved, _title(features))


def _duals(subject: Subject) -> None:
    right = {
        "linear": [0, -0.5, 0, 0, 0, -1.5, 1, 1, 0],
        "quadratic": [0, -0.5, 0, 0, 0, -0.5, 0, 0, -1.5, 1, 1, 0, 1],
    }
    for title, solved, session in _sessions(subject):
        if title in right:
            what = f"{title}: the duals (of the variables and then the rows)"
            expect_close(_solve(session, solved.program).duals, right[title], what, _POINT)


def _infeasible(subject: Subject) -> None:
    for features in _claimed(subject.component):
        program = programs.known(features).program
        crossed = programs.edited(program, "lower", 1, 3.5)
        for how, hopeless in (("a row", programs.infeasible(program)), ("a bound", crossed)):
            solution = _solve(subject.component.open(hopeless), hopeless)
            _expect_status(solution, "infeasible", f"{_title(features)}, with {how} unmet")


def _unbounded(subject: Subject) -> None:
    for features in _claimed(subject.component):
        endless = programs.unbounded(programs.known(features).program)
        solution = _solve(subject.component.open(endless), endless)
        _expect_status(solution, "unbounded", _title(features))


def _time_limit(subject: Subject) -> None:
    program = programs.laborious()
    session = subject.component.open(program)
    _expect_status(_solve(session, program, 1e-6), "time-limit", "a dense LP in a microsecond")
    _expect_status(_solve(session, program), "optimal", "the same LP again, with no limit")


def _constants(subject: Subject) -> None:
    for features in _claimed(subject.component):
        solved = programs.known(features)
        for constant in (-1000.0, 1000.0):
            program = attrs.evolve(solved.program, constant=constant)
            solution = _solve(subject.component.open(program), program)
            what = f"{_title(features)}, with a constant of {constant:g}"
            _expect_optimum(solution, Solved(program, solved.x), what)


def _resolve(subject: Subject) -> None:
    for title, solved, session in _sessions(subject):
        solution = _solve(session, solved.program)
        for change, after in programs.changed(solved):
            solution = _solve(session, after.program, start=solution)
            _expect_optimum(solution, after, f"{title}, after a change of {change}")


def _no_stale_values(subject: Subject) -> None:
    for title, solved, session in _sessions(subject):
        first = _solve(session, solved.program)
        kept = copy.deepcopy(first.x)
        hopeless = _solve(session, programs.infeasible(solved.program))
        expect(hopeless.x is None, f"{title}: an infeasible program came back with a point")
        after = programs.changed(solved)[0][1]
        _expect_optimum(_solve(session, after.program), after, f"{title}, after an infeasible one")
        expect(first.x is None or (first.x == kept).all(), f"{title}: an earlier x was overwritten")


def _inputs_unchanged(subject: Subject) -> None:
    for features in _claimed(subject.component):
        program, original = programs.known(features).program, programs.known(features).program
        _solve(subject.component.open(program), program)
        expect(repr(program) == repr(original), f"{_title(features)}: the program was changed")


def _priority(subject: Subject) -> None:
    for features in _claimed(subject.component):
        priority = subject.component.priority(programs.known(features).program)
        expect(isinstance(priority, numbers.Real | None), f"it gave {priority!r:.80}")


def _silence(subject: Subject) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as record:
        with _output_to(record):
            for _, solved, session in _sessions(subject):
                _solve(session, solved.program)
                _solve(session, programs.infeasible(solved.program))
        record.seek(0)
        printed = record.read().strip()
    expect(not printed, f"it printed {printed[:80]!r}")


@contextlib.contextmanager
def _output_to(file: IO[str]) -> Iterator[None]:
    """Redirect both streams, for Python and for a solver's own code."""

    def flush() -> None:
        for stream in (sys.stdout, sys.stderr, file):
            stream.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)

    flush()
    saved = {number: os.dup(number) for number in (1, 2)}
    try:
        for number in saved:
            os.dup2(file.fileno(), number)
        with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
            yield
    finally:
        flush()
        for number, original in saved.items():
            os.dup2(original, number)
            os.close(original)
