"""What backends share in handing a program to a solver and waiting for it."""

from __future__ import annotations

import importlib.util
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Indices, Program, Sparse

_T = TypeVar("_T")

GAP = 1e-9
"""The gap at which a solver's own search may stop. The usual 1e-4 moves the unknowns visibly."""

SMALL = 300
"""Up to this many variables and rows, a convex program takes milliseconds by any method."""

_HEAVIER = 2e-9
"""Twice the share by which the core lets a Hessian fall short of convex."""

_SEARCH_START, _SEARCH_FACTOR = 2000, 10
"""A search spends this work on presolve, and this many times its LPs' on cuts and heuristics."""


def work(program: Program, pivots: float = 0, factorisations: float = 0) -> float:
    """Return the nominal microseconds in one call to a sparse solver, from what it counted.

    A node of a search counts as a pivot. A pivot touches only a part of a large sparse program.
    """
    each = 2 + 0.2 * program.size**0.5
    start = 200 + 0.3 * program.size * (1 + factorisations)
    if len(program.integer) or len(program.pairs):
        start, each = start + _SEARCH_START, each * _SEARCH_FACTOR
    return float(start + pivots * each)


def interruptible(work: Callable[[], _T], stop: Callable[[], object]) -> _T:
    """Do `work` in a thread, since Python sees no Ctrl-C while its own is inside a solver."""
    from concurrent.futures import Future

    result: Future[_T] = Future()

    def perform() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=perform, daemon=True)
    try:
        thread.start()
        # Ctrl-C does not always break into a wait that has no timeout.
        while thread.is_alive():
            thread.join(0.2)
    except BaseException:
        # A solver forgets a request to stop that comes before it has started.
        for _ in range(20):
            if not result.done():
                stop()
                time.sleep(0.05)
        raise
    return result.result()


def is_quick(program: Program) -> bool:
    """Say whether a solve is surely over before Ctrl-C is missed, and so needs no thread."""
    if program.n + program.m > SMALL or len(program.pairs):
        return False
    at = program.integer
    return not len(at) or bool(np.log2(program.upper[at] - program.lower[at] + 1).sum() <= 20)


def not_installed(package: str) -> str | None:
    """Return the remedy if a solver's package is absent."""
    if importlib.util.find_spec(package) is not None:
        return None
    return f"{package} is not installed; run `pip install {package}`"


def tolerance(program: Program) -> float:
    """Return a feasibility tolerance: tight, but above the rounding error in the rows' sides."""
    sides = np.abs(np.concatenate((program.lower[program.n :], program.upper[program.n :])))
    return float(np.clip(1e-13 * sides[sides < 1e20].max(initial=0.0), 1e-9, 1e-6))


def by_rows(matrix: Sparse, triangle: Callable[..., Any] | None = None) -> Sparse:
    """Sort the cells by row, add up repeats and drop zeros, without the cost of loading SciPy.

    `triangle(row, column)` says which cells to keep.
    """
    width = matrix.shape[1]
    cells, place = np.unique(matrix.rows * width + matrix.columns, return_inverse=True)
    rows, columns = np.divmod(cells, width)
    values = np.bincount(place, matrix.values, len(cells)).astype(float)
    kept = (values != 0) & (True if triangle is None else triangle(rows, columns))
    return Sparse(matrix.shape, rows[kept], columns[kept], values[kept])


def strictly_convex(hessian: Sparse) -> Sparse:
    """Return a Hessian that passes any solver's test of convexity.

    The core accepts a singular matrix whose digits were rounded. A slightly heavier diagonal
    makes up for that, and the answer is then refined on the true one.
    """
    coupled = np.unique(hessian.rows[hessian.rows != hessian.columns])
    if not len(coupled) or invopt.curvature(hessian.take(coupled).T.take(coupled)) > 0:
        return hessian
    extra = Sparse(hessian.shape, coupled, coupled, _HEAVIER * hessian.main_diagonal[coupled])
    return Sparse.assemble(hessian.shape, (0, 0, hessian), (0, 0, extra))


def row_starts(matrix: Sparse) -> Indices:
    """Return where each row of a sorted matrix starts, and where the last one ends."""
    return np.searchsorted(matrix.rows, np.arange(matrix.shape[0] + 1))


def with_reduced_costs(program: Program, x: Floats, row_duals: Floats) -> Floats:
    """Return the stacked duals, given only those of the rows."""
    reduced = program.hessian @ x + program.cost - row_duals @ program.matrix.operator
    return np.concatenate((reduced, row_duals))


def highs_attempts(program: Program) -> list[dict[str, Any]]:
    """Return the options with which HiGHS should try a convex program, in order."""
    size = program.n + program.m
    tight: dict[str, Any] = {
        "primal_feasibility_tolerance": tolerance(program),
        "dual_feasibility_tolerance": 1e-9,
    }
    if not len(program.hessian.rows):
        loose = dict.fromkeys(tight, 1e-7)
        return [tight | {"presolve": "off" if size <= SMALL else "on"}, loose | {"presolve": "on"}]
    # The active-set method can cycle, and its default ridge moves the optimum.
    active_set = tight | {"solver": "qpasm", "qp_iteration_limit": 100 + 10 * size}
    attempts = [active_set | {"qp_regularization_value": ridge} for ridge in (0.0, 1e-7)]
    # With normal equations, HiGHS 1.16.1 can crash the process on a QP that has no effective row.
    interior = {"solver": "hipo", "hipo_system": "augmented", "ipm_iteration_limit": 300}
    return [*attempts, interior] if size <= SMALL else [interior, *attempts]
