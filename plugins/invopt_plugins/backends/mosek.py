"""Backend `mosek`: LPs, QPs, MILPs and MIQPs. It has no SOS1, so the core branches on pairs."""

from __future__ import annotations

import functools
import math
import re
import threading
from collections.abc import Iterator
from typing import Any, ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Program, Solution
from invopt_plugins.backends import solvers
from invopt_plugins.backends.sessions import CheckedSession, Settings

_SEARCH = {
    "MSK_DPAR_MIO_TOL_REL_GAP": solvers.GAP,
    "MSK_DPAR_MIO_TOL_ABS_GAP": solvers.GAP,
    "MSK_DPAR_MIO_TOL_ABS_RELAX_INT": 1e-9,
}
_SIMPLEX = {"MSK_IPAR_OPTIMIZER": "MSK_OPTIMIZER_FREE_SIMPLEX"}
_INTERIOR = {"MSK_IPAR_OPTIMIZER": "MSK_OPTIMIZER_FREE"}
_WHERE = "at ~/mosek/mosek.lic or set MOSEKLM_LICENSE_FILE"
_LICENCE_FAULTS = (
    ("missing_license", "it finds no licence", f"put one {_WHERE}"),
    ("license_expired", "its licence has expired", f"put a renewed one {_WHERE}"),
    ("license_max", "all its licence's tokens are in use", "wait for one, or use fewer --jobs"),
    (
        "license_version",
        "its licence is for another version",
        "renew it, or install the version of mosek that it covers",
    ),
    (
        "server_version|no_server_support",
        "its licence server is too old for this version",
        "have the server upgraded, or install an older mosek",
    ),
    (
        "license_server|cannot_connect|daemon|no_server_line",
        "its licence server cannot be reached",
        "check that the server runs, and its address in the licence or in MOSEKLM_LICENSE_FILE",
    ),
    ("hostid", "its licence is for another machine", f"put this machine's {_WHERE}"),
    (
        "size_license|prob_license|optimizer_license|license_feature|platform_not",
        "its licence does not cover this problem or platform",
        "ask MOSEK for one that does, or use --backend highs",
    ),
    ("flexlm", "its licence manager failed", "check the licence file, and the server's log if any"),
    ("license", "its licence is not valid", f"put an unedited copy {_WHERE}"),
)


@attrs.frozen
class Mosek:
    """MOSEK, for LPs, QPs, MILPs and MIQPs. It needs a licence."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic", "integer"},)

    def missing(self) -> str | None:
        if remedy := solvers.not_installed("mosek"):
            return remedy
        import mosek

        try:
            _environment().checkoutlicense(mosek.feature.pts)
            # A token that this process kept would be one fewer for its workers.
            _environment().checkinlicense(mosek.feature.pts)
        except mosek.Error as error:
            return licence_fault(error.errno) or str(error.msg)
        return None

    def open(self, program: Program) -> MosekSession:
        return MosekSession(program)


@functools.cache
def _environment() -> Any:
    import mosek

    return mosek.Env()


def licence_fault(code: Any) -> str | None:
    """Return what is wrong and what to do, if one of MOSEK's codes is about its licence."""
    for names, fault, remedy in _LICENCE_FAULTS:
        if re.search(names, str(code)):
            return f"{fault} (error {int(code)}); {remedy}"
    return None


