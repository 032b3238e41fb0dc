"""`invopt plugins`."""

from __future__ import annotations

import contextlib
import enum
import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import click

from invopt_framework.cli import options
from invopt_framework.cli.display import _print_table as print_table
from invopt_framework.files.json_text import json_text
from invopt_framework.planning.hookspecs import API_VERSION
from invopt_framework.planning.options import option_fields
from invopt_framework.planning.registry import Registered, registry
from invopt_framework.planning.vetting import described, missing


@click.command("plugins")
@options.plugin_files
@options.as_json
def command(plugins: tuple[str, ...], as_json: bool) -> None:
    """List every component, with its provider, its options and whether it can run."""
    known = registry(plugins)
    with contextlib.redirect_stdout(sys.stderr):
        kinds = {kind: list(map(_entry, by.values())) for kind, by in known.components.items()}
    if as_json:
        listing = {
            "api_version": API_VERSION,
            "components": [entry for entries in kinds.values() for entry in entries],
            "problems": [{"provider": f.provider, "message": f.message} for f in known.faults],
        }
        click.echo(json_text(listing), nl=False)
        return
    for kind, entries in kinds.items():
        heads = [kind.capitalize(), "Provider", "Usable", "Keys" if kind == "model" else "Options"]
        print_table(heads, map(_row, entries))
    unusable = [e for entries in kinds.values() for e in entries if not e["usable"]]
    if unusable:
        print_table(
            ["Not usable", ""], [(f"{e['kind']} {e['name']}", e["reason"]) for e in unusable]
        )
    if known.faults:
        print_table(["Broken plugin", ""], [(f.provider, f.message) for f in known.faults])


def _entry(component: Registered) -> dict[str, Any]:
    factory, fields = component.factory, option_fields(component.factory)
    required = [name for name, field in fields.items() if field.default is attrs.NOTHING]
    defaults = {name: None if name in required else f.default for name, f in fields.items()}
    reason = None
    try:
        for name, default in defaults.items():
            if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
                maker: Any = default
                defaults[name] = None if maker.takes_self else maker.factory()
        # Whether one with required options can run is known only once they are set.
        reason = None if required else missing(factory())
    except (Exception, SystemExit) as error:
        reason = described(error)
    return {
        "kind": component.kind,
        "name": component.name,
        "provider": component.provider,
        "summary": inspect.cleandoc(factory.__doc__ or "").partition("\n")[0],
        "options": _plain(defaults),
        "required": required,
        "usable": reason is None,
        "reason": reason,
    }


def _plain(value: Any) -> Any:
    """Return a default as JSON can hold it."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, Mapping):
        return {str(key): _plain(member) for key, member in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, str | int | float | None):
        return value
    return list(map(_plain, value)) if isinstance(value, Collection) else str(value)


def _row(entry: Mapping[str, Any]) -> list[str]:
    words = []
    for name, default in entry["options"].items():
        if name in entry["required"]:
            words.append(f"{name} (required)")
        else:
            words.append(name if default in (None, [], {}) else f"{name}={default}")
    distribution = entry["provider"].partition(" (")[0]
    return [entry["name"], distribution, "yes" if entry["usable"] else "no", ", ".join(words)]
