"""A component's options: listing them, and setting them from text or from Python values."""

from __future__ import annotations

import math
import numbers
import tomllib
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, Union

import attrs

from invopt_framework.errors import InputError, InvoptError


def option_names(factory: type[Any]) -> list[str]:
    """Return the options of a component's class."""
    return [f.alias for f in attrs.fields(factory) if f.init] if attrs.has(factory) else []


def configured(name: str, component: Any, options: Mapping[str, Any]) -> Any:
    """Return a component, given its class or an instance, with these options set."""
    factory = component if isinstance(component, type) else type(component)
    hints = typing.get_type_hints(factory) if options else {}
    values = {}
    for key, value in options.items():
        try:
            values[key] = _converted(value, hints.get(key, Any))
        except (TypeError, ValueError):
            expected = _described(hints[key])
            raise InputError(f"option {name}.{key} must be {expected}, not {value!r}") from None
    try:
        if component is factory:
            return factory(**values)
        return attrs.evolve(component, **values) if values else component
    except InvoptError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"options of {name}: {error.args[0]}") from None


def positive(_: object, field: attrs.Attribute[Any], value: float | None) -> None:
    """An attrs validator for an option that, if set, is a finite number above zero."""
    if value is not None and not 0 < value < math.inf:
        raise InputError(f"option {field.name} must be a finite number above zero, not {value!r}")


def _converted(value: Any, hint: Any) -> Any:
    """Read a value as the type that an option declares. `--set` gives every value as text."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        for member in arguments:
            try:
                return _converted(value, member)
            except (TypeError, ValueError):
                continue
        raise ValueError
    if origin is Literal:
        return arguments[arguments.index(value)]
    if hint in (float, int):
        if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
            raise TypeError
        number = float(value)
        if math.isnan(number) or (hint is int and not number.is_integer()):
            raise ValueError
        return hint(number)
    if hint is bool:
        return ("false", "true", "no", "yes", "0", "1").index(str(value).lower()) % 2 == 1
    if hint is type(None):
        raise TypeError
    if origin in (Mapping, dict):
        return {str(k): _converted(v, arguments[1]) for k, v in dict(_table(value)).items()}
    if origin is not None and isinstance(value, str):
        return tomllib.loads(f"value = {value}")["value"]
    return value


def _table(value: Any) -> Any:
    """Read "x1:2,x2:0.5", or the same as a TOML or JSON table."""
    if not isinstance(value, str):
        return value
    import re

    entries = re.split(r",(?![^\[]*\])", value.strip().strip("{}"))
    pairs = (re.split(r"[:=](?=[^:=]*$)", entry) for entry in entries)
    return {key.strip(" \"'"): number for key, number in pairs}


def _described(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(_described(member) for member in arguments if member is not type(None))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin in (Mapping, dict):
        return "a table such as x1:2,x2:0.5"
    return {float: "a number", int: "a whole number", bool: "true or false"}.get(hint, str(hint))
