"""The linear system that an active set leaves of the KKT conditions, for many rows at once.

An active set holds 1 where a lower bound holds, -1 where an upper bound does, and 0 elsewhere,
in stacked order. Given it, the decision x and the rows' multipliers y solve

    (Qx − A'y)[j] = −c[j]  for a free variable      x[j] = its bound    for one that is held
    (Ax)[i] = its bound    for an active row        y[i] = 0            for the others

The same system with other right-hand sides gives their derivatives.
"""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse, largest
from invopt_framework.programs.program import ActiveSets, Program
from invopt_framework.qp.batches import Batch
from invopt_framework.qp.parametric import ParametricProgram

DENSE_SIZE = 64
"""Up to this many variables and rows, systems are solved densely and all at once."""

SHIFT = 1e-13
"""Added to the diagonal, relative to its scale, so that a singular system still has an answer."""

TOLERANCE = 1e-9

_FEASIBILITY = 1e-11
"""A constraint that is broken by more, relative to the decision, must join the active set."""


def is_vectorised(n: int, m: int, separable: bool) -> bool:
    """Say whether the systems of many rows are solved in one go."""
    return n + m <= DENSE_SIZE or (separable and m <= 16 and n <= 1000)


def system_work(program: ParametricProgram, active: ActiveSets) -> int:
    """Return the nominal microseconds in solving the systems of some rows, and checking them."""
    rows, size = len(active), program.n + program.m
    if is_vectorised(program.n, program.m, separable := is_separable(program.hessian)):
        return round(150 + rows * size * (0.1 if separable else 0.3 + size / 100))
    # Rows with the same system share its factors.
    alike = not (program.varies("hessian") or program.varies("matrix"))
    systems = len({row.tobytes() for row in active}) if alike else rows
    return round(400 * systems + (0.22 * systems + 0.03 * rows) * len(program.base))


def is_separable(hessian: Sparse) -> bool:
    """Say whether a pattern is a full diagonal."""
    return len(hessian.rows) == hessian.shape[0] and bool((hessian.rows == hessian.columns).all())


def active_sets(duals: Floats, sizes: Floats, fixed: Mask) -> ActiveSets:
    """Return the constraints whose multiplier is not zero, and those that are `fixed`."""
    force = duals * sizes
    least = TOLERANCE * np.abs(force).max(axis=-1, keepdims=True)
    active: ActiveSets = ((force > least) | fixed).astype(np.int8) - ((force < -least) & ~fixed)
    return active


def active_set(program: Program, duals: Floats) -> ActiveSets:
    """Do the same for one program, in half the time. An infinite bound is never active."""
    force = duals.copy()
    force[program.n :] *= program.matrix.row_sizes()
    least = TOLERANCE * largest(np.abs(force))
    lower, upper = program.lower, program.upper
    low = ((force > least) & (lower > -np.inf)) | (lower == upper)
    high = (force < -least) & (upper < np.inf)
    active: ActiveSets = low.view(np.int8) - (high > low).view(np.int8)
    return active


