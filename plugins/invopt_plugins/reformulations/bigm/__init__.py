"""Reformulation `kkt-bigm`: the KKT conditions with a binary for each pair (Appendix A).

slack <= M (1 − active),      multiplier <= M active
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Indices, Mask, Sparse
from invopt_plugins.reformulations.bigm.choosing_m import ZERO, pair_bounds

_LEAKS = 1e5
"""Past this, on rows scaled to 1, solvers' tolerances let both members of a pair be positive."""


@attrs.frozen
class BigM:
    """The paper's encoding: m1 bounds pairs from variable bounds, m2 those from rows, m both."""

    m1: float | None = attrs.field(default=None, validator=invopt.positive)
    m2: float | None = attrs.field(default=None, validator=invopt.positive)
    m: float | None = attrs.field(default=None, validator=invopt.positive)

    supplies: ClassVar[Literal["optimality"]] = "optimality"
    features: ClassVar[frozenset[invopt.Feature]] = frozenset({"integer"})
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        return invopt.no_linear_kkt(task) or invopt.Suits()

    def encode(self, context: invopt.Context, row: invopt.Observations) -> invopt.Encoding:
        conditions: invopt.Conditions = context.kkt.at(row.features[0])
        encoding = conditions.encoding
        equilibrated, units = _equilibrated(context, row, conditions)
        from_bounds = encoding.switches < context.model.program.n
        m1, m2 = (option or self.m or np.nan for option in (self.m1, self.m2))
        given = np.where(from_bounds, m1, m2)[:, None] / units
        derived, unset = pair_bounds(context, equilibrated, given), np.isnan(given)

        # With one member always zero, the pair holds whatever the other is.
        proven = derived <= np.where(unset, np.finfo(float).max, given * (1 + ZERO))
        kept = proven.all(axis=1) | (derived.min(axis=1) > ZERO)
        if (lacking := unset & ~proven & kept[:, None]).any():
            raise _needs_m(context, encoding, lacking, row.lines[0])
        safe = np.maximum(1.01 * derived, 0.01)
        m = np.where(unset, safe, np.minimum(given, np.maximum(safe, _LEAKS)))
        m *= units / conditions.units
        program = encoding.program
        zeroed = program.pairs[~kept, derived[~kept].argmin(axis=1)]
        return attrs.evolve(
            encoding,
            program=_with_binaries(program, program.pairs[kept], m[kept], zeroed),
            outputs=attrs.evolve(
                encoding.outputs, shape=(len(encoding.offset), program.n + int(kept.sum()))
            ),
            status="optimal" if proven[kept].all() else "optimal-within-m",
            switches=encoding.switches[kept],
            sides=encoding.sides[kept],
        )

    def names(
        self, context: invopt.Context, encoding: invopt.Encoding
    ) -> tuple[list[str], list[str]]:
        """Name the variables and the rows, for export."""
        columns, rows = context.kkt.names()
        sides = context.kkt.side_names(encoding.switches, encoding.sides)
        limits = [f"M_{member}_{side}" for side in sides for member in ("slack", "dual")]
        return columns + [f"active_{side}" for side in sides], rows + limits


def _equilibrated(
    context: invopt.Context, row: invopt.Observations, conditions: invopt.Conditions
) -> tuple[invopt.Encoding, Floats]:
    """Return the conditions in units where a member that looks like zero is zero.

    Also return what one unit of each pair's members is in the user's own.
    """
    forward, start = invopt.QpForward(context.model, row, context.solver), context.region.start
    twin, _, scaling = forward.equilibrated(forward.solve(start))
    if scaling is None:
        return conditions.encoding, conditions.units
    scaled = invopt.Kkt(twin.model, start).at(row.features[0])
    slacks = scaling.units[scaled.encoding.switches]
    return scaled.encoding, scaled.units * np.column_stack((slacks, scaling.objective / slacks))


def _with_binaries(
    program: invopt.Program, pairs: Indices, m: Floats, zeroed: Indices
) -> invopt.Program:
    """Replace the program's pairs by a binary and two rows each, and hold `zeroed` at zero."""
    n, count, members = program.n, len(pairs), pairs.ravel()
    upper = program.upper.copy()
    upper[zeroed] = program.lower[zeroed]
    stacked = Sparse.assemble(
        (n + program.m, n), (0, 0, Sparse.diagonal(np.ones(n))), (n, 0, program.matrix)
    )
    each = np.arange(2 * count)
    switching = Sparse((2 * count, count), each, each // 2, (m * (1, -1)).ravel())
    rows = Sparse.assemble((2 * count, n + count), (0, 0, stacked.take(members)), (0, n, switching))
    most = program.lower[members] + (m * (1, 0)).ravel()
    unpaired = attrs.evolve(program, upper=upper, pairs=pairs[:0], integer=n + np.arange(count))
    return unpaired.extended(np.zeros(count), np.ones(count), rows, -np.inf, most)


def _needs_m(
    context: invopt.Context, encoding: invopt.Encoding, lacking: Mask, line: int
) -> invopt.PlanningError:
    program, unknowns = context.model.program, context.model.unknowns
    members, options = [], set()
    for pair, member in np.argwhere(lacking):
        place = encoding.switches[pair]
        if place < program.n:
            side = "lower" if encoding.sides[pair] > 0 else "upper"
            constraint = f"the {side} bound of {program.variables[place]}"
        else:
            constraint = f"constraint {program.constraints[place - program.n]}"
        members.append(f"the {('slack', 'multiplier')[member]} of {constraint}")
        options.add("m1" if place < program.n else "m2")
    endless = np.isinf(context.region.upper - context.region.lower)
    bound = f"bound {invopt.listed(np.array(unknowns.names)[endless], 3)} on both sides, "
    return invopt.PlanningError(
        f"row {line}: kkt-bigm cannot derive an M for {invopt.listed(members, 4)}; give one with "
        f"{' '.join(f'--set {option}=VALUE' for option in sorted(options))}, "
        f"{bound if endless.any() else ''}or use --reformulation kkt, which needs none"
    )


@invopt.hookimpl
def invopt_reformulations() -> Iterator[invopt.Component]:
    yield invopt.Component("kkt-bigm", BigM)
