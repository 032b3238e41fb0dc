"""`invopt fit MODEL -`: learns from rows as they arrive, and prints each step."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import attrs
import click
import numpy as np

from invopt_framework.api.estimate import Estimate
from invopt_framework.api.fit import concluded
from invopt_framework.api.journal import journal
from invopt_framework.api.options import Settings
from invopt_framework.api.trace_file import TraceFile
from invopt_framework.cli.display import number, printable
from invopt_framework.files import tables
from invopt_framework.files.json_text import json_text
from invopt_framework.inference.trace import Step, Trace
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations

_MOST_ROWS_KEPT = 5_000
_MOST_CELLS_KEPT = 1_000_000


def fit_feed(
    model: Model,
    settings: Settings,
    state: str | None,
    append: bool,
    as_json: bool,
    trace: Trace | None,
    trace_file: TraceFile | None,
) -> Estimate:
    """Follow standard input to its end. Only the latest rows are kept, to score the estimate."""
    width = len(model.signals) + len(model.observed.columns)
    most = min(_MOST_ROWS_KEPT, _MOST_CELLS_KEPT // width + 1)
    latest: collections.deque[Observations] = collections.deque(maxlen=most)
    count = 0

    def arriving() -> Iterator[Observations]:
        nonlocal count
        for row in tables.iter_rows(model, "-"):
            if row.weights[0]:
                latest.append(row)
                count += 1
            yield row

    with journal(model, settings, state, append) as run:
        for step in run.steps(arriving(), trace_file):
            if trace is not None:
                trace.add(step)
            click.echo(json_text(attrs.asdict(step), None) if as_json else _line(step), nl=False)
    rows = Observations.joined(latest or [model.observations(np.empty((0, len(model.signals))))])
    return attrs.evolve(concluded(run, rows, count <= most), trace=trace)


def _line(step: Step) -> str:
    theta = " ".join(f"{printable(name)}={number(value)}" for name, value in step.theta.items())
    return f"t={step.t} loss={number(step.loss)}  {theta if step.updated else 'waiting'}\n"
