"""Learner `batch`: minimises the loss over all the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.learners.batch.convex import ConvexFit
from invopt_plugins.learners.normalising import ONE_SIZE, OneSize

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
        return invopt.Suits(100, "all the rows are at hand")

    def fit(self, context: invopt.Context, data: invopt.Observations) -> invopt.Result:
        pull = self._pull(context)
        if context.plan.task.form == "residuals":
            return invopt.minimise_misfit(invopt.Misfit(context, data, pull=pull))
        return _fit_convex(context, data, pull)

    def _pull(self, context: invopt.Context) -> invopt.Pull | None:
        if not (self.ridge or self.l1):
            if self.prior:
                raise invopt.InputError("option prior has no effect without ridge or l1")
            return None
        unknowns = context.model.unknowns
        centre = unknowns.vector(unknowns.named(context.region.start) | dict(self.prior))
        return invopt.Pull(centre, np.full(len(centre), self.ridge), np.full(len(centre), self.l1))


def _fit_convex(
    context: invopt.Context, data: invopt.Observations, pull: invopt.Pull | None
) -> invopt.Result:
    forward = context.forward(data)
    sizes = invopt.Sizes.of(forward, context.region)
    scale = sizes.scale
    # A loss with a margin is not least at zero cost, and sets the scale itself. So does a prior.
    sets_scale = getattr(context.loss, "margin", 0) or (pull is not None and pull.centre.any())
    sized, region = None if sets_scale else OneSize.of(context, scale), context.region
    if sized:
        region = sized.around(context.fit(data.sample(100)).theta if sized.open.any() else scale)
    fit = ConvexFit(context, forward, region, scale, pull)
    if context.plan.task.form == "terms":
        result = fit.by_program()
    else:
        result = fit.by_gradients(region.project(sizes.centre, scale))
    theta = _untied(fit, result.theta) if _may_tie(context.model) else result.theta
    if (
        sized
        and result.status == "optimal"
        and (sized.open.any() or not sized.keeps_every_direction)
    ):
        result = attrs.evolve(result, status="approximate")
    fixed = invopt.with_fixed_scale(context, theta, scale) if sized and not pull else None
    notes = (ONE_SIZE,) * bool(sized) + (invopt.FREE_SCALE,) * (fixed is not None)
    return attrs.evolve(result, theta=theta if fixed is None else fixed, notes=notes)


def _may_tie(model: invopt.Model) -> bool:
    if "matrices" not in model.map.capabilities:
        return bool(model.traits.jumps.any())
    return not model.program.definite or len(model.program.integer) > 0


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
