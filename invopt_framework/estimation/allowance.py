"""How much work a search allows itself, which depends on what the work promises."""

from __future__ import annotations

from invopt_framework.base.budget import Budget
from invopt_framework.model.forward import Forward

_LEAST_WORK = 8e6
"""These nominal microseconds are too few to be worth saving, so any work may take them."""

_IDLE_WORK = 2e7
"""A poor fit is accepted once this much work has not bettered it."""


class Allowance:
    """The work of some `passes` over the forward problems, or the least work if that is more.

    It follows what the passes turn out to cost. `share` and the budget's effort multiply it.
    """

    def __init__(self, budget: Budget, forward: Forward, passes: int, share: float) -> None:
        self.budget, self.forward, self.passes = budget, forward, passes
        self._factor = share * budget.effort
        self._begun = self._gained = budget.spent
        budget.planned = self._limit

    @property
    def _limit(self) -> float:
        return self._begun + self._factor * max(_LEAST_WORK, self.passes * self.forward.cost)

    @property
    def left(self) -> float:
        """The work that remains, which may be negative. Asking also updates the budget's plan."""
        self.budget.planned = self._limit
        return self._limit - self.budget.spent

    @property
    def is_ample(self) -> bool:
        """Whether the search has yet to do even the least work."""
        return self.budget.spent < self._begun + self._factor * _LEAST_WORK

    def covers_a_guess(self, poor: bool) -> bool:
        """Say whether to do work that foretells no gain, such as another start.

        Beyond the least work, only a `poor` fit deserves that, and only soon after a gain.
        """
        recent = self.budget.spent < self._gained + self._factor * _IDLE_WORK
        return self.is_ample or (poor and recent and self.left > 0)

    def note_gain(self) -> None:
        """Record that the fit has just improved."""
        self._gained = self.budget.spent

    def forgive(self, work: float) -> None:
        """Leave some work that is done out of the count."""
        self._begun += work
