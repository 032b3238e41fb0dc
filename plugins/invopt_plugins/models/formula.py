"""Forward model `formula`: the objective and the constraints as people write them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES


@attrs.frozen(kw_only=True, eq=False)
class FormulaModel:
    """Minimise or maximise a formula, subject to named relations and lower <= x <= upper."""

    example = EXAMPLES / "formula.toml"

    variables: Sequence[str]
    minimize: invopt.Entry | None = None
    maximize: invopt.Entry | None = None
    constraints: Mapping[str, str] = attrs.field(factory=dict)
    lower: Any = -math.inf
    upper: Any = math.inf
    integer: Sequence[str] = ()

    def problem(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.ConvexProblem:
        if (self.minimize is None) == (self.maximize is None):
            raise invopt.InputError(
                'give either minimize or maximize, such as maximize = "a * log(x) - price * x"'
            )
        return invopt.ConvexProblem(
            variables=self.variables,
            objective=self.maximize if self.minimize is None else self.minimize,
            sense="max" if self.minimize is None else "min",
            constraints=self.constraints,
            lower=self.lower,
            upper=self.upper,
            integer=self.integer,
        )


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("formula", FormulaModel)
