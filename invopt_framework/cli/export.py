"""`invopt export`."""

from pathlib import Path
from typing import Any

import click

from invopt_framework.api.export import export_update
from invopt_framework.base.errors import InputError
from invopt_framework.cli import options
from invopt_framework.files.model_file import load_model


@click.command("export")
@click.argument("model")
@click.argument("data")
@click.option("--out", required=True, metavar="FILE", help="The .lp or .mps file to write.")
@click.option(
    "--row",
    default=1,
    show_default=True,
    help="The row whose update to write. The updates before it are solved first.",
)
@options.components
@options.assignments
@options.plugin_files
def command(
    model: str,
    data: str,
    out: str,
    row: int,
    assignments: dict[str, Any],
    plugins: tuple[str, ...],
    **components: Any,
) -> None:
    """Write one update's single-level problem as .lp or .mps."""
    if clash := assignments.keys() & {"model", "data", "out", "row", "plugins"}:
        raise InputError(f"'{min(clash)}' is not an option of a component; see --help")
    loaded = load_model(model, plugins)
    if Path(out).exists() and Path(out).resolve() in _inputs(model, data, loaded.forward):
        raise InputError(f"{out} is an input of this command; choose another --out")
    exported = export_update(
        loaded, data, out, row=row, plugins=plugins, **components, **assignments
    )
    click.echo(f"Wrote {out}: {len(exported.x)} variables, {len(exported.rows)} rows.", err=True)


def _inputs(model: str, data: str, forward: object) -> set[Path]:
    """Return the files that were read. A model's own `file` may well be an .lp or .mps."""
    own = getattr(forward, "file", None)
    named = [Path(own), Path(model).parent / own] if isinstance(own, str | Path) else []
    return {path.resolve() for path in (Path(model), Path(data), *named)}
