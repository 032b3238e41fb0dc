"""The components that a plan could use, with the user's options set."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.planning.options import configured, option_names
from invopt_framework.planning.plan import UNUSED
from invopt_framework.planning.registry import Registered, Registry
from invopt_framework.planning.vetting import lack

KINDS = ("learner", "loss", "reformulation", "backend")


def _explicit(wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: c for kind, c in wanted.items() if c is not None and c != "auto"}


def _underscored(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}


@attrs.frozen(eq=False)
class Candidates:
    """For each kind, the `wanted` component or else every registered one.

    `selected` has the kinds that are wanted only because of an option, each with that option.
    """

    registry: Registry
    wanted: dict[str, Any] = attrs.field(converter=_explicit)
    options: dict[str, Any] = attrs.field(converter=_underscored)
    selected: dict[str, str] = attrs.field(factory=dict)

    def of(self, kind: str) -> list[tuple[str, Any]]:
        """Return names with a class or an object for each."""
        wanted, known = self.wanted.get(kind), self.registry.components[kind]
        if wanted is None:
            return [(entry.name, entry.factory) for entry in known.values()]
        if kind == "backend" and isinstance(wanted, Mapping):
            return list(wanted.items())
        if not isinstance(wanted, str):
            name = self.registry.name_of(kind, wanted)
            if lacking := lack(kind, wanted):
                raise InputError(f"{name} cannot be the {kind}: it {lacking}")
            return [(name, wanted)]
        if kind == "reformulation" and wanted == UNUSED.name:
            return []
        names = wanted.lower().split("+") if kind == "backend" and wanted not in known else [wanted]
        return [(name, self.registry.find(kind, name).factory) for name in names]

    def selections(self, kinds: tuple[str, ...] = KINDS) -> Iterator[Candidates]:
        """Yield each way to choose, among the open `kinds`, components that have the options."""
        owners = {key: found for key in self.options if (found := self._selectable(key, kinds))}
        for entries in itertools.product(*owners.values()) if owners else ():
            chosen = {entry.kind: entry.name for entry in entries}
            if all(chosen[entry.kind] == entry.name for entry in entries):
                selected = {entry.kind: key for key, entry in zip(owners, entries, strict=True)}
                yield attrs.evolve(self, wanted=self.wanted | chosen, selected=selected)

    def _selectable(self, key: str, kinds: tuple[str, ...]) -> list[Registered]:
        """Return what an option may select: nothing, if what runs anyway has it."""
        running = [one for kind in self.wanted for one in self.of(kind)]
        if "backend" not in self.wanted:
            running += [one for one in self.of("backend") if hasattr(one[1], "priority")]
        if any(key in _keys(*one) for one in running):
            return []
        owners = self._owners(key)
        # Installing a plugin must not change what a shipped option means.
        owners = [entry for entry in owners if entry.shipped] or owners
        return [entry for entry in owners if entry.kind in kinds and entry.kind not in self.wanted]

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

    def _owners(self, key: str) -> list[Registered]:
        entries = (entry for kind in KINDS for entry in self.registry.components[kind].values())
        return [entry for entry in entries if key in _keys(entry.name, entry.factory)]

    def _stray(self, key: str) -> InputError | None:
        owners = [f"{entry.kind} {entry.name}" for entry in self._owners(key)]
        message = f"option '{key}' belongs to {' and '.join(owners)}, which this fit does not use"
        return InputError(message) if owners else None


def _keys(name: str, given: Any) -> dict[str, str]:
    """Map both spellings of each of a component's options to its field."""
    prefix = name.replace("-", "_")
    return {key: field for field in option_names(given) for key in (field, f"{prefix}.{field}")}
