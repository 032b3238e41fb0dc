"""Learner `batch`: minimises the loss over all the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Misfit, Score
from invopt_plugins.common import balancing
from invopt_plugins.common.convex import ConvexFit
from invopt_plugins.common.normalising import ONE_SIZE, OneSize
from invopt_plugins.common.scales import FREE_SCALE, middle, scales, with_fixed_scale
from invopt_plugins.common.search.strategy import Search

_SEARCHED_ROWS = 2000
_weight: list[Any] = [attrs.validators.ge(0), attrs.validators.lt(np.inf)]


@attrs.frozen
class Batch:
    """Minimises the mean loss over all rows, with an optional pull towards a prior."""

    ridge: float = attrs.field(default=0.0, validator=_weight)
    l1: float = attrs.field(default=0.0, validator=_weight)
    prior: Mapping[str, float] = attrs.field(factory=dict, hash=False)

    needs: ClassVar[tuple[Literal["residuals", "terms", "gradient"], ...]] = (
        "residuals",
        "terms",
        "gradient",
    )
    takes: ClassVar[tuple[str, ...]] = ("duality",)

    def suits(self, task: invopt.Task) -> invopt.Suits:
        program = task.model.program
        if program.quadratic and not len(program.integer):
            how = "a convex start, then Gauss-Newton steps through the solution map"
        else:
            how = "several candidates, judged by ordinary forward solves"
        return invopt.Suits(100, f"all the rows are at hand: {how}")

    def fit(self, context: invopt.Context, data: invopt.Observations) -> invopt.Result:
        scale, pull = scales(context, data), self._pull(context)
        if context.plan.task.form == "residuals":
            result = _fit_residuals(context, data, scale, pull)
        else:
            result = _fit_convex(context, data, scale, pull)
        fixed = None if pull else with_fixed_scale(context, result.theta, scale)
        if fixed is None or not (context.plan.task.form == "residuals" or result.notes):
            return result
        return attrs.evolve(result, theta=fixed, notes=(*result.notes, FREE_SCALE))

    def _pull(self, context: invopt.Context) -> invopt.Pull | None:
        if not (self.ridge or self.l1):
            if self.prior:
                raise invopt.InputError("option prior has no effect without ridge or l1")
            return None
        unknowns = context.model.unknowns
        centre = unknowns.vector(unknowns.named(context.region.start) | dict(self.prior))
        return invopt.Pull(centre, np.full(len(centre), self.ridge), np.full(len(centre), self.l1))


def _fit_residuals(
    context: invopt.Context, data: invopt.Observations, scale: Floats, pull: invopt.Pull | None
) -> invopt.Result:
    balance = balancing.may_balance(context)
    weights = balancing.first_weights(context.model, data) if balance else None
    misfit = Misfit(context, data.sample(_SEARCHED_ROWS), weights, pull)
    search = Search(misfit, scale)
    best = search.run()
    for _ in range(4 if hasattr(context.loss, "calibrated") else 1):
        weights = balancing.fitted_weights(misfit, best) if balance and not pull else None
        if weights is None and not hasattr(context.loss, "calibrated"):
            break
        misfit = misfit.recalibrated(best, weights)
        best = Search(misfit, scale, effort=0.3).improve(misfit.score(best.decisions))
    if len(misfit.data) < len(data):
        misfit, best = _on_all_rows(misfit, data, best, scale, search.jumps)
    if misfit.is_zero(best) and pull is None:
        status = "optimal"
    else:
        status = "approximate" if search.jumps or not search.continuous else "local"
    notes = () if misfit.weights is None else (balancing.BALANCED,)
    return invopt.Result(best.theta, status, weights=misfit.weights, notes=notes)


def _on_all_rows(
    sample: Misfit, data: invopt.Observations, best: Score, scale: Floats, jumps: bool
) -> tuple[Misfit, Score]:
    """Carry a fit on a sample over to a large table."""
    if len(data) > 40 * len(sample.data):
        larger = sample.on(data.sample(16 * len(sample.data)))
        best = invopt.descend(larger, larger(best.theta), tolerance=1e-6)
    misfit = sample.on(data)
    best = invopt.descend(misfit, misfit(best.theta), tolerance=1e-7)
    searched = sample.data
    for _ in range(3 if jumps or best.failed else 0):
        # Where decisions jump, the rows that still fit worst are the ones that can teach more.
        worst = np.argsort(np.where(best.decisions.solved, -best.losses, -np.inf))[
            : _SEARCHED_ROWS // 8
        ]
        searched = invopt.Observations.joined([searched, data[worst]])
        search = Search(sample.on(searched), scale, effort=0.3)
        rival = misfit(search.improve(search.solvable(best.theta)).theta)
        if not rival < best:
            break
        best = invopt.descend(misfit, rival, tolerance=1e-7)
    return misfit, best


def _fit_convex(
    context: invopt.Context, data: invopt.Observations, scale: Floats, pull: invopt.Pull | None
) -> invopt.Result:
    # A loss with a margin is not least at zero cost, and sets the scale itself. So does a prior.
    scaled = getattr(context.loss, "margin", 0) or (pull is not None and pull.centre.any())
    sized, region = None if scaled else OneSize.of(context, scale), context.region
    if sized:
        region = sized.around(context.fit(data.sample(100)).theta if sized.open.any() else scale)
    fit = ConvexFit(context, context.forward(data), region, scale, pull)
    if context.plan.task.form == "terms":
        result = fit.by_program()
    else:
        result = fit.by_gradients(middle(region, scale))
    program = context.model.program
    theta = (
        result.theta
        if program.definite and not len(program.integer)
        else _untied(fit, result.theta)
    )
    if (
        sized
        and result.status == "optimal"
        and (sized.open.any() or not sized.keeps_every_direction)
    ):
        result = attrs.evolve(result, status="approximate")
    return attrs.evolve(result, theta=theta, notes=(ONE_SIZE,) if sized else ())


def _untied(fit: ConvexFit, theta: Floats) -> Floats:
    """Move a convex loss's minimiser off the ties on which it tends to lie.

    The default fit predicts well, and takes over if its loss is as low. Otherwise a step of a
    millionth towards it breaks the ties its way, and by convexity costs next to nothing.
    """
    context = fit.context
    rival = context.fit(fit.forward.data.sample(_SEARCHED_ROWS)).theta
    if fit.region is not context.region:
        size = fit.region.unknowns.matrix.dense[-1]
        if not size @ rival > 0:
            return theta
        rival = np.where(size, rival * (size @ theta) / (size @ rival), rival)
    as_low = (
        hasattr(context.loss, "gradient")
        and not context.model.observed.has_duals
        and fit.region.contains(rival)
        and fit.is_as_low(rival, theta)
    )
    return rival if as_low else context.region.clip(theta + 1e-6 * (rival - theta))


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("batch", Batch)
