"""An experiment's runs as a figure and as a Markdown section."""

from __future__ import annotations

import collections
import importlib.metadata
import os
import platform
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.experiments.demos import Experiment
from invopt_framework.experiments.runs import Run
from invopt_framework.report.drawing import COLOURS, INK, label, legend, name_rows, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_UNKNOWNS = 3
_ERROR = "squared distance from the noise-free decision"


def preface(seeds: range) -> str:
    """Say how the figures were made."""
    version = importlib.metadata.version("invopt-framework")
    return (
        f"Medians over seeds {seeds[0]} to {seeds[-1]}; bands hold the middle half. Measured with "
        f"invopt-framework {version} and Python {platform.python_version()}, on "
        f"{platform.system()} {platform.machine()} with {os.cpu_count()} cores.\n"
    )


def section(experiment: Experiment, runs: Sequence[Run], picture: str) -> str:
    """Return a heading, a table of medians and the picture."""
    demo = experiment.demo
    measures: dict[str, Callable[[Run], float | None]] = {
        "Running loss": lambda run: None if run.running_losses is None else run.running_losses[-1],
        "Final loss": lambda run: run.mean_loss,
        "Regret": lambda run: run.regret,
        "Error × 1000": lambda run: 1000 * run.error,
        "‖θ − truth‖": lambda run: run.distances[-1],
    }
    named = list(demo.truth) if len(demo.truth) <= _MOST_UNKNOWNS else []
    table = [["Learner", "Rows", *measures, *named, "CPU seconds", "Status"]]
    table.append(["---", *["--:"] * (len(table[0]) - 2), "---"])
    for (contender, rows), alike in _grouped(runs).items():
        columns = [[measure(run) for run in alike] for measure in measures.values()]
        columns += [[run.theta[name] for run in alike] for name in named]
        statuses = collections.Counter(run.status for run in alike)
        status = ", ".join(f"{s} ({n})" if n < len(alike) else s for s, n in statuses.most_common())
        seconds = _median([run.seconds for run in alike], 2)
        table.append([contender, str(rows), *map(_median, columns), seconds, status])
    facts = f"The `{demo.name}` demo, whose noise floor is {demo.noise_floor:.4f}."
    if named:
        facts += f" The truth is {', '.join(f'{k} = {v:g}' for k, v in demo.truth.items())}."
    lines = "".join(f"| {' | '.join(row)} |\n" for row in table)
    return f"## {experiment.title}\n\n{facts}\n\n{lines}\n![{experiment.title}]({picture})\n"


def figure(experiment: Experiment, runs: Sequence[Run]) -> Figure:
    """Draw learning curves or, for an experiment with sizes, time and error against rows."""
    drawing, panes = new_figure(2 if experiment.sizes else 3, across=3)
    groups, names = _grouped(runs), list(experiment.contenders)
    for name, colour in zip(names, COLOURS, strict=False):
        mine = [alike for (contender, _), alike in groups.items() if contender == name]
        if experiment.sizes:
            rows, by_seed = [alike[0].rows for alike in mine], list(zip(*mine, strict=True))
            _band(panes[0], rows, [[run.seconds for run in row] for row in by_seed], colour)
            _band(panes[1], rows, [[run.error for run in row] for row in by_seed], colour)
            continue
        alike = mine[0]
        _band(panes[0], alike[0].steps, [run.distances for run in alike], colour)
        if alike[0].running_losses is not None:
            _band(panes[1], alike[0].steps, [run.running_losses for run in alike], colour)
        errors, place = [run.error for run in alike], names.index(name)
        panes[2].scatter(errors, [place] * len(alike), 24, colour, alpha=0.6, lw=0)
        panes[2].scatter(np.median(errors), place, 300, colour, marker="|")
    legend(panes[0], panes[0].lines, names, loc="best")
    if experiment.sizes:
        label(panes[0], "Time", "rows", "CPU seconds")
        label(panes[1], "Error on fresh signals", "rows", _ERROR)
        for axes in panes:
            axes.set(yscale="log", xticks=sorted({run.rows for run in runs}))
        return drawing
    floor = experiment.demo.noise_floor
    panes[0].set(xscale="log", yscale="log")
    panes[1].set_ylim(0.9 * floor, 2 * floor)
    legend(panes[1], [panes[1].axhline(floor, color=INK, lw=0.8, ls="--")], ["noise floor"], loc=1)
    panes[2].set_xscale("log")
    name_rows(panes[2], names)
    label(panes[0], "Distance from the truth", "rows", "‖θ − truth‖")
    label(panes[1], "Running loss", "rows", "mean squared distance, before updates")
    label(panes[2], "Error on fresh signals, by seed", _ERROR)
    return drawing


def _grouped(runs: Sequence[Run]) -> dict[tuple[str, int], list[Run]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[run.contender, run.rows].append(run)
    return groups


def _median(values: Sequence[float | None], digits: int = 4) -> str:
    median = np.median(np.array(values, float))
    return "" if np.isnan(median) else np.format_float_positional(median, digits, False, False, "-")


def _band(axes: Axes, x: Any, by_seed: Any, colour: str) -> None:
    low, median, high = np.percentile(by_seed, (25, 50, 75), axis=0)
    axes.plot(x, median, color=colour, lw=1.4, marker="o" if len(x) <= 10 else "", ms=3.5)
    axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
