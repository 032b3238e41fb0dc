"""An LP, a QP or a MILP, as a forward model states it."""

from __future__ import annotations

import math
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import attrs

from invopt_framework.base.errors import InputError
from invopt_framework.model.names import is_list
from invopt_framework.qp.entries import vector

_RELATIONS = {">=": (True, False), "<=": (False, True), "==": (True, True), "=": (True, True)}


def _read_out(_: type, fields: list[attrs.Attribute[Any]]) -> list[attrs.Attribute[Any]]:
    """Make every field take a generator, or the keys or values of a dict, as a list."""
    return [field.evolve(converter=_kept) for field in fields]


def _kept(given: Any) -> Any:
    return list(given) if isinstance(given, Iterator | KeysView | ValuesView) else given


@attrs.frozen(kw_only=True, eq=False, field_transformer=_read_out)
class Matrices:
    """The keys of an `invopt.Problem`, which describes them."""

    variables: Sequence[str]
    c: Any
    sense: str = "min"
    Q: Any = None
    constant: float = 0.0
    constraints: Sequence[str] | None = None
    A: Any = None
    relations: str | Sequence[str] = ">="
    b: Any = None
    row_lower: Any = None
    row_upper: Any = None
    lower: Any = -math.inf
    upper: Any = math.inf
    integer: Sequence[str] = ()
    members: Mapping[str, Sequence[str]] = attrs.field(factory=dict)
    observed: Sequence[str] | None = None
    no_duals: Mapping[str, str] = attrs.field(factory=dict)

    def row_names(self) -> Sequence[str]:
        """Return the names of the rows, which are numbered from 1 unless given."""
        if self.constraints is not None:
            return self.constraints
        if isinstance(self.A, Mapping):
            raise InputError("A is given as a mapping, so `constraints` must name its rows")
        if self.A is not None and not (is_list(self.A) or hasattr(self.A, "shape")):
            raise InputError("A must be a list of rows, such as [[1, 2], [3, 4]]")
        count = 0 if self.A is None else getattr(self.A, "shape", None) or len(self.A)
        return [str(i + 1) for i in range(count if isinstance(count, int) else count[0])]

    def row_sides(self, rows: Mapping[str, int]) -> tuple[list[Any], list[Any]]:
        """Return the lower and the upper entry of every row."""
        if self.row_lower is not None or self.row_upper is not None:
            if self.b is not None:
                raise InputError("give either b, or row_lower and row_upper, but not both")
            if not isinstance(self.relations, str) or self.relations != ">=":
                raise InputError(
                    "relations go with b, not with row_lower and row_upper; "
                    "for an equation, give the same entry in both"
                )
            return (
                vector("row_lower", self.row_lower, rows, "rows", -math.inf),
                vector("row_upper", self.row_upper, rows, "rows", math.inf),
            )
        if rows and (self.b is None or self.A is None):
            raise InputError(f"{'b' if self.b is None else 'A'} is missing; rows need both A and b")
        lower, upper = [], []
        relations = vector("relations", self.relations, rows, "rows of A", ">=")
        sides = vector("b", self.b, rows, "rows of A", 0.0)
        for name, relation, side in zip(rows, relations, sides, strict=True):
            if str(relation).strip() not in _RELATIONS:
                raise InputError(f"relations: row {name} has {relation!r}; use >=, <= or ==")
            below, above = _RELATIONS[relation.strip()]
            lower.append(side if below else -math.inf)
            upper.append(side if above else math.inf)
        return lower, upper
