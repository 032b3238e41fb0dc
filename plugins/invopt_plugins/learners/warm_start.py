"""The paper's warm start for online learners."""

import invopt_framework as invopt


def first_estimate(context: invopt.Context, history: invopt.Observations | None) -> invopt.Floats:
    """Return the user's start or, given past rows, a KKT-residual fit on them.

    Where that loss does not apply, as with unknown right-hand sides, the default fit stands in.
    """
    if history is None:
        return context.region.start
    try:
        return context.fit(history, learner="batch", loss="kkt-residual").theta
    except invopt.PlanningError:
        return context.fit(history).theta
