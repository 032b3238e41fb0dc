"""Forward model `pyomo`: a ConcreteModel whose mutable Params are the unknowns and signals."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES
from invopt_plugins.models.scripts import defined_in


@attrs.frozen(kw_only=True, eq=False)
class PyomoModel:
    """A Pyomo model, given as `model` or defined by a Python `file`, which is executed.

    With a file, `model` is the name that the file gives the model. `signals` lists mutable
    Params, by name or as components, or maps each to its columns: `on = "on_{index}"`.
    """

    example = EXAMPLES / "pyomo.toml"

    file: Path | None = attrs.field(default=None, converter=attrs.converters.optional(Path))
    model: Any = "model"
    signals: Any = ()

    @functools.cached_property
    def concrete(self) -> Any:
        """The ConcreteModel."""
        if isinstance(self.model, str) == (self.file is None):
            raise invopt.InputError(
                'kind pyomo needs either a file, such as file = "farm.py", '
                "or, in Python, a ConcreteModel as `model`"
            )
        from pyomo.core.base.block import BlockData

        model = self.model
        if self.file is not None:
            model = defined_in(self.file, "model", model, BlockData, "a ConcreteModel")
        if not isinstance(model, BlockData):
            raise invopt.InputError(f"model is a {type(model).__name__}, not a ConcreteModel")
        if not model.is_constructed():
            raise invopt.InputError("model is abstract; give the result of create_instance()")
        return model

    def problem(
        self, unknowns: Mapping[str, invopt.Unknown]
    ) -> invopt.Problem | invopt.ConvexProblem:
        from invopt_plugins.models.pyomo_model.names import members
        from invopt_plugins.models.pyomo_model.reading import read_pyomo

        signals = self._signals()
        groups = dict(zip(unknowns, members(self.concrete, "unknowns", unknowns), strict=True))
        boxes = {name: unknowns.get(name, unknowns[key]) for key in groups for name in groups[key]}
        columns = {name: column for group in signals for name, column in group.items()}
        if both := sorted(boxes.keys() & {*columns, *columns.values()}):
            raise invopt.InputError(f"{invopt.listed(both)} is both a signal and an unknown")
        problem, met = read_pyomo(self.concrete, columns, boxes)
        if both := sorted({*boxes, *columns.values()}.intersection(problem.variables)):
            raise invopt.InputError(f"{invopt.listed(both)} is both a decision and a signal")
        for key, given in (("signals", signals), ("unknowns", groups.values())):
            if absent := next((group for group in given if met.isdisjoint(group)), None):
                raise invopt.InputError(
                    f"{key}: {invopt.listed(absent, 3)} stands nowhere in the model's active "
                    "parts; write the Param itself in the expressions, not its value()"
                )
        return attrs.evolve(problem, members={key: list(group) for key, group in groups.items()})

    def _signals(self) -> list[dict[str, str]]:
        """For each signal, return the column of each of its members."""
        from invopt_plugins.models.pyomo_model.names import members

        if not isinstance(self.signals, list | tuple | Mapping):
            raise invopt.InputError('signals must be a list of Params, such as ["price"]')
        groups = members(self.concrete, "signals", self.signals)
        if not isinstance(self.signals, Mapping):
            return [{name: name for name in group} for group in groups]
        found = []
        for (key, column), group in zip(self.signals.items(), groups, strict=True):
            if not isinstance(column, str) or (len(group) > 1 and "{index}" not in column):
                example = f"{key}_{{index}}" if len(group) > 1 else key
                raise invopt.InputError(f'signals.{key} must name its columns, as "{example}" does')
            indices = {name: ",".join(re.findall(r"\[(.*?)\]", name)) for name in group}
            found.append({name: column.replace("{index}", indices[name]) for name in group})
        return found

    def write_back(self, theta: Mapping[str, float], model: Any = None) -> Any:
        """Set the Params to an estimate's values, in this model or another, and return it."""
        from invopt_plugins.models.pyomo_model.names import members

        model = self.concrete if model is None else model
        groups = list(members(model, "theta", theta))
        changes = [
            (name, param[index], value)
            for value, group in zip(theta.values(), groups, strict=True)
            for name, (param, index) in group.items()
        ]
        for name, member, value in changes:
            if value not in member.parent_component().domain:
                raise invopt.InputError(
                    f"theta: {name} = {value} is outside the Param's domain, so nothing was "
                    "written; give the unknown bounds that lie within it"
                )
        for _, member, value in changes:
            member.set_value(value)
        return model


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("pyomo", PyomoModel)
