"""Learner `exact-batch`: the paper's baseline, with every row's conditions in one program."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import ClassVar

import attrs

import invopt_framework as invopt
from invopt_plugins.learners.normalising import ONE_SIZE, OneSize
from invopt_plugins.learners.proofs import is_closed, lower_bound

DEFAULT_TIME_LIMIT = 60.0


@attrs.frozen
class ExactBatch:
    """Minimises the mean loss globally, for a few rows. At the time limit it reports the gap."""

    needs: ClassVar[tuple[invopt.Form, ...]] = ("terms",)
    takes: ClassVar[tuple[invopt.Supply, ...]] = ("optimality",)
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def fit(self, context: invopt.Context, data: invopt.Observations) -> invopt.Result:
        has_residuals = hasattr(context.loss, "residuals")
        local = (
            context.fit(data, loss=context.loss).theta if has_residuals else context.region.start
        )
        forward = context.forward(data)
        problem, scale = (
            context.single_level(forward, local),
            invopt.Sizes.of(forward, context.region).scale,
        )
        if sized := OneSize.of(context, scale):
            problem = sized.exactly(problem, local)
        limit = min(context.solver.time_limit, max(context.budget.seconds_left, 0.0))
        solution = context.solver.solve(
            problem.program, problem.guess, DEFAULT_TIME_LIMIT if limit == math.inf else limit
        )
        if solution.x is None and solution.status != "time-limit":
            cause = forward.explain(forward.solve(local)) or solution.message
            raise invopt.SolveError(
                f"no estimate: the program of all rows is {solution.status}. {cause}".strip()
            )
        theta, value, mean = local, math.inf, float(data.weights.mean())
        bound = lower_bound(problem.program, solution) / mean
        if solution.x is not None:
            theta = context.region.clip(solution.x[: len(local)])
            value = problem.program.objective(solution.x) / mean
            if sized and (fixed := invopt.with_fixed_scale(context, theta, scale)) is not None:
                theta = fixed
        # The loss counts the nearest of tied decisions, so it can favour ties. Where the local fit
        # is just as good, it is the better predictor.
        if has_residuals and (not sized or sized.weights @ abs(local) > 0):
            score = invopt.Misfit(context, data)(local)
            rounding = value - bound if solution.status == "optimal" else 0.0
            if not score.failed and score.value <= value * (1 + 1e-10) + rounding:
                theta, value = local, score.value
        notes = (ONE_SIZE,) if sized else ()
        gap = max(value - max(bound, 0.0), 0.0)
        if solution.status == "optimal" and is_closed(gap, value):
            proven = None if problem.status == "approximate" else 0.0
            return invopt.Result(theta, problem.status, proven, notes=notes)
        status = "time-limit" if solution.status == "time-limit" else "approximate"
        return invopt.Result(theta, status, gap if gap < math.inf else None, notes=notes)


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("exact-batch", ExactBatch)
