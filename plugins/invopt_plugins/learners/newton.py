"""Learner `newton`: online Gauss-Newton, with no rate.

With J the Jacobian of a row's prediction and r its residual, each row moves the estimate by

    argmin over d of  d'(H + H₀)d / 2 + ‖r + J d‖²,     and then   H ← forget · H + 2 J'J.

H₀ is the noise variance over the variance of a uniform draw from the unknown's bounds. A slope
cannot lead out of a flat region, so the learner also keeps a window of the last rows, and now
and then searches it. The window is of fixed size, and so are the time and memory for each row.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Misfit, Observations, State
from invopt_plugins.learners.warm_start import first_estimate

WINDOW = 128
_LONGEST_WAIT = 1024
_FIELDS = ("features", "values", "weights")


@attrs.frozen
class Newton:
    """Online Gauss-Newton steps. `forget`, below 1, discounts each row by that factor per step."""

    forget: float = attrs.field(default=1.0, validator=[invopt.positive, attrs.validators.le(1)])

    needs: ClassVar[tuple[Literal["residuals"], ...]] = ("residuals",)

    def suits(self, task: invopt.Task) -> invopt.Suits:
        return invopt.Suits(80, "rows arrive one by one: second-order steps, with no rate to tune")

    def notes(self, context: invopt.Context) -> tuple[str, ...]:
        """Return what the user should know about the estimate."""
        return (invopt.FREE_SCALE,) if context.model.traits.scale_is_free else ()

    def start(self, context: invopt.Context, history: Observations | None) -> State:
        state = {"theta": first_estimate(context, history), "t": 0, "next_search": 1}
        if history is None:
            return state
        return self._searched(context, _remembering(state, history) | {"t": len(history)}, history)

    def update(
        self, context: invopt.Context, state: State, forward: invopt.Forward
    ) -> invopt.Update:
        if not forward.data.weights.any() or np.isnan(forward.data.values).all():
            return invopt.Update(state)
        state = _remembering(state, forward.data) | {"t": state["t"] + 1}
        if "hessian" in state:
            misfit = _misfit(context, state, forward)
            score = misfit(state["theta"])
            hessian, slope = misfit.linearised(score)
            weight = forward.data.weights[0]
            state["hessian"] = hessian = self.forget * state["hessian"] + weight * hessian
            with contextlib.suppress(invopt.SolveError):
                metric = hessian + np.diag(state["prior"] + 1e-10 * hessian.diagonal())
                theta = context.region.step(state["theta"], metric, weight * slope)
                state["theta"] = theta if _is_convex(context, forward, theta) else state["theta"]
            if score.failed:
                # A row with no optimum calls for a search soon, but not at every step.
                state["next_search"] = min(state["next_search"], state["last_search"] + 16)
        if state["t"] >= state["next_search"]:
            state = self._searched(context, state, _window(state))
        return invopt.Update(state)

    def _searched(
        self, context: invopt.Context, state: State, rows: Observations
    ) -> dict[str, Any]:
        """Search some rows, and start afresh from them if they are all, or fit plainly better."""
        t, theta = state["t"], state["theta"]
        wait = min(t // 2, _LONGEST_WAIT if self.forget == 1 else WINDOW // 2)
        state = {**state, "last_search": t, "next_search": t + max(wait, 1)}
        rows = attrs.evolve(rows, weights=rows.weights * self.forget ** np.arange(len(rows))[::-1])
        everything, total = t <= len(rows), float(rows.weights.sum())
        scale = scales(context, rows)
        if everything and balancing.may_balance(context):
            state["columns"] = _columns(context, rows, theta)
        misfit = _misfit(context, state, context.forward(rows))
        current = misfit(theta)
        noise = _noise(misfit, current)
        if everything:
            misfit = misfit.recalibrated(current, None)
            state["residuals"] = misfit.observed_residuals(current)[-WINDOW:]
            bounded = np.isfinite(context.region.upper - context.region.lower)
            ridge = noise * 12 / scale**2 * np.where(bounded, 1.0, 1e-4) / total
            centre = middle(context.region, scale)
            misfit.pull = invopt.Pull(centre, ridge, np.zeros(len(theta)))
            current = misfit(theta)
        search = Search(misfit, scale, effort=0.02)
        best = search.improve(search.solvable(theta), from_afar=True)
        if t in (1, 4, 19) or "hessian" not in state:
            best = min(best, Search(misfit, scale, effort=0.02).run())
        chance = (
            0.0
            if search.jumps and self.forget < 1
            else len(theta) + 4 * np.sqrt(2 * len(theta)) + 4
        )
        gain = total * (current.value - best.value) / _noise(misfit, best)
        if everything or best.failed < current.failed or gain > chance:
            misfit.pull = None
            fixed = invopt.with_fixed_scale(context, best.theta, scale)
            best = misfit(best.theta if fixed is None else fixed)
            bounded = np.isfinite(context.region.upper - context.region.lower)
            state["prior"] = 24 * _noise(misfit, best) / scale**2 * np.where(bounded, 1.0, 1e-4)
            state["theta"], state["hessian"] = best.theta, total * misfit.linearised(best)[0]
        return state


def _remembering(state: State, rows: Observations) -> dict[str, Any]:
    """Return the state with more rows in its window."""
    new = {name: getattr(rows, name) for name in _FIELDS}
    if "features" in state:
        new = {name: np.concatenate((state[name], added)) for name, added in new.items()}
    return {**state, **{name: array[-WINDOW:] for name, array in new.items()}}


def _window(state: State) -> Observations:
    features, values, weights = (state[name] for name in _FIELDS)
    return Observations(features, values, weights, state["t"] - np.arange(len(weights))[::-1])


def _misfit(context: invopt.Context, state: State, forward: invopt.Forward) -> Misfit:
    loss = context.loss
    if hasattr(loss, "calibrated") and "residuals" in state:
        loss = loss.calibrated(state["residuals"])
    return Misfit(context, forward, state.get("columns"), loss=loss)


def _columns(context: invopt.Context, rows: Observations, theta: Floats) -> Floats:
    misfit = Misfit(context, rows, balancing.first_weights(context.model, rows))
    weights = balancing.fitted_weights(misfit, misfit(theta))
    weights = misfit.weights if weights is None else weights
    return np.ones(rows.values.shape[1]) if weights is None else weights


def _noise(misfit: Misfit, score: invopt.Score) -> float:
    """Return the loss for each cell. While cells are few, a guess from their size fills in."""
    cells = int(np.isfinite(misfit.data.values).sum())
    spare = max(cells - len(score.theta), 0)
    fitted = float(score.losses.sum()) if spare else 0.0
    guess = misfit.size * len(misfit.data) / cells * 0.1 / len(misfit.data) ** 2
    return min((fitted + guess) / (spare + 1), misfit.size) + 1e-14 * misfit.size


def _is_convex(context: invopt.Context, forward: invopt.Forward, theta: Floats) -> bool:
    program = context.model.program
    if not len(program.unknown_terms("hessian")):
        return True
    return invopt.curvature(program.at(forward.data.features[0], theta).hessian) >= 0


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("newton", Newton)
