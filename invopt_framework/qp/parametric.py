"""The compiled problem: every number in it as a function of the signals and the unknowns."""

from __future__ import annotations

import functools
import math
from typing import Literal

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, Scatter, Sparse, sum_at
from invopt_framework.model.expressions import Product, product_value
from invopt_framework.programs.checks import INTEGRALITY
from invopt_framework.programs.convexity import curvature
from invopt_framework.programs.program import Program


@attrs.frozen(eq=False)
class Terms:
    """Each term adds `weight * features[feature] * (θ, 1)[unknown]` to the number in `slot`."""

    slot: Indices
    feature: Indices
    unknown: Indices
    weight: Floats

    def __getitem__(self, kept: Mask | Indices) -> Terms:
        return Terms(self.slot[kept], self.feature[kept], self.unknown[kept], self.weight[kept])

    def __len__(self) -> int:
        return len(self.slot)

    def within(self, section: slice) -> Terms:
        """Return the terms of one section, with slots counted from its start."""
        kept = self[(self.slot >= section.start) & (self.slot < section.stop)]
        return attrs.evolve(kept, slot=kept.slot - section.start)


@attrs.frozen
class Sections:
    """Where each part of a program lies in the flat vector of its numbers."""

    cost: slice
    hessian: slice
    matrix: slice
    lower: slice
    upper: slice


