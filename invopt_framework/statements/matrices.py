"""The decision maker's problem as vectors and matrices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from invopt_framework.base.errors import InputError, listed
from invopt_framework.model.expressions import Entry, Expression, symbol
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.names import positions
from invopt_framework.model.unknowns import Unknown
from invopt_framework.qp.compiling import Entries, NotAffine
from invopt_framework.qp.entries import vector
from invopt_framework.qp.solution_map import QpMap
from invopt_framework.qp.statement import Matrices

if TYPE_CHECKING:
    from invopt_framework.statements.formulas import ConvexProblem


@attrs.frozen(kw_only=True, eq=False)
class Problem(Matrices):
    """Optimise `x'Qx/2 + c'x + constant` subject to `A x (relations) b`, `lower <= x <= upper`.

    An entry is a number, a formula in a string, or an `Expression`; a name in it that is not an
    unknown is a signal. A vector is a list, an array, one entry for all, or a mapping from name
    or position to entry. A matrix is a list of rows, an array, a SciPy sparse matrix, a mapping
    from (row, column) to entry, or one from row to vector. A vector for `Q` is its diagonal.

    Give ranged rows as `row_lower` and `row_upper`, in place of `relations` and `b`.
    `members` lets one name under `[unknowns]` stand for several, such as an indexed cost.
    `observed` lists the variables that data record unless the user says otherwise, and
    `no_duals` maps a row whose dual cannot be observed to the reason.
    """

    def solution_map(self, unknowns: Mapping[str, Unknown]) -> SolutionMap:
        """Check and compile the problem. It has matrices if it is affine in the unknowns."""
        try:
            return QpMap(self, unknowns)
        except NotAffine:
            return self.as_formulas().solution_map(unknowns)

    def as_formulas(
        self, objective: Entry = 0.0, rows: Mapping[str, Entry] | None = None
    ) -> ConvexProblem:
        """Return the problem as formulas, with terms added to the objective and to named rows."""
        from invopt_framework.statements.formulas import ConvexProblem

        entries = Entries.of(self)
        given = *entries.cost, *entries.hessian.values(), *entries.matrix.values()
        names = {name for entry in given for name in Expression.of(entry).names()}
        if shared := [name for name in entries.variables if name in names]:
            raise InputError(
                f"{listed(shared)} is a variable, but an entry may hold only unknowns and signals; "
                'to write formulas in the variables, use kind = "formula"'
            )
        x, n = [symbol(name) for name in entries.variables], len(entries.variables)
        terms = [x[j] * cost for j, cost in enumerate(entries.cost)]
        terms += [x[i] * x[j] * (entry * 0.5) for (i, j), entry in entries.hessian.items()]
        added = vector("rows", rows, positions("constraints", entries.constraints), "rows", 0.0)
        bodies = [[entry] for entry in added]
        for (i, j), entry in entries.matrix.items():
            bodies[i].append(x[j] * entry)
        sides = zip(entries.lower[n:], map(Expression.sum, bodies), entries.upper[n:], strict=True)
        return ConvexProblem(
            variables=entries.variables,
            objective=Expression.sum(terms) * entries.sign + self.constant + objective,
            sense=self.sense,
            constraints=dict(zip(entries.constraints, sides, strict=True)),
            lower=entries.lower[:n],
            upper=entries.upper[:n],
            integer=self.integer,
            members=self.members,
            observed=self.observed,
            no_duals=self.no_duals,
        )
