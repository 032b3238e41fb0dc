"""Learner `exact-batch`: the paper's baseline, with every row's conditions in one program."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs

import invopt_framework as invopt

DEFAULT_TIME_LIMIT = 60.0


@attrs.frozen
class ExactBatch:
    """Minimises the mean loss globally, for a few rows. At the time limit it reports the gap."""

    needs: ClassVar[tuple[Literal["terms"], ...]] = ("terms",)
    takes: ClassVar[tuple[str, ...]] = ("optimality",)

    def fit(self, context: invopt.Context, data: invopt.Observations) -> invopt.Result:
        forward = context.forward(data)
        try:
            local = context.fit(data, loss=context.loss).theta
        except invopt.PlanningError:
            local = context.region.start
        problem = context.single_level(forward, local)
        limit = context.solver.time_limit
        limit = DEFAULT_TIME_LIMIT if limit == math.inf else limit
        solution = context.solver.solve(problem.program, problem.guess, limit)
        if solution.x is None:
            if solution.status == "time-limit":
                return invopt.Result(local, "time-limit")
            raise invopt.SolveError(
                f"no estimate: the program of all rows is {solution.status}. {solution.message}".strip()
            )
        theta = context.region.clip(solution.x[: len(local)])
        gap = (
            problem.program.objective(solution.x) - max(solution.bound, 0.0)
        ) / data.weights.mean()
        if solution.status != "optimal":
            status = "time-limit" if solution.status == "time-limit" else "approximate"
            return invopt.Result(theta, status, max(gap, 0.0))
        # The loss counts the nearest of tied decisions, so it can favour ties. Where the local fit
        # is just as good, it is the better predictor.
        if hasattr(context.loss, "residuals"):
            score = invopt.Misfit(context, data)(local)
            least = problem.program.objective(solution.x) / data.weights.mean()
            if not score.failed and score.value <= least * (1 + 1e-10) + 1e-14:
                theta = local
        return invopt.Result(theta, problem.status, 0.0)


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("exact-batch", ExactBatch)
