"""The solution map of an LP, a QP or a MILP."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.expressions import written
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
    from invopt_framework.qp.statement import Matrices


class QpMap(SolutionMap):
    """A problem, compiled into its parametric `program`. Messages call its objective `title`."""

    def __init__(self, problem: Matrices, given: Mapping[str, Unknown], title: str = "") -> None:
        names = list(with_members(given, problem.members))
        self.program = program = compile_problem(problem, names)
        self.title = title
        if not program.varies("hessian") and curvature(program.hessian) < 0:
            raise InputError(not_convex(program.sign, title))
        self.variables, self.constraints = program.variables, program.constraints
        self.signals, self.members = program.signals, problem.members
        self.observed, self._no_duals = problem.observed, problem.no_duals
        self.solves = program.program(program.base).features
        capabilities: set[Capability] = {"smoothable", "linear", "set-valued", "matrices"}
        if len(program.integer) < program.n:
            capabilities.add("differentiable")
        self.capabilities = frozenset(capabilities)
        used = {names[j] for j in program.terms.unknown.tolist() if j < len(names)}
        check_used(given, problem.members, used, program.signals)

    def open(self, model: Model, data: Observations, solver: Solver) -> QpForward:
        return (_Titled if self.title else QpForward)(model, data, solver)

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
            raise InputError(f"row {lines[row]}: {written(product)} is not finite")
        if program.varies("hessian") and not program.unknowns_in("hessian").any():
            used = np.unique(program.terms.within(program.sections.hessian).feature)
            for row in np.sort(np.unique(features[:, used], axis=0, return_index=True)[1]):
                if curvature(program.at(features[row], model.unknowns.start).hessian) < 0:
                    raise InputError(f"row {lines[row]}: {not_convex(program.sign, self.title)}")
        return features

    def dual(self, constraint: str) -> tuple[int, float]:
        whole = len(self.program.integer) > 0
        return dual_place(constraint, self.constraints, whole, self._no_duals), self.program.sign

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


class _Titled(QpForward):
    """The programs of a problem that was stated as formulas, whose messages quote the objective."""

    def cause(self, decisions: Decisions, row: int) -> str:
        title = cast(QpMap, self.model.map).title
        if decisions.why(row) == "not convex":
            return not_convex(self.program.sign, title).partition(": ")[2]
        return super().cause(decisions, row).replace("the objective", title)


def check_used(
    given: Iterable[str],
    members: Mapping[str, Sequence[str]],
    used: Set[str],
    signals: Sequence[str],
) -> None:
    """Refuse an unknown that is not among the `used` names."""
    for name in given:
        if used.isdisjoint(members.get(name, [name])):
            advice = str(unrecognised("name", name, signals)).partition("; ")[2]
            hint = f"; {advice}" if advice.startswith("did") else ""
            raise InputError(f"unknowns.{name} stands nowhere in the model{hint}")


def dual_place(name: str, names: Sequence[str], whole: bool, no_duals: Mapping[str, str]) -> int:
    """Return the place of the constraint whose dual is to be observed, if it has one."""
    if whole:
        raise InputError("a model with integer variables has no duals")
    if name not in names:
        name = re.sub(r"\s*([,\[\]])\s*", r"\1", name)
    if name not in names:
        raise unrecognised("constraint", name, names)
    if reason := no_duals.get(name):
        raise InputError(reason)
    return names.index(name)
