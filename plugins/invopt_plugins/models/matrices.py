"""Forward models `lp` and `qp`: the problem as vectors and matrices."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES


@attrs.frozen(kw_only=True, eq=False)
class LinearModel:
    """Optimise c'x subject to A x (relations) b and lower <= x <= upper."""

    example = EXAMPLES / "lp.toml"

    variables: Sequence[str]
    c: Any
    sense: str = "min"
    A: Any = None
    b: Any = None
    relations: Any = ">="
    constraints: Sequence[str] | None = None
    lower: Any = -math.inf
    upper: Any = math.inf
    integer: Sequence[str] = ()

    def problem(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.Problem:
        return invopt.Problem(**attrs.asdict(self, recurse=False))


@attrs.frozen(kw_only=True, eq=False)
class QuadraticModel(LinearModel):
    """Optimise x'Qx/2 + c'x subject to A x (relations) b and lower <= x <= upper."""

    example = EXAMPLES / "qp.toml"

    Q: Any


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("lp", LinearModel)
    yield invopt.Component("qp", QuadraticModel)
