"""The unknowns, and the set in which they may lie."""

from __future__ import annotations

import itertools
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.base.errors import InputError, listed, unrecognised
from invopt_framework.model.expressions import Expression, expression


@attrs.frozen
class Unknown:
    """The bounds of one unknown, and where a learner starts."""

    lower: float = -math.inf
    upper: float = math.inf
    start: float | None = None

    @classmethod
    def of(cls, name: str, given: Any) -> Unknown:
        """Read a table of `lower`, `upper` and `start`, or a (lower, upper) pair."""
        keys = [field.name for field in attrs.fields(cls)]
        if isinstance(given, Unknown):
            given = attrs.asdict(given)
        elif isinstance(given, tuple | list) and len(given) in (2, 3):
            given = dict(zip(keys, given, strict=False))
        if not isinstance(given, Mapping):
            raise InputError(f"unknowns.{name} must be a table such as {{ lower = 0, upper = 5 }}")
        given = {key: value for key, value in given.items() if value is not None}
        for key, value in given.items():
            if key not in keys:
                raise InputError(f"unknowns.{name}: {unrecognised('key', key, keys)}")
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
                raise InputError(f"unknowns.{name}.{key} must be a number, not {value!r}")
            if isinstance(value, int) and value.bit_length() > 1023:
                raise InputError(f"unknowns.{name}.{key} must be a number that a float can hold")
        unknown = cls(**{key: float(value) for key, value in given.items()})
        if unknown.lower > unknown.upper or math.inf in (unknown.lower, -unknown.upper):
            raise InputError(
                f"unknowns.{name} allows no value: lower is {unknown.lower:g} "
                f"and upper is {unknown.upper:g}"
            )
        if unknown.start is not None and not math.isfinite(unknown.start):
            raise InputError(f"unknowns.{name}.start must be finite")
        return unknown


@attrs.frozen(eq=False)
class Unknowns:
    """All the unknowns θ, with `lower <= θ <= upper` and `row_lower <= matrix θ <= row_upper`.

    `start` lies within the bounds. `Region.start` is its projection onto the rows as well.
    """

    names: tuple[str, ...]
    lower: Floats
    upper: Floats
    start: Floats
    matrix: Sparse
    row_lower: Floats
    row_upper: Floats

    @classmethod
    def of(cls, given: Mapping[str, Unknown], constraints: Sequence[str] = ()) -> Unknowns:
        """Collect the unknowns, and read linear relations such as "c1 + c2 == 1"."""
        lower = np.array([unknown.lower for unknown in given.values()])
        upper = np.array([unknown.upper for unknown in given.values()])
        start = np.clip([_start(unknown) for unknown in given.values()], lower, upper)
        if isinstance(constraints, str) or not isinstance(constraints, Sequence):
            raise InputError('unknown_constraints must be a list, such as ["c1 <= c2"]')
        index = {name: j for j, name in enumerate(given)}
        rows = [row for text in constraints for row in _relations(text, index)]
        matrix = Sparse.of(np.reshape([row[0] for row in rows], (len(rows), len(given))))
        sides = np.reshape([row[1:] for row in rows], (len(rows), 2))
        return cls(tuple(given), lower, upper, start, matrix, *sides.T.copy())

    @property
    def starts_given(self) -> bool:
        """Whether any start differs from the one that the bounds imply."""
        bounds = zip(self.lower.tolist(), self.upper.tolist(), strict=True)
        implied = np.clip([_start(Unknown(*pair)) for pair in bounds], self.lower, self.upper)
        return not np.array_equal(self.start, implied)

    def __len__(self) -> int:
        return len(self.names)

    def vector(self, theta: Mapping[str, float]) -> Floats:
        """Return named values in the order of `names`."""
        for name, value in theta.items():
            if name not in self.names:
                raise InputError(f"theta: {unrecognised('name', name, self.names)}")
            if isinstance(value, bool) or not (
                isinstance(value, numbers.Real) and math.isfinite(value)
            ):
                raise InputError(f"theta: {name} must be a finite number, not {value!r}")
        if absent := [name for name in self.names if name not in theta]:
            raise InputError(f"theta has no value for {listed(absent)}")
        return np.array([theta[name] for name in self.names], float)

    def named(self, theta: Floats) -> dict[str, float]:
        """Return a vector's values by name."""
        return dict(zip(self.names, theta.tolist(), strict=True))


def with_members(
    given: Mapping[str, Unknown], members: Mapping[str, Sequence[str]]
) -> dict[str, Unknown]:
    """Replace each family by its members. One that is also listed by name keeps its own bounds."""
    return {
        member: given.get(member, unknown)
        for name, unknown in given.items()
        for member in members.get(name, [name])
    }


def linear(
    entry: Expression, index: Mapping[str, int], what: str
) -> tuple[dict[int, float], float]:
    """Split an expression that is linear in the names of `index` into weights and a constant."""
    weights = {}
    for product, weight in entry.terms.items():
        if not math.isfinite(weight):
            raise InputError("its numbers must be finite")
        if len(product) > 1 or not all(isinstance(factor, str) for factor in product):
            raise InputError(f"it must be linear in the {what}s, with numbers as coefficients")
        for name in map(str, product):
            if name not in index:
                raise unrecognised(what, name, index)
            weights[index[name]] = weight
    return weights, entry.terms.get((), 0.0)


def _start(unknown: Unknown) -> float:
    if unknown.start is not None:
        return unknown.start
    middle = unknown.lower / 2 + unknown.upper / 2
    return middle if math.isfinite(middle) else 0.0


def _relations(text: str, index: Mapping[str, int]) -> list[tuple[Floats, float, float]]:
    """Read "a <= b", or a chain "a <= b <= c", as rows scaled to a largest weight of 1."""
    rows = []
    try:
        parts = re.split(r"(<=|>=|==|=)", text) if isinstance(text, str) else []
        if len(parts) < 3:
            raise InputError("it needs one of <=, >= and ==")
        sides = itertools.pairwise(expression(part) for part in parts[::2])
        for relation, (left, right) in zip(parts[1::2], sides, strict=True):
            weights, constant = linear(left - right, index, "name")
            if not weights:
                raise InputError("it holds no unknown")
            row = np.zeros(len(index))
            row[list(weights)] = list(weights.values())
            size = float(np.abs(row).max())
            low = -math.inf if relation == "<=" else -constant / size
            high = math.inf if relation == ">=" else -constant / size
            rows.append((row / size, low, high))
    except InputError as error:
        raise InputError(f"unknown_constraints: {text!r:.80}: {error}") from None
    return rows
