"""The components that a plan could use, with the user's options set."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from invopt_framework.errors import InputError, unrecognised
from invopt_framework.planning.options import configured, option_names
from invopt_framework.planning.plan import UNUSED
from invopt_framework.planning.registry import Registry
from invopt_framework.planning.vetting import lack

KINDS = ("learner", "loss", "reformulation", "backend")


def _explicit(wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: c for kind, c in wanted.items() if c is not None and c != "auto"}


def _underscored(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}


@attrs.frozen(eq=False)
class Candidates:
    """For each kind, the `wanted` component or else every registered one."""

    registry: Registry
    wanted: dict[str, Any] = attrs.field(converter=_explicit)
    options: dict[str, Any] = attrs.field(converter=_underscored)

    def of(self, kind: str) -> list[tuple[str, Any]]:
        """Return names with a class or an object for each."""
        wanted, known = self.wanted.get(kind), self.registry.components[kind]
        if wanted is None:
            return [(entry.name, entry.factory) for entry in known.values()]
        if not isinstance(wanted, str):
            name = self.registry.name_of(kind, wanted)
            if lacking := lack(kind, wanted):
                raise InputError(f"{name} cannot be the {kind}: it {lacking}")
            return [(name, wanted)]
        if kind == "reformulation" and wanted == UNUSED.name:
            return []
        names = wanted.lower().split("+") if kind == "backend" and wanted not in known else [wanted]
        return [(name, self.registry.find(kind, name).factory) for name in names]

    def built(self, name: str, given: Any) -> Any:
        """Return a candidate with those of the options that are its own."""
        own = {field: self.options[key] for key, field in self._own(name, given).items()}
        return configured(name, given, own)

    def sets_options_of(self, name: str, given: Any) -> bool:
        """Say whether any option belongs to a candidate."""
        return bool(self._own(name, given))

    def check_options(self) -> None:
        """Refuse an option that no candidate has."""
        known = [key for kind in KINDS for one in self.of(kind) for key in _keys(*one)]
        for key in self.options:
            if key not in known:
                raise (
                    self._undeclared(key) or self._stray(key) or unrecognised("option", key, known)
                )

    def unused_option(self, parts: list[tuple[str, Any]]) -> InputError | None:
        """Return the error for an option that none of these components has, if there is one."""
        for key in self.options:
            owners = [(name, c) for name, c in parts if key in _keys(name, c)]
            if not owners:
                return self._stray(key) or InputError(f"option '{key}' is not used")
            if len(owners) > 1 and not all(hasattr(c, "solves") for _, c in owners):
                choices = " or ".join(f"{name}.{key}" for name, _ in owners)
                raise InputError(f"option '{key}' is ambiguous; write {choices}")
        return None

    def _own(self, name: str, given: Any) -> dict[str, str]:
        return {key: field for key, field in _keys(name, given).items() if key in self.options}

    def _undeclared(self, key: str) -> InputError | None:
        """Explain an option that a chosen component has only as a plain class attribute."""
        field = key.rpartition(".")[2]
        for kind in self.wanted:
            for name, given in self.of(kind):
                factory = given if isinstance(given, type) else type(given)
                is_number = isinstance(value := getattr(factory, field, None), int | float)
                if is_number and key in (field, f"{name.replace('-', '_')}.{field}"):
                    return InputError(
                        f"'{field}' is not an option of {kind} {name}; to make it one, write "
                        f"`{field}: {type(value).__name__} = {value}` in a class with @attrs.frozen"
                    )
        return None

    def _stray(self, key: str) -> InputError | None:
        owners = [
            f"{kind} {entry.name}"
            for kind in KINDS
            for entry in self.registry.components[kind].values()
            if key in _keys(entry.name, entry.factory)
        ]
        message = f"option '{key}' belongs to {' and '.join(owners)}, which this fit does not use"
        return InputError(message) if owners else None


def _keys(name: str, given: Any) -> dict[str, str]:
    """Map both spellings of each of a component's options to its field."""
    prefix = name.replace("-", "_")
    return {key: field for field in option_names(given) for key in (field, f"{prefix}.{field}")}
