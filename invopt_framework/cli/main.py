"""The `invopt` command. A subcommand's module is imported only when it runs."""

import importlib
from typing import Any

import click

from invopt_framework.cli.ending import prepare_streams, reporting, terminable

COMMANDS = {
    "fit": "Learn a model's unknowns from recorded decisions.",
    "predict": "Give the decisions for new signals.",
    "simulate": "Draw noisy decisions from a model.",
    "demo": "Simulate one of the paper's experiments, and learn from it.",
    "experiments": "Repeat all the paper's experiments, with plots.",
    "export": "Write one update's single-level problem as .lp or .mps.",
    "plugins": "List every component, its options and whether it can run.",
    "new-plugin": "Write a small plugin package that already works.",
    "check": "Run the conformance checks on a component.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, *args: Any, **kwargs: Any) -> Any:
        prepare_streams()
        with terminable():
            return super().main(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with reporting():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="invopt-framework")
def main() -> None:
    """Learn the costs, utilities, budgets and capacities behind recorded decisions."""
