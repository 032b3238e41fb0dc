"""Checks of a reformulation: with the unknowns fixed, it must describe the optimal decisions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.model.encoding import Encoding
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.vetting import FORMS
from invopt_framework.programs.distances import with_distance
from invopt_framework.programs.program import Program, Quadratic
from invopt_framework.qp.forward import QpForward
from invopt_framework.testing import cases
from invopt_framework.testing.cases import CONTINUOUS, LP, Case, on_each
from invopt_framework.testing.core import Subject, Suite, expect, expect_close, shown

_P = 2
"""The number of unknowns, which come before the decision in an encoding."""


def suite(reformulation: Any) -> Suite:
    """Yield the checks that go with what the reformulation supplies."""
    yield from cases.verdicts(reformulation, FORMS)
    yield "features as declared", on_each(_features, CONTINUOUS)
    if reformulation.supplies == "optimality":
        yield "admits the optimal decisions", on_each(_admits, CONTINUOUS)
        yield "admits no others", on_each(_excludes, CONTINUOUS)
        yield "outputs are the observed columns", on_each(_outputs, CONTINUOUS)
    else:
        yield "no gap at optimal decisions", on_each(_no_gap, CONTINUOUS)
        yield "a gap at all others", on_each(_gap, CONTINUOUS)


@attrs.frozen
class _AnyLoss:
    requires: str

    def terms(self, context: Context, encoding: Encoding, values: Floats) -> Program:
        return encoding.program


@attrs.frozen(eq=False)
class _Trial:
    """One row and one θ, with optimal decisions that include every end of a tie."""

    context: Context
    row: Observations
    theta: Floats
    optima: list[Floats]

    def encoded(self, decision: Floats) -> tuple[Encoding, Program]:
        """Return the encoding for an observed decision, and its program with θ fixed."""
        row = attrs.evolve(self.row, values=decision[None])
        encoding = self.context.reformulation.encode(self.context, row)
        expect(isinstance(encoding, Encoding), "encode must return an invopt.Encoding")
        fixed = self.context.region.within(self.theta, self.theta).confine(encoding.program)
        return encoding, fixed

    def least(self, program: Program) -> tuple[float, Floats]:
        """Return a program's minimum and its minimiser."""
        solution = self.context.solver.solve(program)
        complaint = f"with the unknowns fixed at {shown(self.theta)} it is {solution.status}"
        expect(solution.status == "optimal" and solution.x is not None, complaint)
        assert solution.x is not None
        return program.objective(solution.x), solution.x

    def regret(self, decision: Floats) -> float:
        """Return how far a decision is from being feasible and optimal."""
        forward = self.context.model.program.at(self.row.features[0], self.theta)
        values = forward.activity(decision)
        broken = np.maximum(forward.lower - values, values - forward.upper).max()
        return float(max(broken, forward.objective(decision) - forward.objective(self.optima[0])))


def _trials(subject: Subject, case: Case) -> Iterator[_Trial]:
    loss = _AnyLoss(subject.component.supplies)
    context, rows = cases.context(subject, case, "terms", {"loss": loss}), case.rows(4)
    for i, theta in enumerate(cases.trials(case, len(rows))):
        row = rows[i : i + 1]
        yield _Trial(context, row, theta, [cases.forward(case.model, row).solve(theta).x[0]])
    if case is LP:
        # All three costs are 2.5 here, so every feasible decision is optimal.
        tied = [np.array(x) for x in ([1, 0.5, 0], [0, 1, 0.5], [0.5, 0, 1], [0.5, 0.5, 0.5])]
        yield _Trial(context, case.model.observations(np.ones((1, 2))), np.array([1.5, 2.5]), tied)


def _decision(program: Program, n: int) -> Sparse:
    return Sparse((n, program.n), np.arange(n), _P + np.arange(n), np.ones(n))


def _features(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        program = trial.encoded(trial.optima[0])[0].program
        undeclared = program.features - subject.component.features
        expect(not undeclared, f"its program has {sorted(undeclared)}, which `features` leaves out")
        expect(not program.cost.any() and not program.constant, "its program has an objective")


def _admits(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        for x in trial.optima:
            program = trial.encoded(x)[1]
            distance = with_distance(program, _decision(program, len(x)), x, np.ones(len(x)))
            complaint = f"it rules out {shown(x)}, which is optimal at {shown(trial.theta)}"
            expect(trial.least(distance)[0] <= 1e-5, complaint)


def _extremes(trial: _Trial) -> Iterator[tuple[Encoding, Floats, Floats]]:
    """Yield the admitted points that go furthest in each direction, with their decisions."""
    n = len(trial.optima[0])
    encoding, program = trial.encoded(trial.optima[0])
    for direction in np.vstack((np.eye(n), -np.eye(n))):
        cost = direction @ _decision(program, n).dense
        z = trial.least(attrs.evolve(program, cost=cost))[1]
        yield encoding, z[: encoding.program.n], z[_P : _P + n]


def _excludes(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        for _, _, x in _extremes(trial):
            complaint = f"it admits {shown(x)}, which is not optimal at {shown(trial.theta)}"
            expect(trial.regret(x) <= 1e-5, complaint)


def _outputs(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        encoding, z, x = next(_extremes(trial))
        shape = (len(x), len(z))
        expect(encoding.outputs.shape == shape, f"outputs must have the shape {shape}")
        expect_close(encoding.outputs @ z + encoding.offset, x, "outputs @ z + offset")


def _least_gap(trial: _Trial, decision: Floats) -> float:
    encoding, program = trial.encoded(decision)
    expect(isinstance(encoding.gap, Quadratic), "its encoding has no `gap`")
    assert encoding.gap is not None
    return trial.least(program.plus(encoding.gap))[0]


def _no_gap(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        for x in trial.optima:
            expect_close(_least_gap(trial, x), 0.0, f"the least gap at the optimal {shown(x)}")


def _gap(subject: Subject, case: Case) -> None:
    for trial in _trials(subject, case):
        for tilt in 3 * np.vstack((np.eye(3), -np.eye(3))):
            forward = QpForward(case.model, trial.row, cases.solver(case.model))
            x = forward.solve(trial.theta, tilt[None]).x[0]
            if trial.regret(x) > 1e-2:
                complaint = f"it finds no gap at {shown(x)}, which is not optimal"
                expect(_least_gap(trial, x) > 1e-6, complaint)
