"""Replaces an objective by an increasing function of it that is separable, where there is one.

The decisions stay the same. A CES aggregate `(Σ w x^ρ)^(1/ρ)` becomes `Σ w x^ρ / ρ`, which does not
overflow near ρ = 0, and a product of powers becomes a sum of logarithms. Both Hessians are then
diagonal. The user's duals are the new ones times a `factor`.
"""

from __future__ import annotations

from collections.abc import Set

import attrs
import numpy as np

from invopt_framework.model.algebra import coefficients, holds, term
from invopt_framework.model.expressions import Call, Expression, Factor
from invopt_framework.smooth.domains import needs_positive
from invopt_framework.smooth.formulas import Formulas

_ONE = Expression.of(1.0)


@attrs.frozen(eq=False)
class Transformed:
    """The `objective` to minimise, and the derivative of the user's objective with respect to it.

    The two have the same minimisers wherever `positive` is so.
    """

    objective: Expression
    factor: Expression = _ONE
    positive: Expression = _ONE


def transformed(formulas: Formulas) -> Transformed:
    """Return the objective without its constant, and in a separable form if it has one."""
    names = formulas.names
    parts = coefficients(formulas.objective, names)
    objective = formulas.objective - parts.pop((), 0.0)
    if len(parts) != 1:
        return Transformed(objective)
    ((held, weight),) = parts.items()
    if len(held) == 1 and isinstance(outer := held[0], Call):
        inner = outer.arguments[0]
        if outer.function is np.log and _is_sum_of_powers(inner, names):
            return Transformed(weight * inner, 1 / inner, inner)
        if outer.function is np.power and _is_sum_of_powers(inner, names):
            exponent = outer.arguments[1]
            if not holds(exponent, names):
                return Transformed(weight * exponent * inner, inner ** (exponent - 1), inner)
    powers = [power for factor in held if (power := _as_power(factor, formulas))]
    if len(powers) == len(held) > 1 and max(weight.terms.values()) < 0:
        logarithm = Expression.sum(exponent * base.log() for base, exponent in powers)
        return Transformed(weight * logarithm, term(*held))
    return Transformed(objective)


def _is_sum_of_powers(inner: Expression, names: Set[str]) -> bool:
    """Say whether each term is a power of something, all with one exponent that is not a square."""
    exponents = set()
    for held in coefficients(inner, names):
        call = held[0] if len(held) == 1 else ""
        if isinstance(call, str) or call.function is not np.power or not needs_positive(call):
            return False
        exponents.add(call.arguments[1])
    return len(exponents) == 1 and not holds(exponents.pop(), names)


def _as_power(factor: Factor, formulas: Formulas) -> tuple[Expression, Expression] | None:
    """Return a factor's base and exponent, if it rises with a base that cannot be negative."""
    base, exponent, guarded = term(factor), Expression.of(1.0), False
    if isinstance(factor, Call) and factor.function in (np.power, np.sqrt):
        base, guarded = factor.arguments[0], needs_positive(factor)
        exponent = factor.arguments[1] if factor.function is np.power else Expression.of(0.5)
    if holds(exponent, formulas.names) or (exponent.constant or 0.0) < 0:
        return None
    positive = guarded or any(base == term(v.name) and v.box[0] >= 0 for v in formulas.variables)
    return (base, exponent) if positive else None
