"""What a reformulation hands to a loss, and how several rows' programs are joined."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from invopt_framework.base.arrays import NO_INDICES, Floats, Indices, Mask, Sparse, sum_at
from invopt_framework.programs.program import Program, Quadratic


@attrs.frozen(eq=False, slots=False)
class Encoding:
    """One row's conditions: a program with no objective, whose first variables are the unknowns.

    The decision's `n` variables come next. The observed columns are `outputs @ z + offset`.
    `status` is the most that an optimum over this encoding may claim.

    Each pair, and then each binary, may stand for one side of a constraint of the forward
    problem: `switches` gives its place in the stacked bounds, and `sides` is 1 for a lower
    and -1 for an upper bound. The first member of the pair is at its bound, or the binary is 1,
    when that constraint is active.

    An encoding that supplies duality also has the feasible `decision` at which it is stated,
    the duality `gap` there, and in `slacks` the slack that goes with each variable that is the
    multiplier of an inequality (zero for the others). Its rows are the stationarity equations,
    of which one unit is `units` in the user's costs.
    """

    program: Program
    outputs: Sparse
    offset: Floats
    status: str = "optimal"
    switches: Indices = NO_INDICES
    sides: Indices = NO_INDICES
    decision: Floats | None = None
    gap: Quadratic | None = None
    slacks: Floats | None = None
    units: float = 1.0

    def guess(self, active: Indices) -> Mask | None:
        """Turn a forward solution's active set into a first pattern for the search."""
        if len(self.switches) != len(self.program.pairs) + len(self.program.integer):
            return None
        guess: Mask = active[self.switches] == self.sides
        return guess


def joined(programs: Sequence[Program], weights: Floats, shared: int) -> Program:
    """Return one program that minimises the weighted sum of several.

    They have their first `shared` variables in common, with the bounds that the first gives.
    """
    if len(programs) == 1:
        return programs[0].plus(Quadratic(Sparse((0, 0)), np.zeros(0)), float(weights[0]))
    n = shared + sum(program.n - shared for program in programs)
    m = sum(program.m for program in programs)
    places, column, row = [], shared, n
    for program in programs:
        own = column + np.arange(program.n - shared)
        places.append(np.concatenate((np.arange(shared), own, row + np.arange(program.m))))
        column, row = column + len(own), row + program.m
    lower, upper = np.empty(n + m), np.empty(n + m)
    for program, place in zip(programs[::-1], places[::-1], strict=True):
        lower[place], upper[place] = program.lower, program.upper

    def total(parts: Sequence[Quadratic | Program]) -> Quadratic:
        each = list(zip(parts, places, weights.tolist(), strict=True))
        squares = [
            (0, 0, Sparse((n, n), at[h.rows], at[h.columns], h.values * weight))
            for part, at, weight in each
            for h in [part.hessian]
        ]
        where = np.concatenate([at[: len(part.cost)] for part, at, _ in each])
        cost = sum_at(where, np.concatenate([part.cost * w for part, _, w in each]), n)
        constant = sum(part.constant * weight for part, _, weight in each)
        return Quadratic(Sparse.assemble((n, n), *squares), cost, constant)

    placed = list(zip(programs, places, strict=True))
    rows = [
        (0, 0, Sparse((m, n), at[p.n + p.matrix.rows] - n, at[p.matrix.columns], p.matrix.values))
        for p, at in placed
    ]
    objective = total(programs)
    gaps = [program.gap for program in programs if program.gap is not None]
    return Program(
        objective.cost,
        Sparse.assemble((m, n), *rows),
        lower,
        upper,
        objective.hessian,
        objective.constant,
        np.concatenate([at[program.integer] for program, at in placed]),
        np.concatenate([at[program.pairs] for program, at in placed]),
        total(gaps) if len(gaps) == len(programs) else None,
    )
