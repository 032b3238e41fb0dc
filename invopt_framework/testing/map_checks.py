"""Checks of a solution map: what every map must do, and one check for each capability.

Each gets the forward problems of a few rows, and allowed values of the unknowns to try.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.maps import Capability
from invopt_framework.testing.core import expect, expect_close, shown

MapTest: TypeAlias = Callable[[Forward, Floats], None]

_STEP = 1e-4
"""Of the range over which an unknown is tried."""

_FIRST_MU, _LAST_MU = 1e-1, 1e-5
_PATH_STEP = 1e-2
"""A central path is solved only roughly, so its differences need a longer step."""

_HALVINGS = 16


def _shapes(forward: Forward, thetas: Floats) -> None:
    """Check that `solve` gives finite decisions of the right shape, at the θ that it was given."""
    shape = len(forward.data), len(forward.model.variables)
    for theta in thetas:
        found = forward.solve(theta)
        expect(isinstance(found, Decisions), "solve must return an invopt.Decisions")
        expect(found.x.shape == shape, f"the decisions have shape {found.x.shape}, not {shape}")
        expect(np.isfinite(found.x).all(), "a decision is not finite; set that row's outcome")
        expect_close(found.theta, theta, "the decisions' theta", 0.0)


def _repeatable(forward: Forward, thetas: Floats) -> None:
    """Check that a solve depends on no earlier one, and overwrites nothing."""
    given, features = thetas.copy(), forward.data.features.copy()
    first = [(found := forward.solve(theta), found.x.copy()) for theta in given]
    unchanged = (given == thetas).all() and (features == forward.data.features).all()
    expect(unchanged, "solve changed theta or the signals")
    for theta, (found, x) in zip(thetas, first, strict=True):
        expect((found.x == x).all(), "solve overwrote the decisions that it gave before")
        expect_close(forward.solve(theta).x, x, f"a second solve at {shown(theta)}", 1e-9)


def _independent(forward: Forward, thetas: Floats) -> None:
    """Check that a row alone, as on a stream, gets the decision that it gets in a table."""
    for theta in thetas[1:4]:
        together = forward.solve(theta).x
        for i, line in enumerate(forward.data.lines):
            alone = forward.model.open(forward.data[i : i + 1], forward.solver).solve(theta)
            expect_close(alone.x[0], together[i], f"the decision of row {line} alone")


def _traits(forward: Forward, thetas: Floats) -> None:
    """Check that decisions jump only with the unknowns marked so, and a free scale is free."""
    known, names = forward.model.traits, forward.model.unknowns.names
    for j in np.flatnonzero(~known.jumps)[:8]:
        ends = np.where(np.arange(len(names)) == j, [thetas.min(0), thetas.max(0)], thetas[0])
        expect(
            not _jumps_between(forward, ends[0], ends[1]),
            f"a decision jumps with {names[j]}, which its traits deny; "
            "a FunctionMap that jumps needs smooth=False",
        )
    for theta in thetas[1:4] if known.scale_is_free else ():
        x, doubled = forward.solve(theta).x, forward.solve(theta * (1 + known.costs))
        expect_close(doubled.x, x, "the scale is said to be free, but at twice the costs x")


def _jumps_between(forward: Forward, low: Floats, high: Floats) -> bool:
    """Bisect towards the largest change in a decision, and say whether it fails to shrink."""

    def change(one: Decisions, other: Decisions) -> float:
        return float(np.abs(one.x - other.x)[one.solved & other.solved].max(initial=0.0))

    ends, changes = (forward.solve(low), forward.solve(high)), []
    for _ in range(2 * _HALVINGS):
        middle = forward.solve((ends[0].theta + ends[1].theta) / 2)
        ends = max((ends[0], middle), (middle, ends[1]), key=lambda pair: change(*pair))
        changes.append(change(*ends))
    return changes[-1] > max(0.5 * changes[_HALVINGS], 1e-4 * np.abs(ends[0].x).max(), 1e-9)


def _differentiable(forward: Forward, thetas: Floats) -> None:
    _has(forward, "jacobians")
    for theta in _inner(thetas):
        _expect_slopes(forward, theta, _STEP * np.ptp(thetas, axis=0), 1e-2)


def _expect_slopes(forward: Any, theta: Floats, steps: Floats, tolerance: float) -> None:
    """Compare Jacobians with differences, in the cells where those on both sides agree."""
    at = forward.solve(theta)
    here, found = forward.outputs(at), np.full((*forward.data.values.shape, len(theta)), np.nan)
    for rows, jacobian in forward.jacobians(at):
        shape = found[rows].shape
        expect(jacobian.shape == shape, f"a Jacobian has shape {jacobian.shape}, not {shape}")
        found[rows] = jacobian
    expect(np.isfinite(found).all(), "the Jacobians leave out a row, or are not finite")
    for j in np.flatnonzero(steps)[:8]:
        above, below = (forward.solve(theta + s * np.diag(steps)[j]) for s in (1, -1))
        up, down = forward.outputs(above) - here, here - forward.outputs(below)
        rise = (up + down) / 2
        slack = tolerance * np.abs(rise).max() + 1e-7 * np.abs(here).max()
        smooth = (np.abs(up - down) <= slack) & (at.solved & above.solved & below.solved)[:, None]
        wrong = smooth & (np.abs(found[:, :, j] * steps[j] - rise) > slack)
        expect(
            not wrong.any(),
            f"at {shown(theta)} the slopes in {forward.model.unknowns.names[j]} are "
            f"{shown(found[:, :, j][wrong])}, and differences give {shown(rise[wrong] / steps[j])}",
        )


def _smoothable(forward: Any, thetas: Floats) -> None:
    _has(forward, "central_path")
    sizes, gaps = np.ptp(thetas, axis=0), []
    for theta in _inner(thetas):
        path, true = forward.central_path(theta, sizes + (sizes == 0)), forward.solve(theta)
        _has(path, "jacobians")
        path.mu, path.lean = _FIRST_MU, 0.0
        _expect_slopes(path, theta, _PATH_STEP * sizes, 0.1)
        # The path of an integer model leads to its relaxation, and that of a tie to its middle.
        if "integer" not in forward.model.map.solves:
            size = np.abs([path.outputs(path.solve(theta)), forward.outputs(true)]).max() or 1.0
            path.mu = _LAST_MU
            end = path.outputs(path.solve(theta))
            nearest = _recording(forward, end).nearest(true)
            gaps += (np.abs(end - nearest).max(axis=1) / size)[true.solved].tolist()
    gap = np.median(gaps or [0.0])
    expect(gap <= 0.02, f"at mu = {_LAST_MU} the path is still {gap:.0%} from the decisions")


def _linear(forward: Any, thetas: Floats) -> None:
    _has(forward, "objective_parts", "may_matter", "solve_near")
    known, shape = forward.model.traits, (len(forward.data), thetas.shape[1] + 1)
    points = np.where(known.costs, thetas[:5], thetas[0])
    found = [forward.solve(theta) for theta in points]
    parts = [forward.objective_parts(decisions) for decisions in found]
    expect(np.shape(parts[0]) == shape, f"objective_parts must have shape {shape}")
    for i, k in itertools.permutations(range(len(points)), 2):
        own, rival = (parts[place] @ np.append(points[i], 1) for place in (i, k))
        expect(
            (own <= rival + _rounding(own, rival))[found[i].solved & found[k].solved].all(),
            f"by objective_parts, the decisions at {shown(points[i])} are not the least there",
        )
    start, idle = points[0], known.costs & ~forward.may_matter(points[0])
    for theta in points[1:] if idle.any() else ():
        moved = forward.solve(np.where(idle, theta, start))
        expect_close(moved.x, found[0].x, "where only costs that may_matter leaves out move, x")
    steps = np.resize(points[1:] - start, (shape[0], len(start))) * (known.costs & known.stepwise)
    near = forward.solve_near(start, steps)
    for i, theta in enumerate(start + steps):
        best = forward.solve(theta)
        own, least = (forward.objective_parts(d)[i] @ np.append(theta, 1) for d in (near, best))
        expect(
            not best.solved[i] or abs(own - least) <= _rounding(own, least),
            f"solve_near gives a row the objective {own:.6g} at {shown(theta)}, not {least:.6g}",
        )


def _set_valued(forward: Forward, thetas: Floats) -> None:
    rng = np.random.default_rng(0)
    for theta in thetas[:4]:
        found = forward.solve(theta)
        given = forward.outputs(found)
        size = np.abs(given).max() + 1.0
        for reach in 0.0, 0.3 * size, 1e3 * size:
            records = given + reach * rng.normal(size=given.shape)
            other = _recording(forward, records)
            answers = other.nearest(found), other.resolved(found), given
            near, resolved, plain = (np.linalg.norm(a - records, axis=1) for a in answers)
            ordered = np.maximum(near - resolved, resolved - plain) <= 1e-5 * (size + reach)
            expect(
                ordered[found.solved].all(),
                "nearest must be as near to each record as resolved, and that as the decision",
            )
        expect(
            not found.solved.any() or near[found.solved].max() > size,
            "nearest takes any record for an optimum, however far from the decision it lies",
        )


def _matrices(forward: Forward, thetas: Floats) -> None:
    expect(hasattr(forward.model.map, "program"), "the map has no `program`; return a Problem")
    for theta in thetas[:3]:
        found = forward.solve(theta)
        for i in np.flatnonzero(found.solved)[:4]:
            program = forward.model.program.at(forward.data.features[i], theta)
            best = forward.solver.solve(program).x
            least = np.nan if best is None else program.objective(best)
            expect_close(program.objective(found.x[i]), least, "a decision's objective")


OF_EVERY_MAP: dict[str, MapTest] = {
    "shapes": _shapes,
    "is repeatable": _repeatable,
    "rows are independent": _independent,
    "traits hold": _traits,
}
CAPABILITIES: dict[Capability, MapTest] = {
    "differentiable": _differentiable,
    "smoothable": _smoothable,
    "linear": _linear,
    "set-valued": _set_valued,
    "matrices": _matrices,
}


def _has(forward: Forward, *methods: str) -> None:
    for method in methods:
        expect(hasattr(forward, method), f"{type(forward).__name__} needs the method {method}")


def _inner(thetas: Floats) -> Iterator[Floats]:
    """Yield a few points off the bounds, since the trials often lie on one."""
    yield from (thetas[1:4] + thetas.mean(axis=0)) / 2


def _recording(forward: Forward, values: Floats) -> Forward:
    return forward.model.open(attrs.evolve(forward.data, values=values), forward.solver)


def _rounding(one: Any, other: Any) -> Any:
    return 1e-6 * (np.abs(one) + np.abs(other)) + 1e-9
