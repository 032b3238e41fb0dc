"""A primal-dual point of each row, the units in which it is near 1, and how far it is from optimal.

Every tolerance of the smooth solver is relative to these units, which follow the point. So its
answers depend neither on the user's units nor on how generous the bounds are.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.smooth.problems import CLEARANCE, ByRow, Local, Problems

TOLERANCE = 1e-11
"""The relative error in the KKT conditions at which a row is solved."""

ACCEPTABLE = 1e-8
"""The same, for a row that rounding keeps from getting any nearer."""

_LEAST_SIZE = 1e-6
"""Of a variable's guessed size: its unit if the whole decision tends to zero."""

LEAST_STAKE = 1e-4
"""Of the objective's terms: a variable or a row with less at stake is measured against this."""


@attrs.frozen(eq=False)
class Point(ByRow):
    """The variables `x`, with a `guess` of their sizes, and the `slacks` of g.

    `worth` is the objective's size at the cold start. `multipliers` are those of the bounds in
    the order of the program's `bounded`, then g's.
    """

    x: Floats
    guess: Floats
    worth: Floats
    slacks: Floats
    multipliers: Floats

    @property
    def y(self) -> Floats:
        """The multipliers of g."""
        return self.multipliers[:, self.multipliers.shape[1] - self.slacks.shape[1] :]

    def copy(self) -> Point:
        """Return a point that shares no array with this one."""
        return self[np.arange(len(self.x))]

    def gaps(self, problems: Problems) -> Floats:
        """Return the slack that goes with each multiplier, or 1 if there is none."""
        program = problems.program
        bounds = program.sign * (self.x[:, program.bounded] - problems.ends)
        return np.where(problems.paired, np.hstack((bounds, self.slacks)), 1.0)


@attrs.frozen(eq=False)
class Units(ByRow):
    """The `sizes` of the variables, of the `forces` on them, of g's `rows`, and of the `objective`.

    `reach` is a variable's size or, if that is less, its distance from a bound. `reduced` is the
    gradient of the Lagrangian without the bounds' multipliers.
    """

    sizes: Floats
    reach: Floats
    forces: Floats
    rows: Floats
    objective: Floats
    reduced: Floats

    @classmethod
    def at(cls, problems: Problems, point: Point, local: Local) -> Units:
        """Measure the points. A variable near zero gets the size at which it would matter."""
        amounts, magnitudes, curvatures = np.abs(point.x), local.magnitudes, local.curvatures
        room = np.minimum(point.x - problems.lower, problems.upper - point.x).clip(0.0)
        forces = np.abs(local.gradient) + magnitudes.T.times(np.abs(point.y))
        least = np.maximum(amounts, _LEAST_SIZE * point.guess)
        # Curvature measures an objective whose slopes vanish, but near a singularity it has no end.
        curved = np.vecdot(curvatures * np.minimum(room, least), least)[:, None]
        objective = np.vecdot(forces, least)[:, None] + np.minimum(curved, point.worth)
        # With no slope at all, any feasible point is optimal and the objective has no size.
        objective[~local.gradient.any(axis=1)] = 1.0
        bent = np.fmin(curvatures * room, np.sqrt(objective * curvatures))
        sizes = np.maximum(least, np.minimum(objective / (forces + bent), point.guess))
        if (stated := problems.program.stated) < problems.program.n:
            sizes[:, stated:] = np.maximum(amounts, derived_sizes(local, sizes))[:, stated:]
        reach = np.minimum(room, sizes)
        forces += (
            np.minimum(curvatures * reach, objective / sizes) + LEAST_STAKE * objective / sizes
        )
        rows = magnitudes.times(sizes) + np.abs(local.values)
        rows[rows == 0] = 1.0
        reduced = local.gradient - local.matrix.T.times(point.y)
        return cls(sizes, reach, forces, rows, objective, reduced)


def derived_sizes(local: Local, sizes: Floats) -> Floats:
    """Return a size for each variable that stands for a part of a formula: that of its terms."""
    program = local.program
    for _ in range(program.nesting):
        terms = np.abs(local.linking) * sizes[:, program.matrix.columns]
        found = (program.defining @ terms.T).T
        sizes = np.where(found > 0, found, sizes)
    return sizes


def violations(local: Local, units: Units) -> Floats:
    """Return the most by which each row's point breaks a constraint, relative to its terms."""
    broken = np.where(local.program.equal, np.abs(local.values), -local.values)
    worst: Floats = (broken / units.rows).max(axis=1, initial=0.0)
    return worst


def errors(problems: Problems, point: Point, local: Local, units: Units) -> Floats:
    """Return each row's largest relative error in the KKT conditions.

    A variable is stationary or at the bound that it is pushed against. An inequality is tight or
    has no multiplier. In a convex problem, a point that meets these is optimal.
    """
    rounding = CLEARANCE * local.curvatures * np.abs(point.x)
    unbalanced = (np.abs(units.reduced) - rounding).clip(0.0) / units.forces
    variables = np.minimum(unbalanced, _room_to_gain(problems, point, units))
    rows = np.abs(np.minimum(*_slacks_and_pulls(point, local, units))) * ~local.program.equal
    worst = np.maximum(variables.max(axis=1), rows.max(axis=1, initial=0.0))
    return np.asarray(np.maximum(worst, violations(local, units)))


def binding(point: Point, local: Local, units: Units) -> Mask:
    """Mark the rows of g that hold a solution back. The others' multipliers stand for zero."""
    slacks, pulls = _slacks_and_pulls(point, local, units)
    return np.asarray(local.program.equal | (slacks <= pulls))


def _slacks_and_pulls(point: Point, local: Local, units: Units) -> tuple[Floats, Floats]:
    return np.abs(local.values) / units.rows, point.y * units.rows / (LEAST_STAKE * units.objective)


def on_bounds(problems: Problems, point: Point, local: Local, units: Units) -> Floats:
    """Return the solutions with each variable that is held by a bound exactly on it.

    One whose objective draws it away from the edge of a domain stays just inside.
    """
    room, low = _room_to_gain(problems, point, units), units.reduced > 0
    edge = np.where(low, problems.edges[:, 0], problems.edges[:, 1])
    drawn_away = edge & (local.gradient * units.reduced < 0)
    held: Mask = (room <= 10 * TOLERANCE) & (room < np.abs(units.reduced) / units.forces)
    return np.where(held & ~drawn_away, np.where(low, problems.lower, problems.upper), point.x)


def _room_to_gain(problems: Problems, point: Point, units: Units) -> Floats:
    """Return each variable's relative distance from the bound that it is pushed towards."""
    room = np.where(units.reduced > 0, point.x - problems.lower, problems.upper - point.x)
    return np.asarray(np.abs(room) / units.sizes)
