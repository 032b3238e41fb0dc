"""The solution map of an LP, a QP or a MILP."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.maps import Capability, SolutionMap, Traits
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.unknowns import Unknown, with_members
from invopt_framework.programs.convexity import curvature
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.compiling import compile_problem, not_convex
from invopt_framework.qp.forward import QpForward
from invopt_framework.qp.kkt import Kkt

if TYPE_CHECKING:
    from invopt_framework.qp.statement import Problem


class QpMap(SolutionMap):
    """A problem, compiled into its parametric `program`."""

    def __init__(self, problem: Problem, given: Mapping[str, Unknown]) -> None:
        names = list(with_members(given, problem.members))
        self.program = program = compile_problem(problem, names)
        self.variables, self.constraints = program.variables, program.constraints
        self.signals, self.members = program.signals, problem.members
        self.observed, self._no_duals = problem.observed, problem.no_duals
        self.solves = program.program(program.base).features
        capabilities: set[Capability] = {"smoothable", "linear", "set-valued", "matrices"}
        if len(program.integer) < program.n:
            capabilities.add("differentiable")
        self.capabilities = frozenset(capabilities)
        used = {names[j] for j in program.terms.unknown.tolist() if j < len(names)}
        for name in given:
            if used.isdisjoint(problem.members.get(name, [name])):
                advice = str(unrecognised("name", name, program.signals)).partition("; ")[2]
                hint = f"; {advice}" if advice.startswith("did") else ""
                raise InputError(f"unknowns.{name} stands nowhere in the model{hint}")

    def open(self, model: Model, data: Observations, solver: Solver) -> QpForward:
        return QpForward(model, data, solver)

    def conditions(self, model: Model, held: Floats) -> Kkt:
        """Return the KKT conditions, with any unknowns in Q or A at these values."""
        return Kkt(model, held)

    def traits(self, model: Model) -> Traits:
        program, at = self.program, self.program.sections
        costs, integer = ~program.unknowns_in("matrix", "lower", "upper"), len(program.integer)
        diagonal = np.count_nonzero(program.hessian.rows == program.hessian.columns)
        curved = program.definite or (program.varies("hessian") and diagonal == program.n)
        jumps = (costs & (not curved)) | bool(integer)
        stepwise = (costs & (bool(integer) or not program.quadratic)) | (integer == program.n)
        objective = slice(at.cost.start, at.hessian.stop)
        held = program.terms.within(objective).unknown
        fixed = model.observed.has_duals or program.base[objective].any()
        scale_is_free = len(held) > 0 and not fixed and bool(np.append(costs, False)[held].all())
        monotone = program.definite and not integer and bool(costs.all())
        return Traits(costs, jumps, stepwise, scale_is_free, monotone)

    def features(self, model: Model, signals: Floats, lines: Indices) -> Floats:
        program = self.program
        features = program.features(signals)
        if program.derived and not np.isfinite(features).all():
            row, place = np.argwhere(~np.isfinite(features))[0]
            product = program.derived[place - 1 - len(program.signals)]
            raise InputError(f"row {lines[row]}: {' * '.join(map(str, product))} is not finite")
        if program.varies("hessian") and not program.unknowns_in("hessian").any():
            used = np.unique(program.terms.within(program.sections.hessian).feature)
            for row in np.sort(np.unique(features[:, used], axis=0, return_index=True)[1]):
                if curvature(program.at(features[row], model.unknowns.start).hessian) < 0:
                    raise InputError(f"row {lines[row]}: {not_convex(program.sign)}")
        return features

    def dual(self, constraint: str) -> tuple[int, float]:
        if len(self.program.integer):
            raise InputError("a model with integer variables has no duals")
        if constraint not in self.constraints:
            constraint = re.sub(r"\s*([,\[\]])\s*", r"\1", constraint)
        if constraint not in self.constraints:
            raise unrecognised("constraint", constraint, self.constraints)
        if reason := self._no_duals.get(constraint):
            raise InputError(reason)
        return self.constraints.index(constraint), self.program.sign

    def facts(self, model: Model) -> Iterator[tuple[Any, ...]]:
        """Yield the terms of the program's entries, each after its signals and its unknown."""
        program = self.program
        variables, rows, at = program.variables, program.constraints, program.sections
        yield "sense", program.sign
        yield from (("integer", variables[j], 1) for j in program.integer)
        bounded = [("variable", name) for name in variables] + [("row", name) for name in rows]
        places: list[Any] = [None] * len(program.base)
        places[at.cost] = [("c", name) for name in variables]
        places[at.lower] = [("lower", *name) for name in bounded]
        places[at.upper] = [("upper", *name) for name in bounded]
        for key, section, matrix, names in (
            ("Q", at.hessian, program.hessian, variables),
            ("A", at.matrix, program.matrix, rows),
        ):
            cells = zip(matrix.rows, matrix.columns, strict=True)
            places[section] = [(key, names[i], variables[j]) for i, j in cells]
        for place, number in zip(places, program.base, strict=True):
            yield *place, [], None, number
        features = [
            [],
            *([s] for s in program.signals),
            *(sorted(map(str, p)) for p in program.derived),
        ]
        unknowns, terms = (*model.unknowns.names, None), program.terms
        for slot, f, u, w in zip(
            terms.slot, terms.feature, terms.unknown, terms.weight, strict=True
        ):
            yield *places[slot], features[f], unknowns[u], w
