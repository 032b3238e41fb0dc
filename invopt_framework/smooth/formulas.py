"""A convex problem as checked formulas: the form that every way of stating one is read into."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from invopt_framework.model.algebra import Interval
from invopt_framework.model.expressions import Expression

_LONGEST = 200
"""The characters of a formula that a message quotes."""


def quoted(text: str) -> str:
    """Put a formula in quotes for a message, with the middle of a long one left out."""
    text, half = " ".join(text.split()), _LONGEST // 2
    return f'"{text}"' if len(text) <= _LONGEST else f'"{text[:half]} ... {text[-half:]}"'


@attrs.frozen(eq=False)
class Variable:
    """A variable with its bounds, of which None is absent.

    One that the user did not state stands for the largest of its `branches` if `sign` is 1, and
    for the least if it is -1. With a `sign` of 0 it equals its one branch.
    """

    name: str
    lower: Expression | None = None
    upper: Expression | None = None
    branches: tuple[Expression, ...] = ()
    sign: float = 0.0

    @property
    def box(self) -> Interval:
        """The bounds that are numbers."""
        low, high = (None if end is None else end.constant for end in (self.lower, self.upper))
        return -math.inf if low is None else low, math.inf if high is None else high


@attrs.frozen(eq=False)
class Row:
    """The constraint `lower <= body <= upper`. Messages call it by its `title`.

    One that the user did not state `defines` a variable.
    """

    name: str
    lower: Expression | None
    body: Expression
    upper: Expression | None
    title: str
    defines: str = ""

    @property
    def is_equation(self) -> bool:
        """Whether the two sides are the same."""
        return self.lower is not None and self.lower == self.upper

    def sides(self) -> Iterator[tuple[float, Expression]]:
        """Yield a sign for each side, with what must not be negative. An equation has one."""
        if self.lower is not None:
            yield 1.0, self.body - self.lower
        if self.upper is not None and not self.is_equation:
            yield -1.0, self.upper - self.body


@attrs.frozen(eq=False, slots=False)
class Formulas:
    """Minimise `objective` subject to `rows`. For a maximisation `sign` is -1, and it is negated.

    The user's variables and rows come first. `title` is what messages call the objective, and
    the other fields are as in `Problem`.
    """

    variables: tuple[Variable, ...]
    sign: float
    objective: Expression
    title: str
    rows: tuple[Row, ...]
    integer: Sequence[str]
    members: Mapping[str, Sequence[str]]
    observed: Sequence[str] | None
    no_duals: Mapping[str, str]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """The names of all the variables."""
        return frozenset(variable.name for variable in self.variables)

    @property
    def stated(self) -> tuple[str, ...]:
        """The names of the user's variables."""
        return tuple(variable.name for variable in self.variables if not variable.branches)

    def parts(self) -> Iterator[tuple[str, Expression]]:
        """Yield every expression with its title, the objective first."""
        yield self.title, self.objective
        for row in self.rows:
            yield from ((row.title, e) for e in (row.lower, row.body, row.upper) if e is not None)
        for variable in self.variables:
            for end in variable.lower, variable.upper:
                if end is not None:
                    yield f"the bound of {variable.name}", end
