"""Loss `suboptimality`: f(x̂, θ) − min f(x, θ), at the feasible decision x̂ nearest the record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs

import invopt_framework as invopt
from invopt_framework import Floats
from invopt_plugins.losses.gaps import no_gap_gradient, objective_gap, with_observed_duals


@attrs.frozen
class Suboptimality:
    """How much worse the observed decision is than the best one, in the objective."""

    requires: ClassVar[Literal["duality"]] = "duality"
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        refusal = no_gap_gradient(task) if task.form == "gradient" else None
        return refusal or invopt.Suits(40, "convex, and zero just where the decisions are optimal")

    def terms(
        self, context: invopt.Context, encoding: invopt.Encoding, values: Floats
    ) -> invopt.Program:
        assert encoding.gap is not None
        return with_observed_duals(context, encoding.program.plus(encoding.gap), encoding, values)

    def gradient(
        self, context: invopt.Context, forward: invopt.Forward, theta: Floats
    ) -> tuple[Floats, Floats]:
        return objective_gap(
            forward, invopt.feasible_decisions(context, forward), forward.solve(theta)
        )


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("suboptimality", Suboptimality)
