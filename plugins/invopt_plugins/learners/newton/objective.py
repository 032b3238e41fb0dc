"""The objective that a state describes."""

from __future__ import annotations

from typing import Any

import numpy as np

import invopt_framework as invopt
from invopt_framework import Misfit, Score, State
from invopt_plugins.learners.newton.keys import group
from invopt_plugins.learners.newton.memory import CAPACITY, Memory


def law_of(state: State) -> invopt.NoiseLaw | None:
    """Return the law of the noise, if one has been learned."""
    return invopt.NoiseLaw.from_arrays(group("law", state)) if "law_scales" in state else None


def _loss(context: invopt.Context, state: State) -> Any:
    adapts = hasattr(context.loss, "calibrated") and "residuals" in state
    return context.loss.calibrated(state["residuals"]) if adapts else context.loss


def held(context: invopt.Context, state: State, memory: Memory) -> invopt.Remembered:
    """Return the memory, with the objective under which it is fitted."""
    parts = state.get("columns"), _loss(context, state), law_of(state)
    return invopt.Remembered(memory.rows, memory.summary, memory.sums, memory.fresh, *parts)


def misfit_of(context: invopt.Context, state: State, forward: invopt.Forward) -> Misfit:
    """Return the objective on some rows, before any law."""
    misfit = Misfit(context, forward, state.get("columns"), loss=_loss(context, state))
    if "scale" in state:
        misfit.sizes = invopt.Sizes(state["centre"], state["scale"])
    return misfit


def noise_of(misfit: Misfit, score: Score) -> float:
    """Return the loss for each cell. While cells are few, a guess from their size fills in."""
    rows, spare = len(misfit.data), max(misfit.cells - len(score.theta), 0)
    squares = np.nan_to_num(misfit.data.values) ** 2
    size = float(np.mean(squares * (1.0 if misfit.weights is None else misfit.weights))) or 1.0
    fitted = float(misfit.shares @ score.losses) * rows if spare else 0.0
    guess = min(0.1 * size / rows**2, size) if spare < CAPACITY / 2 else 0.0
    return min((fitted + guess) / (spare + 1), size) + 1e-14 * misfit.size