class MosekSession(CheckedSession):
    """One MOSEK task."""

    def __init__(self, program: Program) -> None:
        if len(program.integer):
            super().__init__([_SEARCH])
        else:
            super().__init__([_INTERIOR] if len(program.hessian.rows) else [_SIMPLEX, _INTERIOR])

    def another(self, program: Program) -> MosekSession:
        return type(self)(program)

    def load(self, program: Program) -> None:
        import mosek

        self.task = task = _environment().Task()
        task.putintparam(mosek.iparam.num_threads, 1)
        task.appendvars(program.n)
        task.appendcons(program.m)
        # MOSEK would keep only the last of the triplets at one place.
        rows = solvers.by_rows(program.matrix)
        squares = solvers.by_rows(solvers.strictly_convex(program.hessian), np.greater_equal)
        task.putaijlist(rows.rows.tolist(), rows.columns.tolist(), rows.values)
        task.putqobj(squares.rows.tolist(), squares.columns.tolist(), squares.values)
        integer = program.integer.tolist()
        task.putvartypelist(integer, [mosek.variabletype.type_int] * len(integer))
        self.update(program, program)

    def update(self, old: Program, new: Program) -> bool:
        from mosek import boundkey

        n, lower, upper = new.n, new.lower, new.upper
        kinds = (boundkey.fr, boundkey.lo, boundkey.up, boundkey.ra, boundkey.fx)
        keys = [kinds[k] for k in (lower > -math.inf) + 2 * (upper < math.inf) + (lower == upper)]
        lower, upper = (np.where(np.isinf(side), 0.0, side) for side in (lower, upper))
        self.task.putvarboundslice(0, n, keys[:n], lower[:n], upper[:n])
        self.task.putconboundslice(0, new.m, keys[n:], lower[n:], upper[n:])
        self.task.putcslice(0, n, new.cost.tolist())
        self.task.putcfix(new.constant)
        return True

    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        import mosek

        task, stopped = self.task, threading.Event()
        limit = time_limit if time_limit < math.inf else -1.0
        for name, value in {**settings, "MSK_DPAR_OPTIMIZER_MAX_TIME": limit}.items():
            task.putparam(name, str(value))
        task.set_Progress(lambda _: int(stopped.is_set()))
        # An old solution must not pass for a new one.
        for kind in (mosek.soltype.bas, mosek.soltype.itr, mosek.soltype.itg):
            task.deletesolution(kind)
        try:
            ending = solvers.interruptible(self.optimize, stopped.set)
        except mosek.Error as error:
            if fault := licence_fault(error.errno):
                raise invopt.PlanningError(f"MOSEK cannot run: {fault}") from None
            return Solution("failed", message=error.msg)
        return self.read(program, ending)

    def optimize(self) -> Any:
        """Make the one call that needs a licence, and return its termination code."""
        return self.task.optimize()

    def read(self, program: Program, ending: Any) -> Solution:
        """Return the task's solution."""
        import mosek

        task, kinds, integer = self.task, mosek.soltype, len(program.integer) > 0
        kind = kinds.itg if integer else kinds.bas if task.solutiondef(kinds.bas) else kinds.itr
        if not task.solutiondef(kind):
            status = status_of(ending, mosek.prosta.unknown, mosek.solsta.unknown)
            return Solution(status, message=str(ending))
        state = task.getsolsta(kind)
        status = status_of(ending, task.getprosta(kind), state)
        message = f"{ending}, {state}" if status == "failed" else ""
        if status in ("infeasible", "unbounded"):
            return Solution(status)
        x = np.array(task.getxx(kind))
        if integer:
            found = state in (mosek.solsta.integer_optimal, mosek.solsta.prim_feas)
            bounded = task.getintinf(mosek.iinfitem.mio_obj_bound_defined)
            bound = task.getdouinf(mosek.dinfitem.mio_obj_bound) if bounded else -math.inf
            return Solution(status, x if found else None, bound=bound, message=message)
        reduced = np.subtract(task.getslx(kind), task.getsux(kind))
        return Solution(status, x, np.concatenate((reduced, task.gety(kind))), message=message)


def status_of(ending: Any, problem: Any, solution: Any) -> invopt.Status:
    """Combine MOSEK's termination code, problem status and solution status."""
    from mosek import prosta, rescode, solsta

    if ending == rescode.trm_max_time:
        return "time-limit"
    if solution in (solsta.optimal, solsta.integer_optimal):
        return "optimal"
    if problem in (prosta.prim_infeas, prosta.prim_and_dual_infeas):
        return "infeasible"
    if problem in (prosta.dual_infeas, prosta.prim_infeas_or_unbounded):
        return "unbounded"
    return "failed"


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("mosek", Mosek)
