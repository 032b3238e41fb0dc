"""`invopt new-plugin`."""

from __future__ import annotations

import re
from importlib.resources import files
from pathlib import Path
from string import Template

import click

from invopt_framework.base.errors import InputError
from invopt_framework.files.atomic import write_text
from invopt_framework.planning.hookspecs import API_VERSION
from invopt_framework.planning.registry import HOOKS, RESERVED, registry

_LONGEST_NAME = 30
_OUR_PACKAGES = ("framework", "plugins")


@click.command("new-plugin")
@click.argument("kind", type=click.Choice(list(HOOKS)))
@click.argument("name")
def command(kind: str, name: str) -> None:
    """Write the package invopt-NAME/, which holds a component that already works."""
    folder = Path(f"invopt-{_checked(kind, name)}")
    try:
        folder.mkdir()
    except FileExistsError:
        raise InputError(f"{folder} exists already; remove it, or choose another name") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot create it: {error.strerror}") from None
    for path, text in package(kind, name).items():
        (folder / path).parent.mkdir(exist_ok=True)
        write_text(folder / path, text)
    click.echo(f"Wrote {folder}/. To install and check it:\n")
    click.echo(f"  pip install -e ./{folder}\n  invopt check {kind} {name}")


def package(kind: str, name: str) -> dict[str, str]:
    """Return the text of each file of a new package, by its path."""
    module = f"invopt_{name.replace('-', '_')}"
    words = {
        "kind": kind,
        "name": name,
        "module": module,
        "Class": "".join(word.capitalize() for word in (*re.split("[-_]", name), kind)),
        "choice": "" if kind == "model" else f" --{kind} {name}",
        "api_version": API_VERSION,
    }
    sources = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{module}.py": f"{kind}.py",
        f"tests/test_{module}.py": "test.py",
        "example.toml": "own_model.toml" if kind == "model" else "qp_model.toml",
        "example.csv": "example.csv",
    }
    templates = files(__package__) / "templates"
    return {
        path: Template((templates / f"{source}.in").read_text(encoding="utf-8")).substitute(words)
        for path, source in sources.items()
    }


def _checked(kind: str, name: str) -> str:
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise InputError(
            f"{name!r:.60} cannot be a plugin's name; use up to {_LONGEST_NAME} lower-case "
            f"letters, digits and hyphens, starting with a letter, such as my-{kind}"
        )
    if name in (*RESERVED, *_OUR_PACKAGES):
        raise InputError(f"the name '{name}' is reserved; choose another")
    if taken := registry().components[kind].get(name):
        raise InputError(f"{taken.provider} has a {kind} '{name}' already; choose another name")
    return name
