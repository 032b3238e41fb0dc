"""Gives parts of formulas variables of their own: each kink, and each long sum in a function.

`max(a, b)` becomes a variable t with `t >= a` and `t >= b`. That loses nothing wherever a larger t
is no better, which is also where the maximum keeps the problem convex. `min` and `abs` are alike.
A Euclidean norm `sqrt(u^2 + v^2)`, which has a kink at zero, becomes t with `t >= (u^2 + v^2) / t`.
"""

from __future__ import annotations

from collections.abc import Iterator, Set

import attrs
import numpy as np

from invopt_framework.model.algebra import coefficients, degree, holds, rewritten, term
from invopt_framework.model.expressions import Call, Expression, Factor, apply, symbol, written
from invopt_framework.smooth.formulas import Formulas, Row, Variable

_KINKS = {np.maximum: 1.0, np.abs: 1.0, np.minimum: -1.0}
_LONG_SUM = 12
"""A function of a sum of more variables would fill a block of the Hessian that is worth saving."""


def without_kinks(formulas: Formulas) -> Formulas:
    """Return the problem with a variable for each `min`, `max` and `abs` that holds one."""
    return _Kinks(formulas).lifted()


def with_short_sums(formulas: Formulas) -> Formulas:
    """Return the problem with a variable for each long sum that a term is a function of."""
    return _Sums(formulas).lifted()


class _Lifting:
    """Rewrites each formula factor by factor, and gathers the new variables and rows."""

    def __init__(self, formulas: Formulas) -> None:
        self.formulas, self.title = formulas, formulas.title
        self.names = set(formulas.names)
        self.variables: dict[str, Variable] = {}
        self.rows: list[Row] = []

    def rewrite(self, expression: Expression) -> Expression:
        raise NotImplementedError

    def lifted(self) -> Formulas:
        formulas, rows = self.formulas, []
        objective = self.rewrite(formulas.objective)
        for row in formulas.rows:
            self.title = row.title
            rows.append(attrs.evolve(row, body=self.rewrite(row.body)))
        variables = (*formulas.variables, *self.variables.values())
        return attrs.evolve(
            formulas, variables=variables, objective=objective, rows=(*rows, *self.rows)
        )

    def variable(self, name: str, branches: list[Expression], sign: float) -> Expression:
        """Return the variable that stands for the largest, the least or the only branch."""
        new, zero = symbol(name), Expression({})
        if name not in self.variables:
            self.names.add(name)
            numbers = [branch for branch in branches if branch.constant is not None]
            bound = max(numbers, key=lambda b: sign * (b.constant or 0.0), default=None)
            lower, upper = (bound, None) if sign > 0 else (None, bound)
            self.variables[name] = Variable(name, lower, upper, tuple(branches), sign)
            low, high = (zero if sign >= 0 else None), (zero if sign <= 0 else None)
            for count, branch in enumerate(branches, 1):
                if branch.constant is None:
                    body = new - branch
                    self.rows.append(Row(f"{name}.{count}", low, body, high, self.title, name))
        return new


class _Kinks(_Lifting):
    def rewrite(self, expression: Expression) -> Expression:
        return rewritten(expression, self._factor)

    def _factor(self, factor: Factor) -> Expression | None:
        if isinstance(factor, str) or not holds(factor, self.names):
            return None
        if _is_norm(factor, self.names):
            return self._norm(factor)
        if factor.function not in _KINKS:
            return apply(factor.function, *map(self.rewrite, factor.arguments))
        branches = [self.rewrite(branch) for branch in _branches(factor)]
        # A constant that all the branches share could swamp their differences.
        constants = [coefficients(branch, self.names).get(()) for branch in branches]
        shared = constants[0] if all(c == constants[0] for c in constants) else None
        branches = [branch - (shared or 0.0) for branch in branches]
        return self.variable(written(factor), branches, _KINKS[factor.function]) + (shared or 0.0)

    def _norm(self, norm: Call) -> Expression:
        name, squares = written(norm), self.rewrite(norm.arguments[0])
        new, zero = symbol(name), Expression({})
        if name not in self.variables:
            self.names.add(name)
            self.variables[name] = Variable(name, zero, None, (squares.sqrt(),), 1.0)
            self.rows.append(Row(f"{name}.1", zero, new - squares / new, None, self.title, name))
        return new


def _is_norm(call: Call, variables: Set[str]) -> bool:
    """Say whether a call is the root of a sum of squares of things linear in the variables."""
    is_root = call.function is np.power and call.arguments[1].constant == 0.5
    if not (is_root or call.function is np.sqrt):
        return False
    for held in coefficients(call.arguments[0], variables):
        square = held[0] if len(held) == 1 else ""
        if isinstance(square, str) or square.function is not np.power:
            return False
        if square.arguments[1].constant != 2 or degree(square.arguments[0], variables) != 1:
            return False
    return True


def _branches(kink: Call) -> Iterator[Expression]:
    """Yield what a kink chooses among, with those of a kink of its own kind inside it."""
    if kink.function is np.abs:
        yield from (kink.arguments[0], -kink.arguments[0], Expression({}))
        return
    for argument in kink.arguments:
        inner = next(iter(next(iter(argument.terms), ())), None)
        if isinstance(inner, Call) and inner.function is kink.function and argument == term(inner):
            yield from _branches(inner)
        else:
            yield argument


class _Sums(_Lifting):
    def rewrite(self, expression: Expression) -> Expression:
        parts = coefficients(expression, self.names).items()
        return Expression.sum(self._term(*held) * weight for held, weight in parts)

    def _term(self, *held: Factor) -> Expression:
        """Only a lone call is sure to be as convex in the new variable as in the old ones."""
        if len(held) != 1 or isinstance(call := held[0], str):
            return term(*held)
        inner, *others = call.arguments
        exponent = others[0].constant if others else None
        # An odd power is convex only on one side, which the sum's own variable would not keep to.
        odd = exponent is not None and exponent > 0 and exponent % 2 == 1
        long = degree(inner, self.names) == 1 and len(coefficients(inner, self.names)) > _LONG_SUM
        if odd or not long:
            return term(call)
        return apply(call.function, self.variable(f"({written(inner)})", [inner], 0.0), *others)
