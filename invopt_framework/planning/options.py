"""A component's options: listing them, and setting them from text or from Python values."""

from __future__ import annotations

import contextlib
import enum
import math
import numbers
import re
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Union

import attrs

from invopt_framework.base.errors import InputError, InvoptError, listed

_LISTS = (Sequence, list, tuple)


def option_fields(component: Any) -> dict[str, attrs.Attribute[Any]]:
    """Return the fields of a class or an object that are its options, by name."""
    factory = component if isinstance(component, type) else type(component)
    return {f.alias: f for f in attrs.fields(factory) if f.init} if attrs.has(factory) else {}


def option_names(component: Any) -> list[str]:
    """Return the options of a component, given its class or an instance."""
    return list(option_fields(component))


def configured(name: str, component: Any, options: Mapping[str, Any]) -> Any:
    """Return a component, given its class or an instance, with these options set."""
    factory = component if isinstance(component, type) else type(component)
    fields, values = option_fields(factory), {}
    for key, value in options.items():
        hint = _hint(factory, fields[key])
        try:
            values[key] = _converted(value, hint)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"option {name}.{key} must be {_described(hint)}, not {value!r:.80}"
            ) from None
    unset = [key for key, f in fields.items() if f.default is attrs.NOTHING and key not in values]
    if unset and component is factory:
        raise InputError(f"{name} needs the option {listed(unset)}; add --set {unset[0]}=VALUE")
    try:
        if component is factory:
            return factory(**values)
        return attrs.evolve(component, **values) if values else component
    except InvoptError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"options of {name}: {error.args[0] if error.args else error!s}") from None


def positive(_: object, field: attrs.Attribute[Any], value: float | None) -> None:
    """An attrs validator for an option that, if set, is a finite number above zero."""
    if value is not None and not 0 < value < math.inf:
        raise InputError(f"option {field.name} must be a finite number above zero, not {value!r}")


def _hint(factory: type[Any], field: attrs.Attribute[Any]) -> Any:
    """Return an option's declared type or, where that is not to be had, that of its default."""
    owner = next(
        (c for c in factory.__mro__ if field.name in getattr(c, "__annotations__", ())), factory
    )
    # One at a time, since another annotation may name what only a type checker imports.
    holder = types.SimpleNamespace(__annotations__={"hint": field.type})
    scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    if field.type is not None:
        with contextlib.suppress(NameError, AttributeError):
            return typing.get_type_hints(holder, scope)["hint"]
    return {bool: bool, int: int | float, float: float}.get(type(field.default), Any)


def _converted(value: Any, hint: Any) -> Any:
    """Read a value as the type that an option declares. `--set` gives every value as text."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        for member in _alternatives(hint):
            try:
                return _converted(value, member)
            except (TypeError, ValueError):
                continue
        raise ValueError
    if origin is Literal:
        return arguments[[str(choice) for choice in arguments].index(str(value))]
    if hint in (float, int):
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise TypeError
        number = float(value)
        if math.isnan(number) or (hint is int and not number.is_integer()):
            raise ValueError
        # A float would round a long seed.
        exact = hint is int and re.fullmatch(r"[+-]?\d+", str(value))
        return int(str(value)) if exact else hint(number)
    if hint is bool:
        return ("false", "true", "no", "yes", "0", "1").index(str(value).lower()) % 2 == 1
    if hint is Path or isinstance(hint, enum.EnumType):
        return hint(value)
    if origin in (Mapping, dict):
        return {str(k): _converted(v, arguments[1]) for k, v in dict(_table(value)).items()}
    if origin in _LISTS and isinstance(value, str):
        members = [part.strip(" \"'") for part in value.strip("[] ").split(",") if part.strip()]
        return (list if origin is list else tuple)(_converted(m, arguments[0]) for m in members)
    return value


def _alternatives(union: Any) -> list[Any]:
    return [member for member in typing.get_args(union) if member is not types.NoneType]


def _table(value: Any) -> Any:
    """Read "x1:2,x2:0.5", or the same as a TOML or JSON table."""
    if not isinstance(value, str):
        return value
    entries = re.split(r",(?![^\[]*\])", value.strip().strip("{}"))
    pairs = (re.split(r"[:=](?=[^:=]*$)", entry) for entry in entries)
    return {key.strip(" \"'"): number for key, number in pairs}


def _described(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(map(_described, _alternatives(hint)))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (Mapping, dict):
        return "a table such as x1:2,x2:0.5"
    if origin in _LISTS:
        return f"a list with commas, each member {_described(arguments[0])}"
    if isinstance(hint, enum.EnumType):
        members: Mapping[str, enum.Enum] = hint.__members__
        return " or ".join(repr(member.value) for member in members.values())
    return {float: "a number", int: "a whole number", bool: "true or false"}.get(hint, str(hint))
