"""The forward problems of some rows, to be solved again and again as the unknowns move."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import listed
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.maps import Differentiable
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.programs.solver import Solver

if TYPE_CHECKING:
    from invopt_framework.model.model import Model


class Forward(abc.ABC):
    """A solution map on the rows in `data`. Components keep what they derive in `kept`."""

    def __init__(self, model: Model, data: Observations, solver: Solver) -> None:
        self.model, self.data, self.solver = model, data, solver
        self.kept: dict[str, Any] = {}
        self._passes, self._charged = 0, 0.0

    @abc.abstractmethod
    def solve(self, theta: Floats) -> Decisions:
        """Return an optimal decision for each row."""

    @property
    def overhead(self) -> float:
        """The nominal microseconds in a pass, beyond what is charged to the solver's budget."""
        return 200.0 + self.data.values.size

    @property
    def cost(self) -> float:
        """The mean work of the `metered` passes so far, in nominal microseconds."""
        return self.overhead + self._charged / max(self._passes, 1)

    @contextlib.contextmanager
    def metered(self) -> Iterator[None]:
        """Charge a block to the budget as one pass, which the time limit may stop at any solve."""
        budget = self.solver.budget
        budget.spend(self.overhead)
        before = budget.spent
        with budget.stoppable():
            yield
        self._passes, self._charged = self._passes + 1, self._charged + budget.spent - before

    def natural_sizes(self, theta: Floats) -> Floats:
        """Return the size at which each unknown matters, or NaN where the map cannot tell."""
        return np.full(len(theta), np.nan)

    def outputs(self, decisions: Decisions) -> Floats:
        """Return the observed columns that the decisions predict."""
        return self.model.observed.values(decisions.x, decisions.y)

    def nearest(self, decisions: Decisions) -> Floats:
        """Return the same, unless the map is `SetValued`."""
        return self.outputs(decisions)

    def resolved(self, decisions: Decisions) -> Floats:
        """Return the same, unless the map is `SetValued`."""
        return self.outputs(decisions)

    def cut_off(self, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
        """Return the region without a θ at which some rows have no optimum, if the map can."""
        return None

    def cause(self, decisions: Decisions, row: int) -> str:
        """Say why a row has no optimum, if the map can."""
        return ""

    def explain(self, decisions: Decisions) -> str:
        """Name the rows that have no optimum and, for the first of each kind, the cause."""
        sentences = []
        for outcome in np.unique(decisions.outcome[~decisions.solved]):
            rows = np.flatnonzero(decisions.outcome == outcome)
            lines, why = self.data.lines[rows], decisions.why(rows[0])
            cause = self.cause(decisions, rows[0])
            if len(rows) == 1:
                sentence = f"row {lines[0]} is {why}"
            else:
                sentence = f"rows {listed(lines, 5)} are {why}"
                cause = cause and f"in row {lines[0]}, {cause}"
            sentences.append(f"{sentence} ({cause})" if cause else sentence)
        return "; ".join(sentences)


def jacobians(forward: Forward, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
    """Yield chunks of rows with the predictions' Jacobian, of shape (rows, columns, unknowns).

    It is zero for a map that is not differentiable.
    """
    if "differentiable" in forward.model.map.capabilities:
        return cast(Differentiable, forward).jacobians(decisions)
    shape = (*forward.data.values.shape, len(decisions.theta))
    return iter([(slice(0, shape[0]), np.broadcast_to(0.0, shape))])


def distances(forward: Forward, decisions: Decisions) -> Floats:
    """Return each row's squared distance to the nearest optimum, or NaN where there is none."""
    return squared_distances(forward.nearest(decisions), forward.data.values, decisions)


def squared_distances(predicted: Floats, values: Floats, decisions: Decisions) -> Floats:
    """Return the same, given the nearest optima."""
    residuals = predicted - values
    residuals[residuals != residuals] = 0.0
    squares: Floats = np.vecdot(residuals, residuals)
    squares[decisions.outcome != 0] = np.nan
    return squares
