"""Says why a row was not solved, and names the formula or the constraints at fault.

A convex constraint lies within its linearisation at any point, so a linearisation that the
backend finds infeasible proves the row infeasible.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, Sparse
from invopt_framework.base.errors import listed
from invopt_framework.model.algebra import calls
from invopt_framework.model.expressions import Call, Expression, product_value, written
from invopt_framework.programs.program import Program
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.conflicts import conflict
from invopt_framework.smooth.convexity import Faults, faults
from invopt_framework.smooth.points import ACCEPTABLE, Point, Units, violations
from invopt_framework.smooth.problems import Local, Problems

_GROWN, _ENDLESS = 50.0, 1e7
"""A variable that ends this many times beyond its guessed size may have run away, or has."""

_MOVING = 1e-3
"""Of a variable: a Newton step that shows that it has not come to rest."""


def cause(problems: Problems, point: Point, why: str, solver: Solver) -> str:
    """Say why a single row had this outcome, given its last point."""
    program = problems.program
    if why == "not convex":
        sizes = Units.at(problems, point, problems.local(point.x, point.y)).sizes
        return _not_convex(problems, faults(problems, point.x, sizes))
    factor, positive = problems.evaluate(program.factor, point.x)[:2]
    outcome, words = diagnosed(problems, point, solver, words=True)
    if outcome == why or (outcome == "failed" and why == "beyond the solver"):
        return words
    title = program.formulas.title
    if why == "undefined" and (positive.item() < 0 or not np.isfinite(factor.item())):
        return f"{title} has no finite value at {_values(problems, point.x[0], None)}"
    if why == "unbounded":
        return f"no constraint stops {title} from improving"
    return "no whole values meet the constraints" if why == "infeasible" else ""


def _not_convex(problems: Problems, found: Faults) -> str:
    """Describe the fault that was found in a single row."""
    program, formula, kink = problems.program, int(found.formula[0]), int(found.kink[0])
    formulas = program.formulas
    title = program.sides[formula - 1].title if formula else formulas.title
    shape = "concave" if formulas.sign < 0 and not formula else "convex"
    at = _values(problems, found.x[0], program.sides[formula - 1].body if formula else None)
    if kink >= 0:
        return f"{formulas.variables[kink].name} keeps {title} from being {shape} at {at}"
    return f"{title} is not {shape} at {at}"


def diagnosed(problems: Problems, point: Point, solver: Solver, words: bool) -> tuple[str, str]:
    """Return the outcome of one row that is convex but unsolved and, with `words`, its cause."""
    program, x = problems.program, point.x[0]
    lower, upper = np.hsplit(program.bounds(problems.inputs)[0], 4)[:2]
    local = problems.local(point.x, np.zeros(point.y.shape))
    if not (lower < np.inf).all() or not (upper > -np.inf).all():
        return "undefined", _undefined(problems, x)
    if (crossed := lower > upper).any():
        names = listed(program.formulas.variables[j].name for j in np.flatnonzero(crossed))
        return "infeasible", f"the lower bound of {names} is above the upper"

    x = np.nan_to_num(x, posinf=0.0, neginf=0.0)
    own = np.array([side.owner >= 0 for side in program.sides], bool)
    matrix, sides = tangents(local.matrix.member(0), local.values[0], x, own)
    # Far from zero, rounding would blur the constants of rows that depend on each other.
    exact = -problems.local(np.zeros(point.x.shape), point.y).values[0]
    sides = np.where(program.linear & np.isfinite(sides), exact, sides)
    above = np.where(program.equal & np.isfinite(sides), sides, np.inf)
    relaxed = Program(np.zeros(program.n), matrix, np.append(lower, sides), np.append(upper, above))
    if solver.solve(relaxed).status == "infeasible":
        named = attrs.evolve(
            program.quadratic,
            variables=tuple(program.place),
            constraints=tuple(side.name for side in program.sides),
        )
        return "infeasible", conflict(named, relaxed, solver) if words else ""
    function, pattern = program.arguments
    values, slopes = (part[0] for part in problems.evaluate(function, x[None]))
    linear = np.array([domain.linear for domain in program.domains], bool)
    rows, least = tangents(attrs.evolve(pattern, values=slopes), values, x, linear)

    def is_blocked(count: int) -> bool:
        sides = np.where(np.arange(len(least)) < count, least, -np.inf)
        within = relaxed.extended(np.zeros(0), np.zeros(0), rows, sides)
        return solver.solve(within).status == "infeasible"

    if linear.any() and is_blocked(len(least)):
        first = next(k for k in range(len(least)) if not words or is_blocked(k + 1))
        domain = program.domains[first]
        return "undefined", (
            f"{written(domain.call)} in {domain.title} needs {written(domain.argument)} to be "
            "positive, which the constraints do not allow"
        )
    if not local.finite[0] or not problems.in_domain(point.x)[0]:
        return "undefined", _undefined(problems, x)
    return _runaway(problems, point)


def tangents(matrix: Sparse, values: Floats, x: Floats, used: Mask) -> tuple[Sparse, Floats]:
    """Return tangents as rows and their lower bounds. One that is not finite bounds nothing."""
    broken = np.bincount(matrix.rows, ~np.isfinite(matrix.values), len(values)) > 0
    usable = used & ~broken & np.isfinite(values)
    matrix = attrs.evolve(matrix, values=np.where(usable[matrix.rows], matrix.values, 0.0))
    return matrix, np.where(usable, matrix @ x - values, -np.inf)


def _runaway(problems: Problems, point: Point) -> tuple[str, str]:
    formulas, x = problems.program.formulas, point.x[0]
    point = attrs.evolve(point, x=problems.evaluate(problems.program.tightened, point.x)[0])
    local = problems.local(point.x, point.y)
    units = Units.at(problems, point, local)
    feasible = violations(local, units)[0] <= ACCEPTABLE
    endless = np.isinf(np.where(x > 0, problems.upper[0], problems.lower[0]))
    growth = (np.abs(x) / point.guess[0] * endless)[: problems.program.stated]
    fading = drifting(problems, point, local, units)[0, : len(growth)]
    far = np.flatnonzero((growth > max(_GROWN, growth.max() ** 0.5)) | fading)
    if feasible and len(far) and (growth.max() > _ENDLESS or _is_ray(problems, point, far)):
        names = listed(formulas.variables[j].name for j in far)
        return "unbounded", f"no constraint stops {names} from improving {formulas.title}"
    return "failed", f"no point was found that meets the optimality conditions of {formulas.title}"


def drifting(problems: Problems, point: Point, local: Local, units: Units) -> Mask:
    """Mark the variables that nothing holds back, though their slope has faded to nothing."""
    endless = np.isinf(np.where(point.x > 0, problems.upper, problems.lower))
    outwards = (local.gradient * point.x < 0) & (units.reduced / local.gradient > 0.5)
    step = np.abs(units.reduced) / local.curvatures
    moving: Mask = (step > _MOVING * np.abs(point.x)) & (units.sizes == np.abs(point.x))
    return np.asarray(endless & outwards & moving)


def _is_ray(problems: Problems, point: Point, far: Indices) -> bool:
    """Say whether the constraints still hold, and the objective still falls, much further out."""
    x = point.x.copy()
    x[:, far] *= _GROWN
    (x,) = problems.evaluate(problems.program.tightened, x)
    local = problems.local(x, point.y)
    broken = violations(local, Units.at(problems, attrs.evolve(point, x=x), local))[0]
    return bool(broken <= ACCEPTABLE and local.gradient[0] @ (x - point.x)[0] <= 0)


def _undefined(problems: Problems, x: Floats) -> str:
    """Name the innermost part of a formula that has no value."""
    formulas, named = problems.program.formulas, _named(problems, x)
    for title, part in formulas.parts():
        for call in calls(part):
            if not np.isfinite(product_value((call,), named)):
                return f"{written(call)} in {title} has no value at {_at(call, named)}"
    return f"{formulas.title} or a constraint has no finite slope at {_values(problems, x, None)}"


def _named(problems: Problems, x: Floats) -> dict[str, np.float64]:
    program, inputs = problems.program, problems.inputs[0]
    given = {name: inputs[j] for name, j in program.column.items() if isinstance(name, str)}
    return given | dict(zip(program.place, x, strict=True))


def _at(call: Call, named: dict[str, np.float64]) -> str:
    return listed((f"{name} = {named[name]:.6g}" for name in sorted(call.names)), 8)


def _values(problems: Problems, x: Floats, formula: Expression | None) -> str:
    """List the unknowns and a few variables that stand in a row of g, or else in the objective."""
    program, named = problems.program, _named(problems, x)
    held = set((formula or program.formulas.objective).names())
    groups = program.inputs.unknowns, program.inputs.signals, program.formulas.stated
    shown = (listed((f"{n} = {named[n]:.6g}" for n in group if n in held), 6) for group in groups)
    return ", ".join(filter(None, shown)) or "any point"
