"""Estimates as tables for a person to read."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from invopt_framework.base.errors import listed

if TYPE_CHECKING:
    from invopt_framework.api.estimate import Estimate
    from invopt_framework.api.groups import GroupEstimates
    from invopt_framework.inference.quantities import Quantity
    from invopt_framework.inference.verdicts import Identified

STATUSES = {
    "optimal": "proven to minimise the loss over all rows",
    "optimal-within-m": "optimal if the big M is large enough, which is not proven",
    "local": "no small change improves it, but a distant estimate might",
    "approximate": "not proven to minimise the loss",
    "time-limit": "the best found when the time limit ran out",
    "unfinished": "the budget ran out while the fit was still improving",
    "interrupted": "the best found when the fit was interrupted",
}


def show_estimate(
    estimate: Estimate, truth: Mapping[str, float] | None = None, *, identification: bool = True
) -> None:
    """Print an estimate's plan, its unknowns beside any true values, and how well it fits."""
    plan = [(kind, name, estimate.reasons.get(kind, "")) for kind, name in estimate.plan.items()]
    _print_table(["Plan", "", ""], plan)
    heads = ["Unknown", ">Estimate"]
    found = estimate.identification if identification else {}
    rows = [[k, number(value, _digits(found.get(k)))] for k, value in estimate.theta.items()]
    if any(one.best not in (None, estimate.theta[name]) for name, one in found.items()):
        heads.append(">Best fit")
        rows = [[*row, number((one := found[row[0]]).best, _digits(one))] for row in rows]
    if truth is not None:
        heads.append(">Truth")
        rows = [[*row, number(truth.get(row[0]))] for row in rows]
    remarks = []
    if identification:
        statements = {one.statement for one in found.values()}
        if len(statements) == 1 and all(_interval(one) == "none" for one in found.values()):
            remarks = [*statements]
        else:
            heads += ["95% interval", "Verdict", ""]
            rows = [
                [*row, _interval(one := found[row[0]]), one.verdict, one.statement] for row in rows
            ]
    _print_table(heads, rows)
    if estimate.model.quantities:
        heads = ["Quantity", ">Value"] + ["95% interval"] * identification
        _print_table(heads, _quantities(estimate, identification))
    _print_table(None, _summary(estimate, remarks))
    if checked := estimate.validation:
        errors = checked.model_error, checked.mean_error, checked.regression_error
        names = "the model", "the mean decision", "a linear regression"
        _print_table(["Predictor", ">Held-out error"], zip(names, map(number, errors), strict=True))
        _print_table(None, [[checked.statement]])
    if estimate.worst_rows:
        worst = (
            (str(w.row), number(w.loss), w.column, number(w.observed), number(_tidied(w)))
            for w in estimate.worst_rows
        )
        _print_table([">Worst rows", ">Loss", "Furthest column", ">Observed", ">Predicted"], worst)


def show_groups(groups: GroupEstimates, *, identification: bool = True) -> None:
    """Print a line for each group and unknown, and then how well each group is fitted."""
    heads = [groups.by, "Unknown", ">Estimate"]
    values, fits = [], []
    for group, estimate in groups.items():
        for name, value in estimate.theta.items():
            one = estimate.identification[name] if identification else None
            values.append(
                [
                    group,
                    name,
                    number(value, _digits(one)),
                    *((_interval(one), one.verdict) if one else ()),
                ]
            )
        values += [[group, *row] for row in _quantities(estimate, identification)]
        checked = estimate.validation
        fits.append(
            [group, str(estimate.observations), number(estimate.mean_loss), estimate.status]
            + ([number(checked.model_error), checked.verdict] if checked else [])
        )
    _print_table(heads + ["95% interval", "Verdict"] * identification, values)
    heads = [heads[0], ">Rows", ">Mean loss", "Status", ">Held-out error", "Against the mean"]
    _print_table(heads[: len(fits[0])], fits)
    remarks: dict[tuple[str, str], list[str]] = {}
    for group, estimate in groups.items():
        plan = ", ".join(f"{kind} {name}" for kind, name in estimate.plan.items())
        for remark in (("Plan", plan), ("Noise", estimate.noise.law), *_warnings(estimate)):
            remarks.setdefault(remark, []).append(group)
    lines = [
        (label, text if len(names) == len(groups) else f"{text} ({groups.by} {listed(names, 5)})")
        for (label, text), names in remarks.items()
    ]
    _print_table(None, lines + [("Failed", f"{g}: {e}") for g, e in groups.failures.items()])


