"""Sequential quadratic programming, whose QPs are solved as a table of QPs is.

So a row first tries its last active set, and otherwise goes to the backend. A problem that is
itself an LP, a QP or a MILP takes a single step.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Sparse
from invopt_framework.model.decisions import Decisions
from invopt_framework.programs.program import ActiveSets
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.chunks import Chunk
from invopt_framework.qp.parametric import ParametricProgram, Sections, Terms
from invopt_framework.smooth.points import TOLERANCE, Point, Units, errors
from invopt_framework.smooth.problems import Local, Problems

_MOST_STEPS = 8
_TO_EDGE = 0.9
"""A step covers at most this share of the way to the edge of a domain."""

_ON_BOUND = 1e-15
"""Of a unit: what stands for a slack or a multiplier of zero, which must be positive."""


def quadratic_model(hessian: Sparse, matrix: Sparse, integer: Indices) -> ParametricProgram:
    """Return the QP of these patterns whose features are 1, and then its own numbers."""
    m, n = matrix.shape
    ends = np.cumsum([0, n, len(hessian.rows), len(matrix.rows), n + m, n + m]).tolist()
    each = np.arange(ends[-1])
    return ParametricProgram(
        variables=("",) * n,
        constraints=("",) * m,
        signals=(),
        derived=(),
        unknown_count=0,
        sign=1.0,
        constant=0.0,
        integer=integer,
        equal=np.zeros(n + m, bool),
        hessian=hessian,
        matrix=matrix,
        sections=Sections(*map(slice, ends, ends[1:])),
        base=np.zeros(len(each)),
        terms=Terms(each, each + 1, np.zeros_like(each), np.ones(len(each))),
    )


def single_step(
    problems: Problems, start: Point, solver: Solver, last: ActiveSets | None
) -> tuple[Point, Decisions]:
    """Solve problems that are their own quadratic model. The decisions hold the exact x."""
    units = Units.at(problems, start, problems.local(start.x, start.y))
    units.sizes[:, problems.program.quadratic.integer] = 1.0
    origin = attrs.evolve(start, x=np.zeros(start.x.shape))
    local = problems.local(origin.x, start.y)
    found = _solved(problems.lower, problems.upper, local, units, solver, last)
    found.x[:] = np.clip(found.x, problems.lower, problems.upper)
    return _moved(problems, origin, local, units, found), found


def sequential_qp(
    problems: Problems, point: Point, solver: Solver, active: ActiveSets
) -> tuple[Point, ActiveSets]:
    """Take steps from points that are near their optima. A row keeps only those that help."""
    point, rows = point.copy(), np.arange(len(problems))
    before = np.full(len(rows), np.inf)
    trial, active = point, active.copy()
    for left in range(_MOST_STEPS, -1, -1):
        local = problems.local(trial.x, trial.y)
        units = Units.at(problems, trial, local)
        error = errors(problems, trial, local, units)
        better = error < before
        point[rows[better]] = trial[better]
        going = better & (error > TOLERANCE)
        if not (going.any() and left):
            break
        problems, trial, local, units = problems[going], trial[going], local[going], units[going]
        rows, before = rows[going], error[going]
        ends = np.stack((problems.lower, problems.upper), axis=1) - trial.x[:, None]
        ends[problems.edges] *= _TO_EDGE
        found = _solved(ends[:, 0], ends[:, 1], local, units, solver, active[rows])
        active[rows], before[~found.solved] = found.active, 0.0
        trial = _moved(problems, trial, local, units, found)
    return point, active


def _solved(
    lower: Floats,
    upper: Floats,
    local: Local,
    units: Units,
    solver: Solver,
    last: ActiveSets | None,
) -> Decisions:
    """Return the steps within these bounds that solve the quadratic models, with their duals."""
    program, count = local.program, len(lower)
    hessian, matrix, sizes, rows = program.hessian, program.matrix, units.sizes, units.rows
    sides = -local.values / rows
    numbers = (
        np.ones((count, 1)),
        local.gradient * sizes / units.objective,
        local.curving * sizes[:, hessian.rows] * sizes[:, hessian.columns] / units.objective,
        local.linking * sizes[:, matrix.columns] / rows[:, matrix.rows],
        *(lower / sizes, sides, upper / sizes, np.where(program.equal, sides, np.inf)),
    )
    found = Decisions.blank(np.zeros(0), count, program.n, program.m)
    Chunk(program.quadratic, solver, found.theta, np.hstack(numbers), None, last).solve(found)
    found.x[:] *= sizes
    found.duals[:] *= units.objective / np.hstack((sizes, rows))
    return found


def _moved(problems: Problems, at: Point, local: Local, units: Units, step: Decisions) -> Point:
    """Return the ends of steps as interior points."""
    program, room = problems.program, _ON_BOUND * units.sizes * ~problems.fixed
    x = problems.clipped(np.clip(at.x + step.x, problems.lower + room, problems.upper - room))
    slacks = np.maximum(local.values + local.matrix.times(step.x), _ON_BOUND * units.rows)
    duals = np.hstack((program.sign * step.duals[:, program.bounded], step.y))
    least = _ON_BOUND * units.objective / np.hstack((units.sizes[:, program.bounded], units.rows))
    multipliers = np.maximum(duals, least) * problems.paired
    multipliers[:, len(program.bounded) :][:, program.equal] = step.y[:, program.equal]
    return Point(x, at.guess, at.worth, slacks, multipliers)
