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
from invopt_framework import Expansion, Misfit, Observations, Score, State
from invopt_plugins.learners.newton.keys import group, prefixed
from invopt_plugins.learners.newton.memory import CAPACITY, Memory
from invopt_plugins.learners.warm_start import first_estimate

_SHARE = 0.1
"""Of the default fit's budget, for one search."""

_SLACK, _ALARM = 1.5, 20.0
"""Each row adds its χ², less the slack for each cell, to an excess that sets off the alarm."""

_RECENT_ROWS, _TOO_WILD = 10, 0.4
"""The share of the recent rows that may be wild."""

_LONGEST_WAIT = 1024
_UNIFORM = 12.0
"""A uniform draw's range squared, over its variance."""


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
        return self._searched(context, state | {"t": len(history)}, Memory.of(history), True)

    def update(
        self, context: invopt.Context, state: State, forward: invopt.Forward
    ) -> invopt.Update:
        rows = forward.data
        if not rows.weights.any() or np.isnan(rows.values).all():
            return invopt.Update(state)
        state = {**state, "t": state["t"] + 1}
        if "hessian" not in state:
            return invopt.Update(self._searched(context, state, Memory.of(rows), True))
        memory = Memory.read(state).with_rows(rows, self.forget)
        state |= self._stepped(context, state, forward)
        due = state["t"] >= state["next_search"]
        alarmed = state["excess"] > _ALARM and state["t"] >= state["last_search"] + state["wait"]
        if due or alarmed or state["wild"] > _TOO_WILD or len(memory.rows) >= CAPACITY:
            return invopt.Update(self._searched(context, state, memory, due))
        return invopt.Update(state | memory.written())

    def remembered(self, context: invopt.Context, state: State) -> invopt.Remembered | None:
        """Return what the intervals need."""
        return _held(context, state, Memory.read(state)) if "hessian" in state else None

    def migrated(self, context: invopt.Context, state: State) -> State:
        """Bring up to date a state of format 1, whose Hessian counts the rows of its window too."""
        if "hessian" not in state:
            return state
        theta, count = state["theta"], len(state["weights"])
        weights = state["weights"] * self.forget ** np.arange(count)[::-1]
        memory = Memory.of(
            Observations(state["features"], state["values"], weights, np.arange(count))
        )
        misfit = _misfit(context, state, context.forward(memory.rows))
        score = misfit(theta)
        if state["t"] > count:
            window = misfit.of_rows(score) * weights.sum()
            curvatures, directions = np.linalg.eigh(state["hessian"] - window.hessian)
            hessian = directions * curvatures.clip(0) @ directions.T
            gradient = -hessian @ np.linalg.pinv(hessian, 1e-10) @ window.gradient
            memory = attrs.evolve(memory, summary=Expansion(theta, hessian, gradient))
        added = {"noise": _noise(misfit, score), "excess": 0.0, "wait": 1}
        return {**state, **added, **attrs.asdict(misfit.sizes), **memory.written()}

    def _stepped(
        self, context: invopt.Context, state: State, forward: invopt.Forward
    ) -> dict[str, Any]:
        """Take the Gauss-Newton step, and add up the loss that it leaves unexplained."""
        misfit, theta = _misfit(context, state, forward), state["theta"]
        score, cells = misfit(theta), misfit.cells
        if (law := _law(state)) is not None:
            misfit, score = invopt.under_law(misfit, law, score, False)
        local, is_wild = misfit.of_rows(score), misfit.data is not forward.data
        weight = forward.data.weights.sum()
        hessian = self.forget * state["hessian"] + weight * local.hessian
        if local.gradient.any():
            with contextlib.suppress(invopt.SolveError):
                metric = hessian + np.diag(state["prior"] + 1e-10 * hessian.diagonal())
                theta = context.region.step(theta, metric, weight * local.gradient)
        excess = state["excess"] + local(theta) / state["noise"] - _SLACK * cells
        excess = 2 * _ALARM if score.failed or is_wild else float(np.clip(excess, 0, 2 * _ALARM))
        if not context.model.traits.monotone and theta is not state["theta"]:
            theta = theta if misfit(theta).failed <= score.failed else state["theta"]
        wild = state.get("wild", 0.0) + (is_wild - state.get("wild", 0.0)) / _RECENT_ROWS
        return {"theta": theta, "hessian": hessian, "excess": excess, "wild": wild}

    def _searched(
        self, context: invopt.Context, state: State, memory: Memory, due: bool
    ) -> dict[str, Any]:
        """Fit the memory, from further starts too if a search is `due` or the fit is poor."""
        t, total = state["t"], float(memory.rows.weights.sum())
        misfit = _misfit(context, state, context.forward(memory.rows))
        current, changes = misfit(state["theta"]), dict[str, Any]()
        # The summary is in the units of the loss, which can change only until there is one.
        if memory.summary is None:
            misfit, changes = _calibrated(misfit, current)
        known = _without_known_wild(misfit, current, state)
        known = _with_prior(known, known.rescored(current), memory, state)
        search = invopt.Search(known, _SHARE, wary=state.get("wait", 1) == 1)
        best = search.improve(search.solvable(state["theta"]))
        if due or (state["excess"] > _ALARM and invopt.lacks_fit(known, best)):
            best = search.run(best)
        if search.plainly_beats(best, known.rescored(current)):
            # The prior was as strong as the old estimate's residuals were large.
            search.misfit = known = _with_prior(known, best, memory, state)
            best = search.polish(known.rescored(best), thoroughly=False)
        if getattr(context.loss, "learns_noise", False):
            search.misfit = misfit.replaced(summary=known.summary)
            best, changes = _with_law(search, search.misfit.rescored(best), state, memory, due)
        else:
            best = search.finish(best)
        kept = {key: value for key, value in state.items() if not key.startswith("law_")}
        state, misfit = kept | changes, search.misfit
        if (fixed := invopt.with_fixed_scale(context, best.theta, misfit.sizes.scale)) is not None:
            best = misfit(fixed)
        hessian, noise = total * misfit.of_rows(best).hessian, _noise(misfit, best)
        if memory.summary is not None:
            hessian += memory.summary.hessian
        if len(memory.rows) >= CAPACITY:
            memory = memory.thinned(search, best, _held(context, state, memory))
        # Where searches gain nothing, the rows are only wild, and alarms are heeded less often.
        gained = search.plainly_beats(best, misfit.rescored(current))
        in_vain = state.get("excess", 0) > _ALARM and not gained
        wait = 1 if gained else min(state.get("wait", 1) * 2**in_vain, _LONGEST_WAIT)
        return {
            **state,
            **attrs.asdict(misfit.sizes),
            **memory.written(),
            "theta": best.theta,
            "hessian": hessian,
            "prior": 2 * _UNIFORM * noise / misfit.sizes.scale**2,
            "noise": noise,
            "excess": 0.0,
            "wild": 0.0,
            "wait": wait,
            "last_search": t,
            "next_search": 2 * t if due else state["next_search"],
        }


