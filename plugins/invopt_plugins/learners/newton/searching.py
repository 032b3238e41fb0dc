"""Searches the remembered rows, as the default fit does a table."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Expansion, Misfit, Score, State
from invopt_plugins.learners.newton.keys import prefixed
from invopt_plugins.learners.newton.memory import CAPACITY, Memory
from invopt_plugins.learners.newton.objective import held, law_of, misfit_of, noise_of

ALARM = 20.0
"""The excess of χ² that prompts a search."""

_SHARE = 0.1
"""Of the default fit's budget, for one search."""

RECENT_ROWS, TOO_WILD = 10, 0.4
"""The share of the recent rows that may be wild."""

_LONGEST_WAIT = 1024
_UNIFORM = 12.0
"""A uniform draw's range squared, over its variance."""


def searched(context: invopt.Context, state: State, memory: Memory, due: bool) -> dict[str, Any]:
    """Fit the memory, from further starts too if a search is `due` or the fit is poor."""
    t, total = state["t"], float(memory.rows.weights.sum())
    misfit = misfit_of(context, state, context.forward(memory.rows))
    current, changes = misfit(state["theta"]), dict[str, Any]()
    # The summary is in the units of the loss, which can change only until there is one.
    if memory.summary is None:
        misfit, changes = _calibrated(misfit, current)
    known = _without_known_wild(misfit, current, state)
    known = _with_prior(known, known.rescored(current), memory, state)
    search = invopt.Search(known, _SHARE, wary=state.get("wait", 1) == 1)
    best = search.improve(search.solvable(state["theta"]))
    if due or (state["excess"] > ALARM and invopt.lacks_fit(known, best)):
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
    hessian, noise = total * misfit.of_rows(best).hessian, noise_of(misfit, best)
    if memory.summary is not None:
        hessian += memory.summary.hessian
    if len(memory.rows) >= CAPACITY:
        memory = memory.thinned(search, best, held(context, state, memory))
    # Where searches gain nothing, the rows are only wild, and alarms are heeded less often.
    gained = search.plainly_beats(best, misfit.rescored(current))
    in_vain = state.get("excess", 0) > ALARM and not gained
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
    """Leave out the wild cells that an earlier search could not explain, but not new ones."""
    if (law := law_of(state)) is None or state["wild"] > TOO_WILD:
        return misfit
    rows = misfit.data
    wild = law.wild(rows.values, score.predicted, rows.weights) & score.decisions.solved[:, None]
    wild[max(len(rows) - (state["t"] - state["last_search"]), 0) :] = False
    return misfit.with_records(np.where(wild, np.nan, rows.values)) if wild.any() else misfit


def _with_prior(misfit: Misfit, score: Score, memory: Memory, state: State) -> Misfit:
    """Add the memory's summary, and a weak pull that keeps the first few rows from overfitting."""
    sizes, jumps = misfit.sizes, misfit.context.model.traits.jumps
    ranges = np.maximum(sizes.scale, 2 * np.abs(score.theta - sizes.centre))
    noise = min(noise_of(misfit, score), state["noise"] if "law_scales" in state else np.inf)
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
    count, law, first = len(memory.rows), law_of(state), memory.fresh
    if state.get("wild", 0.0) > TOO_WILD:
        # Wild rows are rare, so a run of them shows that the unknowns or the noise have changed.
        law, first = None, max(count - RECENT_ROWS, 0)
    elif first and count - first < CAPACITY / 4:
        first = count
    turns = invopt.Alternation(search, memory.summary is None, law, first)
    best = turns.run(best, count * due)
    weights = search.misfit.weights
    columns = np.ones(best.residuals.shape[1]) if weights is None else weights
    return best, {"columns": columns, **prefixed("law", turns.law.to_arrays() if turns.law else {})}


def _calibrated(misfit: Misfit, score: Score) -> tuple[Misfit, dict[str, Any]]:
    """Measure the unknowns, and calibrate the loss, afresh. Also return what to remember."""
    changes: dict[str, Any] = {}
    misfit = misfit.replaced(sizes=invopt.Sizes.of(misfit.forward, misfit.context.region))
    misfit = misfit.recalibrated(score)
    if hasattr(misfit.loss, "calibrated"):
        changes["residuals"] = misfit.observed_residuals(score)[-CAPACITY:]
    return misfit, changes
