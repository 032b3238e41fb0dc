"""The decision maker's problem as formulas."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import attrs

from invopt_framework.base.errors import InputError, listed, unrecognised
from invopt_framework.model.algebra import calls, coefficients, holds
from invopt_framework.model.expressions import Expression, expression, written
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.names import positions
from invopt_framework.model.unknowns import Unknown, with_members
from invopt_framework.qp.compiling import sense_sign
from invopt_framework.qp.entries import vector
from invopt_framework.smooth.formulas import Formulas, Row, Variable, quoted
from invopt_framework.statements.choosing import solution_map_of

_RELATION = re.compile(r"`[^`]*`|(<=|>=|==|=<|=>|!=|[=<>≤≥])")
_MEANINGS = {"<=": "<=", "≤": "<=", ">=": ">=", "≥": ">=", "==": "==", "=": "=="}


@attrs.frozen(kw_only=True, eq=False)
class ConvexProblem:
    """Optimise an `objective` subject to `constraints` and `lower <= x <= upper`.

    The objective is a string or an `Expression`, in the `variables`, the unknowns and the signals.
    `constraints` maps each name to a string such as "p * x <= income", or to a triple
    `(lower, formula, upper)` in which None is no limit. The other arguments are as in `Problem`.
    """

    variables: Sequence[str]
    objective: Any
    sense: str = "min"
    constraints: Mapping[str, Any] = attrs.field(factory=dict)
    lower: Any = -math.inf
    upper: Any = math.inf
    integer: Sequence[str] = ()
    members: Mapping[str, Sequence[str]] = attrs.field(factory=dict)
    observed: Sequence[str] | None = None
    no_duals: Mapping[str, str] = attrs.field(factory=dict)

    def solution_map(self, unknowns: Mapping[str, Unknown]) -> SolutionMap:
        """Check and compile the problem. One that is an LP, a QP or a MILP gets that map."""
        formulas = self._read()
        if both := [
            name for name in with_members(unknowns, self.members) if name in formulas.names
        ]:
            raise InputError(f"{listed(both)} is both a variable and an unknown")
        return solution_map_of(formulas, unknowns)

    def _read(self) -> Formulas:
        columns, sign = positions("variables", self.variables), sense_sign(self.sense)
        names = frozenset(columns)
        if not columns:
            raise InputError("variables is empty; the model needs at least one")
        for name in positions("integer", self.integer):
            if name not in columns:
                raise InputError(f"integer: {unrecognised('variable', name, columns)}")
        with _within("the objective"):
            objective = _formula(self.objective)
        title = f"the objective {_shown(self.objective, objective)}"
        # What signals and unknowns add to the objective affects no decision.
        constant = coefficients(objective, names).get((), Expression({}))
        objective = (objective - constant + constant.terms.get((), 0.0)) * sign
        lower = vector("lower", self.lower, columns, "variables", -math.inf)
        upper = vector("upper", self.upper, columns, "variables", math.inf)
        variables = []
        for name, low, high in zip(columns, lower, upper, strict=True):
            with _within(f"the bounds of {name}"):
                variables.append(Variable(name, *_ends(low, high, names)))
        rows = []
        for name, given in self.constraints.items():
            with _within(f"constraint {name}"):
                rows.append(_row(str(name), given, names))
        shared = tuple(self.integer), self.members, self.observed, self.no_duals
        return Formulas(tuple(variables), sign, objective, title, tuple(rows), *shared)


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _shown(given: Any, formula: Expression) -> str:
    return quoted(given if isinstance(given, str) else written(formula))


def _formula(given: Any) -> Expression:
    formula = expression(given)
    for part in (formula, *(argument for call in calls(formula) for argument in call.arguments)):
        if not all(map(math.isfinite, part.terms.values())):
            raise InputError(f"{_shown(given, formula)} holds a number that is not finite")
    return formula


def _ends(low: Any, high: Any, variables: Set[str]) -> tuple[Expression | None, Expression | None]:
    """Read a lower and an upper limit, and return None for one that is absent."""
    ends = []
    for given, free in (low, -math.inf), (high, math.inf):
        end = None if given is None or expression(given).constant == free else _formula(given)
        if end is not None and holds(end, variables):
            raise InputError(f"{_shown(given, end)} holds a variable; state it as a constraint")
        ends.append(end)
    least, most = (None if end is None else end.constant for end in ends)
    if least is not None and most is not None and least > most:
        raise InputError(f"lower {least:g} is above upper {most:g}")
    return ends[0], ends[1]


def _row(name: str, given: Any, variables: Set[str]) -> Row:
    low, body, high = _relation(given, variables) if isinstance(given, str) else _triple(given)
    body, (lower, upper) = _formula(body), _ends(low, high, variables)
    if isinstance(given, str) and not holds(body, variables):
        raise InputError(
            f"{quoted(given)} holds no variable; a relation among unknowns belongs in "
            "unknown_constraints"
        )
    if not isinstance(given, str):
        parts = [written(part) for part in (lower, body, upper) if part is not None]
        given = " == ".join(parts[1:]) if lower == upper else " <= ".join(parts)
    return Row(name, lower, body, upper, f"constraint {name} {quoted(given)}")


def _triple(given: Any) -> tuple[Any, Any, Any]:
    if not (isinstance(given, tuple) and len(given) == 3):
        raise InputError(f'it must be a relation in quotes, such as "x <= 5", not {given!r:.60}')
    return given


def _relation(text: str, variables: Set[str]) -> tuple[Any, Expression, Any]:
    """Read `a <= b`, or a range `a <= b <= c`. A side without variables is the right-hand side."""
    marks = list(itertools.islice((m for m in _RELATION.finditer(text) if m[1]), 3))
    relations = {_MEANINGS.get(mark[1]) for mark in marks}
    if None in relations or len(relations) != 1 or len(marks) > 2 - ("==" in relations):
        raise InputError(
            f"{quoted(text)} needs one of <=, >= and ==, or must be a range such as 1 <= x <= 5"
        )
    cuts = [0, *(edge for mark in marks for edge in mark.span()), len(text)]
    sides = [expression(text[a:b].strip()) for a, b in zip(cuts[::2], cuts[1::2], strict=True)]
    if len(sides) == 3:
        low, body, high = sides[::-1] if ">=" in relations else sides
        return low, body, high
    turned = not holds(sides[0], variables)
    left, right = sides[::-1] if turned else sides
    limit = coefficients(right, variables).get((), Expression({}))
    body = left - (right - limit) if holds(right, variables) else left
    if "==" in relations:
        return limit, body, limit
    return (None, body, limit) if ("<=" in relations) != turned else (limit, body, None)
