"""Learns the law of the noise and the unknowns by turns, starting from a least-squares fit.

Wild cells can hide by dragging that fit, so any sign of them first gets a resistant one. If the
law that comes out is the normal one after all, least squares stands.
"""

from __future__ import annotations

import functools

import attrs
import numpy as np

from invopt_framework.base.arrays import Mask
from invopt_framework.estimation import noise
from invopt_framework.estimation.choices import Choices, costs_waver
from invopt_framework.estimation.laplace import laplace_fit
from invopt_framework.estimation.law_choice import choose_law
from invopt_framework.estimation.likelihood import predictions, under_law
from invopt_framework.estimation.objective import Score
from invopt_framework.estimation.search import Search
from invopt_framework.estimation.trust_region import descend
from invopt_framework.estimation.wavering import fit_wavering, slopes_waver, wavering_costs
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import jacobians
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.tails import Tails

_RESISTANT, _RESISTANT_TURNS = Tails(freedom=2.0), 2
_MOST_TURNS = 5
_STEPS = 25
_DRAGGED = 0.1
"""If leaving out wild cells lowers the others' loss by this share, the first search was misled."""


class Alternation:
    """Leaves a search's `misfit` as the likelihood under the `law` that it finds.

    The search's first objective must be a sum of squares. With `reweigh`, the law may weight the
    columns afresh. It is chosen on the rows from the place `first` on. With no new evidence, a
    `law` that is given stands.
    """

    def __init__(
        self, search: Search, reweigh: bool = True, law: NoiseLaw | None = None, first: int = 0
    ) -> None:
        self.search, self.law, self.first = search, law, first
        self.searched = self.squares = search.misfit
        self._start: Decisions | None = None
        reweigh = reweigh and noise.may_balance(search.misfit)
        if reweigh:
            self.squares = search.misfit.replaced(weights=noise.plain_weights(search.misfit))
        # A prior's weight is given beside the plain squared distance.
        self.balance = reweigh and search.misfit.pull is None

    def run(self, first: Score, sample: int, thoroughly: bool = True) -> Score:
        """Return the likeliest fit, off any ties. A new search runs on a `sample` of rows,
        unless that is 0."""
        search, best, chooses = self.search, first, self.search.wavers
        self._start = first.decisions
        self._choose(best)
        if self.law is not None and self.law.wavering.size:
            # Only a law that was given can waver by now, and no new rows have spoken against it.
            self.law = None
            if found := self._wavering(best, self._choices(best, thoroughly)):
                return found
        suspect = self._is_odd(best) or noise.lacks_fit(search.misfit, best)
        if suspect and self.law is not None:
            best = self._resistant(best)
        if search.pooled.any() and thoroughly and not (chooses or self.squares.is_zero(first)):
            search.misfit = self.searched
            chooses = costs_waver(search.cost_search(self.searched.rescored(first)))
        best = best if self._is_odd(best) else first
        choices = self._choices(best, thoroughly) if chooses else None
        if choices or self._slopes_waver(best):
            choices = choices if chooses else self._choices(best, thoroughly)
            if found := self._wavering(best, choices):
                return found
        if self.law is None:
            search.misfit = self.squares
            best = self._polished(self.squares.rescored(first), thoroughly)
        else:
            best = self._turns(best, thoroughly)
            if sample and self._is_odd(best) and self._was_dragged(first, best):
                rival = self._searched_again(best, sample)
                if self._deviance(rival) < self._deviance(best) - 1:
                    best = self._turns(rival, thoroughly)
            best = self._with_laplace(best) if thoroughly else best
        search.wavers = False
        return search.finish(best) if thoroughly else best

    def _choose(self, score: Score) -> None:
        squares, traits = self.squares, self.search.traits
        if self.first >= len(squares.data):
            return
        weights = squares.penalty(np.zeros((1, score.residuals.shape[1])))[1].ravel()
        data, predicted = squares.data[self.first :], predictions(score)[self.first :]
        if not weights.all():
            data = attrs.evolve(data, values=np.where(weights > 0, data.values, np.nan))
        units = np.where(weights > 0, weights, 1.0) ** -0.5
        sloped = int((self.search.free & ~traits.stepwise).sum())
        still = functools.partial(self._still, score)
        self.law = choose_law(data, predicted, units, sloped, still) or self.law

    def _still(self, score: Score) -> Mask:
        """Mark the cells of the window on which no unknown has a slope."""
        scale, least = self.squares.sizes.scale, self.squares.resolution
        chunks = jacobians(self.squares.forward, score.decisions)
        marks = [jacobian**2 @ scale**2 <= least for _, jacobian in chunks]
        return np.vstack(marks)[self.first :]

    def _bound(self, score: Score, law: NoiseLaw | None = None) -> Score:
        """Make the objective the likelihood as a score leaves it, and rescore that."""
        law = law or self.law
        assert law is not None
        self.search.misfit, score = under_law(self.squares, law, score, self.balance)
        return score

    def _wild(self, score: Score) -> Mask:
        assert self.law is not None
        data = self.squares.data
        return self.law.wild(data.values, predictions(score), data.weights)

    def _is_odd(self, score: Score) -> bool:
        """Say whether some errors are too large for a normal law."""
        return self.law is not None and (self.law.tails.heavy or bool(self._wild(score).any()))

    def _descended(self, score: Score, law: NoiseLaw | None = None) -> Score:
        score, misfit = self._bound(score, law), self.search.misfit
        return descend(misfit, score, steps=_STEPS, tolerance=misfit.negligible)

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
                return self._polished(self._bound(best), thoroughly)
            if not polished:
                best = self._descended(best)
                self.search.budget.best = best.theta
            self._choose(best)
            if self.law.tails == tails and np.array_equal(self._wild(best), wild):
                if polished or self.search.descends_only(thoroughly):
                    return self._bound(best)
                before = self._bound(best)
                best = self.search.polish(before, thoroughly)
                if not self.search.plainly_beats(best, before):
                    return best
                polished = True
            else:
                polished = False
        return self.search.polish(self._bound(best), thoroughly)

    def _polished(self, best: Score, thoroughly: bool) -> Score:
        """Polish a fit, unless the objective is still the one that the search ended on."""
        now, then = self.search.misfit, self.searched
        weights = [1.0 if one.weights is None else one.weights for one in (now, then)]
        same = np.all(weights[0] == weights[1]) and best.decisions is self._start
        return best if same else self.search.polish(best, thoroughly)

    def _with_laplace(self, best: Score) -> Score:
        """Move to Laplace's law, if a table's errors are large and that is likelier."""
        law, search, squares = self.law, self.search, self.squares
        # Where the loss is nearly convex, the least-squares residuals already show their law.
        if search.traits.monotone or squares.summary is not None or squares.pull is not None:
            return best
        if law is None or law.tails != Tails() or not noise.is_loose(search.misfit, best):
            return best
        if (found := laplace_fit(squares, law, best)) is None:
            return best
        self.law = found[0]
        return self._descended(found[1])

    def _searched_again(self, best: Score, sample: int) -> Score:
        """Search afresh by least squares, without the wild cells."""
        self._bound(best)
        misfit, budget = self.search.misfit, self.search.budget
        again = Search(misfit.on(misfit.data.sample(sample)), self.search.share / 2, wary=False)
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

    def _slopes_waver(self, best: Score) -> bool:
        law = self.law
        if law is None or self.first >= len(best.losses) or self.search.traits.stepwise.all():
            return False
        best = self._bound(best, attrs.evolve(law, tails=Tails()))
        return slopes_waver(self.search.misfit, best, law.steps, self.first)

    def _choices(self, best: Score, thoroughly: bool) -> Choices | None:
        usable = thoroughly and self.search.pooled.any()
        return wavering_costs(self.search, self.squares, best) if usable else None

    def _wavering(self, best: Score, choices: Choices | None) -> Score | None:
        search = self.search
        if self.law is None:
            search.misfit, best = self.squares, self.squares.rescored(best)
        else:
            plain = NoiseLaw.normal(self.law.scales, self.law.steps)
            best = self._bound(best, self.law if self.law.is_plain else plain)
        first = self.first if self.first < len(best.losses) else 0
        found = fit_wavering(search, self.squares, best, choices, self.balance, first)
        if found is None:
            return None
        (self.law, search.misfit, best), search.wavers = found, True
        return best