class ActiveSystem:
    """The systems of a batch, each under its own active set."""

    def __init__(self, batch: Batch, active: ActiveSets) -> None:
        self.batch, self.held = batch, active != 0
        n, hessian = batch.n, batch.hessian
        self.diagonal: Floats | None = None
        if is_separable(hessian.pattern) and is_vectorised(n, batch.m, True):
            diagonal = hessian.entries
            self.diagonal = diagonal if diagonal.min() > 1e-9 * diagonal.max() else None

    def solve(self, right: Floats) -> Floats:
        """Return (x, y), stacked along axis 1, for right-hand sides of shape (rows, n + m, any)."""
        if self.diagonal is not None:
            return self._by_rows(self.diagonal, right)
        if self.batch.n + self.batch.m <= DENSE_SIZE:
            return self._dense(right)
        return self._sparse(right)

    def derivative(self, right: Floats) -> tuple[Floats, Mask]:
        """Solve, and mark with shape (rows, any) where the system has no solution.

        There the optimum is tied, and would jump; the answer given is zero.
        """
        answer = self.solve(right)
        if self.diagonal is not None and self.batch.m <= 1:
            return answer, np.zeros((len(right), right.shape[2]), bool)
        n, (curvature, sizes) = self.batch.n, self._scales()
        # What the shift contributes to each equation, against the largest right-hand side.
        unit = np.ones((len(right), right.shape[1]))
        unit[:, n:] = sizes / curvature
        share = np.abs(answer * unit[:, :, None]).max(axis=1) * SHIFT
        unit[:, :n] = np.where(self.held[:, :n], 1.0, 1 / curvature)
        unit[:, n:] = 1 / sizes
        jumps: Mask = ~(share <= 1e-4 * np.abs(right * unit[:, :, None]).max(axis=1))
        return np.where(jumps[:, None, :], 0.0, answer), jumps

    def _scales(self) -> tuple[Floats, Floats]:
        """Return the size of each Hessian, and of each row of A."""
        hessian = self.batch.hessian
        values = hessian.entries
        curvature = np.abs(values).max(axis=1, keepdims=True, initial=0.0)
        return np.where(curvature > 0, curvature, 1.0), self.batch.matrix.row_sizes

    def _by_rows(self, diagonal: Floats, right: Floats) -> Floats:
        """Eliminate x, which a diagonal Hessian allows, and solve for the few multipliers."""
        n, m = self.batch.n, self.batch.m
        held, on = self.held[:, :n], self.held[:, n:]
        answer = np.empty_like(right)
        x = answer[:, :n]
        np.multiply(right[:, :n], np.where(held, 1.0, 1 / diagonal)[:, :, None], out=x)
        if m:
            rows = self.batch.matrix.dense * on[:, :, None]
            pull = rows * (~held / diagonal)[:, None, :]
            schur = np.ascontiguousarray(np.einsum("kin,kjn->kij", pull, rows))
            curvature, sizes = self._scales()
            shift = np.where(on, sizes * sizes * (SHIFT / n) / curvature, 1.0)
            schur.reshape(len(right), -1)[:, :: m + 1] += shift
            pulled = np.einsum("kin,knr->kir", rows, x) if right.shape[2] == 1 else rows @ x
            short = right[:, n:] - pulled
            answer[:, n:] = short / schur if m == 1 else np.linalg.solve(schur, short)
            x += np.einsum("kin,kir->knr", pull, answer[:, n:])
        return answer

    def _dense(self, right: Floats) -> Floats:
        batch, n, size = self.batch, self.batch.n, right.shape[1]
        curvature, sizes = self._scales()
        rows = batch.matrix.dense / sizes[:, :, None]
        system = np.zeros((len(right), size, size))
        system[:, :n, :n] = batch.hessian.dense / curvature[:, :, None]
        system[:, :n, n:] = -rows.transpose(0, 2, 1)
        system[:, n:, :n] = rows
        kept, before, after = self._equations(curvature, sizes)
        system *= kept[:, :, None]
        system.reshape(len(right), -1)[:, :: size + 1] += np.where(kept, SHIFT, 1.0)
        answer: Floats = np.linalg.solve(system, right * before[:, :, None]) * after[:, :, None]
        return answer

    def _equations(self, curvature: Floats, sizes: Floats) -> tuple[Mask, Floats, Floats]:
        """Return the equations that are not trivial, and the scaling of both sides."""
        n = self.batch.n
        kept = self.held.copy()
        kept[:, :n] ^= True
        before, after = np.ones(kept.shape), np.ones(kept.shape)
        before[:, :n] = np.where(kept[:, :n], 1 / curvature, 1.0)
        before[:, n:], after[:, n:] = 1 / sizes, curvature / sizes
        return kept, before, after

    def _sparse(self, right: Floats) -> Floats:
        """Factor once for each distinct system, over only its free variables and active rows."""
        batch, (count, size, width) = self.batch, right.shape
        curvature, sizes = self._scales()
        kept, before, after = self._equations(curvature, sizes)
        answer = right * before[:, :, None]
        alike = batch.hessian.values is None and batch.matrix.values is None
        groups: dict[object, list[int]] = {}
        for row in range(count):
            groups.setdefault(kept[row].tobytes() if alike else row, []).append(row)
        for members in groups.values():
            row = members[0]
            if row == 0 or not alike:
                rows = batch.matrix.member(row).scaled(1 / sizes[row % len(sizes)])
                bent = batch.hessian.member(row).scaled(1 / curvature[row % len(curvature), 0])
                blocks = (0, 0, bent), (0, batch.n, rows.T.scaled(-1.0)), (batch.n, 0, rows)
                shift = (0, 0, Sparse.diagonal(np.full(size, SHIFT)))
                equations = Sparse.assemble((size, size), *blocks, shift)
            inner = np.flatnonzero(kept[row])
            known = answer[members].transpose(1, 0, 2).reshape(size, -1).copy()
            wanted = known[inner]
            known[inner] = 0.0
            if known.any():
                wanted -= (equations @ known)[inner]
            known[inner] = _solved(equations.take(inner).T.take(inner).T, wanted)
            answer[members] = known.reshape(size, len(members), width).transpose(1, 0, 2)
        answer *= after[:, :, None]
        return answer


