"""Reads a model file, or the same keys given in Python."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from invopt_framework.base.errors import InputError, InvoptError, listed, unrecognised
from invopt_framework.files.model_keys import built, key_names
from invopt_framework.files.text import naming, read_text
from invopt_framework.model.model import Model
from invopt_framework.planning.registry import Plugins, registry
from invopt_framework.planning.vetting import described

MAX_DEPTH = 32

_OPTIONAL = ("unknown_constraints", "observed", "row_weight", "quantities")
_SHARED = ("kind", "unknowns", *_OPTIONAL)
# The parser's work grows with the square of a dotted key's length, so that is checked first.
_LONG_KEY = re.compile(rf"""^[\[ \t]*(?:[\w"'-]+[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""", re.MULTILINE)


def load_model(path: str | os.PathLike[str], plugins: Plugins = None) -> Model:
    """Read a TOML model file. Paths in it are relative to its folder."""
    with naming(path):
        return _model(_parsed(read_text(path)), Path(path).parent, plugins)


def make_model(kind: str, plugins: Plugins = None, **keys: Any) -> Model:
    """Build a model in Python, from the keys that a model file of this kind would have."""
    return _model({"kind": kind, **keys}, Path(), plugins)


def _parsed(text: str) -> dict[str, Any]:
    too_deep = InputError(f"lists and tables may nest at most {MAX_DEPTH} deep")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        keys = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        indexed = re.match(r"(\w+\[[^=]{,60}\])\s*=", line)
        hint = f'; a name with an index needs quotes: "{indexed[1]}"' if indexed else ""
        raise InputError(
            f"it is not valid TOML: {error}{f': {line!r:.100}' if line else ''}{hint}"
        ) from None
    level: list[Any] = [keys]
    for _ in range(MAX_DEPTH + 1):
        inside = (v for part in level for v in (part.values() if isinstance(part, dict) else part))
        level = [value for value in inside if isinstance(value, list | dict)]
    if level:
        raise too_deep
    return keys


def _model(keys: Mapping[str, Any], folder: Path, plugins: Plugins) -> Model:
    components, kind = registry(plugins), keys.get("kind")
    kinds = components.components["model"]
    if not isinstance(kind, str):
        if miscased := [key for key in keys if key != "kind" and key.lower() == "kind"]:
            raise unrecognised("key", miscased[0], _SHARED)
        fault = "is missing" if kind is None else f"must be text in quotes, not {kind!r:.40}"
        raise InputError(
            f"key 'kind' {fault}; choose from {listed(kinds)}{_slipped(keys, _SHARED)}"
        )
    entry = components.find("model", kind if kind in kinds else kind.strip().lower())
    own = {key: value for key, value in keys.items() if key not in _SHARED}
    try:
        forward = built(entry.factory, own, folder, _SHARED)
        shared = {key: keys[key] for key in _OPTIONAL if key in keys}
        return Model.of(forward, keys.get("unknowns", {}), **shared)
    except InputError as error:
        names = key_names(entry.factory)
        fitting = [
            name for name, other in kinds.items() if own.keys() <= key_names(other.factory).keys()
        ]
        if fitting and own.keys() - names.keys():
            hint = f" (these are the keys of kind {' or '.join(fitting)}, not of {entry.name})"
        else:
            hint = _slipped(keys, (*_SHARED, *names))
        raise InputError(f"{error}{hint}") from error.__cause__
    except InvoptError:
        raise
    except Exception as error:
        # A plugin may raise anything. Python callers still get its traceback, as the cause.
        raise InputError(
            f"kind '{entry.name}', from {entry.provider}, failed on these keys: {described(error)}"
        ) from error


def _slipped(keys: Mapping[str, Any], names: tuple[str, ...]) -> str:
    """Point out a key that was typed below a [table], which TOML takes to be part of it."""
    for table, members in keys.items():
        for name, value in members.items() if isinstance(members, dict) else ():
            is_stray = isinstance(name, str) and name in names and name not in keys
            if is_stray and not isinstance(value, Mapping | tuple):
                return (
                    f" ('{name}' stands under [{table}]; if it is a key of the model, "
                    "move it above the first [table])"
                )
    return ""
