"""Solves small pure-integer programs by trying every point, for many rows at once."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.programs.checks import EXACT
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.parametric import ParametricProgram

_CELLS_AT_ONCE = 2_000_000
_TIE = 1e-9


def enumerated(program: ParametricProgram, batch: Batch) -> tuple[Floats, Mask]:
    """Return each row's best feasible point, and which rows have one."""
    x, feasible = np.zeros((len(batch), program.n)), np.zeros(len(batch), bool)
    for rows, values in _objectives(program, batch):
        x[rows] = _points(program)[0][values.argmin(axis=1)]
        feasible[rows] = np.isfinite(values).any(axis=1)
    return x * feasible[:, None], feasible


def optima(program: ParametricProgram, batch: Batch, x: Floats) -> Iterator[tuple[int, Floats]]:
    """Yield each row on which other points are as good as its optimum x, with all those points."""
    room = _TIE * np.abs(batch.cost * x).sum(axis=1, keepdims=True)
    for rows, values in _objectives(program, batch):
        tied = (values <= values.min(axis=1, keepdims=True) + room[rows]) & np.isfinite(values)
        for row in np.flatnonzero(tied.sum(axis=1) > 1):
            yield rows.start + row, _points(program)[0][tied[row]]


def _objectives(program: ParametricProgram, batch: Batch) -> Iterator[tuple[slice, Floats]]:
    """Yield some rows at a time, with each point's objective, or infinity if it is infeasible."""
    points, curvatures = _points(program)
    step = max(_CELLS_AT_ONCE // (len(points) * (1 + program.m)), 1)
    for rows in (slice(top, top + step) for top in range(0, len(batch), step)):
        part, n = batch[rows], program.n
        activity = part.matrix.dense @ points.T
        margin = EXACT * part.matrix.row_sizes * max(np.abs(points).max(), 1)
        lower, upper = part.lower[:, n:] - margin, part.upper[:, n:] + margin
        holds = (activity >= lower[..., None]) & (activity <= upper[..., None])
        yield rows, np.where(holds.all(axis=1), part.cost @ points.T + curvatures, np.inf)


@functools.lru_cache(maxsize=8)
def _points(program: ParametricProgram) -> tuple[Floats, Floats]:
    """Return the whole points, and x'Qx/2 at each."""
    lower, upper = program.whole_bounds
    counts = (upper - lower + 1).astype(np.intp)
    strides = np.cumprod(counts) // counts
    points = lower + np.arange(program.point_count)[:, None] // strides % counts
    return points, np.einsum("ij,ij->i", points @ program.hessian.dense, points) / 2
