"""Rebuilds the objective that an estimate's intervals come from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation import recording
from invopt_framework.estimation.likelihood import under_law
from invopt_framework.estimation.memory import Remembered
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.score_sums import ScoreSums
from invopt_framework.estimation.trust_region import descend
from invopt_framework.inference.local_fit import LocalFit
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations

if TYPE_CHECKING:
    from invopt_framework.inference.fitted import Fitted

SAMPLE = 5000

_WORK, _WORK_FOR_AN_UNKNOWN, _MOST_UNKNOWNS = 4e6, 5e5, 60
_MOST_PASSES, _PASSES_FOR_AN_UNKNOWN = 1500, 100
_STEPS = 20


@attrs.frozen(eq=False)
class Objective:
    """The `plain` misfit of a fit's rows and loss, any `law` that it learned, and a point `theta`
    near its minimum, or `settled` at it. A stream has only the rows that it `remembered`."""

    plain: Misfit
    law: NoiseLaw | None
    theta: Floats
    remembered: Remembered | None = None
    settled: bool = False

    @classmethod
    def of(cls, estimate: Fitted) -> Objective | None:
        """Return the estimate's own objective without any prior, or None if it kept no rows.

        A loss that is no function of residuals gives way to the default one.
        """
        context, data = estimate.context, estimate.data
        theta, law, weights = estimate.vector, estimate.law, estimate.column_weights
        if data is None:
            kept = estimate.remembered
            return None if kept is None else cls(kept.misfit(context), law, theta, kept)
        if not estimate.minimises:
            own = {"loss": context.loss} if hasattr(context.loss, "residuals") else {}
            context = context.inner(len(data), **own)
            best = context.plan.learner.component.fit(context, data.sample(SAMPLE))
            theta, law, weights = best.theta, best.law, best.weights
        return cls(Misfit(context, data, weights), law, theta, settled=estimate.minimises)

    @property
    def wavers(self) -> bool:
        """Whether the unknowns vary from row to row."""
        return self.law is not None and self.law.wavering.size > 0

    @property
    def steps(self) -> Floats:
        """What each column is rounded to."""
        if self.law is not None:
            return self.law.steps
        return recording.steps(self.plain.data.sample(SAMPLE).values)

    def on(self, data: Observations, theta: Floats) -> Objective:
        """Return the same on other rows."""
        return attrs.evolve(self, plain=self.plain.on(data), theta=theta)

    def local_fit(self) -> LocalFit | None:
        """Return the fit at the minimum, or None if the cells are too few to show their noise."""
        misfit, first = self._at(self.plain(self.theta))
        best = first
        count, cost = len(self.theta), misfit.forward.cost
        work = _WORK + _WORK_FOR_AN_UNKNOWN * min(count, _MOST_UNKNOWNS)
        most = _MOST_PASSES + _PASSES_FOR_AN_UNKNOWN * count
        passes = int(np.clip(work / self.plain.forward.cost, 4, most))
        if not (misfit.is_zero(best) or (self.wavers and self.settled)):
            best = descend(
                misfit, best, steps=min(passes // 3, _STEPS), tolerance=misfit.negligible
            )
        acting = misfit.of_rows(best).hessian.diagonal() > 0
        sums = ScoreSums.of(misfit, best, self.steps, int(acting.sum()))
        hessian = sums.hessian / misfit.data.weights.sum() * acting * acting[:, None]
        if self.remembered is not None and misfit.summary is not None:
            hessian = hessian + misfit.summary.hessian
            sums = self.remembered.all_sums(misfit, best)
        fit = LocalFit(
            misfit, best, hessian, sums, misfit.context.budget.spent + passes * cost, first
        )
        # Unknowns that move together use up only one degree of freedom between them.
        flat = max(int(acting.sum()) - int(np.count_nonzero(fit.spectrum[0])), 0)
        if flat and sums.freedom <= SAMPLE and misfit.summary is None:
            fit.sums = ScoreSums.of(misfit, best, self.steps, int(acting.sum()) - flat)
        return fit if fit.sums.freedom >= 1 else None

    def _at(self, score: Score) -> tuple[Misfit, Score]:
        if self.law is not None:
            return under_law(self.plain, self.law, score, balance=False)
        misfit = self.plain if self.remembered else self.plain.recalibrated(score)
        return misfit, misfit.rescored(score)
