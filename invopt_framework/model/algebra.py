"""Takes expressions apart: by the variables in their terms, by their calls, and by their range."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Set
from typing import TypeAlias

import numpy as np

from invopt_framework.model.expressions import Call, Expression, Factor, Product

Interval: TypeAlias = tuple[float, float]

_ANYTHING = (-math.inf, math.inf)


def holds(part: Factor | Expression, names: Set[str]) -> bool:
    """Say whether any of the names stands in a factor or an expression."""
    if isinstance(part, Expression):
        return any(holds(factor, names) for product in part.terms for factor in product)
    return part in names if isinstance(part, str) else not names.isdisjoint(part.names)


def term(*factors: Factor) -> Expression:
    """Return the product of factors that are in order."""
    return Expression({factors: 1.0})


def coefficients(expression: Expression, variables: Set[str]) -> dict[Product, Expression]:
    """Map each product of the factors that hold a variable to what multiplies it."""
    found: dict[Product, dict[Product, float]] = {}
    for product, weight in expression.terms.items():
        held = tuple(factor for factor in product if holds(factor, variables))
        found.setdefault(held, {})[tuple(f for f in product if f not in held)] = weight
    return {held: Expression(terms) for held, terms in found.items()}


def degree(expression: Expression, variables: Set[str]) -> float:
    """Return the most variables in a term, or infinity if a variable stands in a call."""
    counts = (
        sum(1 if isinstance(f, str) else math.inf for f in product if holds(f, variables))
        for product in expression.terms
    )
    return max(counts, default=0)


def calls(*expressions: Expression) -> Iterator[Call]:
    """Yield each distinct call, after those in its arguments."""
    seen: set[Call] = set()

    def within(expression: Expression) -> Iterator[Call]:
        for product in expression.terms:
            for factor in product:
                if isinstance(factor, Call) and factor not in seen:
                    seen.add(factor)
                    for argument in factor.arguments:
                        yield from within(argument)
                    yield factor

    for expression in expressions:
        yield from within(expression)


def rewritten(expression: Expression, rule: Callable[[Factor], Expression | None]) -> Expression:
    """Replace each factor by what the rule gives for it. None leaves it as it is."""
    parts = []
    for product, weight in expression.terms.items():
        replaced = [rule(factor) for factor in product]
        kept = tuple(f for f, new in zip(product, replaced, strict=True) if new is None)
        part = Expression({kept: weight})
        for new in replaced:
            part = part if new is None else part * new
        parts.append(part)
    return Expression.sum(parts)


def slope(polynomial: Expression, name: str) -> Expression:
    """Return the derivative in a name that stands in no call."""
    return Expression.sum(
        Expression({product[:place] + product[place + 1 :]: weight})
        for product, weight in polynomial.terms.items()
        for place, factor in enumerate(product)
        if factor == name
    )


def interval(expression: Expression, boxes: Mapping[str, Interval]) -> Interval:
    """Return bounds on the value, given those of some names. They may be loose."""
    low = high = 0.0
    for product, weight in expression.terms.items():
        ends = weight, weight
        for factor in product:
            corners = [a * b if a and b else 0.0 for a in ends for b in _range(factor, boxes)]
            ends = min(corners), max(corners)
        low, high = low + ends[0], high + ends[1]
    return low, high


def _range(factor: Factor, boxes: Mapping[str, Interval]) -> Interval:
    if isinstance(factor, str):
        return boxes.get(factor, _ANYTHING)
    positive = factor.function in (np.exp, np.sqrt, np.abs)
    if factor.function in (np.power, np.reciprocal):
        exponent = factor.arguments[-1].constant if factor.function is np.power else -1
        even = exponent is not None and exponent % 2 == 0
        positive = even or interval(factor.arguments[0], boxes)[0] >= 0
    return (0.0, math.inf) if positive else _ANYTHING
