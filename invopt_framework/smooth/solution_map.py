"""The solution map of a problem in formulas that is no LP, QP or MILP affine in its unknowns."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError, listed
from invopt_framework.model.algebra import coefficients, degree, term
from invopt_framework.model.expressions import Call, Expression, Factor, written
from invopt_framework.model.maps import SolutionMap, Traits
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.unknowns import Unknown, with_members
from invopt_framework.programs.program import Feature
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.solution_map import check_used, dual_place
from invopt_framework.smooth.epigraphs import with_short_sums
from invopt_framework.smooth.formulas import Formulas
from invopt_framework.smooth.inputs import Inputs

if TYPE_CHECKING:
    from invopt_framework.smooth.forward import SmoothForward
    from invopt_framework.smooth.program import SmoothProgram


class SmoothMap(SolutionMap):
    """A problem without kinks. Its derivatives are compiled when they are first needed."""

    capabilities = frozenset({"differentiable", "smoothable"})

    def __init__(self, formulas: Formulas, given: Mapping[str, Unknown]) -> None:
        names = formulas.names
        self.formulas, self._degree = formulas, degree(formulas.objective, names)
        self.quadratic = self._degree <= 2 and all(
            degree(r.body, names) <= 1 for r in formulas.rows
        )
        if formulas.integer and not self.quadratic:
            raise InputError(
                f"{listed(formulas.integer, 3)} must be whole, so the objective must be linear or "
                "quadratic in the variables and the constraints linear, but for min, max and abs"
            )
        self._solved = with_short_sums(formulas)
        self.inputs = Inputs.of(self._solved, list(with_members(given, formulas.members)))
        self.variables, self.signals = formulas.stated, self.inputs.signals
        self.constraints = tuple(row.name for row in self._solved.rows)
        self.members, self.observed = formulas.members, formulas.observed
        held: dict[Feature, bool] = {
            "quadratic": self._degree > 1 or not self.quadratic,
            "integer": bool(formulas.integer),
        }
        self.solves = frozenset(feature for feature, present in held.items() if present)
        used = {name for _, part in formulas.parts() for name in part.names()}
        check_used(given, formulas.members, used, self.signals)

    @functools.cached_property
    def compiled(self) -> SmoothProgram:
        """The problem's functions and their derivatives."""
        from invopt_framework.smooth.program import SmoothProgram

        return SmoothProgram(self._solved, self.inputs)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the compiled functions behind; a worker compiles its own."""
        return {key: value for key, value in vars(self).items() if key != "compiled"}

    def open(self, model: Model, data: Observations, solver: Solver) -> SmoothForward:
        from invopt_framework.smooth.forward import SmoothForward

        return SmoothForward(self.compiled, model, data, solver, self.quadratic)

    def traits(self, model: Model) -> Traits:
        formulas, unknowns = self.formulas, model.unknowns.names
        elsewhere = {name for _, part in list(formulas.parts())[1:] for name in part.names()}
        costs = np.array([name not in elsewhere for name in unknowns])
        whole = bool(formulas.integer)
        jumps = (costs & self._has_flat_direction()) | whole
        stepwise = costs & self.quadratic & (whole or self._degree <= 1)
        stepwise |= len(formulas.integer) == len(formulas.stated)
        weights = {name for name, cost in zip(unknowns, costs, strict=True) if cost}
        held = [product for product in formulas.objective.terms if product]
        degrees = {degree(term(*product), weights) for product in held}
        scale_is_free = degrees == {1} and not model.observed.has_duals
        # The terms that the unknowns weight are then the gradient of a concave function of them.
        weighted = degrees <= {0, 1} and bool(costs.all()) and not self.quadratic
        monotone = weighted and not jumps.any() and len(formulas.stated) == len(formulas.variables)
        return Traits(costs, jumps, stepwise, scale_is_free, monotone)

    def _has_flat_direction(self) -> bool:
        """Say whether the variables in which nothing curves might move by themselves."""
        formulas, curved = self.formulas, set[str]()
        for _, part in formulas.parts():
            for held in coefficients(part, formulas.names):
                if len(held) > 1 or (held and isinstance(held[0], Call)):
                    curved.update(term(*held).names())
        flat = set(formulas.observed or formulas.stated) - curved
        equations = [set(row.body.names()) for row in formulas.rows if row.is_equation]
        # An equation settles its one variable that is still open.
        open_ = set(formulas.stated) - curved
        while settled := {n for held in equations if len(held & open_) == 1 for n in held & open_}:
            open_ -= settled
        return bool(flat & open_)

    def features(self, model: Model, signals: Floats, lines: Indices) -> Floats:
        features = self.inputs.features(signals)
        if not np.isfinite(features).all():
            row, place = np.argwhere(~np.isfinite(features))[0]
            call, title = list(self.inputs.derived.items())[place - 1 - len(self.signals)]
            raise InputError(f"row {lines[row]}: {written(call)} is not finite, in {title}")
        return features

    def dual(self, constraint: str) -> tuple[int, float]:
        formulas = self.formulas
        place = dual_place(constraint, self.constraints, bool(formulas.integer), formulas.no_duals)
        return place, formulas.sign

    def facts(self, model: Model) -> Iterator[tuple[Any, ...]]:
        """Yield the terms of every formula, each after the place where it stands."""
        formulas = self.formulas
        yield "sense", formulas.sign
        yield from (("integer", name, 1) for name in formulas.integer)
        places: list[tuple[tuple[str, ...], Expression | None]] = [(("f",), formulas.objective)]
        for v in formulas.variables:
            places += [(("lower", v.name), v.lower), (("upper", v.name), v.upper)]
        for row in formulas.rows:
            places += [(("g", row.name, f"{sign:+g}"), body) for sign, body in row.sides()]
            yield "equation", row.name, row.is_equation
        for place, part in places:
            if part is not None:
                yield *place, 1
                yield from ((*place, _spelt(p), weight) for p, weight in part.terms.items())


def _spelt(product: tuple[Factor, ...]) -> list[str]:
    """Return a product in a form that does not depend on the order in which it was written."""

    def factor(part: Factor) -> str:
        if isinstance(part, str):
            return part
        sums = (
            sorted(f"{w:.12g} {' '.join(_spelt(p))}" for p, w in a.terms.items())
            for a in part.arguments
        )
        return f"{getattr(part.function, '__name__', '')}({'; '.join(map(' + '.join, sums))})"

    return sorted(map(factor, product))
