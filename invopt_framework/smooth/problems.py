"""The problems of some rows at one θ: their bounds, and their derivatives at any points."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask, cached
from invopt_framework.qp.batches import Stack
from invopt_framework.smooth.inputs import NEAR_POLE

if TYPE_CHECKING:
    from invopt_framework.smooth.graphs import Vectorised
    from invopt_framework.smooth.program import SmoothProgram

CLEARANCE = 2e-15
"""Of a bound's size: the least distance from it that rounding leaves meaningful."""

_TINY = 1e-150
"""Stands for zero where a formula is evaluated at the very edge of its domain."""

_OFF_CENTRE = (3 - 5**0.5) / 2
"""The golden section. Round numbers and midpoints are where formulas have their special points."""

_SAME_SLOPE = 0.01
"""Slopes on the two sides of a singularity that differ by more show that it is not removable."""


class ByRow:
    """An attrs class whose arrays each have a first axis over the same rows."""

    def __getitem__(self, rows: Indices | Mask | slice) -> Self:
        own: Any = self
        return attrs.evolve(own, **{name: array[rows] for name, array in self._arrays()})  # type: ignore[no-any-return]

    def __setitem__(self, rows: Indices | Mask | slice, other: Self) -> None:
        for name, array in self._arrays():
            array[rows] = getattr(other, name)

    def _arrays(self) -> list[tuple[str, Any]]:
        fields = ((f.name, getattr(self, f.name)) for f in attrs.fields(type(self)))  # type: ignore[arg-type]
        return [(name, value) for name, value in fields if isinstance(value, np.ndarray)]


@attrs.frozen(eq=False)
class Local(ByRow):
    """At a point of each row: f's `gradient`, g's `values`, and the derivatives' entries."""

    program: SmoothProgram
    gradient: Floats
    values: Floats
    linking: Floats
    curving: Floats

    @property
    def matrix(self) -> Stack:
        """The Jacobians of g."""
        return Stack(self.program.matrix, self.linking)

    @property
    def magnitudes(self) -> Stack:
        """The same without their signs."""
        return Stack(self.program.matrix, np.abs(self.linking))

    @property
    def hessian(self) -> Stack:
        """The Hessians of the Lagrangian."""
        return Stack(self.program.hessian, self.curving)

    @property
    def curvatures(self) -> Floats:
        """The magnitudes on their diagonals."""
        pattern, diagonal = self.program.hessian, np.zeros(self.gradient.shape)
        on = pattern.rows == pattern.columns
        diagonal[:, pattern.rows[on]] = np.abs(self.curving[:, on])
        return diagonal

    @property
    def finite(self) -> Mask:
        """Marks the rows in which every number is."""
        parts = self.gradient, self.values, self.linking, self.curving
        finite: Mask = np.isfinite(sum(part.sum(axis=1) for part in parts))
        return finite


