"""`invopt fit`."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import attrs
import click
import numpy as np

from invopt_framework.api.estimate import Estimate
from invopt_framework.api.fit import assessed, fit_table
from invopt_framework.api.groups import GroupEstimates, fit_each
from invopt_framework.api.options import Settings
from invopt_framework.api.trace_file import TraceFile
from invopt_framework.base.errors import InputError
from invopt_framework.cli import options
from invopt_framework.cli.display import printable, progress_bar, show_estimate, show_groups
from invopt_framework.cli.feed import fit_feed
from invopt_framework.cli.paths import check_outputs
from invopt_framework.files.atomic import write_text
from invopt_framework.files.json_text import json_text
from invopt_framework.files.model_file import load_model
from invopt_framework.files.tables import read_observations
from invopt_framework.files.writing import write_table
from invopt_framework.inference.trace import Trace


@click.command("fit")
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@options.components
@options.assignments
@options.plugin_files
@options.as_json
@click.option("--out", metavar="FILE", help="Save the estimate as JSON, for predict.")
@click.option("--trace", metavar="FILE", help="Write a CSV row for each online update.")
@click.option("--report", metavar="FILE.html", help="Write one self-contained page on the fit.")
@click.option(
    "--holdout",
    type=float,
    metavar="N_OR_FRACTION",
    help="Keep back the last rows, and see how well they are predicted.",
)
@click.option(
    "--identification/--no-identification",
    default=True,
    help="Give each unknown a verdict and an interval (the default), or save that time.",
)
@click.option("--warm-start", metavar="FILE", help="Past rows for an online learner to start from.")
@click.option("--state", metavar="FILE", help="Keep an online learner here, and carry on from it.")
@click.option("--append", is_flag=True, help="DATA is new to the state, not a rerun.")
@click.option("--effort", default=1.0, metavar="N", help="Multiply the search's budget by this.")
@click.option(
    "--max-time",
    type=float,
    metavar="SECONDS",
    help="Stop then, with the best estimate so far. With --by, the groups share it.",
)
@click.option("--by", metavar="COLUMN", help="Give one estimate for each value in this column.")
@click.option("--jobs", default=1, metavar="N", help="Processes to use; -1 is one on each core.")
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster with this scheduler.")
def command(
    model_file: str,
    data: str,
    assignments: dict[str, str],
    plugins: tuple[str, ...],
    as_json: bool,
    out: str | None,
    trace: str | None,
    report: str | None,
    holdout: float | None,
    identification: bool,
    warm_start: str | None,
    state: str | None,
    append: bool,
    effort: float,
    max_time: float | None,
    by: str | None,
    jobs: int,
    scheduler: str | None,
    **wanted: str,
) -> None:
    """Learn the unknowns of MODEL from the decisions recorded in DATA.

    With - as DATA, learn from CSV rows as they arrive on standard input, and print each step.
    Under --json that output is JSON Lines, and its last line is the estimate.
    """
    alone = {"--state": state, "--append": append, "--report": report}
    if by is not None and (clash := next((name for name, on in alone.items() if on), None)):
        raise InputError(f"{clash} is for a single fit, so it cannot go with --by")
    if data == warm_start == "-":
        raise InputError("DATA and --warm-start cannot both be standard input")
    model = load_model(model_file, plugins)
    named = getattr(model.forward, "file", None)
    source = Path(model_file).parent / named if isinstance(named, str | Path) else None
    check_outputs(
        {"--state": state, "--out": out, "--trace": trace, "--report": report},
        [model_file, source, data, warm_start, *plugins],
    )
    need = "--trace" if trace else None
    settings = Settings(wanted, assignments, plugins, warm_start, holdout, jobs, scheduler, need)
    settings = attrs.evolve(settings, effort=effort, max_time=max_time, keeps_best=True)
    live = data == "-" and by is None and holdout is None and not settings.wants_batch

    def keep_finished(groups: GroupEstimates) -> None:
        if groups:
            _write(groups, groups.to_dict(identification=identification), out, trace, None)

    with contextlib.ExitStack() as stack:
        result: Estimate | GroupEstimates
        names, trace_file = model.unknowns.names, None
        if trace and by is None:
            trace_file = stack.enter_context(TraceFile(trace, names, state is not None))
        if live:
            steps = Trace(names, stack.enter_context(tempfile.TemporaryFile())) if report else None
            result = fit_feed(model, settings, state, append, as_json, steps, trace_file)
        with progress_bar("Fitting") as moved:
            if by is not None:
                result = fit_each(model, data, by, settings, identification, moved, keep_finished)
                _check_groups(result)
            elif not live:
                rows = read_observations(model, data)
                result = fit_table(model, rows, settings, moved, state, append, trace_file)
        with progress_bar("Checking the estimate"):
            result, summary, interrupted = _summary(result, identification)
        # The estimate is printed even if a file cannot be written, and the other way round.
        stack.callback(_write, result, summary, out, trace, report)
        if as_json:
            click.echo(json_text(summary, None if live else 2), nl=False)
        elif isinstance(result, GroupEstimates):
            show_groups(result, identification=identification)
        else:
            click.echo(nl=live)
            show_estimate(result, identification=identification)
    if interrupted:
        raise KeyboardInterrupt
    if isinstance(result, GroupEstimates) and result.failures:
        sys.exit(max(error.exit_code for error in result.failures.values()))


def _summary(
    result: Estimate | GroupEstimates, identification: bool
) -> tuple[Estimate | GroupEstimates, dict[str, Any], bool]:
    """Return the assessed result, its JSON, and whether Ctrl-C came. During intervals, that ends
    only those."""
    try:
        result = assessed(result) if identification and isinstance(result, Estimate) else result
        summary = result.to_dict(identification=identification)
    except KeyboardInterrupt:
        if not isinstance(result, Estimate):
            raise
        result.context.budget.deadline = 0.0
        return result, result.to_dict(identification=identification), True
    return result, summary, summary.get("status") == "interrupted"


def _check_groups(groups: GroupEstimates) -> None:
    """Name each group that failed, and fail too if there is no estimate at all."""
    for name, error in groups.failures.items():
        click.echo(printable(f"No estimate for {groups.by} {name}: {error}"), err=True)
    if not groups:
        worst = max(groups.failures.values(), key=lambda error: error.exit_code)
        raise type(worst)(f"none of the {len(groups.failures)} groups has an estimate")


def _write(
    result: Estimate | GroupEstimates,
    summary: dict[str, Any],
    out: str | None,
    trace: str | None,
    report: str | None,
) -> None:
    if out:
        write_text(out, json_text(summary))
    if trace and isinstance(result, GroupEstimates):
        write_table(_trace_columns(result), trace)
    if report and isinstance(result, Estimate):
        result.report(report)


def _trace_columns(result: GroupEstimates) -> dict[str, Any]:
    """Return every group's trace, one after another, led by the group's name."""
    traces = {name: e.trace.to_columns() for name, e in result.items() if e.trace}
    first = next(iter(traces.values()))
    names = [name for name, columns in traces.items() for _ in columns["t"]]
    joined = {key: np.concatenate([part[key] for part in traces.values()]) for key in first}
    return {f"group[{result.by}]" if result.by in joined else result.by: names} | joined
