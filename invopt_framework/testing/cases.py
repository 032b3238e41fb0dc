"""Small problems with planted answers, on which losses, reformulations and learners are tried."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from unittest import SkipTest

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InvoptError, PlanningError
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.contracts import Form, Refusal, Suits, Task
from invopt_framework.planning.planner import make_plan, plan_solver
from invopt_framework.programs.solver import Solver
from invopt_framework.statements.matrices import Problem
from invopt_framework.testing.core import Nonconformance, Subject, Suite, Test, expect


@attrs.frozen(eq=False)
class Case:
    """A problem in unknowns a and b, which lie in [0, 4], and signals u and v, in [0, 3]."""

    name: str
    problem: Problem
    truth: Floats = attrs.field(factory=lambda: np.array([1.2, 2.9]))
    constraints: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0.0, 4.0)

    @functools.cached_property
    def model(self) -> Model:
        """The compiled model."""
        unknowns = dict.fromkeys("ab", self.bounds)
        return Model.of(self.problem, unknowns, unknown_constraints=self.constraints)

    def rows(self, count: int, noise: float = 0.0) -> Observations:
        """Return the same rows every time, with the decisions that the truth gives."""
        rng = np.random.default_rng(0)
        signals = rng.uniform(0, 3, (count, len(self.model.signals)))
        exact = forward(self.model, self.model.observations(signals)).solve(self.truth).x
        return self.model.observations(signals, exact + noise * rng.normal(size=exact.shape))


def solver(model: Model) -> Solver:
    """Return the default backends."""
    return plan_solver(model, "auto", {})


def forward(model: Model, rows: Observations) -> Forward:
    """Return forward problems that the default backends solve."""
    return model.open(rows, solver(model))


_QP = Problem(
    sense="max",
    variables=["x", "y", "z"],
    Q=[[-1, -0.2, 0], [-0.2, -1, 0], [0, 0, -2]],
    c=["a + 1 - u", "b - v", 2],
    A=[[1, 1, 1], [1, -1, 0]],
    relations=["<=", ">="],
    b=[3, -2],
    lower=0,
    upper=[4, 4, 0.8],
)
_LP = Problem(
    variables=["x", "y", "z"],
    c=["a + u", "b - v + 1", 2.5],
    A=[[1, 1, 1]],
    relations="==",
    b=[1.5],
    lower=0,
    upper=1,
)
SMOOTH = (
    Case("a QP with unknown costs", _QP),
    Case(
        "a QP with unknown right-hand sides",
        attrs.evolve(
            _QP, c=["5 - u", "6 - v", 2], A=[[1, 1, 1], [0, 1, 0]], relations="<=", b=["a + 3", "b"]
        ),
    ),
)
LP = Case("an LP with unknown costs", _LP)
INTEGER = Case("an integer program", attrs.evolve(_LP, b=[2], integer=["x", "y", "z"]))
CONTINUOUS = (*SMOOTH, LP)
ALL = (*CONTINUOUS, INTEGER)


def on_each(test: Callable[[Subject, Case], None], *groups: Iterable[Case]) -> Test:
    """Return a test over the cases that a component accepts, of the first group that has any."""

    def run(subject: Subject) -> None:
        refusals = []
        for group in groups:
            accepted = False
            for case in group:
                try:
                    test(subject, case)
                    accepted = True
                except PlanningError as error:
                    refusals.append(str(error).partition(". What can run")[0])
                except (Nonconformance, InvoptError) as error:
                    raise Nonconformance(f"on {case.name}, {error}") from error
            if accepted:
                return
        raise SkipTest(f"it takes none of the test problems: {refusals[0]}")

    return run


def verdicts(component: Any, forms: Sequence[Form | None]) -> Suite:
    """Yield the check of `suits`, whose faults planning would pass over as refusals."""

    def test(subject: Subject) -> None:
        for case, rows, form in itertools.product(ALL, (10, None), forms):
            verdict = component.suits(Task(case.model, rows, frozenset({subject.kind}), form))
            complaint = f"on {case.name} it gave {verdict!r:.80}, not invopt.Suits or Refusal"
            expect(isinstance(verdict, Suits | Refusal), complaint)

    if hasattr(component, "suits"):
        yield "suits gives a verdict", test


@attrs.frozen
class _Asker:
    """Stands for a learner that needs one form of loss, so that planning finds the rest."""

    needs: tuple[Form, ...]

    def fit(self, context: Context, data: Observations) -> Any:
        raise PlanningError("the checks have no learner to offer")


def context(
    subject: Subject, case: Case, form: Form, others: Mapping[str, Any] | None = None
) -> Context:
    """Return a context in which the subject serves for one form of loss."""
    wanted = {"learner": _Asker((form,)), subject.kind: subject.component, **(others or {})}
    return Context(make_plan(case.model, 1, wanted, {}, subject.registry), subject.registry)


def trials(case: Case, count: int) -> Floats:
    """Return some allowed values of the unknowns."""
    return np.random.default_rng(1).uniform(*case.bounds, (count, 2))
