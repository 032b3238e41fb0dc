"""Finds the optimal decision nearest to an observation, where several are optimal."""

from __future__ import annotations

import functools
import hashlib
from typing import TYPE_CHECKING

import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse, largest
from invopt_framework.model.decisions import Decisions
from invopt_framework.programs.checks import fault
from invopt_framework.programs.distances import squared_distance
from invopt_framework.programs.program import Program, Quadratic, Solution
from invopt_framework.programs.projections import closest
from invopt_framework.qp.active_sets import TOLERANCE, ActiveSystem, active_sets, system_work
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.enumeration import optima
from invopt_framework.qp.sensitivity import objective_rows

if TYPE_CHECKING:
    from invopt_framework.qp.forward import QpForward

_REMEMBERED_CELLS = 10_000_000


class KnownTies:
    """Resolves towards the record the ties that no change of the unknowns can break.

    Looking for ties costs as much as a pass. So until it sees one, it looks in passes 1, 2, 4, …
    """

    def __init__(self, forward: QpForward) -> None:
        self.forward, self.passes, self.seen = forward, 0, False
        self.solved: dict[tuple[int, bytes], Floats] = {}
        program, model = forward.program, forward.model
        terms = program.unknown_terms("cost")
        owned = np.bincount(terms.unknown, minlength=len(model.unknowns))[terms.unknown] == 1
        owned &= (model.unknowns.lower < model.unknowns.upper)[terms.unknown]
        separable = len(np.unique(terms.slot[owned])) == program.n
        self.possible = not (separable or (program.definite and not len(program.integer)))

    def outputs(self, decisions: Decisions) -> Floats:
        """Return the observed columns."""
        self.passes += 1
        plain = self.forward.outputs(decisions)
        if not (self.possible and (self.seen or self.passes.bit_count() == 1)):
            return plain
        outputs = nearest(self.forward, decisions, self.solved)
        self.seen |= not np.allclose(outputs, plain, 1e-7, 1e-7 * np.abs(plain).max())
        return outputs


def nearest(
    forward: QpForward, decisions: Decisions, known: dict[tuple[int, bytes], Floats] | None = None
) -> Floats:
    """Return the observed columns of the optimum that lies nearest to each row's record.

    With `known`, only ties among decisions that the unknowns cannot tell apart count. It then
    keeps the answers, by row and optimal set.
    """
    model, outputs = forward.model, forward.outputs(decisions)
    observed = model.observed
    if model.program.definite and not (observed.has_duals or len(model.program.integer)):
        return outputs
    forward, decisions, _ = forward.equilibrated(decisions)
    model, observed = forward.model, forward.model.observed
    if forward.solver.automatic and model.program.point_count:
        return _nearest_points(forward, decisions, alike=known is not None)
    plain = _plainly_strong(forward, decisions) if len(outputs) == 1 else None
    if plain is not None and plain[1]:
        return outputs
    x, y = decisions.x.copy(), decisions.y.copy()
    for rows in forward.chunks():
        residuals = forward.data.values[rows] - outputs[rows]
        residuals[residuals != residuals] = 0.0
        if plain is None:
            strong, primal, dual = _suspects(forward, decisions, rows, residuals)
        else:
            strong, primal, dual = plain[0][None], decisions.solved, np.zeros(1, bool)
        dual &= known is None
        for offset in np.flatnonzero(primal | dual):
            row = rows.start + offset
            program = model.program.at(forward.data.features[row], decisions.theta)
            target = forward.data.values[row] - observed.offset
            if primal[offset]:
                distance = squared_distance(observed.primal, target)
                face = _decisions_like(program, x[row], strong[offset])
                if known is None:
                    x[row] = closest(forward.solver, face, distance, x[row])
                else:
                    x[row] = _closest_alike(forward, face, distance, x[row], row, known)
            if dual[offset]:
                sizes = program.matrix.row_sizes()
                distance = squared_distance(observed.dual.T.scaled(1 / sizes).T, target)
                face = _multipliers_of(program, x[row])
                y[row] = closest(forward.solver, face, distance, y[row] * sizes) / sizes
    return observed.values(x, y)


def _nearest_points(forward: QpForward, decisions: Decisions, alike: bool) -> Floats:
    """Do as `nearest` does, for a program whose points can be enumerated."""
    program, observed, x = forward.program, forward.model.observed, decisions.x.copy()
    for rows in forward.chunks():
        for offset, points in optima(program, forward.batch(decisions.theta, rows), x[rows]):
            row = rows.start + offset
            if alike:
                weights = _weights_of_unknowns(forward, row).dense
                apart = np.abs((points - x[row]) @ weights.T)
                points = points[(apart <= TOLERANCE * np.abs(weights).sum(axis=1)).all(axis=1)]
            away = observed.values(points, decisions.y[:0]) - forward.data.values[row]
            x[row] = points[np.nansum(away**2, axis=1).argmin()]
    return observed.values(x, decisions.y)


def _weights_of_unknowns(forward: QpForward, row: int) -> Sparse:
    """Return the weights on x of each unknown cost that is free to move."""
    unknowns = forward.model.unknowns
    rows = objective_rows(forward.program, forward.data.features[row])
    return rows.take(np.intersect1d(rows.rows, np.flatnonzero(unknowns.lower < unknowns.upper)))


