"""Loss `fenchel-young`: f(y, θ) − min over feasible x of [f(x, θ) + μ‖x − y‖²/2].

It is convex in the unknowns of the objective. For linear costs its gradient is the observed
minus the predicted decision, so noise with mean zero does not bias it, and the record y need
not be feasible. The smoothing μ makes it differentiable on an LP.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.losses.gaps import no_gap_gradient, objective_gap


@attrs.frozen
class FenchelYoung:
    """A convex loss whose gradient is the observed minus the predicted decision."""

    smoothing: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(0))
    )

    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        if self.smoothing and len(task.model.program.integer):
            return invopt.Refusal("smoothing needs a model with no integer variables")
        return no_gap_gradient(task) or invopt.Suits(60, "convex, and not biased by noise")

    def gradient(
        self, context: invopt.Context, forward: invopt.Forward, theta: Floats
    ) -> tuple[Floats, Floats]:
        target, amount, _, decisions = self._solved(context, forward, theta)
        values, gradients = objective_gap(forward, target, decisions)
        return values - amount / 2 * ((decisions.x - target) ** 2).sum(axis=1), gradients

    def hessian(
        self, context: invopt.Context, forward: invopt.Forward, theta: Floats
    ) -> Floats | None:
        """Return the weighted mean of the rows' Hessians, or None if the loss has kinks."""
        _, amount, smoothed, decisions = self._solved(context, forward, theta)
        program = smoothed.model.program
        if len(program.integer) or not (amount or program.definite):
            return None
        shares = forward.data.weights / forward.data.weights.sum()
        total = np.zeros((len(theta), len(theta)))
        for rows in smoothed.chunks(len(theta)):
            push = invopt.stationarity_derivative(
                program, forward.data.features[rows], decisions[rows]
            )
            move = invopt.derivatives(smoothed, decisions, rows)[0] * shares[rows, None, None]
            total -= push.reshape(-1, len(theta)).T @ move.reshape(-1, len(theta))
        return (total + total.T) / 2

    def _solved(
        self, context: invopt.Context, forward: invopt.Forward, theta: Floats
    ) -> tuple[Floats, float, invopt.QpForward, invopt.Decisions]:
        assert isinstance(forward, invopt.QpForward)
        if "fenchel-young" not in forward.kept:
            target = invopt.recorded_decisions(context, forward)
            amount = self._amount(context, forward, target)
            smoothed = None
            if amount:
                model = invopt.with_program(context.model, context.model.program.smoothed(amount))
                smoothed = invopt.QpForward(model, forward.data, context.solver)
            forward.kept["fenchel-young"] = target, amount, smoothed
        target, amount, smoothed = forward.kept["fenchel-young"]
        if smoothed is None:
            return target, amount, forward, forward.solve(theta)
        return target, amount, smoothed, smoothed.solve(theta, -amount * target)

    def _amount(self, context: invopt.Context, forward: invopt.Forward, target: Floats) -> float:
        """Return μ. Unless given, it is a small part of the costs over the decisions' size."""
        program = context.model.program
        if self.smoothing is not None:
            return self.smoothing
        online = not hasattr(context.plan.learner.component, "fit")
        if online or program.definite or len(program.integer) or program.varies("hessian"):
            return 0.0
        sizes = invopt.Sizes.of(forward, context.region)
        theta = np.abs(sizes.centre) + sizes.scale / 4
        cost = program.at(np.abs(forward.data.features).mean(axis=0), theta).cost
        return 0.02 * float(np.sqrt(np.mean(cost**2) / (np.mean(target**2) or 1.0)))


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("fenchel-young", FenchelYoung)