def _without_known_wild(misfit: Misfit, score: Score, state: State) -> Misfit:
    """Leave out the wild cells that an earlier search could not explain. New ones get their turn."""
    if (law := _law(state)) is None or state["wild"] > _TOO_WILD:
        return misfit
    rows = misfit.data
    wild = law.wild(rows.values, score.predicted, rows.weights) & score.decisions.solved[:, None]
    wild[max(len(rows) - (state["t"] - state["last_search"]), 0) :] = False
    return misfit.with_records(np.where(wild, np.nan, rows.values)) if wild.any() else misfit


def _with_prior(misfit: Misfit, score: Score, memory: Memory, state: State) -> Misfit:
    """Add the memory's summary, and a weak pull that keeps the first few rows from overfitting."""
    sizes, jumps = misfit.sizes, misfit.context.model.traits.jumps
    ranges = np.maximum(sizes.scale, 2 * np.abs(score.theta - sizes.centre))
    noise = min(_noise(misfit, score), state["noise"] if "law_scales" in state else np.inf)
    summary = Expansion.ridge(sizes.centre, _UNIFORM * noise / ranges**2 * ~jumps)
    if memory.summary is not None:
        summary += memory.summary
    return misfit.replaced(summary=summary * (1 / memory.rows.weights.sum()))


