"""Where the interior-point method begins: inside the bounds and the domains, at a fitting size."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.qp.batches import Stack, each_times
from invopt_framework.smooth.interior import COLD_STEPS, interior_point
from invopt_framework.smooth.points import Point, Units, derived_sizes, errors
from invopt_framework.smooth.problems import Local, Problems
from invopt_framework.smooth.systems import Systems

_SPREADING_ROUNDS = 3
"""Sizes pass this many times through rows that have no constant, such as a balance of flows."""

_DECADES = 12
_STEEP = 30.0
"""A slope that changes this many times over within a variable's size is that of an exponential."""

_WIDENINGS, _MOST_GROWTH = 4, 30.0
_BLOCKED = 3.0
"""A step that would go this many times as far as a bound allows calls for a wider start."""

_ROUGHLY = 1e-6
"""The error at which a point that need only be feasible will do."""

_DOMAIN_STEPS = 40
_MARGIN = 0.1
"""Of an argument's terms, or of the distance to a bound: the room that a start keeps."""


def cold(problems: Problems) -> Point:
    """Return a point for each row that depends on nothing but that row."""
    guess = guessed_sizes(problems)
    x, local = _placed(problems, guess)
    steep = np.ones(guess.shape, bool)
    for _ in range(_DECADES):
        steep = (steep & _is_steep(problems, local, x)) | ~local.finite[:, None]
        if not steep.any():
            break
        guess = np.where(steep, guess / 10, guess)
        x, local = _placed(problems, guess)
    guess = derived_sizes(local, guess)
    if problems.program.stated < problems.program.n:
        room = np.minimum(_MARGIN * guess, (problems.upper - problems.lower) / 2)
        inner = np.clip(x, problems.lower + room, problems.upper - room)
        x[:, problems.program.stated :] = inner[:, problems.program.stated :]
        local = problems.local(x, np.zeros(local.values.shape))
    return _centred(problems, x, guess, local)


def into_domains(problems: Problems, point: Point, systems: Systems) -> Point:
    """Replace each start that is still outside a domain by a point that meets the linear rows."""
    outside = ~problems.in_domain(point.x)
    if not outside.any():
        return point
    problems, point = problems[outside], point.copy()
    linear = _LinearRows(**attrs.asdict(problems, recurse=False))
    start = widened(linear, cold(linear), systems)
    found = interior_point(linear, start, systems, COLD_STEPS, None, _ROUGHLY)[0]
    local = problems.local(found.x, np.zeros(found.y.shape))
    point[outside] = _centred(problems, found.x, found.guess, local)
    return point


class _LinearRows(Problems):
    """The same bounds and linear rows, with no objective and nothing curved."""

    def local(self, x: Floats, y: Floats) -> Local:
        whole, linear = super().local(x, y), self.program.linear
        values = np.where(linear, whole.values, 1.0)
        linking = np.where(linear[self.program.matrix.rows], whole.linking, 0.0)
        return Local(
            self.program, np.zeros(x.shape), values, linking, np.zeros(whole.curving.shape)
        )

    def in_domain(self, x: Floats) -> Mask:
        return np.ones(len(x), bool)


def widened(problems: Problems, point: Point, systems: Systems) -> Point:
    """Move cold starts away from their bounds until the way to the linear rows is open.

    From a start that is too small, every step is cut short at a bound. This is the remedy of
    Nocedal and Wright, section 16.6: each slack grows by as much as a full step would change it.
    """
    program = problems.program
    for _ in range(_WIDENINGS if program.linear.any() else 0):
        local = problems.local(point.x, point.y)
        flat = attrs.evolve(local, curving=np.zeros(local.curving.shape))
        systems.factor(problems, point, flat, Units.at(problems, point, flat))
        unmet = (local.values - point.slacks * ~program.equal) * program.linear
        dx = systems.solve(np.hstack((np.zeros(point.x.shape), -unmet))[:, :, None])[
            :, : program.n, 0
        ]
        above, below = point.x - problems.lower, problems.upper - point.x
        excess = np.where(problems.fixed, 0.0, np.maximum(-dx / above, dx / below)).max(axis=1)
        if not (blocked := excess > _BLOCKED).any():
            break
        room = np.minimum(above, below)
        move = np.fmin(
            np.minimum(np.abs(dx) + excess[:, None] * room, _MOST_GROWTH * room),
            np.abs(above - below) / 2,
        )
        x = point.x + np.where(room < np.inf, np.where(above < below, move, -move), 0.0)
        local = problems.local(x, np.zeros(point.y.shape))
        blocked &= local.finite & problems.in_domain(x)
        point = point.copy()
        point[blocked] = _centred(problems, x, np.maximum(point.guess, np.abs(x)), local)[blocked]
    return point


def recentred(problems: Problems, point: Point) -> Point:
    """Return old solutions with as much room to change active sets as their errors suggest."""
    program, local = problems.program, problems.local(point.x, point.y)
    units, bounds = Units.at(problems, point, local), len(program.bounded)
    share = np.minimum(errors(problems, point, local, units), _MARGIN)[:, None]
    mu = share**2 * units.objective / program.n
    sizes = np.hstack((units.sizes[:, program.bounded], units.rows))
    gaps = point.gaps(problems)
    more = (np.minimum(share * sizes, mu / point.multipliers) - gaps).clip(0.0)
    more = np.where(problems.paired, more, 0.0)
    step = each_times(program.signed, more[:, :bounds])
    width = _MARGIN * (problems.upper - problems.lower)
    moved = attrs.evolve(
        point, x=point.x + step.clip(-width, width), slacks=point.slacks + more[:, bounds:]
    )
    least = np.where(problems.paired, mu / moved.gaps(problems), -np.inf)
    return attrs.evolve(moved, multipliers=np.maximum(point.multipliers, least))


