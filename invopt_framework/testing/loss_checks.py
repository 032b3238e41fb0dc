"""Checks of a loss: each form that it offers must describe one and the same function."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from invopt_framework.api.fit import fit_table
from invopt_framework.api.options import Settings
from invopt_framework.base.arrays import Floats
from invopt_framework.model.forward import Forward
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.contracts import Form
from invopt_framework.planning.vetting import FORMS
from invopt_framework.testing import cases, shifts
from invopt_framework.testing.cases import ALL, Case, on_each
from invopt_framework.testing.core import Subject, Suite, expect, expect_close, shown

_STEP = 1e-6


def suite(loss: Any) -> Suite:
    """Yield the checks that go with the forms that the loss offers."""
    forms = [form for form in FORMS if hasattr(loss, form)]
    yield from cases.verdicts(loss, forms)
    for first, second in itertools.combinations(forms, 2):
        yield f"{first} and {second} agree", on_each(functools.partial(_agree, first, second), ALL)
    if "residuals" in forms:
        yield "weights give the slope", on_each(_weights, cases.SMOOTH[:1], ALL)
    if "gradient" in forms:
        yield "convex, with that gradient", on_each(_subgradient, ALL)
    # A margin asks for more than optimality, so the truth need not do best.
    for form in () if getattr(loss, "margin", 0) else forms:
        yield f"{form} least at the truth", on_each(functools.partial(_least, form), ALL)
    yield shifts.TITLE, on_each(_shifted, cases.SMOOTH[:1], ALL)


def _losses(context: Context, forward: Forward, theta: Floats) -> Floats:
    """Return each row's loss, in the form that the context is planned for."""
    data, form = forward.data, context.plan.task.form
    if form == "gradient":
        losses = _gradient(context, forward, theta)[0]
    elif form == "residuals":
        residuals = np.nan_to_num(forward.outputs(forward.solve(theta)) - data.values)
        losses = _residuals(context.loss, context, residuals)[0]
    else:
        losses = [_minimum(context, data[i : i + 1], theta) for i in range(len(data))]
    return np.asarray(losses, float)


def _residuals(loss: Any, context: Context, residuals: Floats) -> tuple[Any, Any]:
    return _pair("residuals", "weights", loss.residuals(context, residuals), len(residuals))


def _gradient(context: Context, forward: Forward, theta: Floats) -> tuple[Any, Any]:
    given = context.loss.gradient(context, forward, theta)
    return _pair("gradient", "gradients", given, len(forward.data))


def _pair(form: Form, second: str, given: Any, rows: int) -> tuple[Any, Any]:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    expect(is_pair, f"{form} must return two things: the rows' losses, and the {second}")
    shape = np.shape(given[0])
    expect(
        shape == (rows,), f"{form} must give one loss for each row: shape {(rows,)}, not {shape}"
    )
    return given[0], given[1]


def _minimum(context: Context, row: Observations, theta: Floats) -> float:
    program = context.single_level(context.forward(row)).program
    program = context.region.within(theta, theta).confine(program)
    expect(np.isfinite(program.cost).all(), "its terms hold NaN, as cells that are not observed do")
    solution = context.solver.solve(program)
    expect(solution.x is not None, f"the program with its terms is {solution.status}")
    assert solution.x is not None
    return program.objective(solution.x)


def _agree(first: Form, second: Form, subject: Subject, case: Case) -> None:
    one, other = cases.context(subject, case, first), cases.context(subject, case, second)
    rows = case.rows(3, noise=0.3)
    if second != "gradient":
        rows.values[0, 1] = np.nan
    for theta in cases.trials(case, 3):
        found, right = (_losses(c, c.forward(rows), theta) for c in (other, one))
        complaint = f"{first} give the losses {shown(right)}, but {second} {shown(found)}"
        expect(np.allclose(found, right, rtol=1e-5, atol=1e-5), complaint)


def _weights(subject: Subject, case: Case) -> None:
    context, rng = cases.context(subject, case, "residuals"), np.random.default_rng(0)
    residuals = rng.normal(size=(40, 3))
    losses = [context.loss]
    if hasattr(context.loss, "calibrated"):
        losses.append(context.loss.calibrated(residuals))
    for loss in losses:
        weights = _residuals(loss, context, residuals)[1]
        expect(np.all(np.asarray(weights) >= 0), "a weight is negative")
        rises = [
            loss.residuals(context, residuals + step)[0]
            - loss.residuals(context, residuals - step)[0]
            for step in _STEP * np.eye(3)
        ]
        slope = np.transpose(rises) / (2 * _STEP)
        expect_close(2 * weights * residuals, slope, "2 × weights × residuals, the slope,", 1e-4)


def _subgradient(subject: Subject, case: Case) -> None:
    context = cases.context(subject, case, "gradient")
    forward, points = context.forward(case.rows(6, noise=0.3)), cases.trials(case, 4)
    for theta in points:
        losses, gradients = _gradient(context, forward, theta)
        expect(np.shape(gradients) == (6, 2), "it must give a gradient for each row")
        for other in (*points, *(theta + 0.01 * np.vstack((np.eye(2), -np.eye(2))))):
            above = _losses(context, forward, other) - losses - gradients @ (other - theta)
            complaint = f"the loss at {shown(other)} lies below its tangent at {shown(theta)}"
            expect(above.min() >= -1e-6, complaint)


def _least(form: Form, subject: Subject, case: Case) -> None:
    context, rows = cases.context(subject, case, form), case.rows(6)
    forward = context.forward(rows)
    least = _losses(context, forward, case.truth).mean()
    others = [_losses(context, forward, theta).mean() for theta in cases.trials(case, 3)]
    said = f"with no noise the truth scores {least:.6g}, and other values {shown(others)}"
    expect(min(others) >= least - 1e-6 and max(others) > least + 1e-6, said)


def _shifted(subject: Subject, case: Case) -> None:
    rows = case.rows(10, noise=0.3)

    def estimate(loss: Any) -> Floats:
        return fit_table(case.model, rows, Settings({"loss": loss}, {}, subject.registry)).vector

    shifts.expect_no_effect(subject.component, estimate)
