"""Builds a forward model from its keys, checking each against the type of its field."""

import inspect
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from invopt_framework.base.errors import InputError, listed, unrecognised

_DESCRIBED: dict[Any, str] = {
    str: "text in quotes",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    Path: "a path in quotes",
    Sequence: "a list",
    Mapping: "a table",
}
_ACCEPTED: dict[Any, Any] = {float: numbers.Real, int: numbers.Integral, Path: str | os.PathLike}
_KINDS: dict[Any, Any] = {list: Sequence, tuple: Sequence, dict: Mapping}


def key_names(factory: type[Any]) -> dict[str, bool]:
    """Return a class's keys, and whether each is required."""
    named = inspect.signature(factory).parameters.values()
    return {
        p.name: p.default is p.empty
        for p in named
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def built(
    factory: type[Any],
    keys: Mapping[str, Any],
    folder: Path,
    also: Sequence[str] = (),
    at: str = "",
) -> Any:
    """Return an instance with these keys. Paths start from `folder`; `also` are keys to suggest."""
    names = key_names(factory)
    for key in keys:
        if key not in names:
            raise unrecognised("key", f"{at}{key}", [f"{at}{name}" for name in (*names, *also)])
    if absent := [f"'{at}{name}'" for name, needed in names.items() if needed and name not in keys]:
        raise InputError(f"key {listed(absent)} is missing")
    try:
        hints = typing.get_type_hints(factory)
    except NameError:
        hints = {}  # Types that are local to a function cannot be looked up, and go unchecked.
    return factory(**{k: _value(v, hints.get(k, Any), folder, at + k) for k, v in keys.items()})


def _value(value: Any, hint: Any, folder: Path, key: str) -> Any:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    choices = typing.get_args(hint) if is_union else (hint,)
    fitting = [choice for choice in choices if _fits(value, _kind(choice))]
    if not fitting:
        kinds = (
            Mapping if attrs.has(c) else _kind(c)
            for c in choices
            if not is_union or _kind(c) in _DESCRIBED
        )
        expected = " or ".join(_DESCRIBED[kind] for kind in kinds if kind in _DESCRIBED)
        raise InputError(f"{key} must be {expected or hint}, not {value!r:.60}")
    kind, inner = _kind(fitting[0]), typing.get_args(fitting[0])
    if kind is Path:
        return folder / value
    if attrs.has(kind) and isinstance(value, Mapping):
        return built(kind, value, folder, at=f"{key}.")
    if kind is Mapping and inner:
        return {name: _value(v, inner[-1], folder, f"{key}.{name}") for name, v in value.items()}
    if kind is Sequence and len(inner) == 1 and isinstance(value, list):
        return [_value(v, inner[0], folder, f"entry {i} of {key}") for i, v in enumerate(value, 1)]
    return value


def _kind(hint: Any) -> Any:
    kind = typing.get_origin(hint) or hint
    return _KINDS.get(kind, kind)


def _fits(value: Any, kind: Any) -> bool:
    if kind is Sequence:
        return hasattr(value, "__len__") and not isinstance(value, str | Mapping)
    if attrs.has(kind):
        return isinstance(value, (kind, Mapping))
    if kind in (float, int) and isinstance(value, bool):
        return False
    simple = kind in _DESCRIBED or kind is type(None)
    return not simple or isinstance(value, _ACCEPTED.get(kind, kind))
