"""`invopt simulate`."""

import contextlib
from typing import Any

import click

from invopt_framework.api.simulation import DEFAULT_NOISE, DISTRIBUTIONS, Noise
from invopt_framework.base.errors import InputError
from invopt_framework.cli.predict import parameters, write_decisions

MAX_ROWS = 100_000_000


@click.command("simulate", context_settings={"show_default": True})
@parameters
@click.option(
    "--noise",
    default=str(DEFAULT_NOISE),
    metavar="SIZE|fitted",
    help="Standard deviation, or half-width if uniform; or the law that the estimate found.",
)
@click.option(
    "--distribution", type=click.Choice(DISTRIBUTIONS), default="normal", help="Of the noise."
)
@click.option("--relative", is_flag=True, help="Take --noise as a fraction of each value.")
@click.option("--seed", default=0, help="The same seed gives the same table.")
@click.option("--rows", type=click.IntRange(1, MAX_ROWS), help="For a model with no signals.")
def command(
    noise: str, distribution: str, relative: bool, seed: int, rows: int | None, **given: Any
) -> None:
    """Draw a noisy decision for each row of signals in DATA, as CSV that `invopt fit` can read."""
    if rows is not None and given["data"] is not None:
        raise InputError("give either DATA or --rows, but not both")
    given["data"] = rows or given["data"]
    size: float | str = noise
    with contextlib.suppress(ValueError):
        size = float(noise)
    write_decisions(**given, noise=Noise(size, distribution, relative, seed))
