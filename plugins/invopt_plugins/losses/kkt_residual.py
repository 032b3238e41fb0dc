"""Loss `kkt-residual`, after Keshavarz, Wang and Boyd.

    min over multipliers λ of  ‖Qx̂ + c(θ) − G'λ‖² + Σ (λ · slack(x̂))²

at the feasible decision x̂ nearest the record.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Sparse


@attrs.frozen
class KktResidual:
    """How far the observed decision is from meeting the KKT conditions."""

    requires: ClassVar[Literal["duality"]] = "duality"
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def terms(
        self, context: invopt.Context, encoding: invopt.Encoding, values: Floats
    ) -> invopt.Program:
        assert encoding.slacks is not None
        program, observed = encoding.program, context.model.observed
        n, p = program.m, len(context.model.unknowns)
        wider = program.extended(np.full(n, -np.inf), np.full(n, np.inf))
        residuals = (0, program.n, Sparse.diagonal(-np.ones(n)))
        matrix = Sparse.assemble(wider.matrix.shape, (0, 0, wider.matrix), residuals)
        lower, upper = wider.lower.copy(), wider.upper.copy()
        lower[p : p + n] = upper[p : p + n] = encoding.decision
        squares = np.concatenate((encoding.slacks, np.full(n, encoding.units))) ** 2
        hessian = Sparse.diagonal(2 * squares)
        loss = invopt.Program(wider.cost, matrix, lower, upper, hessian)
        if not observed.has_duals:
            return loss
        return loss.plus(
            invopt.squared_distance(encoding.outputs, values, observed.is_dual.astype(float))
        )


@invopt.hookimpl
def invopt_losses() -> Iterator[invopt.Component]:
    yield invopt.Component("kkt-residual", KktResidual)