def _plainly_strong(forward: QpForward, decisions: Decisions) -> tuple[np.ndarray, bool] | None:
    """For a stream's single row, return the constraints that every optimum meets, and whether
    they leave only one. Return None where a multiplier is too small to be sure of."""
    program, duals = forward.model.program, decisions.duals[0]
    if len(program.integer) or forward.model.observed.has_duals or len(duals) > 200:
        return None
    moving = program.varies("hessian") or program.varies("matrix")
    now = program.at(forward.data.features[0], decisions.theta) if moving else program
    force = np.abs(duals)
    force[program.n :] *= now.matrix.row_sizes()
    size = largest(force)
    if program.quadratic:
        size += largest(np.abs(now.hessian.values)) * largest(np.abs(decisions.x[0]))
    held = (force > 1e-6 * size) | program.equal
    pins_down = _pins_down.__wrapped__ if moving else _pins_down
    unique = pins_down(now.hessian, now.matrix, held.tobytes())
    if not unique and np.count_nonzero((force > 1e-11 * size) & ~held):
        return None
    return decisions.active[0] * held, unique


@functools.lru_cache(maxsize=1024)
def _pins_down(hessian: Sparse, matrix: Sparse, held: bytes) -> bool:
    """Say whether no direction keeps the marked constraints and also meets no curvature."""
    n, marks = matrix.shape[1], np.frombuffer(held, bool)
    rows = matrix.dense * (marks[n:] / matrix.row_sizes())[:, None]
    resistance = rows.T @ rows
    if len(hessian.rows):
        resistance += hessian.dense / (largest(np.abs(hessian.values)) or 1.0)
    resistance.ravel()[:: n + 1] += marks[:n] - 1e-9
    try:
        np.linalg.cholesky(resistance)
    except np.linalg.LinAlgError:
        return False
    return True


def _suspects(
    forward: QpForward, decisions: Decisions, rows: slice, residuals: Floats
) -> tuple[np.ndarray, Mask, Mask]:
    """Return the constraints that every optimum meets, and the rows that may have a nearer
    decision or nearer multipliers."""
    model, part = forward.model, decisions[rows]
    observed, n = model.observed, model.program.n
    pull = residuals if observed.plain else residuals @ observed.primal.operator
    primal = part.solved & pull.any(axis=1)
    dual = part.solved & residuals[:, observed.is_dual].any(axis=1)
    if len(model.program.integer):
        return part.active, primal, dual
    numbers = model.program.numbers(forward.data.features[rows], decisions.theta)
    batch = Batch.of(model.program, numbers)
    duals = part.duals
    if model.program.quadratic:
        # Where the gradient is zero every dual is noise, so the largest is no measure for the rest.
        bent = np.abs(numbers[:, model.program.sections.hessian]).max(axis=1, keepdims=True)
        noise = TOLERANCE * bent * np.abs(part.x).max(axis=1, keepdims=True)
        duals = duals * (np.abs(duals) * batch.sizes > noise)
    strong = active_sets(duals, batch.sizes, batch.lower == batch.upper) * (part.active != 0)
    # Pulling the decision towards the record moves it without end only along a tie.
    right = np.zeros((*strong.shape, 1))
    right[:, :n, 0] = pull * (strong[:, :n] == 0)
    forward.solver.budget.charge(system_work(model.program, strong))
    return strong, primal & ActiveSystem(batch, strong).derivative(right)[1][:, 0], dual


def _decisions_like(program: Program, x: Floats, strong: np.ndarray) -> Program:
    """Return the optimal set: the constraints in `strong` hold, and Qx is the same throughout."""
    lower = np.where(strong < 0, program.upper, program.lower)
    upper = np.where(strong > 0, program.lower, program.upper)
    face = Program(np.zeros(program.n), program.matrix, lower, upper, integer=program.integer)
    if len(program.hessian.rows):
        rows = program.hessian.take(np.unique(program.hessian.rows))
        face = face.extended(np.zeros(0), np.zeros(0), rows, rows @ x, rows @ x)
    if len(program.integer):
        value = float(program.cost @ x)
        room = 1e-9 * float(np.abs(program.cost) @ np.abs(x))
        costs = Sparse.of(program.cost[None])
        face = face.extended(np.zeros(0), np.zeros(0), costs, value - room, value + room)
    return face


def _multipliers_of(program: Program, x: Floats) -> Program:
    """Return the set of the rows' multipliers that prove x optimal, each times its row's size."""
    n, activity = program.n, program.activity(x)
    sizes = np.concatenate((np.ones(n), program.matrix.row_sizes()))
    margin = 10 * TOLERANCE * sizes * (np.abs(x).max() + 1e-5)
    least = np.where(activity >= program.upper - margin, -np.inf, 0.0)
    most = np.where(activity <= program.lower + margin, np.inf, 0.0)
    slope = program.hessian @ x + program.cost
    lower = np.concatenate((least[n:], slope - most[:n]))
    upper = np.concatenate((most[n:], slope - least[:n]))
    return Program(np.zeros(program.m), program.matrix.scaled(1 / sizes[n:]).T, lower, upper)


def _closest_alike(
    forward: QpForward,
    face: Program,
    distance: Quadratic,
    x: Floats,
    row: int,
    known: dict[tuple[int, bytes], Floats],
) -> Floats:
    """Do as `closest` does, among the points on which each unknown cost weighs as it does on x."""
    rows = _weights_of_unknowns(forward, row)
    face = face.extended(np.zeros(0), np.zeros(0), rows, rows @ x, rows @ x)
    bounds = np.array((face.lower, face.upper), np.float32).round(6)
    key = row, hashlib.sha1(bounds.tobytes()).digest()
    if len(known) > _REMEMBERED_CELLS // len(x):
        known.clear()
    if key not in known or fault(face, Solution("time-limit", known[key]), TOLERANCE):
        known[key] = closest(forward.solver, face, distance, x)
    return known[key]
