"""Learner `gradient`: first-order steps that need only forward solves (Bärmann et al., 2018).

Each unknown is measured in units of its own range, and the step shrinks with the root of the
summed squared gradients, so there is no rate to choose.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.learners.warm_start import first_estimate


@attrs.frozen
class Gradient:
    """Projected or multiplicative-weights steps on a convex loss, with averaging."""

    method: Literal["projected", "multiplicative"] = "projected"
    step: float = attrs.field(default=1.0, validator=invopt.positive)
    averaging: bool = True
    batch_size: int = attrs.field(default=1, validator=invopt.positive)

    needs: ClassVar[tuple[Literal["gradient"], ...]] = ("gradient",)

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        if self.method == "multiplicative" and not np.isfinite(task.model.unknowns.lower).all():
            return invopt.Refusal("multiplicative steps need a lower bound on every unknown")
        if "matrices" not in task.model.map.capabilities:
            return invopt.Suits(30, "a step needs only one forward solve")
        program = task.model.program
        # Where decisions jump, `newton` has to search, which only a small model can afford.
        large = not program.quadratic and program.n + program.m > 64
        slow = len(program.integer) and not program.point_count
        reason = "decisions jump with the costs, and a step needs only one forward solve"
        return invopt.Suits(90 if large or slow else 30, reason)

    def notes(self, context: invopt.Context) -> tuple[str, ...]:
        """Return what the user should know about the estimate."""
        return (invopt.FREE_SCALE,) if invopt.allows_zero_cost(context) else ()

    def start(self, context: invopt.Context, history: invopt.Observations | None) -> invopt.State:
        theta = first_estimate(context, history)
        # A warm start counts as so many rows, so that the first steps do not undo it.
        return {
            "theta": theta,
            "iterate": theta,
            "squares": 0.0,
            "t": 0,
            "past": len(history or ()),
        }

    def update(
        self, context: invopt.Context, state: invopt.State, forward: invopt.Forward
    ) -> invopt.Update:
        region, iterate, t = context.region, state["iterate"], state["t"] + 1
        scale = state["scale"] if "scale" in state else invopt.Sizes.of(forward, region).scale
        if t == 1 and not state["past"] and self._is_stuck(context, iterate):
            iterate = invopt.Sizes.of(forward, region).centre
        iterate = invopt.made_solvable(context, region, forward, iterate, scale)[0]
        gradients = context.loss.gradient(context, forward, iterate)[1]
        slope = forward.data.weights @ gradients / len(gradients) * scale
        squares = state["squares"] + float(slope @ slope) * (
            1 if state["squares"] else 1 + state["past"]
        )
        if slope.any():
            step = self.step * 0.25 * np.sqrt(len(slope) / squares) * slope
            iterate = region.project(self._moved(region, iterate, step, scale), scale)
        if invopt.allows_zero_cost(context):
            fixed = invopt.with_fixed_scale(context, iterate, scale)
            iterate = state["iterate"] if fixed is None else fixed
        # Weights that grow with t let the poor first iterates fade from the average.
        share = 2 / (t + state["past"] + 1) if self.averaging else 1.0
        theta = region.clip(state["theta"] + share * (iterate - state["theta"]))
        changed = {"theta": theta, "iterate": iterate, "squares": squares, "t": t, "scale": scale}
        return invopt.Update({**state, **changed})

    def _is_stuck(self, context: invopt.Context, theta: Floats) -> bool:
        on_bound = self.method == "multiplicative" and (theta == context.region.lower).any()
        return bool(on_bound or (invopt.allows_zero_cost(context) and not theta.any()))

    def _moved(self, region: invopt.Region, theta: Floats, step: Floats, scale: Floats) -> Floats:
        if self.method == "projected":
            return theta - step * scale
        weights = np.maximum(theta - region.lower, 1e-6 * scale)
        moved: Floats = weights * np.exp(-2 * step)
        # On a simplex, the projection that goes with these steps is a rescaling.
        relations = region.unknowns
        for row in relations.matrix.dense[relations.row_lower == relations.row_upper]:
            if (row >= 0).all():
                moved[row > 0] *= (row @ weights) / (row @ moved)
        return region.lower + moved


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("gradient", Gradient)
