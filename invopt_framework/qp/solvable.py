"""Keeps the unknowns where the forward problems are feasible, bounded and convex."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.region import Region
from invopt_framework.programs.distances import squared_distance
from invopt_framework.programs.program import Program
from invopt_framework.qp.kkt import Kkt
from invopt_framework.qp.sensitivity import objective_parts

Cut: TypeAlias = tuple[Floats, float]
"""The normal a and the side b of `a'θ >= b`."""

_ROWS_AT_ONCE = 5
_MARGIN = 1e-7


def cut_off(forward: Forward, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
    """Return the region with a θ cut off at which some rows have no optimum.

    The θ at which a row is solvable form a convex set, so the plane through the nearest of them
    loses none. Return None where no such θ is found.
    """

    def cut_of(row: int) -> Cut | None:
        features, theta = forward.data.features[row], decisions.theta
        if decisions.why(row) == "not convex":
            return _convexity_cut(forward.model, features, theta)
        return _nearest_cut(forward, region, features, theta, sizes, decisions.why(row))

    return with_cuts(forward, decisions, region, sizes, cut_of, _MARGIN)


def with_cuts(
    forward: Forward,
    decisions: Decisions,
    region: Region,
    sizes: Floats,
    cut_of: Callable[[int], Cut | None],
    clearance: float,
) -> Region | None:
    """Return the region within the cuts of a few rows that failed, by a share of the sizes."""
    cuts, sides, failed = [], [], np.flatnonzero(decisions.outcome)
    for row in failed[:: max(len(failed) // _ROWS_AT_ONCE, 1)].tolist():
        cut = cut_of(row)
        if cut is not None and (size := float(np.linalg.norm(cut[0] * sizes))):
            cuts.append(cut[0] / size)
            sides.append(cut[1] / size)
    for margin in (clearance, 0.0) if cuts else ():
        smaller = region.cut(np.array(cuts), np.array(sides) + margin)
        if forward.solver.solve(smaller.program()).x is not None:
            return smaller
    return None


def _convexity_cut(model: Model, features: Floats, theta: Floats) -> Cut:
    """Return v'Q(θ)v >= 0 for the direction v of least curvature."""
    program = model.program
    direction = np.linalg.eigh(program.at(features, theta).hessian.dense)[1][:, 0]
    both = objective_parts(program, np.array([features] * 2), np.array([direction, -direction]))
    curvature = both.sum(axis=0)
    return curvature[:-1], -float(curvature[-1])


def _nearest_cut(
    forward: Forward,
    region: Region,
    features: Floats,
    theta: Floats,
    sizes: Floats,
    why: str,
) -> Cut | None:
    """Project θ onto those that make a row feasible, or that make its dual feasible."""
    if why not in ("infeasible", "unbounded"):
        return None
    relaxed = Kkt(forward.model, theta).at(features).encoding.program
    rows = np.arange(relaxed.m) < forward.model.program.n
    dropped = relaxed.n + np.flatnonzero(rows if why == "infeasible" else ~rows)
    lower, upper = relaxed.lower.copy(), relaxed.upper.copy()
    lower[dropped], upper[dropped] = -np.inf, np.inf
    return projection_cut(forward, region.confine(relaxed.within(lower, upper)), theta, sizes)


def projection_cut(forward: Forward, program: Program, theta: Floats, sizes: Floats) -> Cut | None:
    """Return the plane through the nearest θ that a program over (θ, anything) allows."""
    unknowns = attrs.evolve(Sparse.diagonal(1 / sizes), shape=(len(theta), program.n))
    x = forward.solver.solve(program.plus(squared_distance(unknowns, theta / sizes))).x
    if x is None:
        return None
    normal = (x[: len(theta)] - theta) / sizes**2
    return normal, float(normal @ x[: len(theta)])