def _centred(problems: Problems, x: Floats, guess: Floats, local: Local) -> Point:
    """Return x with slacks, and with multipliers that give every pair the same product."""
    worth = np.full((len(x), 1), np.inf)
    point = Point(x, guess, worth, np.ones(local.values.shape), np.zeros(problems.paired.shape))
    units = Units.at(problems, point, local)
    worth[:] = units.objective
    holds = local.values > _MARGIN**2 * units.rows
    point.slacks[:] = np.where(holds, local.values, np.abs(local.values) + _MARGIN * units.rows)
    point.multipliers[:] = problems.paired * units.objective / x.shape[1] / point.gaps(problems)
    return point


def warm(problems: Problems, point: Point, before: Problems) -> Point:
    """Return earlier points for new problems, moved along with any bound that they were near."""
    x, lower, upper = point.x, problems.lower, problems.upper
    above, below = x - before.lower, before.upper - x
    low = (lower != before.lower) & (above < np.minimum(below, 2 * np.abs(lower - before.lower)))
    high = (upper != before.upper) & (below < np.minimum(above, 2 * np.abs(upper - before.upper)))
    x = np.where(low, lower + above, np.where(high, upper - below, x))
    multipliers = point.multipliers * problems.paired
    multipliers[:, len(problems.program.bounded) :] = point.y
    return attrs.evolve(point.copy(), x=problems.clipped(x), multipliers=multipliers)


def guessed_sizes(problems: Problems) -> Floats:
    """Return sizes at which the variables share the constants of the linear rows evenly."""
    program, ones = problems.program, np.ones(problems.lower.shape)
    ends = np.abs([problems.lower, problems.upper])
    widest = np.where(ends < np.inf, ends, 0.0).max(axis=0)
    x = problems.inside(ones)
    local = problems.local(x, np.zeros((len(x), program.m)))
    usable = program.linear[program.matrix.rows] & (local.linking != 0)
    linking = np.where(usable, local.linking, 0.0)
    constants = np.abs(local.values - Stack(program.matrix, linking).times(x))
    # What rounding leaves of a constant of zero says nothing.
    constants[constants < 1e-12 * Stack(program.matrix, np.abs(linking)).times(np.abs(x))] = 0.0
    logs, pattern = np.log(np.where(usable, np.abs(linking), 1.0)), program.matrix
    terms = np.log(constants / Stack(pattern, usable * 1.0).times(ones))
    sizes = np.full(x.shape, np.nan)
    for _ in range(_SPREADING_ROUNDS):
        implied = _mean(Stack(pattern.T, terms[:, pattern.rows] - logs), usable)
        sizes = np.where(np.isnan(sizes), implied, sizes)
        if not np.isnan(sizes).any():
            break
        terms = _mean(Stack(pattern, sizes[:, pattern.columns] + logs), usable)
    sizes = np.where(np.isnan(sizes), np.where(widest > 0, widest / 2, 1.0), np.exp(sizes))
    return np.where((widest > 0) & (ends.max(axis=0) < np.inf), np.minimum(sizes, widest), sizes)


def _mean(stack: Stack, usable: Mask) -> Floats:
    """Return the mean of the usable, finite entries in each row of each matrix, or NaN."""
    counted, ones = usable & np.isfinite(stack.entries), np.ones((1, stack.pattern.shape[1]))
    total = Stack(stack.pattern, np.where(counted, stack.entries, 0.0)).times(ones)
    return total / Stack(stack.pattern, counted.astype(float)).times(ones)


def _placed(problems: Problems, guess: Floats) -> tuple[Floats, Local]:
    program, x = problems.program, problems.inside(guess)
    if program.stated < program.n:
        (tight,) = problems.evaluate(program.tightened, x)
        within = (tight > problems.lower) & (tight < problems.upper)
        x = np.where(within, tight, x)
    if program.loose_domains:
        x = _into_domain(problems, x, guess)
    return x, problems.local(x, np.zeros((len(x), program.m)))


def _is_steep(problems: Problems, local: Local, x: Floats) -> Mask:
    """Mark the variables in which some formula grows so fast that Newton's steps would crawl."""
    program = problems.program
    priced = problems.local(x, np.ones(local.values.shape) * ~program.linear)
    bending = Stack(program.matrix, np.abs(local.linking) * ~program.linear[program.matrix.rows])
    slopes = np.abs(local.gradient) + bending.T.times(np.ones(local.values.shape))
    room = np.minimum(x - problems.lower, problems.upper - x)
    steep: Mask = priced.curvatures * np.minimum(np.abs(x), room) > _STEEP * slopes
    return np.asarray(steep & (slopes > 0))


def _into_domain(problems: Problems, x: Floats, guess: Floats) -> Floats:
    """Step along the gradient of each argument that is not positive, until all are."""
    function, pattern = problems.program.arguments
    for _ in range(_DOMAIN_STEPS):
        values, slopes = problems.evaluate(function, x)
        slopes = np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
        outside = values <= 0
        if not outside.any():
            break
        sizes = np.minimum(np.minimum(x - problems.lower, problems.upper - x), np.abs(x) + guess)
        lengths = np.sqrt(Stack(pattern, slopes**2).times(sizes**2))
        wanted = np.where(outside & (lengths > 0), (_MARGIN * lengths - values) / lengths**2, 0.0)
        step = Stack(pattern, slopes).T.times(wanted) * sizes**2
        low, high = ((1 - _MARGIN) * (end - x) for end in (problems.lower, problems.upper))
        x = x + np.clip(step, low, high)
    return x
