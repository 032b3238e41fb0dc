"""Minimises a convex loss over all rows: as one program, by Newton steps, or by cutting planes."""

from __future__ import annotations

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Floats, Sparse

_TOLERANCE = 1e-9
_GAP = 1e-6
_ROUNDING = 1e-11
_GROUPS = 25
_ROUNDS = 300
_CUT_LIFE = 8
_FURTHEST = 250.0
"""In scales. An unknown with no bound has a scale of four natural sizes, so this is a thousand."""

_NOTHING = invopt.Quadratic(Sparse((0, 0)), np.zeros(0))


@attrs.frozen(eq=False)
class ConvexFit:
    """The plan's convex loss on some rows, plus an optional pull, over a region."""

    context: invopt.Context
    forward: invopt.Forward
    region: invopt.Region
    scale: Floats
    pull: invopt.Pull | None = None

    def by_program(self) -> invopt.Result:
        """Solve one program. Where many θ are optimal, return one in the middle of them."""
        count, data, solver = len(self.scale), self.forward.data, self.context.solver
        program = self.region.confine(self.context.single_level(self.forward).program)
        program = self._pulled(program.plus(_NOTHING, 1 / data.weights.mean()))
        limit = min(solver.time_limit, self.context.budget.seconds_left)
        best = solver.solve(program, time_limit=limit)
        self.context.budget.spend(0.0)
        if best.x is None:
            raise invopt.SolveError(f"no estimate: the fit is {best.status} {best.message}")
        ends = [best.x, best.x]
        if best.duals is not None and not len(program.hessian.rows):
            # The optimal set of an LP is where the bounds with a multiplier hold.
            force = best.duals * (np.abs(best.duals) > _TOLERANCE * np.abs(program.cost).max())
            lower = np.where(force < 0, program.upper, program.lower)
            upper = np.where(force > 0, program.lower, program.upper)
            rounding = _TOLERANCE * np.abs(program.cost) @ (np.abs(best.x) + _ROUNDING)
            direction = np.zeros(program.n)
            direction[:count] = self.scale.min() / self.scale
            for end, sign in enumerate((1.0, -1.0)):
                face = invopt.Program(sign * direction, program.matrix, lower, upper)
                x = solver.solve(face, time_limit=solver.time_limit).x
                if x is not None and program.objective(x) <= program.objective(best.x) + rounding:
                    ends[end] = x
        return invopt.Result(self.region.clip((ends[0] + ends[1])[:count] / 2), best.status)

    def by_gradients(self, theta: Floats) -> invopt.Result:
        """Minimise from values and gradients, and from a Hessian if the loss offers one.

        Records outside the feasible set can make a loss fall without end, so an unknown with no
        bound goes only a limited way from the start.
        """
        theta, region = invopt.made_solvable(
            self.context, self.region, self.forward, theta, self.scale
        )
        start, reach = theta, _FURTHEST * self.scale
        lower = np.where(np.isfinite(region.lower), region.lower, start - reach)
        upper = np.where(np.isfinite(region.upper), region.upper, start + reach)
        fit = attrs.evolve(self, region=region.within(lower, upper))
        if hasattr(self.context.loss, "hessian"):
            theta = fit._newton(theta)
        # Short Newton steps prove nothing, so cutting planes always follow.
        result = fit._cutting_planes(theta)
        open_side = np.isinf(np.where(result.theta < start, region.lower, region.upper))
        stopped = (open_side & (np.abs(result.theta - start) > 0.99 * reach)).any()
        return attrs.evolve(result, status="approximate") if stopped else result

    def is_as_low(self, rival: Floats, theta: Floats) -> bool:
        """Say whether a rival's objective is as low as θ's, for a loss that offers values."""
        rows = self._rows(theta)
        return self._rows(rival)[0] <= rows[0] + self._negligible(theta, *rows)

    def _pulled(self, program: invopt.Program) -> invopt.Program:
        if self.pull is None:
            return program
        unknowns = Sparse.diagonal(np.ones(len(self.scale)))
        if self.pull.ridge.any():
            program = program.plus(
                invopt.squared_distance(unknowns, self.pull.centre, self.pull.ridge)
            )
        return invopt.with_distance(program, unknowns, self.pull.centre, self.pull.lasso)

    def _rows(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """Return the objective, and each row's share of the loss and of its gradient."""
        with self.forward.metered():
            values, gradients = self.context.loss.gradient(self.context, self.forward, theta)
        shares = self.forward.data.weights / self.forward.data.weights.sum()
        total = float(shares @ values) + (self.pull(theta) if self.pull else 0.0)
        return total, shares * values, shares[:, None] * gradients

    def _newton(self, theta: Floats) -> Floats:
        pull, damping = self.pull, 1e-8
        lasso = None if pull is None else pull.kinks
        value, _, gradients = self._rows(theta)
        for _ in range(60):
            hessian = self.context.loss.hessian(self.context, self.forward, theta)
            if hessian is None:
                return theta
            slope = gradients.sum(axis=0)
            if pull is not None:
                hessian = hessian + np.diag(2 * pull.ridge)
                slope = slope + 2 * pull.ridge * (theta - pull.centre)
            # Where the loss is linear, the damping limits the step to about one scale.
            reach = np.abs(slope) / self.scale
            floor = np.maximum(hessian.diagonal(), reach) * self.scale**2
            floor = np.maximum(floor, 1e-6 * floor.max() or 1.0) / self.scale**2
            linear = reach * (hessian.diagonal() < 1e-9 * reach)
            while True:
                metric = hessian + np.diag(damping * floor + linear)
                try:
                    proposed = self.region.step(theta, metric, slope, lasso)
                except invopt.SolveError:
                    # Near a flat minimum the metric is singular to rounding.
                    return theta
                if damping < 1e-3 and (np.abs(proposed - theta) <= _TOLERANCE * self.scale).all():
                    return proposed
                if (trial := self._backtrack(theta, proposed - theta, value)) is not None:
                    break
                if damping >= 1e6:
                    return theta
                damping = max(100 * damping, 1e-2)
            theta, (value, _, gradients) = trial
            damping = max(damping / 100, 1e-8)
        return theta

    def _backtrack(
        self, theta: Floats, step: Floats, value: float
    ) -> tuple[Floats, tuple[float, Floats, Floats]] | None:
        for share in (1.0, 0.3, 0.1, 0.03):
            rows = self._rows(trial := self.region.clip(theta + share * step))
            if rows[0] <= value + 1e-13 * (abs(value) + np.abs(rows[2]).sum(axis=0) @ self.scale):
                return trial, rows
        return None

    def _cutting_planes(self, theta: Floats) -> invopt.Result:
        """Minimise a piecewise-linear model from below, within a box around the best point.

        By convexity, the gain that it promises within the box bounds that over the whole region.
        """
        count, region = len(theta), self.region
        groups = min(len(self.forward.data), _GROUPS)
        edges = np.linspace(0, len(self.forward.data), groups, endpoint=False).astype(int)
        cuts, sides, idle = np.zeros((0, count + groups)), np.zeros(0), np.zeros(0)
        best, least, radius, size, negligible = theta, np.inf, 0.25, 0.0, 0.0
        for _ in range(_ROUNDS):
            value, values, gradients = self._rows(theta)
            if np.isfinite(value):
                slopes = np.add.reduceat(gradients, edges)
                size = size or float(np.abs(gradients).sum(axis=0) @ self.scale) or 1.0
                cuts = np.vstack((cuts, np.hstack((-slopes / size, np.eye(groups)))))
                sides = np.append(sides, (np.add.reduceat(values, edges) - slopes @ theta) / size)
            else:
                decisions = self.forward.solve(theta)
                smaller = invopt.solvable_region(
                    self.context, region, self.forward, decisions, self.scale
                )
                region, radius = (region, radius / 2) if smaller is None else (smaller, radius)
            if value < least:
                radius *= 2 if (np.abs(theta - best) > 0.99 * radius * self.scale).any() else 1
                self.context.budget.best = theta
                best, least = theta, value
                negligible = self._negligible(theta, value, values, gradients)
            if not len(sides):
                raise invopt.SolveError("no estimate: the loss is infinite at the start")
            reach = radius * self.scale
            box = region.within(region.clip(best - reach), region.clip(best + reach)).program()
            free = np.full(groups, np.inf)
            model = box.extended(-free, free, Sparse.of(cuts), sides)
            cost = np.append(np.zeros(count), np.full(groups, size))
            model = self._pulled(attrs.evolve(model, cost=cost))
            solution = self.context.solver.solve(model)
            if solution.x is None:
                break
            slack = cuts @ solution.x[: count + groups] - sides
            idle = np.append(idle + 1, np.zeros(len(sides) - len(idle))) * (slack > 1e-9)
            cuts, sides, idle = (array[idle <= _CUT_LIFE] for array in (cuts, sides, idle))
            if least - model.objective(solution.x) <= negligible * min(radius, 1.0):
                return invopt.Result(best, "optimal" if radius > 1e-3 else "approximate")
            theta = region.clip(solution.x[:count])
        return invopt.Result(best, "approximate")

    def _negligible(self, theta: Floats, value: float, values: Floats, gradients: Floats) -> float:
        """Return a difference in the objective that is of no account beside its terms at θ.

        The value may hold a constant, so the rows' spread measures them, or else their slopes.
        """
        weights = self.forward.data.weights
        spread = float(np.abs(values - values.sum() * weights / weights.sum()).sum())
        slopes = float(np.abs(gradients).sum(axis=0) @ np.abs(theta))
        terms = max(spread, min(abs(value), 0.01 * slopes))
        return _GAP * terms + _ROUNDING * (slopes + abs(value))
