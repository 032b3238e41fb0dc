"""The forward problem's solutions for many rows."""

from __future__ import annotations

import attrs
import numpy as np
from numpy.typing import NDArray

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.programs.program import ActiveSets

OUTCOMES = ("optimal", "infeasible", "unbounded", "time-limit", "failed", "not convex", "undefined")


@attrs.frozen(eq=False, slots=False)
class Decisions:
    """For each row: the decision `x`, its stacked `duals` and its `active` set, at `theta`.

    `outcome` indexes `OUTCOMES`; where it is not 0, the row's numbers are zero. Duals belong to
    the minimisation, and are zero for an integer model.
    """

    theta: Floats
    x: Floats
    duals: Floats
    active: ActiveSets
    outcome: NDArray[np.int8]

    @classmethod
    def blank(cls, theta: Floats, count: int, n: int, m: int) -> Decisions:
        """Return arrays of zeros, to be filled in."""
        stacked = (count, n + m)
        flags = np.zeros(stacked, np.int8), np.zeros(count, np.int8)
        return cls(theta, np.zeros((count, n)), np.zeros(stacked), *flags)

    def __getitem__(self, rows: slice | Indices | Mask) -> Decisions:
        arrays = (self.x[rows], self.duals[rows], self.active[rows], self.outcome[rows])
        return Decisions(self.theta, *arrays)

    def in_units(self, units: Floats, objective: float) -> Decisions:
        """Return the decisions with the variables, rows and objective measured in these units."""
        x, duals = self.x / units[: self.x.shape[1]], self.duals * (units / objective)
        return Decisions(self.theta, x, duals, self.active, self.outcome)

    @property
    def solved(self) -> Mask:
        """Marks the rows that have an optimal decision."""
        solved: Mask = self.outcome == 0
        return solved

    @property
    def y(self) -> Floats:
        """The multipliers of the rows."""
        return self.duals[:, self.x.shape[1] :]

    def why(self, row: int) -> str:
        """Say what became of a row's forward problem, such as "infeasible"."""
        outcome = OUTCOMES[self.outcome[row]]
        return {"failed": "beyond the solver", "time-limit": "unsolved at the time limit"}.get(
            outcome, outcome
        )
