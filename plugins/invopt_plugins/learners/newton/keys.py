"""Groups of a state's keys that share a prefix."""

from collections.abc import Mapping
from typing import Any


def prefixed(prefix: str, members: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys under which a state holds a group."""
    return {f"{prefix}_{name}": value for name, value in members.items()}


def group(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `prefixed`. The group is empty if the state has none."""
    start = f"{prefix}_"
    return {key.removeprefix(start): state[key] for key in state if key.startswith(start)}
