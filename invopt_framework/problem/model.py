"""A model: the compiled problem, its unknowns, and what the data record."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Indices
from invopt_framework.errors import InputError, listed, unrecognised
from invopt_framework.problem.compiling import compile_problem, not_convex
from invopt_framework.problem.convexity import curvature
from invopt_framework.problem.observations import Observations
from invopt_framework.problem.observed import Observed
from invopt_framework.problem.parametric import ParametricProgram
from invopt_framework.problem.statement import Problem
from invopt_framework.problem.unknowns import Unknown, Unknowns

if TYPE_CHECKING:
    from invopt_framework.contracts import ForwardModel


@attrs.frozen(eq=False, repr=False)
class Model:
    """How someone decides, with the unknowns to be learned. Build one with `Model.of`.

    `row_weight` names the column that holds each row's weight, if there is one.
    """

    program: ParametricProgram
    unknowns: Unknowns
    observed: Observed
    row_weight: str | None = None
    forward: ForwardModel | Problem | None = None

    @classmethod
    def of(
        cls,
        forward: ForwardModel | Problem,
        unknowns: Mapping[str, Any],
        *,
        unknown_constraints: Sequence[str] = (),
        observed: Sequence[str] | Mapping[str, Any] | None = None,
        row_weight: str | None = None,
    ) -> Model:
        """Compile a forward model, or a `Problem`. The other arguments are a model file's keys."""
        if not isinstance(unknowns, Mapping) or not unknowns:
            raise InputError(
                "there are no unknowns: list what is to be learned under [unknowns], "
                "such as cost = { lower = 0, upper = 10 }"
            )
        given = {name: Unknown.of(name, spec) for name, spec in unknowns.items()}
        problem = forward if isinstance(forward, Problem) else forward.problem(given)
        if not isinstance(problem, Problem):
            raise InputError(f"{type(forward).__name__}.problem must return an invopt.Problem")
        # A member that is listed by its own name keeps its own bounds.
        members = {
            member: given.get(member, unknown)
            for name, unknown in given.items()
            for member in problem.members.get(name, [name])
        }
        program = compile_problem(problem, list(members))
        names = list(members)
        used = {names[j] for j in program.terms.unknown.tolist() if j < len(names)}
        for name in given:
            if used.isdisjoint(problem.members.get(name, [name])):
                advice = str(unrecognised("name", name, program.signals)).partition("; ")[2]
                hint = f"; {advice}" if advice.startswith("did") else ""
                raise InputError(f"unknowns.{name} stands nowhere in the model{hint}")
        recorded = Observed.of(problem.observed if observed is None else observed, program)
        for row in recorded.dual.columns:
            if reason := problem.no_duals.get(program.constraints[row]):
                raise InputError(reason)
        decisions = {*recorded.columns, *program.variables}
        if shared := [name for name in program.signals if name in decisions]:
            raise InputError(
                f"{listed(shared)} is both a decision and a signal; "
                "an entry may hold unknowns and signals, but no variable"
            )
        if row_weight is not None and not isinstance(row_weight, str):
            raise InputError("row_weight must be the name of a column")
        if row_weight in recorded.columns:
            raise InputError(f"row_weight names {row_weight}, which records a decision")
        return cls(
            program, Unknowns.of(members, unknown_constraints), recorded, row_weight, forward
        )

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns that the model reads as signals."""
        return self.program.signals

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the decision variables."""
        return self.program.variables

    @functools.cached_property
    def scale_is_free(self) -> bool:
        """Whether multiplying the objective's unknowns by a number changes no prediction."""
        program, at = self.program, self.program.sections
        objective = slice(at.cost.start, at.hessian.stop)
        held = program.terms.within(objective).unknown
        elsewhere = np.append(program.unknowns_in("matrix", "lower", "upper"), True)
        fixed = self.observed.has_duals or program.base[objective].any() or elsewhere[held].any()
        return len(held) > 0 and not fixed

    def in_units(self, units: Floats, objective: float) -> Model:
        """Return the same model with its variables, rows and objective measured in these units.

        The unknowns and the observed columns keep their own.
        """
        observed, n = self.observed, self.program.n
        primal = observed.primal.scaled(1.0, units[:n])
        dual = observed.dual.scaled(objective, 1 / units[n:])
        return attrs.evolve(
            self,
            program=self.program.in_units(units, objective),
            observed=attrs.evolve(observed, primal=primal, dual=dual),
        )

    def observations(
        self,
        signals: Floats,
        values: Floats | None = None,
        weights: Floats | None = None,
        lines: Indices | None = None,
    ) -> Observations:
        """Turn arrays of finite signals, and of values or NaN, into rows for this model."""
        program, count = self.program, len(signals)
        lines = np.arange(1, count + 1) if lines is None else lines
        features = program.features(signals)
        if program.derived and not np.isfinite(features).all():
            row, place = np.argwhere(~np.isfinite(features))[0]
            product = program.derived[place - 1 - len(program.signals)]
            raise InputError(f"row {lines[row]}: {' * '.join(map(str, product))} is not finite")
        if program.varies("hessian") and not program.unknowns_in("hessian").any():
            used = np.unique(program.terms.within(program.sections.hessian).feature)
            for row in np.sort(np.unique(features[:, used], axis=0, return_index=True)[1]):
                if curvature(program.at(features[row], self.unknowns.start).hessian) < 0:
                    raise InputError(f"row {lines[row]}: {not_convex(program.sign)}")
        if values is None:
            values = np.broadcast_to(np.nan, (count, len(self.observed.columns)))
        return Observations(features, values, np.ones(count) if weights is None else weights, lines)

    def __repr__(self) -> str:
        program = self.program
        return (
            f"<Model: {program.n} variables, {program.m} rows, "
            f"{len(self.unknowns)} unknowns, {len(self.signals)} signals>"
        )
