"""A model: its solution map, its unknowns, and what the data record."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError, PlanningError, listed
from invopt_framework.model.forward import Forward
from invopt_framework.model.maps import LACKING, SolutionMap, Traits
from invopt_framework.model.observations import Observations
from invopt_framework.model.observed import Observed
from invopt_framework.model.quantities import Formula, read_quantities
from invopt_framework.model.unknowns import Unknown, Unknowns, with_members
from invopt_framework.programs.solver import Solver


@attrs.frozen(eq=False, repr=False)
class Model:
    """How someone decides, with the unknowns to be learned. Build one with `Model.of`.

    `row_weight` names the column that holds each row's weight, if there is one. `forward` is
    the forward model, or the `Problem`, that it was built from. `quantities` are formulas in the
    unknowns that get intervals too.
    """

    map: SolutionMap
    unknowns: Unknowns
    observed: Observed
    row_weight: str | None = None
    forward: Any = None
    quantities: Mapping[str, Formula] = attrs.field(factory=dict)

    @classmethod
    def of(
        cls,
        forward: Any,
        unknowns: Mapping[str, Any],
        *,
        unknown_constraints: Sequence[str] = (),
        observed: Sequence[str] | Mapping[str, Any] | None = None,
        row_weight: str | None = None,
        quantities: Mapping[str, str] | None = None,
    ) -> Model:
        """Compile a forward model, a `Problem` or a `SolutionMap`, with a model file's keys."""
        if not isinstance(unknowns, Mapping) or not unknowns:
            raise InputError(
                "there are no unknowns: list what is to be learned under [unknowns], "
                "such as cost = { lower = 0, upper = 10 }"
            )
        given = {name: Unknown.of(name, spec) for name, spec in unknowns.items()}
        source = _solution_map(forward, given)
        recorded = Observed.of(source.observed if observed is None else observed, source)
        decisions = {*recorded.columns, *source.variables}
        if shared := [name for name in source.signals if name in decisions]:
            raise InputError(
                f"{listed(shared)} is both a decision and a signal; "
                "an entry may hold unknowns and signals, but no variable"
            )
        if row_weight is not None and not isinstance(row_weight, str):
            raise InputError("row_weight must be the name of a column")
        if row_weight in recorded.columns:
            raise InputError(f"row_weight names {row_weight}, which records a decision")
        members = Unknowns.of(with_members(given, source.members), unknown_constraints)
        formulas = read_quantities({} if quantities is None else quantities, members.names)
        return cls(source, members, recorded, row_weight, forward, formulas)

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns that the model reads as signals."""
        return tuple(self.map.signals)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the decision variables."""
        return tuple(self.map.variables)

    @functools.cached_property
    def traits(self) -> Traits:
        """What is known of how the decisions follow the unknowns."""
        return self.map.traits(self)

    @property
    def program(self) -> Any:
        """The compiled LP, QP or MILP. Any other model raises `PlanningError`."""
        if "matrices" not in self.map.capabilities:
            raise PlanningError(LACKING["matrices"])
        source: Any = self.map
        return source.program

    def open(self, data: Observations, solver: Solver) -> Forward:
        """Return the forward problems of some rows. Keep them, and later passes start warm."""
        return self.map.open(self, data, solver)

    def observations(
        self,
        signals: Floats,
        values: Floats | None = None,
        weights: Floats | None = None,
        lines: Indices | None = None,
    ) -> Observations:
        """Turn arrays of finite signals, and of values or NaN, into rows for this model."""
        count = len(signals)
        lines = np.arange(1, count + 1) if lines is None else lines
        features = self.map.features(self, signals, lines)
        if values is None:
            values = np.broadcast_to(np.nan, (count, len(self.observed.columns)))
        return Observations(features, values, np.ones(count) if weights is None else weights, lines)

    def __repr__(self) -> str:
        return (
            f"<Model: {len(self.variables)} variables, {len(self.map.constraints)} rows, "
            f"{len(self.unknowns)} unknowns, {len(self.signals)} signals>"
        )


def _solution_map(forward: Any, unknowns: Mapping[str, Unknown]) -> SolutionMap:
    """Ask a forward model for its own map, or else for a problem, which has one."""
    if isinstance(forward, SolutionMap):
        return forward
    name, stated = type(forward).__name__, forward
    if not hasattr(forward, "solution_map"):
        if not hasattr(forward, "problem"):
            raise InputError(
                f"a {name} is not a forward model, which needs the method problem or solution_map; "
                "to use a plain function, wrap it in an invopt.FunctionMap"
            )
        stated = forward.problem(unknowns)
        if not hasattr(stated, "solution_map"):
            raise InputError(f"{name}.problem must return an invopt.Problem")
    source = stated.solution_map(unknowns)
    if not isinstance(source, SolutionMap):
        raise InputError(f"{name}.solution_map must return an invopt.SolutionMap")
    return source