def _with_law(
    search: invopt.Search, best: Score, state: State, memory: Memory, due: bool
) -> tuple[Score, dict[str, Any]]:
    """Go on from a least-squares fit to the likeliest. Also return what to remember.

    The rows that were kept for being telling are no fair sample of the noise, so only the fresh
    ones show its law.
    """
    count, law, first = len(memory.rows), _law(state), memory.fresh
    if state.get("wild", 0.0) > _TOO_WILD:
        # Wild rows are rare, so a run of them shows that the unknowns or the noise have changed.
        law, first = None, max(count - _RECENT_ROWS, 0)
    elif first and count - first < CAPACITY / 4:
        first = count
    turns = invopt.Alternation(search, memory.summary is None, law, first)
    best = turns.run(best, count * due)
    weights = search.misfit.weights
    columns = np.ones(best.residuals.shape[1]) if weights is None else weights
    return best, {"columns": columns, **prefixed("law", turns.law.to_arrays() if turns.law else {})}


def _law(state: State) -> invopt.NoiseLaw | None:
    return invopt.NoiseLaw.from_arrays(group("law", state)) if "law_scales" in state else None


def _loss(context: invopt.Context, state: State) -> Any:
    adapts = hasattr(context.loss, "calibrated") and "residuals" in state
    return context.loss.calibrated(state["residuals"]) if adapts else context.loss


def _held(context: invopt.Context, state: State, memory: Memory) -> invopt.Remembered:
    parts = state.get("columns"), _loss(context, state), _law(state)
    return invopt.Remembered(memory.rows, memory.summary, memory.sums, memory.fresh, *parts)


def _misfit(context: invopt.Context, state: State, forward: invopt.Forward) -> Misfit:
    misfit = Misfit(context, forward, state.get("columns"), loss=_loss(context, state))
    if "scale" in state:
        misfit.sizes = invopt.Sizes(state["centre"], state["scale"])
    return misfit


def _calibrated(misfit: Misfit, score: Score) -> tuple[Misfit, dict[str, Any]]:
    """Measure the unknowns, and calibrate the loss, afresh. Also return what to remember."""
    changes: dict[str, Any] = {}
    misfit = misfit.replaced(sizes=invopt.Sizes.of(misfit.forward, misfit.context.region))
    misfit = misfit.recalibrated(score)
    if hasattr(misfit.loss, "calibrated"):
        changes["residuals"] = misfit.observed_residuals(score)[-CAPACITY:]
    return misfit, changes


def _noise(misfit: Misfit, score: Score) -> float:
    """Return the loss for each cell. While cells are few, a guess from their size fills in."""
    rows, spare = len(misfit.data), max(misfit.cells - len(score.theta), 0)
    squares = np.nan_to_num(misfit.data.values) ** 2
    size = float(np.mean(squares * (1.0 if misfit.weights is None else misfit.weights))) or 1.0
    fitted = float(misfit.shares @ score.losses) * rows if spare else 0.0
    guess = min(0.1 * size / rows**2, size) if spare < CAPACITY / 2 else 0.0
    return min((fitted + guess) / (spare + 1), size) + 1e-14 * misfit.size


@invopt.hookimpl
def invopt_learners() -> Iterator[invopt.Component]:
    yield invopt.Component("newton", Newton)
