"""Tests each formula for convexity, at a row's point and at a few probes around it.

A formula must curve upwards, as one to be minimised, and must not gain from a kink's variable
moving away from its branches. A probe counts only if it meets the inequalities.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, Sparse
from invopt_framework.programs.convexity import curvature
from invopt_framework.qp.batches import Stack
from invopt_framework.smooth.problems import Problems

_PROBES = np.array([[0.0, 0.0], [-0.95, -0.95], [-0.5, -0.5], [0.9, 0.9], [-0.7, 0.3], [0.3, -0.7]])
"""Shares of the way to a bound, for the even and the odd variables. The first is the point."""

_REACH = 4.0
"""The sizes that stand for the way to a bound that is absent."""

_NOISE = 1e-7
"""Curvature below this share of a formula's slopes, over its variables' sizes, is rounding."""

_DENSE_BLOCK = 200


@attrs.frozen(eq=False)
class Faults:
    """For each row: the formula that is not convex, or -1, the point `x`, and any `kink` at fault.

    Formulas are numbered as the `owners` of `Shapes` are.
    """

    formula: Indices
    kink: Indices
    x: Floats


def faults(problems: Problems, x: Floats, sizes: Floats, around: bool = True) -> Faults:
    """Find a formula of each row that is not convex at these points, or `around` them."""
    program, count, shapes = problems.program, len(problems), problems.program.shapes
    ways = [
        np.where(np.isfinite(end), np.abs(end - x), _REACH * sizes)
        for end in (problems.lower, problems.upper)
    ]
    shares = _PROBES[: None if around else 1, None, np.arange(program.n) % 2]
    probes = (x + shares * np.where(shares < 0, *ways)).reshape(-1, program.n)
    rows = np.tile(np.arange(count), len(shares))
    problems = problems[rows]
    if program.stated < program.n:
        (probes,) = problems.evaluate(program.tightened, probes)
    values, gradient, curving, slopes = problems.evaluate(shapes.function, probes)
    counted = values[:, (program.defined < 0) & ~program.equal].min(axis=1, initial=0.0) >= 0
    counted[:count] = True
    if program.loose_domains or (program.domains and program.stated < program.n):
        counted &= problems.in_domain(probes)

    scales = np.maximum(sizes[rows], np.abs(probes))[:, shapes.variables]
    stakes = np.nan_to_num(np.abs(gradient) * scales, posinf=0.0)
    each = np.arange(len(shapes.owners))
    by_owner = Sparse((1 + program.m, len(each)), shapes.owners, each, np.ones(len(each)))
    stakes = (by_owner @ stakes.T).T
    noise = _NOISE * stakes[:, shapes.owners] / scales**2
    formula, kink = np.full(len(rows), -1), np.full(len(rows), -1)
    for lines, bent in _bent(Stack(shapes.hessian, curving), noise):
        some = bent.any(axis=1)
        formula[some] = shapes.owners[lines[bent[some].argmax(axis=1)]]
    # A kink's slope that is zero at the optimum is left with the optimum's own error.
    slack = _NOISE * stakes[:, shapes.kinks.rows] / sizes[rows][:, shapes.kinks.columns]
    if (wrong := slopes < -slack).any():
        some, first = wrong.any(axis=1), wrong.argmax(axis=1)
        formula[some], kink[some] = (
            shapes.kinks.rows[first[some]],
            shapes.kinks.columns[first[some]],
        )
    formula[~counted] = -1
    chosen = (formula >= 0).reshape(-1, count).argmax(axis=0) * count + np.arange(count)
    return Faults(formula[chosen], kink[chosen], probes[chosen])


def _bent(hessians: Stack, noise: Floats) -> Iterator[tuple[Indices, Mask]]:
    """For the blocks of each size, yield their first lines, and mark where each curves down."""
    pattern, count = hessians.pattern, len(noise)
    values = np.nan_to_num(hessians.entries, posinf=0.0, neginf=0.0)
    usable = np.isfinite(hessians.entries).all(axis=1, keepdims=True)
    on, diagonal = pattern.rows == pattern.columns, np.zeros(noise.shape)
    diagonal[:, pattern.rows[on]] = values[:, on]
    diagonal += noise + _NOISE * np.abs(diagonal)
    yield np.arange(pattern.shape[0]), diagonal < 0
    if on.all():
        return
    roots = np.sqrt(np.maximum(diagonal, 1e-200))
    values = np.where(on, 1.0, usable * values / roots[:, pattern.rows] / roots[:, pattern.columns])
    values = values.clip(-2.0, 2.0)
    for lines, cells, (block, i, j) in _blocks(pattern):
        blocks, size = lines.shape
        if size > _DENSE_BLOCK:
            for k, own in enumerate(block == k for k in range(blocks)):
                off = own & (i != j)
                parts = (Sparse((size, size), i[off], j[off], row) for row in values[:, cells[off]])
                unit = (0, 0, Sparse.diagonal(np.ones(size)))
                signs = [curvature(Sparse.assemble(p.shape, unit, (0, 0, p))) for p in parts]
                yield lines[[k], 0], np.array(signs)[:, None] < 0
            continue
        dense = np.zeros((count, blocks, size, size))
        dense[:, block, i, j] = values[:, cells]
        dense[..., np.arange(size), np.arange(size)] = 1.0
        try:
            np.linalg.cholesky(dense)
        except np.linalg.LinAlgError:
            yield lines[:, 0], np.linalg.eigvalsh(dense)[..., 0] < 0


@functools.lru_cache(maxsize=8)
def _blocks(pattern: Sparse) -> list[tuple[Indices, Indices, tuple[Indices, Indices, Indices]]]:
    """Group a pattern's connected blocks by size: their lines, their cells, and where those go."""
    import scipy.sparse.csgraph

    labels = scipy.sparse.csgraph.connected_components(pattern.csr, directed=False)[1]
    sizes, order, groups = np.bincount(labels)[labels], np.argsort(labels, kind="stable"), []
    for size in np.unique(sizes[sizes > 1]).tolist():
        lines, place = order[sizes[order] == size], np.zeros(len(labels), np.intp)
        place[lines] = np.arange(len(lines))
        cells = np.flatnonzero(sizes[pattern.rows] == size)
        i, j = place[pattern.rows[cells]], place[pattern.columns[cells]]
        groups.append((lines.reshape(-1, size), cells, (i // size, i % size, j % size)))
    return groups