@attrs.frozen(eq=False)
class ParametricProgram:
    """The decision maker's problem as a minimisation, sparse and affine in the unknowns.

    Its numbers form one flat vector, `base` plus `terms`, which `sections` divides. `hessian`
    and `matrix` give the fixed patterns. Bounds are stacked: the variables, then the rows.
    The *features* of an observation are 1, its signals, and then the `derived` functions of
    them. For a maximisation `sign` is -1, and the objective is already negated.
    """

    variables: tuple[str, ...]
    constraints: tuple[str, ...]
    signals: tuple[str, ...]
    derived: tuple[Product, ...]
    unknown_count: int
    sign: float
    constant: float
    integer: Indices
    equal: Mask
    hessian: Sparse
    matrix: Sparse
    sections: Sections
    base: Floats
    terms: Terms

    @property
    def n(self) -> int:
        """The number of variables."""
        return len(self.variables)

    @property
    def m(self) -> int:
        """The number of rows."""
        return len(self.constraints)

    def features(self, signals: Floats) -> Floats:
        """Return the features of each row of signals. A division by zero gives infinity."""
        width = 1 + len(self.signals)
        features = np.empty((len(signals), width + len(self.derived)))
        features[:, 0] = 1.0
        features[:, 1:width] = signals
        if self.derived:
            named = dict(zip(self.signals, signals.T, strict=True))
            with np.errstate(all="ignore"):
                for place, product in enumerate(self.derived, width):
                    features[:, place] = product_value(product, named)
        return features

    def numbers(self, features: Floats, theta: Floats) -> Floats:
        """Return the flat vector of numbers for one row of features, or for each of many."""
        terms = self.terms
        weights = terms.weight * np.concatenate((theta, _ONE))[terms.unknown]
        if features.ndim == 1:
            return self.base + sum_at(terms.slot, weights * features[terms.feature], len(self.base))
        moving, scatter = self._moving
        fixed = sum_at(terms.slot, weights * (terms.feature == 0), len(self.base))
        # Arithmetic on many short rows is several times faster with the columns contiguous.
        order: Literal["C", "F"] = "F" if len(features) > len(self.base) else "C"
        numbers = np.empty((len(features), len(self.base)), order=order)
        numbers[:] = self.base + fixed
        return scatter.add(features[:, terms.feature[moving]] * weights[moving], numbers)

    def program(self, numbers: Floats) -> Program:
        """Return the program with these numbers. Matrices that never change are shared."""
        numbers = np.ascontiguousarray(numbers)
        at, hessian, matrix = self.sections, self.hessian, self.matrix
        if self.varies("hessian"):
            hessian = Sparse(hessian.shape, hessian.rows, hessian.columns, numbers[at.hessian])
        if self.varies("matrix"):
            matrix = Sparse(matrix.shape, matrix.rows, matrix.columns, numbers[at.matrix])
        lower, upper = numbers[at.lower], numbers[at.upper]
        return Program(numbers[at.cost], matrix, lower, upper, hessian, self.constant, self.integer)

    def at(self, features: Floats, theta: Floats) -> Program:
        """Return the program for one row of features."""
        return self.program(self.numbers(features, theta))

    def smoothed(self, amount: float) -> ParametricProgram:
        """Return the program with `amount` added to each diagonal entry of Q."""
        old, n, at = self.hessian, self.n, self.sections
        cells = np.concatenate((old.rows * n + old.columns, np.arange(n) * (n + 1)))
        distinct, place = np.unique(cells, return_inverse=True)
        values = sum_at(place, np.append(self.base[at.hessian], [amount] * n), len(distinct))
        more = len(distinct) - len(old.rows)
        rest = np.arange(at.matrix.start, len(self.base))
        slots = np.concatenate((np.arange(n), n + place[: len(old.rows)], rest + more))
        later = (slice(s.start + more, s.stop + more) for s in (at.matrix, at.lower, at.upper))
        return attrs.evolve(
            self,
            hessian=Sparse(old.shape, distinct // n, distinct % n, values),
            sections=Sections(at.cost, slice(n, n + len(distinct)), *later),
            base=np.concatenate((self.base[at.cost], values, self.base[rest])),
            terms=attrs.evolve(self.terms, slot=slots[self.terms.slot]),
        )

    def in_units(self, units: Floats, objective: float) -> ParametricProgram:
        """Return the program with its variables, rows and objective measured in these units."""
        hessian, matrix, columns = self.hessian, self.matrix, units[: self.n]
        curving = columns[hessian.rows] * columns[hessian.columns] / objective
        linking = columns[matrix.columns] / units[self.n + matrix.rows]
        factors = np.concatenate((columns / objective, curving, linking, 1 / units, 1 / units))
        return attrs.evolve(
            self,
            constant=self.constant / objective,
            hessian=attrs.evolve(hessian, values=hessian.values * curving),
            matrix=attrs.evolve(matrix, values=matrix.values * linking),
            base=self.base * factors,
            terms=attrs.evolve(self.terms, weight=self.terms.weight * factors[self.terms.slot]),
        )

    def typical(self, features: Floats, theta: Floats) -> Program:
        """Return a program whose numbers have their mean sizes over some of the rows."""
        numbers = self.numbers(features[:: len(features) // _TYPICAL_ROWS + 1], theta)
        return self.program(np.copysign(np.abs(numbers).mean(axis=0), numbers.sum(axis=0)))

    def varies(self, section: str) -> bool:
        """Say whether a signal or an unknown stands in a section."""
        return section in self._varying

    def unknown_terms(self, section: str) -> Terms:
        """Return the terms of a section that hold an unknown."""
        return self._unknown_terms[section]

    def unknowns_in(self, *sections: str) -> Mask:
        """Mark the unknowns that stand in any of the named `Sections`."""
        found = np.zeros(self.unknown_count, bool)
        for section in sections:
            found[self._unknown_terms[section].unknown] = True
        return found

    @property
    def quadratic(self) -> bool:
        """Whether the objective has a quadratic part."""
        return len(self.hessian.rows) > 0

    @functools.cached_property
    def definite(self) -> bool:
        """Whether `Q` is a constant, definite matrix, so that the decision is always unique."""
        return not self.varies("hessian") and curvature(self.hessian) > 0

    @property
    def whole_bounds(self) -> tuple[Floats, Floats]:
        """The constant parts of the variables' bounds, rounded inwards."""
        lower, upper = self.base[self.sections.lower], self.base[self.sections.upper]
        return np.ceil(lower[: self.n] - INTEGRALITY), np.floor(upper[: self.n] + INTEGRALITY)

    @functools.cached_property
    def point_count(self) -> int:
        """The number of points of a pure-integer program, if few enough to try them all, or 0."""
        at = self.sections
        moving = any((self.terms.within(s).slot < self.n).any() for s in (at.lower, at.upper))
        if len(self.integer) < self.n or moving or self.varies("hessian"):
            return 0
        lower, upper = self.whole_bounds
        count = math.prod((upper - lower + 1).clip(0).tolist())
        return int(count) if count * (1 + self.m) <= _ENUMERATED_CELLS else 0

    @functools.cached_property
    def _varying(self) -> frozenset[str]:
        parts = attrs.asdict(self.sections)
        return frozenset(name for name, part in parts.items() if len(self.terms.within(part)))

    @functools.cached_property
    def _unknown_terms(self) -> dict[str, Terms]:
        held = self.terms[self.terms.unknown < self.unknown_count]
        return {name: held.within(part) for name, part in attrs.asdict(self.sections).items()}

    @functools.cached_property
    def _moving(self) -> tuple[Indices, Scatter]:
        moving = np.flatnonzero(self.terms.feature)
        return moving, Scatter(self.terms.slot[moving])


_ONE = np.ones(1)
_TYPICAL_ROWS = 64
_ENUMERATED_CELLS = 200_000
"""Up to this many points times rows of A, trying them all is faster than a call to a solver."""
