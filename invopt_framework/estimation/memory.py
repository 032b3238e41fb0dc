"""What an online learner hands over, so that a stream has intervals."""

from __future__ import annotations

from typing import Any

import attrs

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation import recording
from invopt_framework.estimation.likelihood import under_law
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.prior import Expansion
from invopt_framework.estimation.score_sums import ScoreSums
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context


@attrs.frozen(eq=False)
class Remembered:
    """The `rows` that a learner holds, and a `summary` of the others' total loss.

    `sums` covers every row but those held from the place `fresh` on. `weights`, `loss` and `law`
    are the column weights, the calibrated loss and the noise under which it learns.
    """

    rows: Observations
    summary: Expansion | None = None
    sums: ScoreSums | None = None
    fresh: int = 0
    weights: Floats | None = None
    loss: Any = None
    law: NoiseLaw | None = None

    def misfit(self, context: Context) -> Misfit:
        """Return the objective over all the rows, before any law."""
        misfit = Misfit(context, self.rows, self.weights, loss=self.loss)
        misfit.summary = self.summary and self.summary * (1 / self.rows.weights.sum())
        return misfit

    @property
    def steps(self) -> Floats:
        """What each column is rounded to."""
        return recording.steps(self.rows.values) if self.law is None else self.law.steps

    def at(self, misfit: Misfit, theta: Floats) -> tuple[Misfit, Score]:
        """Return a misfit under the law, if there is one, and its score at θ."""
        score = misfit(theta)
        return (misfit, score) if self.law is None else under_law(misfit, self.law, score, False)

    def all_sums(self, misfit: Misfit, score: Score) -> ScoreSums:
        """Return the sums over every row, given the fit of those that are held."""
        if self.sums is not None and self.fresh >= len(self.rows):
            return self.sums
        fresh = ScoreSums.of(misfit, score, self.steps, 0, self.fresh)
        return fresh if self.sums is None else self.sums + fresh
