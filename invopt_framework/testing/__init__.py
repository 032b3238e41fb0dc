"""Conformance checks for plugin authors. They follow from what a component claims."""

from __future__ import annotations

import importlib
from typing import Any

from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.planning.candidates import Candidates
from invopt_framework.planning.registry import HOOKS, Plugins, registry
from invopt_framework.testing.core import Check, Outcome, Subject

__all__ = ["Check", "Outcome", "checks"]


def checks(kind: str, component: Any, /, *, plugins: Plugins = None, **options: Any) -> list[Check]:
    """Return the checks for a component, which is given by name, as a class or as an object.

    `kind` is "model", "loss", "reformulation", "backend" or "learner". Other keywords are the
    component's options. A forward model takes `example` and `data` in their place: a model file
    or its keys, and a table of signals.
    """
    if kind not in HOOKS:
        raise unrecognised("kind", kind, HOOKS)
    if component in ("auto", "none", None):
        raise InputError(f"name the {kind} to check; `invopt plugins` lists them")
    known = registry(plugins)
    candidates = Candidates(known, {kind: component}, options)
    name, given = candidates.of(kind)[0]
    if kind == "model":
        for key in options.keys() - {"example", "data"}:
            raise InputError(f"a forward model's keys, such as '{key}', go in its example")
        factory = given if isinstance(given, type) else type(given)
        subject = Subject(kind, name, factory, known, options)
    else:
        candidates.check_options()
        if error := candidates.unused_option([(name, given)]):
            raise error
        subject = Subject(kind, name, candidates.built(name, given), known)
    suite = importlib.import_module(f"{__name__}.{kind}_checks")
    # What a forward model claims shows only in the map that it builds for its example.
    tests = suite.suite(subject if kind == "model" else subject.component)
    return [Check(title, test, subject) for title, test in tests]