def _quantities(estimate: Estimate, identification: bool) -> Iterator[list[str]]:
    for name, formula in estimate.model.quantities.items():
        if identification:
            one = estimate.quantities[name]
            yield [name, number(one.value, _digits(one)), _interval(one)]
        else:
            yield [name, number(float(formula(estimate.vector)))]


def _tidied(worst: Any) -> float:
    """Return a row's prediction, with what is only a solver's rounding shown as zero."""
    return 0.0 if abs(worst.predicted) < 1e-12 * abs(worst.observed) else float(worst.predicted)


def number(value: float | None, digits: int = 5) -> str:
    """Return a number to so many digits, or a dash for none."""
    return "-" if value is None else f"{value + 0.0:.{digits}g}"


def _digits(found: Identified | Quantity | None) -> int:
    """Return the digits that tell an interval's ends apart, unless only rounding parts them."""
    if found is None or found.low is None or found.high is None:
        return 5
    width, size = found.high - found.low, abs(found.high)
    if not 1e-11 * size < width < 1e-4 * size or width < 1e-4:
        return 5
    return 2 + math.ceil(math.log10(size / width))


def printable(text: str) -> str:
    """Return text with its control characters spelled out, so that a terminal obeys none."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Show a bar on a terminal, and yield what moves it. Until then it only shows life."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _summary(estimate: Estimate, remarks: Sequence[str]) -> Iterator[tuple[str, str]]:
    meaning = STATUSES.get(estimate.status)
    online = estimate.running_loss is not None or estimate.missing_losses > 0
    if estimate.status == "optimal" and online:
        meaning = "every update was solved to proven global optimality"
    yield "Status", f"{estimate.status}: {meaning}" if meaning else estimate.status
    if estimate.gap:
        yield "Gap", f"at most {number(estimate.gap)} above the best possible"
    yield "Rows", str(estimate.observations)
    yield "Mean loss", f"{number(estimate.mean_loss)} (squared distance to the nearest optimum)"
    if estimate.running_loss is not None:
        yield "Running loss", f"{number(estimate.running_loss)} (of each row before its update)"
    yield "Noise", estimate.noise.statement
    yield from _warnings(estimate)
    yield from (("Note", remark) for remark in remarks)


def _warnings(estimate: Estimate) -> Iterator[tuple[str, str]]:
    if count := estimate.missing_losses:
        why = "the forward problem had no optimum at the estimate of the time"
        yield "Steps with no loss", f"{count}: {why}"
    if count := estimate.unsolved_rows:
        why = "they have no optimum at this estimate, and are left out of the mean loss"
        yield "Unsolved rows", f"{count}: {why}"
    yield from (("Note", note) for note in estimate.notes)


def _interval(found: Identified | Quantity) -> str:
    if found.low is None:
        return "none" if found.high is None else f"<= {number(found.high)}"
    return (
        f">= {number(found.low)}"
        if found.high is None
        else f"{number(found.low, _digits(found))} to {number(found.high, _digits(found))}"
    )


def _print_table(heads: Sequence[str] | None, rows: Iterable[Sequence[str]]) -> None:
    """Print rows of plain text, and a blank line. A head that starts with > is set right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=heads is not None)
    for head in heads or ():
        table.add_column(
            Text(printable(head.removeprefix(">"))),
            justify="right" if head.startswith(">") else "left",
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    # Only a terminal has a width. Elsewhere a row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as drawn:
        console.print(table)
    click.echo("".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines()))
