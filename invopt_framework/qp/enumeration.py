"""Solves small pure-integer programs by trying every point, for many rows at once."""

from __future__ import annotations

import functools
import math

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.programs.checks import EXACT, INTEGRALITY
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.parametric import ParametricProgram

_MOST_CELLS = 200_000
"""Up to this many points times rows of A, trying them all is faster than a call to a solver."""

_CELLS_AT_ONCE = 2_000_000


@functools.lru_cache(maxsize=32)
def point_count(program: ParametricProgram) -> int:
    """Return the number of whole points within a program's bounds, or 0 if they are too many."""
    n, at = program.n, program.sections
    moving = (program.terms.within(side).slot < n for side in (at.lower, at.upper))
    if len(program.integer) < n or program.varies("hessian") or any(map(np.any, moving)):
        return 0
    lower, upper = _whole_bounds(program)
    count = math.prod((upper - lower + 1).clip(0).tolist())
    return int(count) if count * (1 + program.m) <= _MOST_CELLS else 0


def enumerated(program: ParametricProgram, batch: Batch) -> tuple[Floats, Mask]:
    """Return each row's best feasible point, and which rows have one."""
    points, curvatures = _points(program)
    x, feasible = np.zeros((len(batch), program.n)), np.zeros(len(batch), bool)
    step = max(_CELLS_AT_ONCE // (len(points) * (1 + program.m)), 1)
    for rows in (slice(top, top + step) for top in range(0, len(batch), step)):
        part, n = batch[rows], program.n
        activity = part.matrix.dense @ points.T
        margin = EXACT * part.matrix.row_sizes * max(np.abs(points).max(), 1)
        lower, upper = part.lower[:, n:] - margin, part.upper[:, n:] + margin
        inside = ((activity >= lower[..., None]) & (activity <= upper[..., None])).all(axis=1)
        values = np.where(inside, part.cost @ points.T + curvatures, np.inf)
        x[rows], feasible[rows] = points[values.argmin(axis=1)], inside.any(axis=1)
    return x * feasible[:, None], feasible


def _whole_bounds(program: ParametricProgram) -> tuple[Floats, Floats]:
    lower, upper = (program.base[side] for side in (program.sections.lower, program.sections.upper))
    return np.ceil(lower[: program.n] - INTEGRALITY), np.floor(upper[: program.n] + INTEGRALITY)


@functools.lru_cache(maxsize=8)
def _points(program: ParametricProgram) -> tuple[Floats, Floats]:
    """Return the whole points, and x'Qx/2 at each."""
    lower, upper = _whole_bounds(program)
    counts = (upper - lower + 1).astype(np.intp)
    strides = np.cumprod(counts) // counts
    points = lower + np.arange(point_count(program))[:, None] // strides % counts
    return points, np.einsum("ij,ij->i", points @ program.hessian.dense, points) / 2