@attrs.frozen(eq=False, slots=False)
class Problems(ByRow):
    """Each row's `inputs`, and its bounds within the domains.

    `edges`, of shape (rows, 2, variables), marks the bounds that are the edge of a domain. A
    row near a removable singularity is evaluated at its inputs plus and minus its `shifts`.
    """

    program: SmoothProgram
    inputs: Floats
    lower: Floats
    upper: Floats
    edges: Mask
    shifts: Floats | None = None

    @classmethod
    def of(cls, program: SmoothProgram, features: Floats, theta: Floats) -> Problems:
        """Return the problems of these rows of features."""
        inputs = np.hstack((features, np.broadcast_to(theta, (len(features), len(theta)))))
        lower, upper, above, below = np.hsplit(program.bounds(inputs), 4)
        edges = np.stack((above >= lower, below <= upper), axis=1)
        problems = cls(program, inputs, np.maximum(lower, above), np.minimum(upper, below), edges)
        return problems._across_poles() if program.inputs.poles else problems

    def __len__(self) -> int:
        return len(self.inputs)

    def _across_poles(self) -> Problems:
        program, shifts = self.program, np.zeros(self.inputs.shape)
        divisors, slopes = np.hsplit(np.abs(program.poles(self.inputs)), 2)
        steps = np.where((divisors < NEAR_POLE) & (slopes > 0), 2 * NEAR_POLE / slopes, 0.0)
        if not steps.any():
            return self
        for name, step in zip(program.inputs.poles.values(), steps.T, strict=True):
            shifts[:, program.column[name]] = np.maximum(shifts[:, program.column[name]], step)
        x, y = self.inside(np.full(self.lower.shape, _OFF_CENTRE)), np.zeros((len(self), program.m))
        gradient, _, linking, _ = program.local.parts
        sides = (program.local(x, y, self.inputs + shift) for shift in (shifts, -shifts))
        one, other = (np.hstack((side[:, gradient], side[:, linking])) for side in sides)
        apart = np.abs(one - other).sum(axis=1) > _SAME_SLOPE * np.abs(one + other).sum(axis=1)
        return attrs.evolve(self, shifts=shifts * ~apart[:, None])

    def evaluate(self, function: Vectorised, *arrays: Floats) -> list[Floats]:
        """Return the outputs of one of the program's functions, given all but its last argument."""
        if self.shifts is None:
            result = function(*arrays, self.inputs)
        else:
            result = function(*arrays, self.inputs + self.shifts) / 2
            result += function(*arrays, self.inputs - self.shifts) / 2
        return [result[:, part] for part in function.parts]

    def local(self, x: Floats, y: Floats) -> Local:
        """Return the derivatives at these points and multipliers."""
        program, dead = self.program, self.dead
        if dead is None:
            return Local(program, *self.evaluate(program.local, x, y))
        local = Local(program, *self.evaluate(program.local, x + _TINY * dead, y))
        local.gradient[dead] = local.linking[dead[:, program.matrix.columns]] = 0.0
        local.curving[dead[:, program.hessian.rows] | dead[:, program.hessian.columns]] = 0.0
        return local

    def in_domain(self, x: Floats) -> Mask:
        """Mark the points at which no argument that must be positive is negative."""
        values = self.evaluate(self.program.arguments[0], x)[0]
        inside: Mask = values.min(axis=1, initial=0.0) >= 0
        return inside

    def inside(self, sizes: Floats) -> Floats:
        """Return points of about these sizes that are well within the bounds."""
        room = np.minimum(sizes, _OFF_CENTRE * (self.upper - self.lower))
        wanted = np.where(self.upper > 0, sizes, -sizes)
        return self.clipped(np.clip(wanted, self.lower + room, self.upper - room))

    def clipped(self, x: Floats) -> Floats:
        """Return the nearest points that rounding can tell from the bounds."""
        return np.minimum(np.maximum(x, self._inner[0]), self._inner[1])

    @cached
    def _inner(self) -> tuple[Floats, Floats]:
        low, high = (np.nan_to_num(np.abs(end), posinf=0.0) for end in (self.lower, self.upper))
        lower = np.where(self.fixed, self.lower, self.lower + CLEARANCE * low + _TINY)
        return lower, np.where(self.fixed, self.lower, self.upper - CLEARANCE * high - _TINY)

    @cached
    def fixed(self) -> Mask:
        """Marks the variables whose bounds leave them no room."""
        width = np.abs(self.upper - self.lower)
        fixed: Mask = (width <= 8 * CLEARANCE * np.abs(self.lower)) & (width < np.inf)
        return fixed

    @cached
    def dead(self) -> Mask | None:
        """Marks those that are fixed at a domain's edge, where their slopes may be infinite."""
        dead: Mask = self.fixed & self.edges.any(axis=1)
        return dead if dead.any() else None

    @cached
    def ends(self) -> Floats:
        """The bounds that some row may have, in the order of the program's `bounded`."""
        program = self.program
        return np.hstack((self.lower, self.upper))[
            :, program.bounded + program.n * program.upper_side
        ]

    @cached
    def paired(self) -> Mask:
        """Marks the bounds, and then the rows of g, that have a slack and a multiplier."""
        bounds = np.isfinite(self.ends) & ~self.fixed[:, self.program.bounded]
        return np.hstack((bounds, np.tile(~self.program.equal, (len(self), 1))))

    @property
    def possible(self) -> Mask:
        """Marks the rows in which every variable's bounds allow it a value."""
        return np.asarray(((self.lower < self.upper) | self.fixed).all(axis=1))
