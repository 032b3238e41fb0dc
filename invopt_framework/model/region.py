"""The set in which the unknowns may lie, and small convex programs over it."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask, Sparse
from invopt_framework.base.errors import InputError, SolveError
from invopt_framework.model.unknowns import Unknowns
from invopt_framework.programs.distances import with_distance
from invopt_framework.programs.program import Program
from invopt_framework.programs.solver import Solver


@attrs.frozen(eq=False)
class Region:
    """The bounds and linear relations of the unknowns, with a solver to search them."""

    unknowns: Unknowns
    solver: Solver

    @property
    def lower(self) -> Floats:
        """The lower bounds."""
        return self.unknowns.lower

    @property
    def upper(self) -> Floats:
        """The upper bounds."""
        return self.unknowns.upper

    @functools.cached_property
    def start(self) -> Floats:
        """The user's start, projected into the region."""
        try:
            return self.project(self.unknowns.start)
        except SolveError:
            raise InputError("no value of the unknowns meets unknown_constraints") from None

    def within(self, lower: Floats, upper: Floats) -> Region:
        """Return the region with other bounds."""
        start = np.clip(self.unknowns.start, lower, upper)
        return Region(
            attrs.evolve(self.unknowns, lower=lower, upper=upper, start=start), self.solver
        )

    def holding(self, held: Mask, theta: Floats) -> Region:
        """Return the region with the marked unknowns fixed at their values in `theta`."""
        return self.within(np.where(held, theta, self.lower), np.where(held, theta, self.upper))

    def cut(self, rows: Floats, lower: Floats | float, upper: Floats | float = np.inf) -> Region:
        """Return the region with `lower <= rows @ θ <= upper` as well."""
        old, count = self.unknowns, len(rows)
        shape = (old.matrix.shape[0] + count, len(old))
        unknowns = attrs.evolve(
            old,
            matrix=Sparse.assemble(
                shape, (0, 0, old.matrix), (shape[0] - count, 0, Sparse.of(rows))
            ),
            row_lower=np.concatenate((old.row_lower, np.broadcast_to(lower, count))),
            row_upper=np.concatenate((old.row_upper, np.broadcast_to(upper, count))),
        )
        return Region(unknowns, self.solver)

    def contains(self, theta: Floats) -> bool:
        """Say whether a point lies in the region, up to rounding."""
        unknowns = self.unknowns
        if not ((theta >= unknowns.lower) & (theta <= unknowns.upper)).all():
            return False
        if not len(unknowns.row_lower):
            return True
        rows = unknowns.matrix @ theta
        margin = 1e-10 * (np.abs(unknowns.matrix.dense) @ np.abs(theta))
        return bool(
            ((rows >= unknowns.row_lower - margin) & (rows <= unknowns.row_upper + margin)).all()
        )

    def clip(self, theta: Floats) -> Floats:
        """Return a point moved within the bounds, which a solver meets only to a tolerance."""
        return np.minimum(np.maximum(theta, self.unknowns.lower), self.unknowns.upper)

    def span(self, theta: Floats, direction: Floats) -> tuple[float, float]:
        """Return the least and the greatest t for which `theta + t * direction` is inside."""
        program = self.program()
        at, slope = program.activity(theta), program.activity(direction)
        moving = np.abs(slope) > 1e-12 * np.abs(direction).max()
        ends = (np.array((program.lower, program.upper)) - at)[:, moving] / slope[moving]
        least, most = ends.min(axis=0).max(initial=-np.inf), ends.max(axis=0).min(initial=np.inf)
        return min(float(least), 0.0), max(float(most), 0.0)

    def program(self) -> Program:
        """Return the region as a program with no objective."""
        u = self.unknowns
        lower, upper = np.append(u.lower, u.row_lower), np.append(u.upper, u.row_upper)
        return Program(np.zeros(len(u)), u.matrix, lower, upper)

    def confine(self, program: Program) -> Program:
        """Restrict a program's first variables, which are the unknowns, to the region."""
        u, count = self.unknowns, len(self.unknowns)
        if np.count_nonzero((program.lower[:count] < u.lower) | (program.upper[:count] > u.upper)):
            lower, upper = program.lower.copy(), program.upper.copy()
            lower[:count] = np.maximum(lower[:count], u.lower)
            upper[:count] = np.minimum(upper[:count], u.upper)
            program = attrs.evolve(program, lower=lower, upper=upper)
        if not len(u.row_lower):
            return program
        return program.extended(np.zeros(0), np.zeros(0), u.matrix, u.row_lower, u.row_upper)

    def project(self, theta: Floats, scale: Floats | None = None) -> Floats:
        """Return the nearest point of the region, measuring each unknown in units of `scale`."""
        clipped = self.clip(theta)
        if self.contains(clipped):
            return clipped
        weights = np.ones(len(theta)) if scale is None else scale**-2.0
        return self.step(theta, np.diag(weights), np.zeros(len(theta)))

    def step(
        self,
        theta: Floats,
        hessian: Floats,
        slope: Floats,
        lasso: tuple[Floats, Floats] | None = None,
    ) -> Floats:
        """Return the θ + d in the region that minimises `d' hessian d / 2 + slope' d`.

        The Hessian must be definite. `lasso` is (centre, weights), and adds the weighted L1
        distance from that centre.
        """
        u, count = self.unknowns, len(theta)
        unit = hessian.diagonal() ** -0.5
        hessian, slope = hessian * unit * unit[:, None], slope * unit
        if lasso is None:
            free = theta - unit * np.linalg.solve(hessian, slope)
            if self.contains(free):
                return free
        # The step is measured so that it is near 1, whatever the units and however small it is.
        region = self.program()
        at = region.activity(theta)
        matrix = attrs.evolve(u.matrix, values=u.matrix.values * unit[u.matrix.columns])
        sizes = np.concatenate((unit, matrix.row_sizes()))
        lower, upper = (region.lower - at) / sizes, (region.upper - at) / sizes
        pull = np.abs(slope) + (0.0 if lasso is None else lasso[1] * unit)
        size = float(max(pull.max(), lower.max(), -upper.min())) or 1.0
        matrix = matrix.scaled(1 / sizes[count:])
        far = 1e9
        lower, upper = lower / size, upper / size
        lower[lower < -far], upper[upper > far] = -np.inf, np.inf
        program = Program(slope / size, matrix, lower, upper, Sparse.of(hessian))
        if lasso is not None:
            target = (lasso[0] - theta) / unit / size
            program = with_distance(
                program, Sparse.diagonal(np.ones(count)), target, lasso[1] * unit / size
            )
        solution = self.solver.solve(program)
        if solution.x is None:
            raise SolveError(
                f"a step of the unknowns is {solution.status}. {solution.message}".strip()
            )
        return self.clip(theta + unit * size * solution.x[:count])
