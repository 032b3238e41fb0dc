"""Runs an experiment's contenders, and measures them against the truth."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.fit import Counter, fit
from invopt_framework.api.parallel import spread
from invopt_framework.base.arrays import Floats
from invopt_framework.experiments.demos import Experiment
from invopt_framework.files.tables import read_observations
from invopt_framework.report.drawing import running_mean, thinned
from invopt_framework.theory.regret import regret

_FRESH_ROWS = 1000
_CURVE_POINTS = 200
_REFITS = 5


@attrs.frozen
class Trial:
    """One contender on one draw of some rows. Contenders with the same seed get the same rows."""

    experiment: Experiment
    contender: str
    rows: int
    seed: int


@attrs.frozen(eq=False, kw_only=True)
class Run:
    """How a trial went.

    `error` is the mean squared distance from predicted to noise-free decisions on fresh signals,
    and `regret` is against the truth. After each count of rows in `steps`, `distances` holds
    ‖θ − truth‖, and for an online learner `running_losses` holds the mean loss so far.
    """

    contender: str
    rows: int
    theta: Mapping[str, float]
    status: str
    seconds: float
    mean_loss: float | None
    error: float
    regret: float | None
    steps: Floats
    distances: Floats
    running_losses: Floats | None


def run_experiment(
    experiment: Experiment,
    seeds: range,
    rows: int | None = None,
    jobs: int = 1,
    progress: Counter = None,
) -> list[Run]:
    """Run every contender on every seed. `rows` replaces the demo's count, and caps any sizes."""
    rows = rows or experiment.demo.rows
    sizes = sorted({min(size, rows) for size in experiment.sizes}) or [rows]
    trials = [
        Trial(experiment, contender, size, seed)
        for size in sizes
        for contender in experiment.contenders
        for seed in seeds
    ]
    return spread(run_trial, trials, jobs, progress=progress)


def run_trial(trial: Trial) -> Run:
    """Fit, time and score one trial."""
    demo, keywords = trial.experiment.demo, dict(trial.experiment.contenders[trial.contender])
    model, truth = demo.model, demo.model.unknowns.vector(demo.truth)

    def drawn(rows: int, **how: Any) -> Any:
        return read_observations(model, demo.draw(rows, trial.seed, **how))

    data, fresh = drawn(trial.rows), drawn(_FRESH_ROWS, part=1, exact=True)
    past = drawn(trial.rows, part=2) if keywords.pop("warm", False) else None
    # A process's first fit pays for imports, which are no part of a learner's time.
    fit(model, data[:2], warm_start=past and past[:2], **keywords)
    began = time.process_time()
    estimate = fit(model, data, warm_start=past, **keywords)
    seconds = time.process_time() - began

    running = None
    if estimate.trace is not None:
        table, shown = estimate.trace.table, thinned(trial.rows, _CURVE_POINTS)
        steps, thetas, running = table[shown, 0], table[shown, 3:], running_mean(table[:, 1])[shown]
    else:
        first = trial.rows if trial.experiment.sizes else min(10, trial.rows)
        steps = np.unique(np.geomspace(first, trial.rows, _REFITS).round())
        earlier = [fit(model, data[: int(count)], **keywords).vector for count in steps[:-1]]
        thetas = np.array([*earlier, estimate.vector])
    forward = estimate.context.forward(fresh)
    misses = forward.outputs(forward.solve(estimate.vector)) - fresh.values
    return Run(
        contender=trial.contender,
        rows=trial.rows,
        theta=estimate.theta,
        status=estimate.status,
        seconds=seconds,
        mean_loss=estimate.mean_loss,
        error=float((misses**2).sum(axis=1).mean()),
        regret=None if running is None else regret(estimate, against=demo.truth).total,
        steps=steps,
        distances=np.linalg.norm(thetas - truth, axis=1),
        running_losses=running,
    )
