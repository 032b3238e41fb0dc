"""Minimises a function of the unknowns by a trust region on its quadratic expansion.

With each unknown in units of its scale, a step minimises

    g'd + d'(H + λI)d / 2      over the allowed region,

where λ is the least damping that keeps the step within the radius (Levenberg and Marquardt). The
radius grows where the expansion foretells the gain, and shrinks where it does not. See Nocedal and
Wright, Numerical Optimization, chapter 4. An unknown that has no effect stays where it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import SolveError
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.prior import Expansion
from invopt_framework.model.region import Region

_FIRST_RADIUS = 0.5
_POOR, _GOOD = 0.25, 0.75
"""Shares of the foretold gain, below and above which the radius changes."""

_SHRINK, _GROW = 0.25, 2.5
_LEAST_STEP = 1e-13
_RIDGE = 1e-11
"""Of the Hessian's diagonal, which keeps a singular one solvable."""

_DAMPING_DECADES, _HALVINGS = 12, 6
_MOST_CUTS = 8


class Point(Protocol):
    """A function's `value` at `theta`, where it has `failed` on so many rows."""

    @property
    def theta(self) -> Floats: ...
    @property
    def value(self) -> float: ...
    @property
    def failed(self) -> int: ...


P = TypeVar("P", bound=Point)


class Function(Protocol[P]):
    """What a trust region minimises. `kinks` is a lasso that its expansions leave out."""

    @property
    def kinks(self) -> tuple[Floats, Floats] | None: ...
    def __call__(self, theta: Floats) -> P: ...
    def expanded(self, point: P, /) -> Expansion: ...
    def cut_off(self, trial: P, point: P, region: Region, /) -> Region | None: ...


def descend(
    misfit: Misfit,
    score: Score,
    region: Region | None = None,
    steps: int = 60,
    tolerance: float = 1e-8,
    reached: Callable[[Score], None] | None = None,
) -> Score:
    """Go downhill from a score, until a step would gain less than `tolerance` of the value.

    It tries at most `steps` points. Along a kink it would only zigzag, so there it ends once the
    gains are negligible beside the noise. `reached` is told of each better point.
    """
    region, scale = region or misfit.context.region, misfit.sizes.scale
    return minimise(
        misfit, score, region, scale, steps, tolerance, misfit.negligible, None, reached
    )


def minimise(
    function: Function[P],
    point: P,
    region: Region,
    scale: Floats,
    steps: int,
    tolerance: float,
    tolerance_at_kinks: float = 0.0,
    unit: float | None = None,
    reached: Callable[[P], None] | None = None,
) -> P:
    """Return the lowest point found. Tolerances are shares of `unit`, or else of the value."""
    radius, cuts, local = _FIRST_RADIUS, 0, None
    for _ in range(steps):
        local = local or function.expanded(point)
        theta = _step(local, function.kinks, region, scale, radius)
        foretold = _gain(local, function.kinks, theta)
        moved = np.abs(theta - point.theta)
        too_small = foretold <= tolerance * (unit or abs(point.value))
        if too_small or (moved <= _LEAST_STEP * np.abs(theta)).all():
            break
        trial, length = function(theta), float((moved / scale).max())
        outside = trial.failed > point.failed and cuts < _MOST_CUTS
        if outside and (smaller := function.cut_off(trial, point, region)):
            # Shorter steps would stop at the domain's edge, where the way down may lead along it.
            region, cuts = smaller, cuts + 1
            continue
        share = (point.value - trial.value) / foretold
        if trial.failed != point.failed:
            share = 1.0 if trial.failed < point.failed else -1.0
        if not share > _POOR:
            radius, tolerance = _SHRINK * length, max(tolerance, tolerance_at_kinks)
        elif share > _GOOD:
            radius = max(radius, _GROW * length)
        if share > 0:
            point, local = trial, None
            if reached is not None:
                reached(point)
    return point


def _gain(local: Expansion, kinks: Any, theta: Floats) -> float:
    step = theta - local.centre
    gain = -float(step @ (local.gradient + local.hessian @ step / 2))
    if kinks is not None:
        gain += kinks[1] @ (np.abs(local.centre - kinks[0]) - np.abs(theta - kinks[0]))
    return gain


def _step(local: Expansion, kinks: Any, region: Region, scale: Floats, radius: float) -> Floats:
    """Return the end of the damped step, or its start if there is no way down."""
    theta, gradient = local.centre, local.gradient
    pulled = gradient if kinks is None else gradient + kinks[1] * np.sign(theta - kinks[0])
    blocked = np.where(pulled > 0, theta <= region.lower, theta >= region.upper)
    free = np.flatnonzero(~blocked)
    hessian = local.hessian * scale * scale[:, None]
    hessian.ravel()[:: len(theta) + 1] *= 1 + _RIDGE
    slopes = pulled * scale
    most = float(np.linalg.norm(slopes[free]) or np.linalg.norm(slopes)) / radius
    if not 0 < most < np.inf:
        return theta
    damping = _damping(hessian[np.ix_(free, free)], slopes[free], radius, most)
    # An unknown with no curvature moves only as far as its slope and the radius say.
    flat = hessian.diagonal() <= 0
    extra = np.where(flat & (slopes == 0), max(damping, most * _RIDGE**0.5), damping)
    try:
        metric = (hessian + np.diag(extra)) / scale / scale[:, None]
        return region.step(theta, metric, gradient, kinks)
    except (SolveError, np.linalg.LinAlgError):
        return theta


def _damping(hessian: Floats, gradient: Floats, radius: float, most: float) -> float:
    """Return about the least λ whose step stays within the radius, by bisecting its logarithm."""
    identity = np.eye(len(gradient))

    def suffices(decades: float) -> bool:
        step = np.linalg.solve(hessian + most * 10**-decades * identity, gradient)
        return bool(np.abs(step).max(initial=0.0) <= radius)

    enough, too_few = 0.0, float(_DAMPING_DECADES)
    if suffices(too_few):
        return float(most * 10.0**-too_few)
    for _ in range(_HALVINGS):
        between = (enough + too_few) / 2
        enough, too_few = (between, too_few) if suffices(between) else (enough, between)
    return float(most * 10**-enough)
