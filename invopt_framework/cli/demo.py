"""`invopt demo`: one of the paper's experiments, from simulated data to an estimate."""

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import click
from click.core import ParameterSource

from invopt_framework.api.fit import assessed, fit_table
from invopt_framework.api.options import Settings
from invopt_framework.base.errors import InputError, PlanningError, listed
from invopt_framework.cli import options
from invopt_framework.cli.display import number, printable, progress_bar, show_estimate
from invopt_framework.experiments.demos import MOST_ROWS, Demo, find_demo
from invopt_framework.files.atomic import replacing
from invopt_framework.files.json_text import json_text
from invopt_framework.files.tables import read_observations
from invopt_framework.files.writing import write_table


@click.command("demo")
@click.argument("name")
@click.option(
    "--write",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Leave the model file and the data in this folder, as a starting point.",
)
@click.option("--rows", type=click.IntRange(1, MOST_ROWS), help="Rows in place of the paper's.")
@click.option("--seed", default=0, type=click.IntRange(0), help="The seed of the simulation.")
@options.components
@options.assignments
@options.plugin_files
@options.as_json
def command(
    name: str,
    folder: Path | None,
    rows: int | None,
    seed: int,
    assignments: dict[str, str],
    plugins: tuple[str, ...],
    as_json: bool,
    **wanted: str,
) -> None:
    """Simulate one of the paper's experiments, and learn from it.

    NAME is consumer, budget or transshipment. The learner is the paper's, at the paper's rate,
    unless you choose another; `--learner auto` is what `invopt fit` would choose.
    """
    demo = find_demo(name)
    rows = rows or demo.rows
    left_open = (
        click.get_current_context().get_parameter_source("learner") is ParameterSource.DEFAULT
    )
    settings = _with_defaults(demo, rows, Settings(wanted, assignments, plugins or None), left_open)
    data = demo.draw(rows, seed)
    if folder is not None:
        _write(demo, data, folder)
    with progress_bar("Learning") as progress:
        estimate = fit_table(demo.model, read_observations(demo.model, data), settings, progress)
    if left_open and "learner" in settings.wanted:
        used = (f"{k.removeprefix(f'{demo.learner}.')}={v}" for k, v in settings.options.items())
        why = {"learner": f"the paper's method, with {listed(used)}"}
        estimate = attrs.evolve(estimate, reasons={**estimate.reasons, **why})
    estimate = assessed(estimate)
    if as_json:
        known = {"truth": demo.truth, "noise_floor": demo.noise_floor}
        click.echo(json_text(estimate.to_dict() | known), nl=False)
        return
    click.echo(f"{demo.title}, from simulated rows with noise of ±{demo.noise:g} (seed {seed})\n")
    show_estimate(estimate, demo.truth)
    losses = {"mean loss": estimate.mean_loss, "running loss": estimate.running_loss}
    click.echo(
        f"The noise floor, which is the truth's expected loss, is {number(demo.noise_floor)}."
    )
    for kind, loss in losses.items():
        if loss is not None:
            click.echo(f"The {kind}, {number(loss)}, is {loss / demo.noise_floor:.2f} times that.")


def _with_defaults(demo: Demo, rows: int, users: Settings, left_open: bool) -> Settings:
    """Fill in the paper's learner and its options, where the user has not chosen otherwise.

    They are planned here, so that a mistake is refused before any file is written.
    """
    if left_open or users.wanted.get("learner") == demo.learner:
        chosen = {key.removeprefix(f"{demo.learner}.") for key in users.options}
        defaults = {f"{demo.learner}.{k}": v for k, v in demo.options.items() if k not in chosen}
        wanted = users.wanted | {"learner": demo.learner}
        papers = attrs.evolve(users, wanted=wanted, options={**defaults, **users.options})
        try:
            papers.context(demo.model, rows)
            return papers
        except PlanningError:
            # The paper's learner does not take every loss, and the user's choice comes first.
            if not left_open or not ("loss" in users.wanted or users.options):
                raise
    users.context(demo.model, rows)
    return users


def _write(demo: Demo, data: Mapping[str, Any], folder: Path) -> None:
    """Write the model and the data, unless that would change a file that is already there."""
    with tempfile.TemporaryDirectory() as spare:
        write_table(data, table := Path(spare, "data.csv"))
        contents = {"toml": demo.text.encode(), "csv": table.read_bytes()}
    files = {folder / f"{demo.name}.{suffix}": content for suffix, content in contents.items()}
    try:
        for path, content in files.items():
            if path.exists() and not (path.is_file() and path.read_bytes() == content):
                raise InputError(
                    f"{path} exists and differs from the demo's; move it, or choose another folder"
                )
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror}") from None
    for path, content in files.items():
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    fit = printable(shlex.join(["invopt", "fit", *map(str, files)]))
    click.echo(f"Wrote the model and the data. To fit them again: {fit}", err=True)
