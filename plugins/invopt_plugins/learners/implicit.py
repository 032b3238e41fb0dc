"""Learner `implicit`: the online update of Dong, Chen and Zeng (2018), solved globally.

    θ[t+1] = argmin over θ in Θ of  ‖θ − θ[t]‖² / 2 + η[t] · loss(θ),      η[t] = rate / √t

For a mini-batch, the loss is the mean over its rows and t counts the batches. The rate
"theorem" is that of Theorem 3.2, from the `constants` given and those that the model implies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_plugins.learners.proofs import is_closed, lower_bound
from invopt_plugins.learners.warm_start import first_estimate

_CONSTANTS = ("B", "R", "D", "lam", "kappa")


def _check_rate(learner: object, field: attrs.Attribute[Any], rate: float | str) -> None:
    if not isinstance(rate, str):
        invopt.positive(learner, field, rate)


@attrs.frozen
class Implicit:
    """The paper's online update, solved to global optimality."""

    rate: float | Literal["theorem"] = attrs.field(default=1.0, validator=_check_rate)
    constants: Mapping[str, float] = attrs.field(factory=dict, hash=False)
    batch_size: int = attrs.field(default=1, validator=invopt.positive)

    needs: ClassVar[tuple[Literal["terms"], ...]] = ("terms",)
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(20, "the paper's method, which takes these choices")

    def start(self, context: invopt.Context, history: invopt.Observations | None) -> invopt.State:
        return {"theta": first_estimate(context, history), "t": 0, "rate": self._rate(context)}

    def _rate(self, context: invopt.Context) -> float:
        if not isinstance(self.rate, str):
            if self.constants:
                raise invopt.InputError("option constants has no effect unless rate=theorem")
            return self.rate
        for name in self.constants:
            if name not in _CONSTANTS:
                raise invopt.unrecognised("constant", name, _CONSTANTS)
        model, solver = context.model, context.solver
        return invopt.TheoryConstants.of(model, context.table, solver=solver, **self.constants).rate

    def problem(
        self, context: invopt.Context, state: invopt.State, forward: invopt.Forward
    ) -> invopt.SingleLevel:
        """Return the next update as one program."""
        theta = state["theta"]
        loss = context.single_level(forward, theta)
        identity = context.once("identity", lambda: invopt.Sparse.diagonal(np.ones(len(theta))))
        nearness = invopt.Quadratic(identity, -theta, 0.5 * float(theta @ theta))
        step = state["rate"] / math.sqrt(state["t"] + 1)
        return invopt.SingleLevel(loss.program.plus(nearness, step), loss.guess, loss.status)

    def update(
        self, context: invopt.Context, state: invopt.State, forward: invopt.Forward
    ) -> invopt.Update:
        problem = self.problem(context, state, forward)
        solution = context.solver.solve(problem.program, problem.guess)
        t = state["t"] + 1
        if solution.x is None:
            if solution.status == "time-limit":
                return invopt.Update({**state, "t": t}, "time-limit")
            raise invopt.SolveError(_why(solution, problem, forward, state["theta"]))
        theta = context.region.clip(solution.x[: len(state["theta"])])
        if context.model.traits.scale_is_free and np.abs(theta).max() < 1e-15:
            # Only the costs' direction counts, so rounding left in c = 0 would act as real costs.
            theta = context.region.clip(np.zeros(len(theta)))
        objective = problem.program.objective(solution.x)
        state = {**state, "theta": theta, "t": t}
        gap = objective - lower_bound(problem.program, solution)
        if solution.status == "optimal" and is_closed(gap, objective):
            return invopt.Update(state, problem.status, objective)
        status = "time-limit" if solution.status == "time-limit" else "approximate"
        return invopt.Update(state, status, objective, gap)


def _why(
    solution: invopt.Solution,
    problem: invopt.SingleLevel,
    forward: invopt.Forward,
    theta: invopt.Floats,
) -> str:
    rows = f"row {invopt.listed(forward.data.lines)}"
    if solution.status != "infeasible":
        return f"{rows}: the update could not be solved: {solution.message or solution.status}"
    advice = "" if problem.status == "optimal" else ", or M is too small"
    if cause := forward.explain(forward.solve(theta)):
        advice += f". At the current estimate, {cause}"
    return (
        f"{rows}: the forward problem is infeasible or unbounded for every allowed value of "
        f"the unknowns{advice}"
    )


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("implicit", Implicit)
