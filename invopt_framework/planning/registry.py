"""Finds the installed components. A broken plugin is recorded, and breaks nothing else."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import pluggy

from invopt_framework import hookspecs
from invopt_framework.errors import PlanningError, unrecognised

HOOKS = {
    "model": "invopt_forward_models",
    "loss": "invopt_losses",
    "reformulation": "invopt_reformulations",
    "backend": "invopt_backends",
    "learner": "invopt_learners",
}
DISTRIBUTION = "invopt-framework"


@attrs.frozen
class Registered:
    """A component, and the plugin that provides it."""

    kind: str
    name: str
    factory: type[Any]
    provider: str


@attrs.frozen
class Fault:
    """What is wrong with a plugin."""

    provider: str
    message: str


class Registry:
    """The components of some plugins, by kind and name."""

    def __init__(self) -> None:
        self.components: dict[str, dict[str, Registered]] = {kind: {} for kind in HOOKS}
        self.faults: list[Fault] = []

    @classmethod
    def installed(cls) -> Registry:
        """Load every entry point. The shipped ones come first, so none can be displaced."""
        from importlib.metadata import entry_points

        registry = cls()
        points = entry_points(group=hookspecs.PROJECT)
        names = {dist: dist.name for dist in {point.dist for point in points} if dist}
        owned = [(names.get(point.dist, "unknown"), point) for point in points]
        for owner, point in sorted(owned, key=lambda p: (p[0] != DISTRIBUTION, p[0], p[1].name)):
            provider = f"{owner} ({point.value})"
            try:
                registry.add(point.load(), provider)
            except (Exception, SystemExit) as error:
                registry.faults.append(Fault(provider, f"failed to load: {error!r}"))
        return registry

    def add(self, plugin: object, provider: str) -> None:
        """Register the components that a module or object yields from its hooks."""
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        manager.register(plugin)
        for hook in manager.get_hookcallers(plugin) or ():
            if not hook.has_spec():
                self.faults.append(
                    Fault(provider, str(unrecognised("hook", hook.name, HOOKS.values())))
                )
        for kind, name in HOOKS.items():
            for components in getattr(manager.hook, name)():
                self._enter(kind, components, provider)

    def _enter(self, kind: str, components: Iterable[hookspecs.Component], provider: str) -> None:
        for component in components:
            earlier = self.components[kind].get(component.name)
            if earlier is None:
                entry = Registered(kind, component.name, component.factory, provider)
                self.components[kind][component.name] = entry
            else:
                message = (
                    f"{kind} '{component.name}' comes from both {earlier.provider} and "
                    f"{provider}; the first is used"
                )
                self.faults.append(Fault(provider, message))

    def find(self, kind: str, name: str) -> Registered:
        """Return a component, or raise an error that suggests the nearest name."""
        known = self.components[kind]
        if name in known:
            return known[name]
        for fault in self.faults:
            if name.replace("-", "_") in fault.provider.replace("-", "_"):
                raise PlanningError(
                    f"{kind} '{name}' is not usable: {fault.provider} {fault.message}"
                )
        raise unrecognised("kind" if kind == "model" else kind, name, known)

    def name_of(self, kind: str, component: object) -> str:
        """Return the name under which an object's class is registered, or else the class's own."""
        names = (e.name for e in self.components[kind].values() if e.factory is type(component))
        return next(names, type(component).__name__)


Plugins: TypeAlias = Registry | Sequence[object] | None
"""Plugins beyond the installed ones: objects with hooks, or paths of Python files."""


def registry(plugins: Plugins = None) -> Registry:
    """Return the installed components, together with those of some further plugins."""
    return plugins if isinstance(plugins, Registry) else _installed()


@functools.cache
def _installed() -> Registry:
    return Registry.installed()
