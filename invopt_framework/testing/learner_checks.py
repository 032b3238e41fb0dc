"""Checks of a learner, in each of the ways that it can run: on a table, and on a stream."""

from __future__ import annotations

import copy
import functools
import numbers
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.contracts import Result, State, Update
from invopt_framework.planning.planner import make_plan
from invopt_framework.testing import cases, shifts
from invopt_framework.testing.cases import ALL, INTEGER, LP, SMOOTH, Case, on_each
from invopt_framework.testing.core import Subject, Suite, expect, shown

_Run = Callable[..., list[Floats]]
"""Returns every estimate that a learner gives on some rows, with any `loss` that is named."""


def suite(learner: Any) -> Suite:
    """Yield the checks for a batch learner, an online one, or one that is both."""
    yield from cases.verdicts(learner, [None])
    batch, online = hasattr(learner, "fit"), hasattr(learner, "update")
    ways: list[tuple[str, _Run, int]] = [("", _all_at_once, 8)] if batch else []
    ways += [(", online" if batch else "", _one_by_one, 200)] if online else []
    for way, run, rows in ways:
        yield f"stays inside the allowed set{way}", on_each(functools.partial(_inside, run), ALL)
        yield f"is repeatable{way}", on_each(functools.partial(_repeatable, run), ALL)
        # Decisions that jump leave a range of answers, so they only stand in for the smooth cases.
        recovers = on_each(functools.partial(_recovers, run, rows), SMOOTH, (LP, INTEGER))
        yield f"recovers a planted answer{way}", recovers
        yield f"{shifts.TITLE}{way}", on_each(functools.partial(_shifted, run), SMOOTH[:1], ALL)
    if online:
        yield "state is plain and left unchanged", on_each(_state, ALL)


def _context(subject: Subject, case: Case, rows: int | None, loss: Any = None) -> Context:
    wanted = {"learner": subject.component, "loss": loss}
    return Context(make_plan(case.model, rows, wanted, {}, subject.registry), subject.registry)


def _estimate(theta: Any) -> Floats:
    proper = isinstance(theta, np.ndarray) and theta.shape == (2,) and np.isfinite(theta).all()
    expect(proper, f"theta is {theta!r:.80}, not a finite array with an entry for each unknown")
    return np.array(theta)


def _all_at_once(
    subject: Subject, case: Case, rows: Observations, loss: Any = None
) -> list[Floats]:
    result = subject.component.fit(_context(subject, case, len(rows), loss), rows)
    expect(isinstance(result, Result), "fit must return an invopt.Result")
    return [_estimate(result.theta)]


def _one_by_one(
    subject: Subject,
    case: Case,
    rows: Observations,
    watch: Callable[[State], None] = lambda state: None,
    loss: Any = None,
) -> list[Floats]:
    learner, context = subject.component, _context(subject, case, None, loss)
    state, size = learner.start(context, None), getattr(learner, "batch_size", 1)
    estimates = [_estimate(state.get("theta"))]
    for top in range(0, len(rows), size):
        watch(state)
        update = learner.update(context, state, context.forward(rows[top : top + size]))
        expect(isinstance(update, Update), "update must return an invopt.Update")
        state = update.state
        estimates.append(_estimate(state.get("theta")))
    return estimates


def _inside(run: _Run, subject: Subject, case: Case) -> None:
    # The truth, (1.2, 2.9), is outside both sets.
    for narrow, allowed in (
        (attrs.evolve(case, bounds=(1.8, 2.2)), "1.8 <= a, b <= 2.2"),
        (attrs.evolve(case, constraints=("a - b >= 0.5",)), "a - b >= 0.5"),
    ):
        region = _context(subject, narrow, 6).region.program()
        for theta in run(subject, narrow, case.rows(6)):
            values = region.activity(theta)
            inside = (values >= region.lower - 1e-7) & (values <= region.upper + 1e-7)
            expect(inside.all(), f"the estimate {shown(theta)} breaks {allowed}")


def _repeatable(run: _Run, subject: Subject, case: Case) -> None:
    first, second = (run(subject, case, case.rows(5, noise=0.3))[-1] for _ in range(2))
    complaint = f"the same rows gave {first.tolist()} and then {second.tolist()}; seed every draw"
    expect((first == second).all(), complaint)


def _recovers(run: _Run, count: int, subject: Subject, case: Case) -> None:
    rows, start = case.rows(count), case.model.unknowns.start
    theta = run(subject, case, rows)[-1]
    forward = cases.forward(case.model, rows)

    def error(point: Floats) -> float:
        away = point - case.truth if case in SMOOTH else forward.solve(point).x - rows.values
        return float(np.linalg.norm(away))

    complaint = f"{count} exact rows gave {shown(theta)}, and the truth is {shown(case.truth)}"
    expect(error(theta) <= (0.2 if case in SMOOTH else 0.5) * error(start), complaint)


def _shifted(run: _Run, subject: Subject, case: Case) -> None:
    rows = case.rows(5, noise=0.3)
    usual = _context(subject, case, len(rows)).loss
    shifts.expect_no_effect(usual, lambda loss: run(subject, case, rows, loss=loss)[-1])


def _state(subject: Subject, case: Case) -> None:
    seen: list[tuple[State, State]] = []
    _one_by_one(subject, case, case.rows(6), lambda s: seen.append((s, copy.deepcopy(s))))
    for state, before in seen:
        for key, value in state.items():
            plain = isinstance(value, numbers.Real | np.ndarray)
            expect(plain, f"state[{key!r}] is not a number or an array, so it cannot be saved")
        same = state.keys() == before.keys() and all(
            np.array_equal(state[key], before[key], equal_nan=True) for key in state
        )
        expect(same, "update changed the old state; return a new one")
