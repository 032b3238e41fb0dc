"""Solves small pure-integer programs by trying every point, for many rows at once."""

from __future__ import annotations

import functools

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.programs.checks import EXACT
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.parametric import ParametricProgram

_CELLS_AT_ONCE = 2_000_000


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
        holds = (activity >= lower[..., None]) & (activity <= upper[..., None])
        inside = np.asarray(holds.all(axis=1))
        values = np.where(inside, part.cost @ points.T + curvatures, np.inf)
        x[rows], feasible[rows] = points[values.argmin(axis=1)], inside.any(axis=1)
    return x * feasible[:, None], feasible


@functools.lru_cache(maxsize=8)
def _points(program: ParametricProgram) -> tuple[Floats, Floats]:
    """Return the whole points, and x'Qx/2 at each."""
    lower, upper = program.whole_bounds
    counts = (upper - lower + 1).astype(np.intp)
    strides = np.cumprod(counts) // counts
    points = lower + np.arange(program.point_count)[:, None] // strides % counts
    return points, np.einsum("ij,ij->i", points @ program.hessian.dense, points) / 2
