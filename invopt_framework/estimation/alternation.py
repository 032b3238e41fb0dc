"""Learns the law of the noise and the unknowns by turns, starting from a least-squares fit.

Wild cells can hide by dragging that fit, so any sign of them first gets a resistant one. If the
law that comes out is the normal one after all, least squares stands.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation import noise, recording, wavering
from invopt_framework.estimation.choices import Choices, costs_waver
from invopt_framework.estimation.law_choice import choose_law
from invopt_framework.estimation.likelihood import predictions, under_law
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.search import Search
from invopt_framework.estimation.trust_region import descend
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.tails import Tails

_RESISTANT, _RESISTANT_TURNS = Tails(freedom=2.0), 2
_MOST_TURNS = 5
_STEPS = 12
_DRAGGED = 0.1
"""If leaving out wild cells lowers the others' loss by this share, the first search was misled."""

_WAVERING_REACH = 10.0
"""Wavering gives some rows far larger errors than others, so only gross ones are wild."""


class Alternation:
    """Leaves a search's `misfit` as the likelihood under the `law` that it finds.

    `squares` is the least-squares objective. The law is chosen on the rows in `window`, and
    `balance` lets it weight the columns. With no new evidence, a `law` that is given stands.
    """

    def __init__(
        self,
        search: Search,
        squares: Misfit,
        balance: bool,
        law: NoiseLaw | None = None,
        window: slice = slice(None),
    ) -> None:
        self.search, self.squares, self.balance = search, squares, balance
        self.law, self.window = law, window

    def run(self, first: Score, sample: int, thoroughly: bool = True) -> Score:
        """Return the likeliest fit, off any ties. A new search runs on a `sample` of rows."""
        search, best, wavers = self.search, first, self.search.wavers
        if not wavers:
            self._choose(best)
        if self.law is not None and (self._is_odd(best) or noise.lacks_fit(search.misfit, best)):
            best = self._resistant(best)
            if search.pooled.any() and self._is_odd(best) and thoroughly and not wavers:
                wavers = costs_waver(self.squares, self.squares.rescored(best), search.rng)
        if self.law is None:
            search.misfit = self.squares
            best = search.polish(self.squares.rescored(first), thoroughly)
        else:
            best = self._turns(best if self._is_odd(best) else first, thoroughly)
            if self._is_odd(best) and not wavers and self._was_dragged(first, best):
                rival = self._searched_again(best, sample)
                if self._deviance(rival) < self._deviance(best) - 1:
                    best = self._turns(rival, thoroughly)
            best = self._with_wavering(best, thoroughly)
        search.wavers = wavers
        if not thoroughly:
            return best
        return self._with_wavering_costs(best) if wavers else search.finish(best)

    def _choose(self, score: Score) -> None:
        squares, traits = self.squares, self.search.traits
        weights = squares.penalty(np.zeros((1, score.residuals.shape[1])))[1].ravel()
        data, predicted = squares.data[self.window], predictions(score)[self.window]
        if not weights.all():
            data = attrs.evolve(data, values=np.where(weights > 0, data.values, np.nan))
        units = np.where(weights > 0, weights, 1.0) ** -0.5
        sloped = int((self.search.free & ~traits.stepwise).sum())
        self.law = choose_law(data, predicted, units, sloped) or self.law

    def _bound(self, score: Score, law: NoiseLaw | None = None) -> Score:
        """Make the objective the likelihood as a score leaves it, and rescore that."""
        law = law or self.law
        assert law is not None
        self.search.misfit, score = under_law(self.squares, law, score, self.balance)
        return score

    def _wild(self, score: Score) -> np.ndarray:
        assert self.law is not None
        data = self.squares.data
        return self.law.wild(data.values, predictions(score), data.weights)

    def _is_odd(self, score: Score) -> bool:
        """Say whether some errors are too large for a normal law."""
        return self.law is not None and (self.law.tails.heavy or bool(self._wild(score).any()))

    def _descended(self, score: Score, law: NoiseLaw | None = None) -> Score:
        score, misfit = self._bound(score, law), self.search.misfit
        return descend(misfit, score, steps=_STEPS, tolerance=10 * misfit.negligible)

    def _resistant(self, best: Score) -> Score:
        for _ in range(_RESISTANT_TURNS):
            assert self.law is not None
            best = self._descended(best, attrs.evolve(self.law, tails=_RESISTANT, reach=np.inf))
            self._choose(best)
        return best

    def _turns(self, best: Score, thoroughly: bool) -> Score:
        """Take turns until the law settles. A quick descent does for all but the last."""
        polished = False
        for _ in range(_MOST_TURNS):
            assert self.law is not None
            tails, wild = self.law.tails, self._wild(best)
            if self.law.is_plain and not wild.any() and not polished:
                return self.search.polish(self._bound(best), thoroughly)
            if not polished:
                best = self._descended(best)
            self._choose(best)
            if self.law.tails == tails and np.array_equal(self._wild(best), wild):
                if polished:
                    return self._bound(best)
                before = self._bound(best)
                best = self.search.polish(before, thoroughly)
                if not self.search.plainly_beats(best, before):
                    return best
                polished = True
            else:
                polished = False
        return self.search.polish(self._bound(best), thoroughly)

    def _searched_again(self, best: Score, sample: int) -> Score:
        """Search afresh by least squares, without the wild cells."""
        self._bound(best)
        misfit, budget = self.search.misfit, self.search.budget
        again = Search(misfit.on(misfit.data.sample(sample)), share=0.5)
        theta = again.finish(again.run()).theta
        budget.best = best.theta
        return self._descended(misfit(theta))

    def _deviance(self, score: Score) -> float:
        """Return minus twice the log-likelihood, with each wild cell counted at the reach."""
        assert self.law is not None
        law, data, predicted = self.law, self.squares.data, predictions(score)
        errors = np.clip(predicted, law.floors, law.ceilings) - data.values
        sizes = np.abs(errors) / law.cell_scales(predicted, data.weights)
        sizes = np.fmin(sizes, law.reach)[~np.isnan(data.values)]
        return 2 * float(law.tails.terms(sizes)[0].sum())

    def _was_dragged(self, first: Score, best: Score) -> bool:
        best = self._bound(best)
        return best.beats(self.search.misfit.rescored(first), _DRAGGED)

    def _with_wavering_costs(self, best: Score) -> Score:
        """Move the costs to where the pool's logit finds the records likeliest."""
        self.search.methods["a logit over the pool"] = None
        choices = Choices.of(self.squares, self.squares.rescored(best), self.search.rng)
        values, best = self.squares.data.values, self.squares(choices.point.theta)
        law = self.law or NoiseLaw.normal(self.squares.resolution**0.5, recording.steps(values))
        others = law.wavering if law.wavering.size else 0.0
        self.law = attrs.evolve(law, wavering=choices.spreads + others)
        return self._descended(best) if self.squares.pull is None else self._bound(best)

    def _with_wavering(self, best: Score, thoroughly: bool) -> Score:
        """Fit the mean decision instead, if wavering unknowns explain the errors."""
        assert self.law is not None
        law, best = self.law, self._bound(best)
        misfit = self.search.misfit
        if law.censors or (law.scales <= law.steps / 2).all() or self.window != slice(None):
            return best
        scales: Floats = np.maximum(noise.deviations(misfit, best), law.scales)
        if (spreads := wavering.spreads_of_slopes(misfit, best, scales)) is None:
            return best
        plain = NoiseLaw.normal(scales, law.steps)
        reach = max(law.reach * float((law.scales / scales).max()), _WAVERING_REACH)
        self.law = attrs.evolve(plain, wavering=spreads, alike=law.alike, reach=reach)
        return self.search.polish(self._bound(self._descended(best)), thoroughly)
