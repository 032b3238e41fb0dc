"""`invopt experiments`: the paper's experiments, repeated, with our estimators beside them."""

from pathlib import Path

import click

from invopt_framework.api.parallel import job_count
from invopt_framework.base.errors import InputError
from invopt_framework.cli.display import progress_bar
from invopt_framework.experiments import results
from invopt_framework.experiments.demos import MOST_ROWS, find_experiments
from invopt_framework.experiments.runs import run_experiment
from invopt_framework.files.atomic import refuse_state, replacing, write_text
from invopt_framework.report.drawing import rendered


@click.command("experiments")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for results.md and the plots. Earlier results there are replaced.",
)
@click.option(
    "--repetitions",
    default=10,
    show_default=True,
    type=click.IntRange(1, 10_000),
    help="How many seeds to run.",
)
@click.option("--only", multiple=True, metavar="NAME", help="Run this experiment. Repeatable.")
@click.option("--rows", type=click.IntRange(2, MOST_ROWS), help="Rows in place of the paper's.")
@click.option("--seed", default=0, type=click.IntRange(0), help="The first seed.")
@click.option("--jobs", default=1, help="Processes to run at once, or -1 for one on each core.")
def command(
    out: Path, repetitions: int, only: tuple[str, ...], rows: int | None, seed: int, jobs: int
) -> None:
    """Repeat the paper's experiments, and write their plots and a table of results.

    They are consumer, budget, transshipment, warm-start and exact-batch.
    """
    experiments, jobs = find_experiments(only), job_count(jobs)
    seeds = range(seed, seed + repetitions)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot make the folder: {error.strerror}") from None
    # A partial run gets a file of its own, so that it does not wipe a whole run's tables.
    page = out / f"{'-'.join(['results', *(e.name for e in experiments if only)])}.md"
    pictures = [out / f"{experiment.name}.png" for experiment in experiments]
    for path in (page, *pictures):
        refuse_state(path)
    parts = [results.preface(seeds)]
    click.echo(parts[0])
    for experiment, picture in zip(experiments, pictures, strict=True):
        with progress_bar(experiment.title) as progress:
            runs = run_experiment(experiment, seeds, rows, jobs, progress)
        with replacing(picture) as scratch:
            scratch.write_bytes(rendered(results.figure(experiment, runs), "png", 90))
        parts.append(results.section(experiment, runs, picture.name))
        write_text(page, "\n".join(parts))
        click.echo(parts[-1])
    click.echo(f"Wrote {page} and its plots.", err=True)
