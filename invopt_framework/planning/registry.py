"""Finds the components. An installed plugin that is broken is recorded, and breaks nothing else."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import pluggy

from invopt_framework.base.errors import InputError, PlanningError, listed, unrecognised
from invopt_framework.planning import hookspecs
from invopt_framework.planning.hookspecs import API_VERSION, Component
from invopt_framework.planning.vetting import described, lack

HOOKS = {
    "model": "invopt_forward_models",
    "loss": "invopt_losses",
    "reformulation": "invopt_reformulations",
    "backend": "invopt_backends",
    "learner": "invopt_learners",
}
DISTRIBUTION = "invopt-framework"
RESERVED = ("auto", "none")


@attrs.frozen
class Registered:
    """A component, and the plugin that provides it."""

    kind: str
    name: str
    factory: type[Any]
    provider: str

    @property
    def shipped(self) -> bool:
        """Whether it comes with this distribution."""
        return self.provider.startswith(f"{DISTRIBUTION} (")


@attrs.frozen
class Fault:
    """What is wrong with a plugin. `name` is the component that it seems to be meant to provide."""

    provider: str
    message: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.provider}: {self.message}"


@attrs.define(eq=False)
class Registry:
    """The components of some plugins, by kind and name, and the faults of those plugins."""

    components: dict[str, dict[str, Registered]] = attrs.field(
        factory=lambda: {kind: {} for kind in HOOKS}
    )
    faults: list[Fault] = attrs.field(factory=list)

    @classmethod
    def installed(cls) -> Registry:
        """Load every entry point. The shipped ones come first, so none can be displaced."""
        from importlib.metadata import entry_points

        registry, manager = cls(), _manager()
        points = entry_points(group=hookspecs.PROJECT)
        names = {dist: dist.name if dist else None for dist in {point.dist for point in points}}
        owned = [(names[point.dist] or "unknown", point) for point in points]
        for owner, point in sorted(owned, key=lambda p: (p[0] != DISTRIBUTION, p[0], p[1].name)):
            registry._add(manager, point.load, f"{owner} ({point.value})", point.name)
        return registry

    def extended(self, plugins: Iterable[object]) -> Registry:
        """Return a copy with more plugins. The user named these, so a fault in one is an error."""
        registry = Registry({kind: dict(known) for kind, known in self.components.items()})
        manager = _manager()
        for plugin in plugins:
            registry._add(manager, functools.partial(_loaded, plugin), _title(plugin))
        if registry.faults:
            raise InputError("; ".join(f"plugin {fault}" for fault in registry.faults))
        return Registry(registry.components, list(self.faults))

    def _add(
        self, manager: pluggy.PluginManager, load: Callable[[], Any], provider: str, name: str = ""
    ) -> None:
        @contextlib.contextmanager
        def recording(prefix: str) -> Iterator[None]:
            try:
                # Standard output carries results, so what a plugin prints goes with the messages.
                with contextlib.redirect_stdout(sys.stderr):
                    yield
            except (Exception, SystemExit) as error:
                self.faults.append(Fault(provider, f"{prefix}: {described(error)}", name))

        hooks: list[tuple[str, Callable[[], Any]]] = []
        with recording("failed to load"):
            hooks, mistakes = _hooks(manager, load())
            self.faults += [Fault(provider, mistake, name) for mistake in mistakes]
        for kind, hook in hooks:
            with recording(f"{HOOKS[kind]} failed"):
                given = hook()
                if given is None:
                    raise InputError("it returned None; yield each invopt.Component")
                for component in given if isinstance(given, Iterable) else [given]:
                    self._enter(kind, component, provider)

    def _enter(self, kind: str, component: Any, provider: str) -> None:
        if not isinstance(component, Component):
            message = f"{HOOKS[kind]} gave {component!r:.80}, not invopt.Component(name, class)"
            self.faults.append(Fault(provider, message))
            return
        name, flaw = str(component.name), _flaw(kind, component)
        entry = Registered(kind, name, component.factory, provider)
        first = entry if flaw else self.components[kind].setdefault(name, entry)
        if first.factory is not entry.factory and not _read_twice(first.factory, entry.factory):
            flaw = f"comes from both {first.provider} and {provider}; the second must be renamed"
        if flaw:
            self.faults.append(Fault(provider, f"{kind} '{name}' {flaw}", name))

    def find(self, kind: str, name: str) -> Registered:
        """Return a component, or raise an error that suggests the nearest name."""
        known = self.components[kind]
        if name in known:
            return known[name]
        for fault in self.faults:
            if fault.name and name.replace("_", "-") == fault.name.replace("_", "-"):
                raise PlanningError(f"{kind} '{name}' is not usable: {fault}")
        error = unrecognised("kind" if kind == "model" else kind, name, known)
        if self.faults:
            raise InputError(f"{error} (a plugin is broken, too; see `invopt plugins`)")
        if "did you mean" not in str(error):
            raise InputError(f"{error} (for a plugin that is not installed, add --plugin FILE)")
        raise error

    def name_of(self, kind: str, component: object) -> str:
        """Return the name under which an object's class is registered, or else the class's own."""
        factory = component if isinstance(component, type) else type(component)
        names = (entry.name for entry in self.components[kind].values() if entry.factory is factory)
        return next(names, factory.__name__)


Plugins: TypeAlias = Registry | Sequence[object] | None
"""Plugins beyond the installed ones: modules or objects with hooks, or paths of Python files."""


def registry(plugins: Plugins = None) -> Registry:
    """Return the installed components, together with those of some further plugins."""
    if isinstance(plugins, Registry):
        return plugins
    if not plugins:
        return _installed()
    several = isinstance(plugins, Iterable) and not isinstance(plugins, str)
    return _installed().extended(plugins if several else [plugins])


@functools.cache
def _installed() -> Registry:
    return Registry.installed()


def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    return manager


def _title(plugin: object) -> str:
    if isinstance(plugin, str | os.PathLike):
        return os.fsdecode(plugin)
    return str(getattr(plugin, "__name__", type(plugin).__name__))


def _loaded(plugin: object) -> object:
    if not isinstance(plugin, str | os.PathLike):
        return plugin
    from invopt_framework.planning.local import import_file

    if not Path(plugin).is_file():
        raise InputError("there is no such file")
    return import_file(Path(plugin))


def _hooks(
    manager: pluggy.PluginManager, plugin: Any
) -> tuple[list[tuple[str, Callable[[], Any]]], list[str]]:
    """Return a plugin's hooks, each with its kind, and the mistakes in how it declares them."""
    wanted = getattr(plugin, "invopt_api_version", API_VERSION)
    if type(wanted) is not int:
        raise InputError(f"invopt_api_version must be a whole number, not {wanted!r}")
    if wanted != API_VERSION:
        raise InputError(
            f"it needs version {wanted} of the plugin API, and this {DISTRIBUTION} has version "
            f"{API_VERSION}; upgrade {DISTRIBUTION if wanted > API_VERSION else 'the plugin'}"
        )
    plugin = plugin() if isinstance(plugin, type) else plugin
    try:
        manager.register(plugin, "plugin")
        callers = manager.get_hookcallers(plugin) or ()
        # With `specname`, several functions may implement one hook.
        marked = [(caller.name, impl) for caller in callers for impl in caller.get_hookimpls()]
    except pluggy.PluginValidationError as error:
        raise InputError(f"a hook takes no arguments ({' '.join(str(error).split())})") from None
    finally:
        # One plugin is registered at a time, so that each fault has a known provider.
        manager.unregister(name="plugin")
    functions = {impl.function for _, impl in marked}
    unmarked = [
        name
        for name in dir(plugin)
        if name.startswith("invopt_")
        and inspect.isroutine(member := getattr(plugin, name))
        and member not in functions
    ]
    mistakes = [f"{name} lacks the decorator @invopt.hookimpl" for name in unmarked]
    mistakes += [
        str(unrecognised("hook", name, HOOKS.values()))
        for name in (*(name for name, impl in marked if not impl.optionalhook), *unmarked)
        if name not in HOOKS.values()
    ]
    if not marked and not unmarked:
        mistakes.append(f"it has no hooks; mark one of {listed(HOOKS.values())} @invopt.hookimpl")
    hooks = [
        (kind, impl.function) for kind in HOOKS for name, impl in marked if name == HOOKS[kind]
    ]
    return hooks, mistakes


def _read_twice(*factories: type[Any]) -> bool:
    """Say whether two classes are one, as when an installed file is also named with --plugin."""
    one, other = (getattr(sys.modules.get(f.__module__), "__file__", None) for f in factories)
    return len({f.__module__ for f in factories}) > len(
        {f.__qualname__ for f in factories}
    ) and bool(one and other and Path(one).resolve() == Path(other).resolve())


def _flaw(kind: str, component: Component) -> str | None:
    name, factory = component.name, component.factory
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)) or name in RESERVED:
        return "needs a name of letters, digits, - and _, other than auto and none"
    if not isinstance(factory, type):
        return f"must be given as a class, not as {factory!r:.80}"
    if not attrs.has(factory) and inspect.signature(factory).parameters:
        return "has options, so its class needs the decorator @attrs.frozen"
    return lack(kind, factory)
