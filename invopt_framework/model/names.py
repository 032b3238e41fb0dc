"""Lists of names, as a model gives them."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from invopt_framework.base.errors import InputError


def positions(key: str, names: Any) -> dict[str, int]:
    """Return the position of each name in a list of distinct names."""
    wanted = f'{key} must be a list of names, such as ["x1", "x[a,2]"]'
    if not is_list(names):
        raise InputError(f"{wanted}, not {names!r:.60}")
    for name in names:
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"{wanted}, but it holds {name!r:.60}")
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f"{key} holds '{name}' {count} times; names must be distinct")
    return {str(name): place for place, name in enumerate(names)}


def is_list(given: Any) -> bool:
    """Say whether something is a list or an array, and not text or a table."""
    if hasattr(given, "tocoo") or isinstance(given, str | Mapping):
        return False
    return isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0
