"""How decisions and duals move with the unknowns, by the implicit function theorem."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Scatter, Sparse
from invopt_framework.model.observed import Observed
from invopt_framework.programs.program import Program
from invopt_framework.smooth.failures import tangents
from invopt_framework.smooth.interior import Smoothing
from invopt_framework.smooth.points import Point, Units, binding
from invopt_framework.smooth.problems import Problems
from invopt_framework.smooth.systems import Systems


def jacobian(
    problems: Problems,
    point: Point,
    observed: Observed,
    systems: Systems,
    smoothing: Smoothing | None = None,
) -> Floats:
    """Return the observed columns' derivatives at solved points, as (rows, columns, unknowns)."""
    program, n, m = problems.program, problems.program.n, problems.program.m
    local = problems.local(point.x, point.y)
    extra = () if smoothing is None else (smoothing.proximal, smoothing.softness)
    units = Units.at(problems, point, local)
    systems.factor(problems, point, local, units, *extra)
    function, pattern = program.sensitivity
    (slopes,) = problems.evaluate(function, point.x, point.y)
    slopes = np.nan_to_num(slopes, posinf=0.0, neginf=0.0)

    # A bound that moves pushes on its variable as hard as it is stiff.
    weights = np.zeros((len(problems), pattern.shape[0]))
    weights[:, :n], weights[:, n : n + m] = -1.0 * ~problems.fixed, -1.0
    weights[:, n + m + program.bounded + n * program.upper_side] = systems.stiffness
    weights[:, n + m : -n] += systems.diagonal * problems.fixed
    places = np.concatenate((np.arange(n + m), np.arange(n), np.arange(n)))[pattern.rows]
    right = np.zeros((len(problems), n + m, pattern.shape[1]))
    cells = Scatter(places * pattern.shape[1] + pattern.columns)
    cells.add(slopes * weights[:, pattern.rows], right.reshape(len(right), -1))
    if smoothing is not None:
        gives = smoothing.softness * point.y + point.slacks * ~program.equal
        scaling = np.hstack((units.reduced * ~problems.fixed, gives))
        right += scaling[:, :, None] * smoothing.growth[:, None, :]
    steps = systems.solve(right)
    dx, dy = steps[:, :n], -steps[:, n:]
    if observed.has_duals:
        factor, _, by_x, by_theta = problems.evaluate(program.factor, point.x)
        rise = np.einsum("kj,kjp->kp", by_x, dx) + by_theta
        dy = factor[:, :, None] * dy + point.y[:, :, None] * rise[:, None, :]
        if smoothing is None:
            dy *= binding(point, local, units)[:, :, None]
        dy = np.stack([(program.duals @ part.T).T for part in np.moveaxis(dy, 2, 0)], axis=2)
    return np.nan_to_num(observed.change(dx[:, : program.stated], dy), posinf=0.0, neginf=0.0)


def feasible_set(problems: Problems, x: Floats, theta: Floats) -> Program:
    """Return one row's bounds and linear rows as a program over (θ, x), linearised in θ at x."""
    program, n, m, count = problems.program, problems.program.n, problems.program.m, len(theta)
    y, (function, pattern) = np.zeros((1, m)), program.sensitivity
    local, (slopes,) = problems.local(x, y), problems.evaluate(function, x, y)
    values = np.concatenate((local.values[0], (x - problems.lower)[0], (x - problems.upper)[0]))
    by_theta = attrs.evolve(pattern, values=slopes[0]).take(np.arange(n, pattern.shape[0]))
    unit = Sparse.diagonal(np.ones(n))
    blocks = [(0, 0, by_theta.scaled(np.repeat([1.0, -1.0], (m, 2 * n))))]
    blocks += [(0, count, local.matrix.member(0)), (m, count, unit), (m + n, count, unit)]
    rows = Sparse.assemble((len(values), count + n), *blocks)
    used = np.append(program.linear, np.ones(2 * n, bool))
    rows, sides = tangents(rows, values, np.append(theta, x), used)
    at_most, equal = (
        np.arange(len(values)) >= m + n,
        np.append(program.equal, np.zeros(2 * n, bool)),
    )
    upper = np.where((at_most | equal) & (sides > -np.inf), sides, np.inf)
    free = np.full(count + n, np.inf)
    lower = np.append(-free, np.where(at_most, -np.inf, sides))
    return Program(np.zeros(count + n), rows, lower, np.append(free, upper))


def effects(problems: Problems, point: Point) -> Floats:
    """Return each unknown's largest effect on a slope, a row or a bound, relative to its size."""
    program = problems.program
    local = problems.local(point.x, np.zeros(point.y.shape))
    units = Units.at(problems, point, local)
    stakes = np.abs(local.gradient * units.sizes).mean(axis=1, keepdims=True)
    forces = np.where(stakes > 0, stakes, np.nan) / units.sizes
    function, pattern = program.sensitivity
    (slopes,) = problems.evaluate(function, point.x, np.zeros(point.y.shape))
    beside = np.hstack((forces, units.rows, units.sizes, units.sizes))[:, pattern.rows]
    largest = np.zeros(pattern.shape[1])
    relative = np.nan_to_num(np.median(np.abs(slopes) / beside, axis=0), posinf=0.0)
    np.maximum.at(largest, pattern.columns, relative)
    return largest
