"""Learner `implicit`: the online update of Dong, Chen and Zeng (2018), solved globally.

    θ[t+1] = argmin over θ in Θ of  ‖θ − θ[t]‖² / 2 + η[t] · loss(θ),      η[t] = rate / √t

For a mini-batch, the loss is the mean over its rows and t counts the batches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_plugins.common.warm_start import first_estimate


@attrs.frozen
class Implicit:
    """The paper's online update, solved to global optimality."""

    rate: float = attrs.field(default=1.0, validator=invopt.positive)
    batch_size: int = attrs.field(default=1, validator=invopt.positive)

    needs: ClassVar[tuple[Literal["terms"], ...]] = ("terms",)

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(20, "the paper's method, which takes these choices")

    def start(self, context: invopt.Context, history: invopt.Observations | None) -> invopt.State:
        return {"theta": first_estimate(context, history), "t": 0}

    def problem(
        self, context: invopt.Context, state: invopt.State, forward: invopt.Forward
    ) -> invopt.SingleLevel:
        """Return the next update as one program."""
        theta = state["theta"]
        loss = context.single_level(forward, theta)
        identity = context.once("identity", lambda: invopt.Sparse.diagonal(np.ones(len(theta))))
        nearness = invopt.Quadratic(identity, -theta, 0.5 * float(theta @ theta))
        step = self.rate / math.sqrt(state["t"] + 1)
        return invopt.SingleLevel(loss.program.plus(nearness, step), loss.guess, loss.status)

    def update(
        self, context: invopt.Context, state: invopt.State, forward: invopt.Forward
    ) -> invopt.Update:
        problem = self.problem(context, state, forward)
        solution = context.solver.solve(problem.program, problem.guess)
        t = state["t"] + 1
        if solution.x is None:
            if solution.status == "time-limit":
                return invopt.Update({"theta": state["theta"], "t": t}, "time-limit")
            raise invopt.SolveError(_why(solution, problem, forward.data.lines))
        theta = context.region.clip(solution.x[: len(state["theta"])])
        objective = problem.program.objective(solution.x)
        if solution.status == "optimal":
            return invopt.Update({"theta": theta, "t": t}, problem.status, objective)
        status = "time-limit" if solution.status == "time-limit" else "approximate"
        return invopt.Update(
            {"theta": theta, "t": t}, status, objective, objective - solution.bound
        )


def _why(solution: invopt.Solution, problem: invopt.SingleLevel, lines: invopt.Indices) -> str:
    rows = f"row {invopt.listed(lines)}"
    if solution.status != "infeasible":
        return f"{rows}: the update could not be solved: {solution.message or solution.status}"
    advice = "" if problem.status == "optimal" else ", or M is too small"
    return (
        f"{rows}: the forward problem is infeasible or unbounded for every allowed value of "
        f"the unknowns{advice}"
    )


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("implicit", Implicit)
