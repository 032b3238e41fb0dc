"""What an online learner hands over, so that a stream has intervals."""

from __future__ import annotations

from typing import Any

import attrs

from invopt_framework.base.arrays import Floats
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

    def all_sums(self, misfit: Misfit, score: Score, steps: Floats) -> ScoreSums:
        """Return the sums over every row, given the fit of those that are held."""
        if self.sums is None:
            return ScoreSums.of(misfit, score, steps, 0, self.fresh if self.summary else 0)
        if self.fresh >= len(self.rows):
            return self.sums
        return self.sums + ScoreSums.of(misfit, score, steps, 0, self.fresh)
