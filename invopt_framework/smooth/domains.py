"""Where the formulas are defined: each argument that must be positive, and how it is kept so.

Those are the arguments of `log` and `sqrt`, a divisor, and the base of any power but a whole one
of zero or more. One that is linear in a single variable narrows that variable's bounds, and one
that is linear in several is a constraint. A step that leaves any other is shortened, unless it
cannot be negative at all.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.model.algebra import calls, coefficients, degree, holds, interval
from invopt_framework.model.expressions import Call, Expression
from invopt_framework.smooth.formulas import Formulas


@attrs.frozen(eq=False)
class Domain:
    """An `argument` of a `call` that must be positive, in the formula with this `title`.

    If it is `linear`, it holds the `variables` with these coefficients.
    """

    call: Call
    argument: Expression
    title: str
    linear: bool
    variables: dict[str, Expression]


def needs_positive(call: Call) -> bool:
    """Say whether a call's first argument must be positive."""
    if call.function is np.power:
        exponent = call.arguments[1].constant
        return exponent is None or exponent < 0 or exponent % 1 != 0
    return call.function in (np.log, np.sqrt, np.reciprocal, np.log10)


def domains(formulas: Formulas) -> Iterator[Domain]:
    """Yield each distinct argument that holds a variable and must be positive, innermost first."""
    seen, names = set(), formulas.names
    for title, part in formulas.parts():
        for call in calls(part):
            argument = call.arguments[0]
            if needs_positive(call) and holds(argument, names) and argument not in seen:
                seen.add(argument)
                linear = degree(argument, names) == 1
                weights = coefficients(argument, names) if linear else {}
                if not linear and interval(argument, {})[0] >= 0:
                    continue
                held = {str(product[0]): weight for product, weight in weights.items() if product}
                yield Domain(call, argument, title, linear, held)
