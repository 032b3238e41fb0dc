"""Reformulation `duality`: dual feasibility and the dual objective, at the observed decision.

For constraints `g'x >= h` with multipliers λ >= 0, and any w with `Qw + c(θ) = G'λ`, the value
`h'λ − w'Qw/2` is a lower bound on the forward minimum. At a feasible decision x̂ the gap is

    f(x̂) − (h'λ − w'Qw/2)  =  (x̂ − w)'Q(x̂ − w)/2 + Σ λ · slack(x̂),

which is convex, never negative, and can reach zero only if x̂ is optimal. The decision x̂ is the
feasible one nearest to the record.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Sparse


@attrs.frozen
class Duality:
    """Dual feasibility and the duality gap at the observed decision: convex, with no pairs."""

    supplies: ClassVar[Literal["duality"]] = "duality"
    features: ClassVar[frozenset[invopt.Feature]] = frozenset()
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        refusal = invopt.no_linear_kkt(task) or invopt.unknown_feasible_set(task)
        return refusal or invopt.Suits(50, "states the gap at the observed decision convexly")

    def encode(self, context: invopt.Context, row: invopt.Observations) -> invopt.Encoding:
        conditions = context.kkt.at(row.features[0])
        kkt = conditions.encoding.program
        p, n = len(context.model.unknowns), context.model.program.n
        x = invopt.feasible_decisions(context, context.forward(row))[0]
        point = np.concatenate((np.zeros(p), x, np.zeros(kkt.n - p - n)))
        excess = kkt.activity(point) - kkt.lower

        # A bound that had no multiplier of its own gets one, which makes every row an equation.
        bounded = np.flatnonzero(np.isfinite(kkt.lower[p : p + n]))
        count, size = len(bounded), kkt.n + len(bounded)
        own = Sparse((n, count), bounded, np.arange(count), -np.ones(count))
        matrix = Sparse.assemble((n, size), (0, 0, kkt.matrix.take(range(n))), (0, kkt.n, own))
        sides = kkt.lower[kkt.n : kkt.n + n]
        lower = np.concatenate((kkt.lower[: kkt.n], np.zeros(count), sides))
        upper = np.concatenate((kkt.upper[: kkt.n], np.full(count, np.inf), sides))
        forward = context.model.program.at(row.features[0], context.region.start)
        # w matters only where the objective curves.
        curved = np.isin(np.arange(n), forward.hessian.rows)
        lower[p : p + n], upper[p : p + n] = (
            np.where(curved, -np.inf, x),
            np.where(curved, np.inf, x),
        )

        slacks = np.concatenate((np.zeros(p + n), excess[kkt.n + n :], excess[p + bounded]))
        slacks = np.where(lower[:size] == 0, slacks.clip(0), 0.0) / conditions.objective_scale
        cost, bent = slacks.copy(), forward.hessian @ x
        cost[p : p + n] = -bent
        hessian = Sparse.assemble((size, size), (p, p, forward.hessian))
        outputs = conditions.encoding.outputs
        units = 1 / conditions.objective_scale
        return invopt.Encoding(
            invopt.Program(np.zeros(size), matrix, lower, upper),
            attrs.evolve(outputs, shape=(outputs.shape[0], size)),
            conditions.encoding.offset,
            decision=x,
            gap=invopt.Quadratic(hessian, cost, 0.5 * float(x @ bent)),
            slacks=slacks,
            units=units,
        )


@invopt.hookimpl
def invopt_reformulations() -> Iterator[invopt.Component]:
    yield invopt.Component("duality", Duality)
