"""Backend `highs`: sparse LPs, QPs and MILPs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Program, Solution

_STATUS: dict[str, invopt.Status] = {
    "kOptimal": "optimal",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kTimeLimit": "time-limit",
}


@attrs.frozen
class Highs:
    """HiGHS, for sparse LPs, QPs and MILPs."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic"}, {"integer"})

    def priority(self, program: Program) -> int:
        return 50

    def open(self, program: Program) -> HighsSession:
        return HighsSession(program)


class HighsSession:
    def __init__(self, program: Program) -> None:
        import highspy
        import scipy.sparse

        self.highs = h = highspy.Highs()
        h.setOptionValue("output_flag", False)
        h.setOptionValue("mip_rel_gap", 1e-9)
        h.setOptionValue("mip_heuristic_run_feasibility_jump", False)
        h.setOptionValue("qp_regularization_value", 0.0)
        h.setOptionValue("qp_iteration_limit", 10000)
        n, a = program.n, program.matrix.csc
        q = scipy.sparse.tril(program.hessian.csc, format="csc")
        kinds = np.zeros(n, np.int32)
        kinds[program.integer] = 1
        h.passModel(
            n,
            program.m,
            a.nnz,
            q.nnz,
            1,
            1,
            1,
            0.0,
            program.cost,
            program.lower[:n],
            program.upper[:n],
            program.lower[n:],
            program.upper[n:],
            a.indptr,
            a.indices,
            a.data,
            q.indptr,
            q.indices,
            q.data,
            kinds,
        )

    def solve(self, program: Program, time_limit: float, start: Solution | None) -> Solution:
        h, n, m = self.highs, program.n, program.m
        h.changeColsCost(n, np.arange(n), program.cost)
        h.changeColsBounds(n, np.arange(n), program.lower[:n], program.upper[:n])
        h.changeRowsBounds(m, np.arange(m), program.lower[n:], program.upper[n:])
        if start is not None and start.basis is not None:
            h.setBasis(start.basis)
        h.run()
        status = _STATUS.get(h.getModelStatus().name, "failed")
        if status != "optimal":
            return Solution(status)
        s = h.getSolution()
        if len(program.integer):
            return Solution(status, np.array(s.col_value))
        basis = None if len(program.hessian.rows) else h.getBasis()
        return Solution(
            status, np.array(s.col_value), np.array(s.col_dual + s.row_dual), basis=basis
        )


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("highs", Highs)
