"""The decision maker's problem as vectors and matrices."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from invopt_framework.model.expressions import Expression, symbol
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.unknowns import Unknown
from invopt_framework.qp.compiling import Entries, NotAffine
from invopt_framework.qp.solution_map import QpMap
from invopt_framework.qp.statement import Matrices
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

    def as_formulas(self) -> ConvexProblem:
        """Return the same problem as formulas, to which a forward model may add curved terms."""
        entries = Entries.of(self)
        x, n = [symbol(name) for name in entries.variables], len(entries.variables)
        terms = [x[j] * cost for j, cost in enumerate(entries.cost)]
        terms += [x[i] * x[j] * (entry * 0.5) for (i, j), entry in entries.hessian.items()]
        bodies: list[list[Expression]] = [[] for _ in entries.constraints]
        for (i, j), entry in entries.matrix.items():
            bodies[i].append(x[j] * entry)
        rows = zip(entries.lower[n:], map(Expression.sum, bodies), entries.upper[n:], strict=True)
        return ConvexProblem(
            variables=entries.variables,
            objective=Expression.sum(terms) * entries.sign + self.constant,
            sense=self.sense,
            constraints=dict(zip(entries.constraints, rows, strict=True)),
            lower=entries.lower[:n],
            upper=entries.upper[:n],
            integer=self.integer,
            members=self.members,
            observed=self.observed,
            no_duals=self.no_duals,
        )
