"""Compiles a stated problem, once, into a parametric program."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.expressions import Expression, Product, expression, names_in, written
from invopt_framework.model.names import positions
from invopt_framework.model.unknowns import Unknown
from invopt_framework.qp.entries import cells, hessian_cells, vector
from invopt_framework.qp.parametric import ParametricProgram, Sections, Terms

if TYPE_CHECKING:
    from invopt_framework.qp.statement import Matrices

_Value = float | Expression
_SENSES = {"min": 1.0, "minimise": 1.0, "minimize": 1.0, "max": -1.0, "maximise": -1.0}
_SENSES["maximize"] = -1.0


class NotAffine(InputError):
    """An entry is not affine in the unknowns, so the problem has no parametric program."""


def sense_sign(sense: object) -> float:
    """Return 1 for a minimisation, and -1 for a maximisation."""
    if str(sense).lower() not in _SENSES:
        raise unrecognised("sense", sense, ["min", "max"])
    return _SENSES[str(sense).lower()]


@attrs.frozen(eq=False)
class Entries:
    """A problem's checked entries, as those of a minimisation. Bounds are stacked."""

    variables: list[str]
    constraints: list[str]
    sign: float
    cost: list[_Value]
    hessian: dict[tuple[int, int], _Value]
    matrix: dict[tuple[int, int], _Value]
    lower: list[_Value]
    upper: list[_Value]

    @classmethod
    def of(cls, problem: Matrices) -> Entries:
        """Read and check every entry."""
        columns = positions("variables", problem.variables)
        rows = positions("constraints", problem.row_names())
        if not columns:
            raise InputError("variables is empty; the model needs at least one")
        sign = sense_sign(problem.sense)
        if not isinstance(problem.constant, numbers.Real):
            raise InputError(
                f"constant must be a number, not {problem.constant!r:.60}; "
                "leave it out, since it changes no decision"
            )
        names, row_names = list(columns), list(rows)
        costs = vector("c", problem.c, columns, "variables", 0.0)
        cost = [_read(e, "c", name) * sign for name, e in zip(names, costs, strict=True)]
        # Only the symmetric part of Q affects x'Qx.
        hessian = _summed(
            (cell, half)
            for i, j, entry in hessian_cells(problem.Q, columns)
            for half in [_read(entry, "Q", names[i], names[j]) * (sign / 2)]
            for cell in ((i, j), (j, i))
        )
        matrix = _summed(
            ((i, j), _read(entry, "A", row_names[i], names[j]))
            for i, j, entry in cells("A", problem.A, rows, columns)
        )
        bounds, ends = [], (("lower", -math.inf), ("upper", math.inf))
        for (key, free), sides in zip(ends, problem.row_sides(rows), strict=True):
            entries = vector(key, getattr(problem, key), columns, "variables", free)
            bounds.append(
                [_read(e, key, name, free=free) for name, e in zip(names, entries, strict=True)]
                + [_read(e, "b", name, free=free) for name, e in zip(rows, sides, strict=True)]
            )
        for name, low, high in zip(names + row_names, *bounds, strict=True):
            if isinstance(low, float) and isinstance(high, float) and low > high:
                raise InputError(f"{name} has lower {low:g} above upper {high:g}")
        return cls(names, row_names, sign, cost, hessian, matrix, *bounds)


def compile_problem(problem: Matrices, unknowns: Sequence[str]) -> ParametricProgram:
    """Check a problem and factor its entries into numbers, features and unknowns."""
    entries = Entries.of(problem)
    hessian, matrix, bounds = entries.hessian, entries.matrix, (entries.lower, entries.upper)
    columns = {name: j for j, name in enumerate(entries.variables)}
    n, m = len(columns), len(entries.constraints)
    parts = [entries.cost, list(hessian.values()), list(matrix.values()), *bounds]
    edges = itertools.accumulate(map(len, parts), initial=0)
    sections = Sections(*itertools.starmap(slice, itertools.pairwise(edges)))
    base, terms, signals, derived = _Factoring(unknowns).factor(list(itertools.chain(*parts)))
    for name in positions("integer", problem.integer):
        if name not in columns:
            raise InputError(f"integer: {unrecognised('variable', name, columns)}")
    return ParametricProgram(
        variables=tuple(columns),
        constraints=tuple(entries.constraints),
        signals=signals,
        derived=derived,
        unknown_count=len(unknowns),
        sign=entries.sign,
        constant=entries.sign * problem.constant,
        integer=np.array(sorted(columns[name] for name in problem.integer), np.intp),
        equal=np.array([low == high for low, high in zip(*bounds, strict=True)]),
        hessian=_pattern((n, n), hessian, base[sections.hessian]),
        matrix=_pattern((m, n), matrix, base[sections.matrix]),
        sections=sections,
        base=base,
        terms=terms,
    )


def not_convex(sign: float, title: str = "") -> str:
    """Say what a convex problem needs of Q, or of the objective that has this title."""
    if title:
        need = "convex, as it is minimised" if sign > 0 else "concave, as it is maximised"
        return f"the problem is not convex: {title} must be {need}"
    sense, kind = ("min", "positive") if sign > 0 else ("max", "negative")
    return f"Q is not convex: with sense '{sense}' it must be {kind} semidefinite"


def _read(entry: Any, key: str, *place: str, free: float | None = None) -> _Value:
    """Read an entry, and check that it is finite or else `free`."""
    if type(entry) in (float, int) and abs(entry) < 1e300:
        return float(entry)
    try:
        if isinstance(entry, Unknown):
            raise InputError("an Unknown holds only bounds; write the unknown's name instead")
        value = expression(entry)
        if free is not None and value.constant == free:
            return free
        if not all(map(math.isfinite, value.terms.values())):
            raise InputError(f"{entry} is not a finite number")
    except InputError as error:
        raise InputError(f"{key}[{', '.join(place)}]: {error}") from None
    return value if value.constant is None else value.constant


class _Factoring:
    """Splits entries into numbers, features and unknowns, or raises `NotAffine`."""

    def __init__(self, unknowns: Sequence[str]) -> None:
        self.unknowns = {name: j for j, name in enumerate(unknowns)}

    def _held(self, product: Product) -> list[str]:
        held = [name for name in names_in(product) if name in self.unknowns]
        if len(held) > 1 or (held and held[0] not in product):
            raise NotAffine(f"{written(product)} is not affine in the unknowns")
        return held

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
