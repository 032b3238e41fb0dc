"""Backend `highs`: sparse LPs, QPs and MILPs, with no licence."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, cast

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Program, Solution
from invopt_plugins.backends import solvers
from invopt_plugins.backends.sessions import CheckedSession, Settings

_STATUS: dict[str, invopt.Status] = {
    "kOptimal": "optimal",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kUnboundedOrInfeasible": "unbounded",
    "kTimeLimit": "time-limit",
}
_SEARCH = {
    "mip_rel_gap": solvers.GAP,
    "mip_abs_gap": solvers.GAP,
    "mip_heuristic_run_feasibility_jump": False,
}
# On a tiny MILP these take longer than the search that they are meant to shorten.
_TINY_SEARCH = {
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
    "mip_detect_symmetry": False,
    "mip_find_analytic_centre": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


@attrs.frozen
class Highs:
    """HiGHS, for sparse LPs, QPs and MILPs."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic"}, {"integer"})

    def missing(self) -> str | None:
        return solvers.not_installed("highspy")

    def priority(self, program: Program) -> int:
        return 50

    def open(self, program: Program) -> HighsSession:
        return HighsSession(program)


class HighsSession(CheckedSession):
    """One HiGHS object, which keeps its model and its last basis."""

    def __init__(self, program: Program) -> None:
        search = _SEARCH | (_TINY_SEARCH if program.n + program.m <= 60 else {})
        super().__init__([search] if len(program.integer) else solvers.highs_attempts(program))

    def another(self, program: Program) -> HighsSession:
        return HighsSession(program)

    def load(self, program: Program) -> None:
        import highspy

        self.highs = cast(Any, highspy).Highs()
        self.settings: Settings | None = None
        self._set({"output_flag": False, "small_matrix_value": 1e-12})
        n, lower, upper = program.n, program.lower, program.upper
        rows = solvers.by_rows(program.matrix)
        # The upper triangle by rows is the lower one by columns, which HiGHS asks for.
        squares = solvers.by_rows(program.hessian, np.less_equal)
        kinds = np.zeros(n, np.int32)
        kinds[program.integer] = 1
        self.refused = highspy.HighsStatus.kError == self.highs.passModel(
            *(n, program.m, len(rows.rows), len(squares.rows)),
            *(int(highspy.MatrixFormat.kRowwise), int(highspy.HessianFormat.kTriangular)),
            *(int(highspy.ObjSense.kMinimize), program.constant, program.cost),
            *(lower[:n], upper[:n], lower[n:], upper[n:]),
            *(solvers.row_starts(rows), rows.columns, rows.values),
            *(solvers.row_starts(squares), squares.columns, squares.values, kinds),
        )

    def update(self, old: Program, new: Program) -> bool:
        highs, n = self.highs, new.n
        replies = [highs.changeObjectiveOffset(new.constant)]
        if len(at := (new.cost != old.cost).nonzero()[0]):
            replies.append(highs.changeColsCost(len(at), at, new.cost[at]))
        moved = (new.lower != old.lower) | (new.upper != old.upper)
        for change, part, first in (
            (highs.changeColsBounds, moved[:n], 0),
            (highs.changeRowsBounds, moved[n:], n),
        ):
            if len(at := part.nonzero()[0]):
                replies.append(change(len(at), at, new.lower[first + at], new.upper[first + at]))
        return not self.refused and min(map(int, replies)) >= 0

    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        highs = self.highs
        if self.refused:
            return Solution("failed", message="a number in the program is too large for it")
        if settings is not self.settings:
            self._set(settings)
            highs.clearSolver()
            self.settings = settings
        if start is not None and type(start.basis).__name__ == "HighsBasis":
            highs.setBasis(start.basis)
        # For LPs and QPs the limit counts every solve in the object's life.
        self._set({"time_limit": time_limit + (0 if len(program.integer) else highs.getRunTime())})
        if solvers.is_quick(program):
            self._run()
        else:
            solvers.interruptible(self._run, self._stopper())
        return self._read(program, settings)

    def counts(self) -> tuple[float, float]:
        info = self.highs.getInfo()
        pivots = info.simplex_iteration_count, info.qp_iteration_count, info.mip_node_count
        # A count is -1 where its method did not run.
        return sum(max(count, 0) for count in pivots), max(info.ipm_iteration_count, 0)

    def _run(self) -> None:
        # A thread's first solve fixes its number of workers, and any other is then an error.
        self._set({"threads": self.highs.getThreadSchedulerNumThreads() or 1})
        self.highs.run()

    def _stopper(self) -> Callable[[], None]:
        """Return a function that stops the next solve, whichever method it uses."""
        import highspy

        stopped = threading.Event()

        def poll(_kind: int, _text: str, _progress: Any, reply: Any, _data: object) -> None:
            reply.user_interrupt = stopped.is_set()

        self.highs.setCallback(poll, None)
        for name, kind in highspy.cb.HighsCallbackType.__members__.items():
            if name.endswith("Interrupt"):
                self.highs.startCallback(kind)
        return stopped.set

    def _read(self, program: Program, settings: Settings) -> Solution:
        highs = self.highs
        reason = highs.getModelStatus()
        status = _STATUS.get(reason.name, "failed")
        if status == "infeasible" and settings.get("solver") == "hipo":
            status = "unbounded"  # An interior-point method's verdict is only a suspicion.
        message = highs.modelStatusToString(reason) if status == "failed" else ""
        found = highs.getSolution()
        if status in ("infeasible", "unbounded") or not found.value_valid:
            return Solution(status, message=message)
        x = np.array(found.col_value)
        if len(program.integer):
            return Solution(status, x, bound=highs.getInfo().mip_dual_bound, message=message)
        duals = np.array(found.col_dual + found.row_dual) if found.dual_valid else None
        basis = None if len(program.hessian.rows) else highs.getBasis()
        return Solution(status, x, duals, message=message, basis=basis)

    def _set(self, settings: Settings) -> None:
        for name, value in settings.items():
            if self.highs.setOptionValue(name, value).name == "kError":
                raise invopt.PlanningError(
                    f"HiGHS refuses the option {name}={value}; "
                    'run `pip install --upgrade "highspy[extras]"`'
                )


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("highs", Highs)
