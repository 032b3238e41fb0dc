"""Backend `pyomo`: any solver that Pyomo reaches.

Pyomo cannot say what a solver does with integers or SOS sets, and some ignore them. So the
solver sees only convex programs, whose answers can be proven, and the core's search does the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Program, Solution, Sparse
from invopt_plugins.backends import solvers
from invopt_plugins.backends.sessions import CheckedSession, Settings

_STATUS: dict[str, invopt.Status] = {
    "optimal": "optimal",
    "globallyOptimal": "optimal",
    "locallyOptimal": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "unbounded",
    "maxTimeLimit": "time-limit",
}


@attrs.frozen
class Pyomo:
    """Any solver that Pyomo reaches, by its name there."""

    solver: str = "highs"
    solver_options: Mapping[str, int | float | str] = attrs.field(factory=dict, hash=False)
    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves: ClassVar[tuple[set[invopt.Feature], ...]] = ({"quadratic"},)

    def missing(self) -> str | None:
        if reason := _trial(self.solver, tuple(self.solver_options.items()), quadratic=False):
            return (
                f"Pyomo cannot run the solver '{self.solver}' ({reason}); install or license it, "
                "or name another with --set solver=NAME (`pyomo help --solvers` lists them)"
            )
        return None

    def open(self, program: Program) -> PyomoSession:
        options = tuple(self.solver_options.items())
        if len(program.hessian.rows) and (reason := _trial(self.solver, options, quadratic=True)):
            raise invopt.PlanningError(
                f"Pyomo's solver '{self.solver}' cannot solve programs with a quadratic objective "
                f"({reason}); name another with --set solver=NAME, such as highs or ipopt"
            )
        return PyomoSession(self, program)


@functools.cache
def _trial(solver: str, options: tuple[tuple[str, Any], ...], quadratic: bool) -> str:
    """Say why a solver fails on a tiny program. `available()` is true even with no licence."""
    hessian = Sparse.diagonal([1.0]) if quadratic else Sparse((1, 1))
    program = Program(np.ones(1), Sparse.of([[1.0]]), np.arange(2.0), np.full(2, 2.0), hessian)
    session = PyomoSession(Pyomo(solver, dict(options)), program)
    found = session.solve(program, math.inf, None)
    return "" if found.status == "optimal" else found.message or found.status


class PyomoSession(CheckedSession):
    """Builds a Pyomo model for each solve."""

    def __init__(self, backend: Pyomo, program: Program) -> None:
        self.backend = backend
        # HiGHS needs its own settings in any guise: by default it can cycle for ever on a QP.
        own = solvers.highs_attempts(program) if backend.solver.endswith("highs") else [{}]
        attempts = [{"options": {**each, **backend.solver_options}, "duals": True} for each in own]
        # An interface that has no duals raises an error when it is asked for them.
        super().__init__([*attempts, attempts[0] | {"duals": False}])

    def another(self, program: Program) -> PyomoSession:
        return PyomoSession(self.backend, program)

    def load(self, program: Program) -> None:
        """Leave the building to whichever process solves."""

    def run(
        self, program: Program, settings: Settings, time_limit: float, start: Solution | None
    ) -> Solution:
        task = (self.backend.solver, program, settings, time_limit)
        if solvers.is_quick(program):
            return _solve(*task)
        # Pyomo has no way to stop a solver, so a long solve goes to a process that can be killed.
        from invopt_plugins.backends.pyomo.worker import in_worker

        return in_worker(_solve, *task) or Solution("failed", message="the solver crashed")


def _solve(name: str, program: Program, settings: Settings, time_limit: float) -> Solution:
    import pyomo.environ as pyo
    from pyomo.common.log import LoggingIntercept

    model = invopt.to_pyomo(program)
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT if settings["duals"] else pyo.Suffix.LOCAL)
    keywords = {"options": settings["options"]}
    if time_limit < 1e9:
        keywords["timelimit"] = math.ceil(time_limit)  # Some solvers take only whole seconds.
    with LoggingIntercept(module="pyomo"):
        try:
            solver = pyo.SolverFactory(name)
            if not solver.available(exception_flag=False):
                return Solution("failed", message="it is unknown or not installed")
            results = solver.solve(model, load_solutions=False, **keywords)
            ending = results.solver.termination_condition.name
            if _STATUS.get(ending) == "optimal":
                model.solutions.load_from(results)
                return _read(model, program)
        except Exception as error:  # Each of Pyomo's interfaces raises its own classes.
            return Solution("failed", message=" ".join(str(error).split())[:200])
    if ending == "userInterrupt":
        raise KeyboardInterrupt
    if ending == "infeasible" and len(program.hessian.rows):
        ending = "infeasibleOrUnbounded"  # A local solver says so when stuck, so it is checked.
    return Solution(_STATUS.get(ending, "failed"), message=f"it ended as '{ending}'")


def _read(model: Any, program: Program) -> Solution:
    # A variable that appears nowhere never reaches the solver.
    x = np.array([variable.value for variable in model.x.values()], float)
    x = np.where(x == x, x, np.clip(0.0, program.lower[: len(x)], program.upper[: len(x)]))
    if not len(model.dual):
        return Solution("optimal", x)
    prices = np.zeros(program.m)
    prices[list(model.rows)] = [model.dual.get(row, 0.0) for row in model.rows.values()]
    return Solution("optimal", x, solvers.with_reduced_costs(program, x, prices))


@invopt.hookimpl
def invopt_backends() -> Iterator[invopt.Component]:
    yield invopt.Component("pyomo", Pyomo)
