"""Brings rows and the objective near 1, because solvers' tolerances are absolute."""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Sparse, largest
from invopt_framework.solving.program import Program, Solution


@attrs.frozen(eq=False)
class Scaling:
    """Factors for the stacked bounds and the objective, with the matrices already scaled."""

    stacked: Floats
    objective: float
    matrix: Sparse
    hessian: Sparse

    @classmethod
    def of(cls, program: Program) -> Scaling | None:
        """Return the scaling that a program needs, or None if it is well scaled."""
        matrix = program.matrix
        sizes = matrix.row_sizes()
        size = largest(np.abs(np.concatenate((program.cost, program.hessian.values))))
        objective = 1.0 if size == 0 or 0.1 <= size <= 1e4 else 1 / size
        if objective == 1 and (
            not program.m or (sizes[sizes.argmin()] >= 0.1 and largest(sizes) <= 100)
        ):
            return None
        # A row shrinks only until its smallest entry is 1, so a big-M row keeps its precision.
        smallest = sizes.copy()
        held = matrix.values != 0
        np.minimum.at(smallest, matrix.rows[held], np.abs(matrix.values[held]))
        rows = 1 / np.clip(1.0, smallest, sizes)
        stacked = np.concatenate((np.ones(program.n), rows))
        return cls(stacked, objective, matrix.scaled(rows), program.hessian.scaled(objective))

    def apply(self, program: Program) -> Program:
        """Return the scaled program."""
        return Program(
            program.cost * self.objective,
            self.matrix,
            program.lower * self.stacked,
            program.upper * self.stacked,
            self.hessian,
            program.constant * self.objective,
            program.integer,
            program.pairs,
        )

    def undo(self, solution: Solution) -> Solution:
        """Map a solution of the scaled program back."""
        duals = None if solution.duals is None else solution.duals * self.stacked / self.objective
        return attrs.evolve(solution, duals=duals, bound=solution.bound / self.objective)
