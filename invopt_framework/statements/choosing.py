"""Chooses the solution map of a problem in formulas: that of a QP wherever it is one."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Set

import attrs
import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.base.errors import InputError
from invopt_framework.model.algebra import (
    Interval,
    calls,
    coefficients,
    degree,
    holds,
    interval,
    rewritten,
    slope,
    term,
)
from invopt_framework.model.expressions import Expression, Factor, written
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.unknowns import Unknown, with_members
from invopt_framework.programs.convexity import curvature
from invopt_framework.qp.compiling import NotAffine
from invopt_framework.qp.solution_map import QpMap
from invopt_framework.qp.statement import Matrices
from invopt_framework.smooth.epigraphs import without_kinks
from invopt_framework.smooth.formulas import Formulas, Row
from invopt_framework.smooth.solution_map import SmoothMap

_MOST_PRODUCTS = 1_000_000
"""An objective whose squares have more terms is left as it is, for the smooth map."""


def solution_map_of(formulas: Formulas, unknowns: Mapping[str, Unknown]) -> SolutionMap:
    """Return the map of an LP, a QP or a MILP that is affine in the unknowns, or a smooth one."""
    for row in formulas.rows:
        _check_row(row, formulas.names)
    formulas = without_kinks(formulas)
    given = with_members(unknowns, formulas.members)
    boxes = {name: (unknown.lower, unknown.upper) for name, unknown in given.items()}
    certain = _kinks_are_convex(formulas, boxes | {v.name: v.box for v in formulas.variables})
    quadratic = _multiplied_out(formulas)
    if quadratic is not None and certain:
        with contextlib.suppress(NotAffine):
            return QpMap(_matrices(quadratic), unknowns, formulas.title)
    return SmoothMap(quadratic or formulas, unknowns)


def _check_row(row: Row, names: Set[str]) -> None:
    """Refuse a curved equation, and a quadratic row whose own numbers make it not convex."""
    parts = coefficients(row.body, names).items()
    curved = {held: weight for held, weight in parts if degree(term(*held), names) > 1}
    if not curved:
        return
    fault = (
        f"{row.title} is not convex: {written(next(iter(curved)))} is nonlinear in the variables"
    )
    if row.is_equation:
        raise InputError(f"{fault}, and an equation must be linear; use <= or >= if that will do")
    if all(degree(term(*held), names) == 2 and w.constant for held, w in curved.items()):
        keys, places = np.unique(np.array(list(curved), str), return_inverse=True)
        rows, columns = places.reshape(-1, 2).T.copy()
        values = np.array([weight.constant for weight in curved.values()], float)
        half = Sparse((len(keys), len(keys)), rows, columns, values)
        hessian = Sparse.assemble(half.shape, (0, 0, half), (0, 0, half.T))
        if any(curvature(hessian.scaled(-sign)) < 0 for sign, _ in row.sides()):
            raise InputError(f"{fault}, and it curves the wrong way")


def _squared(expression: Expression, variables: Set[str]) -> Expression:
    """Multiply out each square of something linear in the variables."""

    def square(factor: Factor) -> Expression | None:
        if isinstance(factor, str) or factor.function is not np.power:
            return None
        base, exponent = factor.arguments
        return base * base if exponent.constant == 2 and degree(base, variables) == 1 else None

    bases = (call.arguments[0] for call in calls(expression) if call.function is np.power)
    if sum(len(base.terms) ** 2 for base in bases) > _MOST_PRODUCTS:
        raise InputError("its squares are too many to multiply out")
    return rewritten(expression, square)


def _multiplied_out(formulas: Formulas) -> Formulas | None:
    """Return the problem as a polynomial if it is an LP or a QP of a size that can be held."""
    if any(degree(row.body, formulas.names) > 1 for row in formulas.rows):
        return None
    try:
        objective = _squared(formulas.objective, formulas.names)
    except InputError:
        return None
    constant = coefficients(objective, formulas.names).get((), Expression({}))
    objective = objective - constant + constant.terms.get((), 0.0)
    if degree(objective, formulas.names) > 2:
        return None
    return attrs.evolve(formulas, objective=objective)


def _kinks_are_convex(formulas: Formulas, boxes: Mapping[str, Interval]) -> bool:
    """Say whether each kink is sure to keep a QP convex, and refuse one that is sure not to.

    A doubt about a linear cost does not count, since the wrong sign shows as an unbounded row.
    """
    kinks = {variable.name: variable.sign for variable in formulas.variables if variable.sign}
    uses = [(formulas.title, "", formulas.objective)] if kinks else []
    for row in formulas.rows if kinks else ():
        uses += [(row.title, row.defines, -body) for _, body in row.sides()]
    constrained = {n for _, defined, body in uses[1:] for n in body.names() if n != defined}
    certain = True
    for place, (title, defined, formula) in enumerate(uses):
        with contextlib.suppress(InputError):
            formula = _squared(formula, formulas.names)
        terms: dict[str, dict[tuple[Factor, ...], float]] = {}
        for product, weight in formula.terms.items():
            for name in kinks.keys() & set(term(*product).names()) - {defined}:
                terms.setdefault(name, {})[product] = weight
        for name, part in ((name, Expression(own)) for name, own in terms.items()):
            if degree(part, {name}) == np.inf:
                certain = False
                continue
            rate = slope(part, name) * kinks[name]
            low, high = interval(rate, boxes)
            if low < 0 and high <= 0:
                shape = "concave" if formulas.sign < 0 and not place else "convex"
                raise InputError(
                    f"{title} is not {shape}, because of {name}: max and abs may only raise a "
                    "cost or tighten a limit, and min may only lower a gain or tighten one"
                )
            is_cost = not place and not holds(rate, formulas.names)
            certain &= low >= 0 or (is_cost and name not in constrained)
    return certain


def _matrices(formulas: Formulas) -> Matrices:
    names, sign = formulas.names, formulas.sign
    parts = coefficients(formulas.objective * sign, names)
    bodies = [coefficients(row.body, names) for row in formulas.rows]
    rows = list(zip(formulas.rows, bodies, strict=True))
    return Matrices(
        variables=[variable.name for variable in formulas.variables],
        sense="min" if sign > 0 else "max",
        c={held[0]: weight for held, weight in parts.items() if len(held) == 1},
        Q={held: 2 * weight for held, weight in parts.items() if len(held) == 2},
        constant=formulas.objective.terms.get((), 0.0) * sign,
        constraints=[row.name for row in formulas.rows],
        A={(i, held[0]): w for i, body in enumerate(bodies) for held, w in body.items() if held},
        row_lower=[row.lower and row.lower - body.get((), 0.0) for row, body in rows],
        row_upper=[row.upper and row.upper - body.get((), 0.0) for row, body in rows],
        lower=[variable.lower for variable in formulas.variables],
        upper=[variable.upper for variable in formulas.variables],
        integer=formulas.integer,
        members=formulas.members,
        observed=formulas.observed or formulas.stated,
        no_duals=formulas.no_duals,
    )
