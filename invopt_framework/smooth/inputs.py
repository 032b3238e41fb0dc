"""The names that formulas read from the data and the unknowns, and their removable singularities.

`x^ρ / ρ` has no value at ρ = 0, yet the decisions pass through that point smoothly. Where a divisor
that shares a name with an exponent is nearly zero, the formulas are averaged across it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError
from invopt_framework.model.algebra import calls, holds
from invopt_framework.model.expressions import Call, Expression, product_value, written
from invopt_framework.smooth.formulas import Formulas
from invopt_framework.smooth.functions import DIFFERENTIABLE

NEAR_POLE = 1e-5
"""The cube root of the rounding error, where the average's own error equals that of dividing."""


@attrs.frozen(eq=False)
class Inputs:
    """A row's features are 1, its `signals`, and the `derived` functions of them alone.

    `derived` gives the title of the formula that holds each. `poles` maps each divisor that may
    be removable to the name by which it is moved. `exponents` are the names in the exponents of
    terms that hold a variable.
    """

    unknowns: tuple[str, ...]
    signals: tuple[str, ...]
    derived: dict[Call, str]
    poles: dict[Expression, str]
    exponents: frozenset[str]

    @classmethod
    def of(cls, formulas: Formulas, unknowns: Sequence[str]) -> Inputs:
        """Find the signals, and check the functions that everything else is given to."""
        known = formulas.names | set(unknowns)
        names = (name for _, part in formulas.parts() for name in part.names())
        signals = tuple(name for name in dict.fromkeys(names) if name not in known)
        every = list(calls(*(part for _, part in formulas.parts())))
        poles = dict(_poles(formulas, every, unknowns))
        raising = (
            c for c in every if c.function in (np.power, np.exp) and holds(c, formulas.names)
        )
        exponents = frozenset(name for call in raising for name in call.arguments[-1].names())
        moving, derived = known | set(poles.values()), dict[Call, str]()
        for title, part in formulas.parts():
            for call in _outermost(part, moving):
                if call.function not in DIFFERENTIABLE and holds(call, known):
                    raise InputError(
                        f"{title}: {written(call)} has no known derivative, so it may hold "
                        "signals but no variable or unknown"
                    )
                if call.function not in DIFFERENTIABLE or not holds(call, moving):
                    derived.setdefault(call, title)
        return cls(tuple(unknowns), signals, derived, poles, exponents)

    def features(self, signals: Floats) -> Floats:
        """Return the features of each row of signals, which are not finite outside a domain."""
        named = dict(zip(self.signals, signals.T, strict=True))
        with np.errstate(all="ignore"):
            derived = [product_value((call,), named) for call in self.derived]
        return np.column_stack((np.ones(len(signals)), signals, *derived))


def _outermost(expression: Expression, moving: frozenset[str]) -> Iterator[Call]:
    """Yield the calls, but none inside one that NumPy will evaluate whole."""
    for product in expression.terms:
        for call in (factor for factor in product if isinstance(factor, Call)):
            yield call
            if call.function in DIFFERENTIABLE and holds(call, moving):
                for argument in call.arguments:
                    yield from _outermost(argument, moving)


def _poles(
    formulas: Formulas, every: list[Call], unknowns: Sequence[str]
) -> Iterator[tuple[Expression, str]]:
    in_exponents = {
        factor
        for call in every
        if call.function in (np.power, np.exp)
        for product in call.arguments[-1].terms
        for factor in product
        if isinstance(factor, str)
    }
    for call in every:
        if call.function is np.reciprocal and not holds(call, formulas.names):
            shared = sorted(call.names & in_exponents, key=lambda n: (n not in unknowns, n))
            if shared:
                yield call.arguments[0], shared[0]
