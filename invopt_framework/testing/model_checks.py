"""Checks of a forward model, on the example that its class offers or that the caller gives."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.files.model_file import load_model, make_model
from invopt_framework.files.model_keys import built, key_names
from invopt_framework.files.tables import read_observations
from invopt_framework.files.text import read_text
from invopt_framework.model.maps import LACKING
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.model.unknowns import Unknown
from invopt_framework.planning.registry import Registered, Registry
from invopt_framework.programs.convexity import curvature
from invopt_framework.qp.compiling import not_convex
from invopt_framework.testing import cases, map_checks
from invopt_framework.testing.core import Nonconformance, Subject, Suite, expect, shown

_DRAWS = 12
# Compiling a problem refuses this fault, in words that tell it from the others.
_REFUSALS = {"convex": "not convex"}


def suite(subject: Subject) -> Suite:
    """Yield the checks of a problem or of a map of its own, and those of the map's capabilities."""
    claimed, own = _claimed(subject), hasattr(subject.component, "solution_map")
    if own or (claimed and "matrices" not in claimed):
        for title, test in map_checks.OF_EVERY_MAP.items():
            yield title, functools.partial(_on_map, title, test)
    else:
        yield "shapes", functools.partial(_builds, "shapes")
    if not own:
        yield "convex", _convex
    yield "inputs unchanged", _inputs_unchanged
    yield "has an optimum", _has_optimum
    for capability, test in map_checks.CAPABILITIES.items():
        if capability in claimed:
            yield capability, functools.partial(_on_map, capability, test)


def _claimed(subject: Subject) -> Collection[str]:
    """Return the capabilities of the example's map. If it does not build, "shapes" says why."""
    try:
        return _built(subject, "shapes").map.capabilities
    except (Exception, SystemExit):
        return ()


def _on_map(check: str, test: map_checks.MapTest, subject: Subject) -> None:
    model = _built(subject, check)
    for name in set(model.map.capabilities) - LACKING.keys() if check == "shapes" else ():
        raise Nonconformance(str(unrecognised("capability", name, LACKING)))
    test(cases.forward(model, _rows(subject, model)), _thetas(model))


def _example(subject: Subject) -> Any:
    if given := subject.given.get("example"):
        return given
    example = getattr(subject.component, "example", None)
    if example is None:
        raise SkipTest(
            "it has no example: give its class an `example` with the keys of a model file, "
            "or name such a file with --example"
        )
    if isinstance(example, str):
        return Path(inspect.getfile(subject.component)).parent / example
    return example


def _built(subject: Subject, check: str) -> Model:
    """Return the example's model. If it is refused, one check fails and the others are skipped."""
    factory, name = subject.component, subject.name
    only = Registry(
        subject.registry.components | {"model": {name: Registered("model", name, factory, "")}}
    )
    example = copy.deepcopy(_example(subject))
    try:
        if isinstance(example, Mapping):
            return make_model(**{**example, "kind": name}, plugins=only)
        return load_model(example, only)
    except InputError as error:
        blamed = next((key for key, words in _REFUSALS.items() if words in str(error)), "shapes")
        if blamed == check:
            raise Nonconformance(str(error)) from error
        raise SkipTest(f'the example fails the check "{blamed}"') from None


def _builds(check: str, subject: Subject) -> None:
    _built(subject, check)


def _rows(subject: Subject, model: Model) -> Observations:
    if (data := subject.given.get("data")) is not None:
        return read_observations(model, data, decisions=False).sample(_DRAWS)
    ranges = getattr(subject.component, "example_signals", {})
    stems = {name: name.partition("[")[0] for name in model.signals}
    known = [*stems, *stems.values()]
    # The ranges were written for the class's own example, and another may have other signals.
    for name in () if subject.given.get("example") else ranges:
        if name not in known:
            raise Nonconformance(f"example_signals: {unrecognised('signal', name, known)}")
    ends = [ranges.get(name, ranges.get(stem, (1, 2))) for name, stem in stems.items()]
    low, high = np.reshape(ends, (-1, 2)).T
    return model.observations(np.random.default_rng(0).uniform(low, high, (_DRAWS, len(low))))


def _thetas(model: Model) -> Floats:
    """Return allowed values of the unknowns: the start, and draws that often lie on a bound."""
    u = model.unknowns
    region = Region(u, cases.solver(model))
    reach = np.where(np.isfinite(u.upper - u.lower), u.upper - u.lower, 1 + np.abs(u.start))
    draws = u.start + reach * np.random.default_rng(1).uniform(-1, 1, (_DRAWS, len(u)))
    return np.array([region.start, *map(region.project, draws)])


def _convex(subject: Subject) -> None:
    model = _built(subject, "convex")
    rows = _rows(subject, model)
    if "matrices" not in model.map.capabilities:
        forward = cases.forward(model, rows)
        for found in map(forward.solve, _thetas(model)):
            for row in (row for row in range(len(rows)) if found.why(row) == "not convex"):
                raise Nonconformance(f"the problem is not convex: {forward.cause(found, row)}")
        return
    program = model.program
    for theta in _thetas(model):
        for features in rows.features:
            convex = curvature(program.at(features, theta).hessian) >= 0
            expect(
                convex, f"{not_convex(program.sign)}; it is not with the unknowns at {shown(theta)}"
            )


def _inputs_unchanged(subject: Subject) -> None:
    _built(subject, "inputs unchanged")
    keys, folder = copy.deepcopy(_example(subject)), Path()
    if not isinstance(keys, Mapping):
        folder = Path(keys).parent
        keys = tomllib.loads(read_text(keys))
    own = {key: keys[key] for key in key_names(subject.component) if key in keys}
    forward = built(subject.component, own, folder, ())
    unknowns = {name: Unknown.of(name, given) for name, given in keys["unknowns"].items()}
    method = "solution_map" if hasattr(forward, "solution_map") else "problem"
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        before, first = repr((forward, unknowns)), repr(getattr(forward, method)(unknowns))
        expect(repr((forward, unknowns)) == before, f"{method}() changed its keys or the unknowns")
        if method == "problem":
            second = repr(forward.problem(unknowns))
            expect(first == second, "problem() gave another problem when it was called again")


def _has_optimum(subject: Subject) -> None:
    model = _built(subject, "has an optimum")
    forward = cases.forward(model, _rows(subject, model))
    tried = [forward.solve(theta) for theta in _thetas(model)]
    expect(
        any(decisions.solved.any() for decisions in tried),
        f"the example is {tried[0].why(0)} for all the signals and unknowns tried; signals are "
        "drawn from 1 to 2, unless the class has `example_signals = {name: (low, high)}`",
    )