def _solved(matrix: Sparse, right: Floats) -> Floats:
    """Solve a square system. The answer is NaN if rounding has made it singular."""
    try:
        if matrix.shape[0] <= 3 * DENSE_SIZE:
            return np.asarray(np.linalg.solve(matrix.dense, right), float)
        import scipy.sparse.linalg

        return scipy.sparse.linalg.splu(matrix.csc, relax=1, panel_size=1).solve(right)
    except (np.linalg.LinAlgError, RuntimeError):
        return np.full(right.shape, np.nan)


def try_active_sets(batch: Batch, active: ActiveSets) -> tuple[Floats, Floats, Mask, ActiveSets]:
    """Solve each row under a guessed active set, and check the full KKT conditions.

    Return x, the stacked duals, which rows are thereby proven optimal, and a better guess for
    the others: broken constraints join the set, and those that pull the wrong way leave it.
    """
    n, lower, upper, sizes = batch.n, batch.lower, batch.upper, batch.sizes
    active = np.asfortranarray(active) if lower.flags.f_contiguous else active
    held = active != 0
    bounds = np.where(active > 0, lower, np.where(held, upper, 0.0))
    right = bounds.copy(order="K")
    right[:, :n] -= batch.cost * ~held[:, :n]
    duals = ActiveSystem(batch, active).solve(right[:, :, None])[:, :, 0]
    x = np.where(held[:, :n], bounds[:, :n], duals[:, :n])
    bent = batch.hessian.times(x)
    priced = batch.matrix.T.times(duals[:, n:])
    duals[:, :n] = bent + batch.cost - priced

    activity = batch.activity(x)
    margin = _FEASIBILITY * _largest(x) * sizes
    force = duals * sizes
    # The costs are left out, so that a penalty on an idle variable does not loosen the test.
    least = TOLERANCE * _largest(np.abs(bent) + np.abs(priced))
    low, high = activity < lower - margin, activity > upper + margin
    wrong = (force * active < -least) & (lower < upper)
    unsolved = np.where(held, np.abs(activity - bounds) > margin, np.abs(force) > least)
    proven = ~(low | high | wrong | unsolved).any(axis=1) & np.isfinite(least[:, 0])
    better = np.where(held, active * ~wrong, low.view(np.int8) - high.view(np.int8))
    return x, duals * held, proven, better


def _largest(array: Floats) -> Floats:
    """Return about the largest magnitude in each row, faster than `max` does for short rows."""
    size: Floats = np.sqrt(np.einsum("ij,ij->i", array, array))[:, None]
    return size if array.shape[1] <= DENSE_SIZE else np.abs(array).max(axis=1, keepdims=True)
