"""`invopt check`."""

from __future__ import annotations

import collections
import contextlib
import sys

import attrs
import click

from invopt_framework.base.errors import InputError, PlanningError
from invopt_framework.cli import options
from invopt_framework.cli.display import printable
from invopt_framework.files.json_text import json_text
from invopt_framework.planning.registry import HOOKS

_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}
_FILE = click.Path(exists=True, dir_okay=False)


@click.command("check")
@click.argument("kind", type=click.Choice(list(HOOKS)))
@click.argument("name")
@click.option("--example", type=_FILE, help="For a forward model: a model file of its kind.")
@click.option("--data", type=_FILE, help="For a forward model: a table of signals to try.")
@options.assignments
@options.plugin_files
@options.as_json
def command(
    kind: str,
    name: str,
    example: str | None,
    data: str | None,
    assignments: dict[str, str],
    plugins: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run the conformance checks on a component.

    The exit code is 1 if a check fails, and 3 if none could run.
    """
    from invopt_framework.testing import checks

    files = {key: path for key, path in (("example", example), ("data", data)) if path}
    if files and kind != "model":
        raise InputError(f"--{next(iter(files))} is for a forward model, not a {kind}")
    if kind == "model" and name.endswith(".toml"):
        raise InputError(f"name the model's kind, and then add --example {name}")
    if name.endswith(".py"):
        raise InputError(f"name the {kind} as its hook does, and then add --plugin {name}")
    if "plugins" in assignments:
        raise InputError("name a plugin's file with --plugin FILE")
    outcomes = []
    with contextlib.redirect_stdout(sys.stderr):
        suite = checks(kind, name, plugins=plugins, **assignments | files)
    for check in suite:
        with contextlib.redirect_stdout(sys.stderr):
            outcomes.append(outcome := check.outcome())
        if not as_json:
            result = click.style(f"{outcome.result:7}", fg=_COLOURS[outcome.result])
            reason = f": {printable(outcome.reason)}" if outcome.reason else ""
            click.echo(f"{result}  {outcome.check}{reason}")
    counts = collections.Counter(outcome.result for outcome in outcomes)
    if as_json:
        listing = [attrs.asdict(outcome) for outcome in outcomes]
        click.echo(json_text({"kind": kind, "name": name, "checks": listing}), nl=False)
    else:
        click.echo(f"\n{', '.join(f'{count} {result}' for result, count in counts.items())}")
    if counts["failed"]:
        sys.exit(1)
    if not counts["passed"]:
        raise PlanningError(f"no check could run: {outcomes[0].reason}")
