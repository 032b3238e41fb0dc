"""Options that several subcommands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from invopt_framework.base.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

_RESERVED = ("learner", "loss", "reformulation", "backend")


def _assignments(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    assignments = {}
    for assignment in given:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, such as rate=5, not '{assignment}'")
        if name in _RESERVED:
            raise InputError(f"choose a {name} with --{name} {value}")
        assignments[name] = value
    return assignments


def component(kind: str) -> Callable[[F], F]:
    """Return the option that chooses a component of one kind."""
    text = f"The {kind}; `invopt plugins` lists them."
    return click.option(f"--{kind}", default="auto", show_default=True, metavar="NAME", help=text)


def components(command: F) -> F:
    """Add `learner`, `loss`, `reformulation` and `backend`."""
    for kind in reversed(_RESERVED):
        command = component(kind)(command)
    return command


assignments = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_assignments,
    help="An option of a component, such as rate=5 or implicit.rate=5. Repeatable.",
)
plugin_files = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A Python file with hooks, to load beside the installed plugins. Repeatable.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
