"""Compiles a stated problem, once, into a parametric program."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.expressions import Expression, Product, expression, names_in
from invopt_framework.model.names import positions
from invopt_framework.model.unknowns import Unknown
from invopt_framework.programs.convexity import curvature
from invopt_framework.qp.entries import cells, hessian_cells, vector
from invopt_framework.qp.parametric import ParametricProgram, Sections, Terms

if TYPE_CHECKING:
    from invopt_framework.qp.statement import Problem

_Value = float | Expression
_SENSES = {"min": 1.0, "minimise": 1.0, "minimize": 1.0, "max": -1.0, "maximise": -1.0}
_SENSES["maximize"] = -1.0


def compile_problem(problem: Problem, unknowns: Sequence[str]) -> ParametricProgram:
    """Check a problem and factor its entries into numbers, features and unknowns."""
    columns = positions("variables", problem.variables)
    rows = positions("constraints", problem.row_names())
    if not columns:
        raise InputError("variables is empty; the model needs at least one")
    if str(problem.sense).lower() not in _SENSES:
        raise unrecognised("sense", problem.sense, ["min", "max"])
    if not isinstance(problem.constant, numbers.Real):
        raise InputError(
            f"constant must be a number, not {problem.constant!r:.60}; "
            "leave it out, since it changes no decision"
        )
    sign = _SENSES[problem.sense.lower()]
    names, row_names = list(columns), list(rows)
    reader = _Reader(unknowns)

    costs = vector("c", problem.c, columns, "variables", 0.0)
    cost = [reader.read(e, "c", name) * sign for name, e in zip(names, costs, strict=True)]
    # Only the symmetric part of Q affects x'Qx.
    hessian = _summed(
        (cell, half)
        for i, j, entry in hessian_cells(problem.Q, columns)
        for half in [reader.read(entry, "Q", names[i], names[j]) * (sign / 2)]
        for cell in ((i, j), (j, i))
    )
    matrix = _summed(
        ((i, j), reader.read(entry, "A", row_names[i], names[j]))
        for i, j, entry in cells("A", problem.A, rows, columns)
    )
    bounds = []
    row_sides = problem.row_sides(rows)
    for key, free, sides in zip(("lower", "upper"), (-math.inf, math.inf), row_sides, strict=True):
        entries = vector(key, getattr(problem, key), columns, "variables", free)
        bounds.append(
            [reader.read(e, key, name, free=free) for name, e in zip(names, entries, strict=True)]
            + [reader.read(e, "b", name, free=free) for name, e in zip(rows, sides, strict=True)]
        )
    for name, low, high in zip(names + row_names, *bounds, strict=True):
        if isinstance(low, float) and isinstance(high, float) and low > high:
            raise InputError(f"{name} has lower {low:g} above upper {high:g}")

    parts = [cost, list(hessian.values()), list(matrix.values()), *bounds]
    edges = itertools.accumulate(map(len, parts), initial=0)
    sections = Sections(*itertools.starmap(slice, itertools.pairwise(edges)))
    base, terms, signals, derived = reader.factor(list(itertools.chain(*parts)))
    for name in positions("integer", problem.integer):
        if name not in columns:
            raise InputError(f"integer: {unrecognised('variable', name, columns)}")
    program = ParametricProgram(
        variables=tuple(names),
        constraints=tuple(row_names),
        signals=signals,
        derived=derived,
        unknown_count=len(unknowns),
        sign=sign,
        constant=sign * problem.constant,
        integer=np.array(sorted(columns[name] for name in problem.integer), np.intp),
        equal=np.array([low == high for low, high in zip(*bounds, strict=True)]),
        hessian=_pattern((len(names), len(names)), hessian, base[sections.hessian]),
        matrix=_pattern((len(rows), len(names)), matrix, base[sections.matrix]),
        sections=sections,
        base=base,
        terms=terms,
    )
    if not program.varies("hessian") and curvature(program.hessian) < 0:
        raise InputError(not_convex(sign))
    return program


def not_convex(sign: float) -> str:
    """Say what a convex problem needs of Q."""
    sense, kind = ("min", "positive") if sign > 0 else ("max", "negative")
    return f"Q is not convex: with sense '{sense}' it must be {kind} semidefinite"


class _Reader:
    """Reads entries, and checks that each is finite and affine in the unknowns."""

    def __init__(self, unknowns: Sequence[str]) -> None:
        self.unknowns = {name: j for j, name in enumerate(unknowns)}

    def read(self, entry: Any, key: str, *place: str, free: float | None = None) -> _Value:
        if type(entry) in (float, int) and abs(entry) < 1e300:
            return float(entry)
        try:
            if isinstance(entry, Unknown):
                raise InputError("an Unknown holds only bounds; write the unknown's name instead")
            value = expression(entry)
            if free is not None and value.constant == free:
                return free
            for product, weight in value.terms.items():
                if not math.isfinite(weight):
                    raise InputError(f"{entry} is not a finite number")
                if len(self._held(product)) != sum(f in self.unknowns for f in product) or (
                    len(self._held(product)) > 1
                ):
                    raise InputError(
                        f'"{entry}" is not affine in the unknowns: an unknown may be multiplied '
                        "by numbers and signals, but not by an unknown, and may not divide"
                    )
        except InputError as error:
            raise InputError(f"{key}[{', '.join(place)}]: {error}") from None
        return value if value.constant is None else value.constant

    def _held(self, product: Product) -> list[str]:
        return [name for name in names_in(product) if name in self.unknowns]

    def factor(
        self, values: Sequence[_Value]
    ) -> tuple[Any, Terms, tuple[str, ...], tuple[Product, ...]]:
        """Return the constants, the terms, the signals and the derived features."""
        base = np.array([v if isinstance(v, float) else v.terms.get((), 0.0) for v in values])
        found = [
            (slot, tuple(f for f in product if f not in self.unknowns), self._held(product), weight)
            for slot, value in enumerate(values)
            if isinstance(value, Expression)
            for product, weight in value.terms.items()
            if product
        ]
        signals = tuple(dict.fromkeys(name for _, rest, _, _ in found for name in names_in(rest)))
        plain: list[Product] = [(), *((name,) for name in signals)]
        features = list(dict.fromkeys(plain + [rest for _, rest, _, _ in found]))
        place = {feature: f for f, feature in enumerate(features)}
        none = len(self.unknowns)
        terms = Terms(
            np.array([term[0] for term in found], np.intp),
            np.array([place[term[1]] for term in found], np.intp),
            np.array([self.unknowns[t[2][0]] if t[2] else none for t in found], np.intp),
            np.array([term[3] for term in found], float),
        )
        return base, terms, signals, tuple(features[len(plain) :])


def _summed(entries: Iterable[tuple[tuple[int, int], _Value]]) -> dict[tuple[int, int], _Value]:
    """Add up entries by cell, and return the cells that are not zero, row by row."""
    total: dict[tuple[int, int], _Value] = {}
    for cell, value in entries:
        if value != 0:
            total[cell] = total[cell] + value if cell in total else value
    return {cell: total[cell] for cell in sorted(total) if total[cell] not in (0, _ZERO)}


def _pattern(shape: tuple[int, int], places: Iterable[tuple[int, int]], values: Any) -> Sparse:
    rows, columns = np.array(list(places), np.intp).reshape(-1, 2).T.copy()
    return Sparse(shape, rows, columns, values)


_ZERO = Expression({})
