"""Strict JSON for results."""

import json
import math
from collections.abc import Mapping
from typing import Any


def finite(value: Any) -> Any:
    """Return nested dicts and lists with None in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: finite(member) for key, member in value.items()}
    return [finite(member) for member in value] if isinstance(value, list | tuple) else value


def json_text(value: Any, indent: int | None = 2) -> str:
    """Return a value as JSON that ends in a newline; with no `indent`, as a single line."""
    return json.dumps(finite(value), indent=indent, allow_nan=False) + "\n"
