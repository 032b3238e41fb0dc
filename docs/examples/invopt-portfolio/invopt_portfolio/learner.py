"""The learner `compass`."""

import attrs
import numpy as np

import invopt_framework as invopt


@attrs.frozen
class Compass:
    """Tries a step up and down in each unknown, and halves the steps when none helps."""

    halvings: int = attrs.field(default=16, validator=invopt.positive)

    needs = ("residuals",)

    def suits(self, task):
        unknowns = task.model.unknowns
        if not np.isfinite(unknowns.upper - unknowns.lower).all():
            return invopt.Refusal("it needs both bounds on every unknown")
        return invopt.Suits()

    def fit(self, context, data):
        region, misfit = context.region, invopt.Misfit(context, data)
        best, axes = misfit(region.start), np.diag(region.upper - region.lower)
        for halving in range(1, self.halvings + 1):
            steps = np.vstack((axes, -axes)) / 2**halving
            while True:
                rival = min(misfit(region.project(best.theta + step)) for step in steps)
                if not rival.beats(best, 1e-9):
                    break
                best = rival
        return invopt.Result(best.theta, "approximate")


@invopt.hookimpl
def invopt_learners():
    yield invopt.Component("compass", Compass)
