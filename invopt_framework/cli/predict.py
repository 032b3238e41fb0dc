"""`invopt predict`, and what `invopt simulate` shares with it."""

from collections.abc import Callable
from typing import Any

import click

from invopt_framework.api.prediction import Prediction
from invopt_framework.api.simulation import Noise
from invopt_framework.cli import options
from invopt_framework.cli.display import printable
from invopt_framework.cli.paths import check_outputs
from invopt_framework.files.model_file import load_model
from invopt_framework.files.writing import write_table
from invopt_framework.planning.planner import plan_solver


def parameters(command: Callable[..., None]) -> Callable[..., None]:
    """Add the parameters that `write_decisions` takes."""
    saved = 'What `invopt fit --out` saved, or {"theta": {"cost": 2.5}}.'
    for parameter in (
        options.plugin_files,
        options.assignments,
        options.component("backend"),
        click.option("--out", metavar="FILE", help="Write .csv, .tsv, .jsonl or .parquet here."),
        click.option("--estimate", required=True, metavar="FILE", help=saved),
        click.argument("data", required=False),
        click.argument("model_file", metavar="MODEL"),
    ):
        command = parameter(command)
    return command


def write_decisions(
    model_file: str,
    data: str | int | None,
    estimate: str,
    out: str | None,
    backend: str,
    assignments: dict[str, str],
    plugins: tuple[str, ...],
    noise: Noise | None = None,
) -> None:
    """Solve each row at a saved estimate, and write the table."""
    out = None if out == "-" else out
    check_outputs({"--out": out}, (model_file, data if isinstance(data, str) else None, estimate))
    model = load_model(model_file, plugins)
    solver = plan_solver(model, backend, assignments, plugins)
    prediction = (Prediction.of if noise is None else noise.drawn)(model, data, estimate, solver)
    write_table(prediction.table.joined(prediction.columns), out)
    for note in prediction.notes:
        click.echo(f"Warning: {printable(note)}", err=True)


@click.command("predict")
@parameters
def command(**given: Any) -> None:
    """Give the optimal decision for each row of signals in DATA, as CSV.

    DATA is a table, or - for standard input; a model with no signals needs none. Its other
    columns are kept, and its recorded decisions are replaced. With the estimates of `fit --by`,
    each row gets that of its own group.
    """
    write_decisions(**given)
