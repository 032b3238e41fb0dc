"""Names the parts of a Pyomo model as columns and estimates do: `flow[1,3]`, with no quotes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyomo.core as pyo

import invopt_framework as invopt


def name_of(part: Any) -> str:
    """Return the name of a component, or of one of its members."""
    component = part.parent_component()
    block = component.parent_block()
    name: str = component.getname()
    if block is not None and block.parent_block() is not None:
        name = f"{name_of(block)}.{name}"
    return name if part is component else name + _subscript(part.index())


def members(model: Any, key: str, wanted: Iterable[Any]) -> Iterator[dict[str, tuple[Any, Any]]]:
    """For each Param that is wanted, yield its members by name, as (component, index).

    A Param is wanted as itself, by its name, or by a member's. `unit.cost` stands for the
    `cost` of every member of the indexed block `unit`.
    """
    params: dict[str, list[Any]] = {}
    for param in model.component_objects(pyo.Param):
        for name in {name_of(param), re.sub(r"\[.*?\]", "", name_of(param))}:
            params.setdefault(name, []).append(param)
    listed: dict[str, dict[str, tuple[Any, Any]]] = {}
    for given in wanted:
        name = _spelt(key, given, model)
        # An index may itself hold a bracket, so try each as the start of the subscript.
        stems = [name, *(name[: bracket.start()] for bracket in re.finditer(r"\[", name))]
        stem = next((stem for stem in stems if stem in params), None)
        if stem is None:
            raise invopt.InputError(f"{key}: {_no_param(model, name, params)}")
        if stem not in listed:
            listed[stem] = _listed(key, params[stem])
        if stem == name:
            yield listed[stem]
            continue
        if name not in listed[stem]:
            name = re.sub(r"""['"\s]*([,\[\]])['"\s]*""", r"\1", name)
        if name not in listed[stem]:
            raise invopt.InputError(f"{key}: {invopt.unrecognised('member', name, listed[stem])}")
        yield {name: listed[stem][name]}


def _subscript(index: Any) -> str:
    return f"[{','.join(map(str, index)) if isinstance(index, tuple) else index}]"


def _spelt(key: str, given: Any, model: Any) -> str:
    if isinstance(given, str):
        return given
    if not hasattr(given, "parent_component"):
        raise invopt.InputError(f"{key}: {given!r:.60} is neither a mutable Param nor its name")
    if given.model() is not model.model():
        raise invopt.InputError(f"{key}: {name_of(given)} belongs to another model")
    return name_of(given)


def _listed(key: str, params: Iterable[Any]) -> dict[str, tuple[Any, Any]]:
    found = {}
    for param in params:
        name = name_of(param)
        if not (param.is_reference() or param.mutable):
            raise invopt.InputError(
                f"{key}: Param {name} is immutable, so Pyomo has turned it into numbers; "
                "declare it with mutable=True"
            )
        for index in param if param.is_indexed() else [None]:
            if param.is_reference():
                member = name_of(param[index])
            else:
                member = name + _subscript(index) if param.is_indexed() else name
            if member in found:
                raise invopt.InputError(f"{key}: two members are both named {member}; rename one")
            found[member] = param, index
    if not found:
        raise invopt.InputError(f"{key}: Param {name} has no members")
    return found


def _no_param(model: Any, name: str, params: Iterable[str]) -> object:
    for component in model.component_objects():
        if name_of(component) == name.partition("[")[0]:
            return f"{name} is a {component.ctype.__name__}, but only a mutable Param will do"
    return invopt.unrecognised("Param", name, params)
