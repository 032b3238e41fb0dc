"""Learner `newton`: online Gauss-Newton steps, and searches of the rows that it remembers.

With J the Jacobian of a row's prediction and r its residual, each row moves the estimate by

    argmin over d of  d'(H + H₀)d / 2 + ‖r + J d‖²,     and then   H ← forget · H + 2 J'J.

H₀ is the noise variance over the variance of a uniform draw from the unknown's range. A slope
cannot leave a flat region or cross a jump. So the learner also searches its memory, as the default
fit does a table: now and then, and whenever rows fit worse than the noise explains.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Expansion, Observations, State
from invopt_plugins.learners.newton.memory import CAPACITY, Memory
from invopt_plugins.learners.newton.objective import held, law_of, misfit_of, noise_of
from invopt_plugins.learners.newton.searching import ALARM, RECENT_ROWS, TOO_WILD, searched
from invopt_plugins.learners.warm_start import first_estimate

_SLACK = 1.5
"""Each row adds its χ², less this for each cell, to an excess that sets off the alarm."""


@attrs.frozen
class Newton:
    """Online Gauss-Newton steps. `forget`, below 1, discounts each row by that factor per step."""

    forget: float = attrs.field(default=1.0, validator=[invopt.positive, attrs.validators.le(1)])

    needs: ClassVar[tuple[Literal["residuals"], ...]] = ("residuals",)

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(80, "rows arrive one by one: second-order steps, with no rate to tune")

    def notes(self, context: invopt.Context) -> tuple[str, ...]:
        """Return what the user should know about the estimate."""
        ones = np.ones(len(context.model.unknowns))
        fixed = invopt.with_fixed_scale(context, context.region.project(ones), ones)
        return () if fixed is None else (invopt.FREE_SCALE,)

    def start(self, context: invopt.Context, history: Observations | None) -> State:
        state = {"theta": first_estimate(context, history), "t": 0, "next_search": 1}
        if history is None:
            return state
        return searched(context, state | {"t": len(history)}, Memory.of(history), True)

    def update(
        self, context: invopt.Context, state: State, forward: invopt.Forward
    ) -> invopt.Update:
        rows = forward.data
        if not rows.weights.any() or np.isnan(rows.values).all():
            return invopt.Update(state)
        state = {**state, "t": state["t"] + 1}
        if "hessian" not in state:
            return invopt.Update(searched(context, state, Memory.of(rows), True))
        memory = Memory.read(state).with_rows(rows, self.forget)
        state |= self._stepped(context, state, forward)
        due = state["t"] >= state["next_search"]
        alarmed = state["excess"] > ALARM and state["t"] >= state["last_search"] + state["wait"]
        if due or alarmed or state["wild"] > TOO_WILD or len(memory.rows) >= CAPACITY:
            return invopt.Update(searched(context, state, memory, due))
        return invopt.Update(state | memory.written())

    def remembered(self, context: invopt.Context, state: State) -> invopt.Remembered | None:
        """Return what the intervals need."""
        return held(context, state, Memory.read(state)) if "hessian" in state else None

    def migrated(self, context: invopt.Context, state: State) -> State:
        """Bring up to date a state of format 1, whose Hessian counts the rows of its window too."""
        if "hessian" not in state:
            return state
        theta, count = state["theta"], len(state["weights"])
        weights = state["weights"] * self.forget ** np.arange(count)[::-1]
        memory = Memory.of(
            Observations(state["features"], state["values"], weights, np.arange(count))
        )
        misfit = misfit_of(context, state, context.forward(memory.rows))
        score = misfit(theta)
        if state["t"] > count:
            window = misfit.of_rows(score) * weights.sum()
            curvatures, directions = np.linalg.eigh(state["hessian"] - window.hessian)
            hessian = directions * curvatures.clip(0) @ directions.T
            gradient = -hessian @ np.linalg.pinv(hessian, 1e-10) @ window.gradient
            memory = attrs.evolve(memory, summary=Expansion(theta, hessian, gradient))
        added = {"noise": noise_of(misfit, score), "excess": 0.0, "wait": 1}
        return {**state, **added, **attrs.asdict(misfit.sizes), **memory.written()}

    def _stepped(
        self, context: invopt.Context, state: State, forward: invopt.Forward
    ) -> dict[str, Any]:
        """Take the Gauss-Newton step, and add up the loss that it leaves unexplained."""
        misfit, theta = misfit_of(context, state, forward), state["theta"]
        score, cells = misfit(theta), misfit.cells
        if (law := law_of(state)) is not None:
            misfit, score = invopt.under_law(misfit, law, score, False)
        local, is_wild = misfit.of_rows(score), misfit.data is not forward.data
        weight = forward.data.weights.sum()
        hessian = self.forget * state["hessian"] + weight * local.hessian
        if local.gradient.any():
            with contextlib.suppress(invopt.SolveError):
                metric = hessian + np.diag(state["prior"] + 1e-10 * hessian.diagonal())
                theta = context.region.step(theta, metric, weight * local.gradient)
        excess = state["excess"] + local(theta) / state["noise"] - _SLACK * cells
        excess = 2 * ALARM if score.failed or is_wild else float(np.clip(excess, 0, 2 * ALARM))
        if not context.model.traits.monotone and theta is not state["theta"]:
            theta = theta if misfit(theta).failed <= score.failed else state["theta"]
        wild = state.get("wild", 0.0) + (is_wild - state.get("wild", 0.0)) / RECENT_ROWS
        return {"theta": theta, "hessian": hessian, "excess": excess, "wild": wild}


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("newton", Newton)
