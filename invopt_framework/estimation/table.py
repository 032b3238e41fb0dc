"""The default fit of a whole table: what the search runs on, and what is said of its result.

The search runs on a sample, and its fit is carried over to all the rows. While noise does not
explain their residuals, the worst join the sample for another search. So a few telling rows among
very many still decide the answer.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from invopt_framework.base.errors import listed
from invopt_framework.estimation import noise
from invopt_framework.estimation.alternation import Alternation
from invopt_framework.estimation.free_scale import FREE_SCALE, with_fixed_scale
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.search import Search
from invopt_framework.estimation.trust_region import descend
from invopt_framework.model.observations import Observations
from invopt_framework.planning.contracts import Result

_SAMPLE_ROWS, _ROWS_FOR_AN_UNKNOWN = 200, 8
_SAMPLE_CELLS, _FEWEST_ROWS = 150_000, 12
"""Wide rows tell much and are dear to solve, so the sample has fewer of them."""

_POOL_ROWS = 20_000
"""A larger table is too much for a pool, and is finished by descent alone."""

_WORST_ROWS = 64
_MOST_ROUNDS = 3
_CALIBRATIONS = 4
_UNEXPLAINED = 1.5
"""Residuals that vary this much more than the records show that the model explains nothing."""


def minimise_misfit(misfit: Misfit) -> Result:
    """Return the estimate that minimises a misfit's loss and pull. It sets the weights itself."""
    context, data = misfit.context, misfit.data.in_canonical_order()
    balance = noise.may_balance(misfit)
    wanted = max(_SAMPLE_ROWS, _ROWS_FOR_AN_UNKNOWN * len(context.model.unknowns))
    rows = data.sample(min(wanted, max(_SAMPLE_CELLS // data.values.shape[1], _FEWEST_ROWS)))
    sample = Misfit(context, rows, pull=misfit.pull, loss=misfit.loss)
    if balance and misfit.pull is not None:
        # A prior's weight is given beside the plain squared distance.
        sample, balance = sample.replaced(weights=noise.plain_weights(sample)), False
    search = Search(sample, balance=balance)
    best = search.run()
    if len(rows) < len(data):
        best = _on_all_rows(search, best, data)
    law, thoroughly = None, len(data) <= _POOL_ROWS
    if getattr(context.loss, "learns_noise", False):
        turns = Alternation(search)
        best, law = turns.run(best, len(rows), thoroughly), turns.law
    else:
        for _ in range(_CALIBRATIONS * hasattr(context.loss, "calibrated")):
            search.misfit = search.misfit.recalibrated(best)
            best = search.polish(search.misfit.rescored(best), thoroughly)
        best = search.finish(best) if thoroughly else best
    misfit = search.misfit
    fixed = None if misfit.pull else with_fixed_scale(context, best.theta, misfit.sizes.scale)
    notes = (*_notes(search, best), *([] if fixed is None else [FREE_SCALE]))
    theta = best.theta if fixed is None else fixed
    status, minimises = _status(search, best), misfit.pull is None
    return Result(theta, status, None, misfit.weights, notes, law, minimises)


def _on_all_rows(search: Search, best: Score, data: Observations) -> Score:
    """Carry a fit over from the search's sample to all the rows, which become the search's."""
    sample, budget = search.misfit, search.budget
    if len(data) > _POOL_ROWS:
        search.move_to(sample.on(data.sample(_POOL_ROWS)))
        best = search.finish(search.polish(search.misfit(best.theta)))
    search.move_to(whole := sample.on(data))
    best, rows = search.polish(whole(best.theta), len(data) <= _POOL_ROWS), sample.data
    for _ in range(_MOST_ROUNDS):
        if search.wavers or not noise.lacks_fit(whole, best):
            break
        if not search.affordable() and len(rows) + _WORST_ROWS > len(data) / 2:
            # Another search would cost nearly as much as one of all the rows.
            break
        losses = np.where(best.decisions.solved, best.losses * data.weights, np.inf)
        rows = Observations.joined([rows, data[np.argsort(-losses, kind="stable")[:_WORST_ROWS]]])
        again = Search(sample.on(rows), share=0.5, wary=False)
        found = again.finish(again.run(again.improve(again.solvable(best.theta))))
        budget.best = best.theta
        rival = descend(whole, whole(found.theta), tolerance=whole.negligible)
        if not search.plainly_beats(rival, best):
            return min(best, rival)
        best = search.polish(rival, len(data) <= _POOL_ROWS)
    return best


def _status(search: Search, best: Score) -> str:
    misfit = search.misfit
    if misfit.is_zero(best) and misfit.pull is None and misfit.data is misfit.forward.data:
        return "optimal"
    if search.unfinished:
        return "unfinished"
    return "approximate" if search.traits.jumps[search.free].any() else "local"


def _notes(search: Search, best: Score) -> Iterator[str]:
    misfit, names = search.misfit, np.array(search.context.model.unknowns.names)
    starts = "1 start" if search.starts == 1 else f"{search.starts} starts"
    yield f"The search ran {listed(search.methods)}, from {starts}."
    if not search.wavers and noise.unexplained(misfit, best) > _UNEXPLAINED:
        what = "costs" if search.traits.costs.all() else "values of the unknowns"
        yield (
            f"No {what} that were found explain these records: their own mean predicts them "
            "better. Check the model, and do not rely on the estimate."
        )
    if (idle := search.without_effect(best)).any():
        yield (
            f"No prediction changes with {listed(names[idle])} near this estimate, so the data "
            "never moved it, and do not determine its value."
        )
    if search.unfinished:
        yield "The budget ran out while the fit was still improving; raise it with --effort."
