"""Loss `augmented-suboptimality`, after Zattoni Scroccaro, Atasoy and Mohajerin Esfahani.

    max over feasible x of  f(x̂, θ) − f(x, θ) + margin · d(x̂, x)

asks the observed decision x̂ to beat every other by a margin that grows with their distance.
So that forward solves find the maximum, d is the number of binaries that differ, plus the
largest absolute difference among the other variables.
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
class AugmentedSuboptimality:
    """Suboptimality with a margin, which keeps the estimate away from ties."""

    margin: float = attrs.field(default=1.0, validator=invopt.positive)

    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        return no_gap_gradient(task) or invopt.Suits()

    def gradient(
        self, context: invopt.Context, forward: invopt.Forward, theta: Floats
    ) -> tuple[Floats, Floats]:
        assert isinstance(forward, invopt.QpForward)
        target = invopt.feasible_decisions(context, forward)
        worst = np.full(len(target), -np.inf)
        gradients = np.zeros((len(target), len(theta)))
        for direction in _directions(context.model, target):
            rivals = forward.solve(theta, -self.margin * direction)
            values, slopes = objective_gap(forward, target, rivals)
            values += self.margin * np.einsum("ij,ij->i", direction, rivals.x - target)
            gradients[values > worst] = slopes[values > worst]
            worst = np.maximum(worst, values)
        return worst, gradients


def _directions(model: invopt.Model, target: Floats) -> Iterator[Floats]:
    """Yield the vectors v for which d(x̂, x) is the largest v'(x − x̂)."""
    program, at = model.program, model.program.sections
    moving = np.concatenate([program.terms.within(side).slot for side in (at.lower, at.upper)])
    unit = (program.base[at.lower] >= 0) & (program.base[at.upper] <= 1)
    binary = np.setdiff1d(program.integer[unit[program.integer]], moving)
    flips = np.zeros(target.shape)
    flips[:, binary] = 1 - 2 * target[:, binary]
    others = np.setdiff1d(np.arange(program.n), binary)
    if not len(others):
        yield flips
    for j in others:
        for sign in (1.0, -1.0):
            direction = flips.copy()
            direction[:, j] = sign
            yield direction


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("augmented-suboptimality", AugmentedSuboptimality)
