"""The mean decision of someone whose unknowns waver.

It differs from the decision at the mean unknowns wherever a constraint binds for some draws and
not for others, so a fit of the latter is biased. Pairs of opposite draws stand in for the law.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.forward import Forward, jacobians
from invopt_framework.model.region import Region

_PAIRS, _FEWEST_PAIRS = 12, 2
_MOST_WORK = 1e6
"""Nominal microseconds in one pass over all the draws, unless that leaves too few."""


@attrs.frozen(eq=False, slots=False)
class Draws(Decisions):
    """The decisions at θ, with those at each draw around it, their `outputs`, and its `own`."""

    draws: tuple[Decisions, ...]
    outputs: Floats
    own: Floats


class Averaged(Forward):
    """Predicts the mean over unknowns with these standard deviations, within a region."""

    def __init__(self, inner: Forward, spreads: Floats, region: Region) -> None:
        super().__init__(inner.model, inner.data, inner.solver)
        self.inner, self.region = inner, region
        pairs = int(np.clip(_MOST_WORK / inner.cost / 2, _FEWEST_PAIRS, _PAIRS))
        draws = np.random.default_rng(0).normal(size=(pairs, len(spreads)))
        # Orthogonal columns give the draws exactly the covariance that they stand for.
        left, _, right = np.linalg.svd(draws, full_matrices=False)
        draws = left @ right
        self.steps = np.vstack((draws, -draws)) * spreads / np.sqrt((draws * draws).mean(axis=0))

    @property
    def overhead(self) -> float:
        return self.inner.overhead * (len(self.steps) + 1)

    def solve(self, theta: Floats) -> Draws:
        centre = self.inner.solve(theta)
        draws = tuple(self.inner.solve(self.region.clip(theta + step)) for step in self.steps)
        # A row with no optimum at some draw was not recorded there.
        usual = self.inner.resolved(centre)
        outputs = [np.where(one.solved[:, None], self.inner.resolved(one), usual) for one in draws]
        fields = attrs.asdict(centre, recurse=False)
        return Draws(**fields, draws=draws, outputs=np.array(outputs), own=usual)

    def resolved(self, decisions: Decisions) -> Floats:
        assert isinstance(decisions, Draws)
        mean: Floats = decisions.outputs.mean(axis=0)
        return mean

    def jacobians(self, decisions: Draws) -> Iterator[tuple[slice, Floats]]:
        """Yield the mean of the draws' Jacobians."""
        for chunks in zip(*(jacobians(self.inner, one) for one in decisions.draws), strict=True):
            yield chunks[0][0], np.mean([jacobian for _, jacobian in chunks], axis=0)

    def cut_off(self, decisions: Decisions, region: Region, sizes: Floats) -> Region | None:
        fields = (getattr(decisions, field.name) for field in attrs.fields(Decisions))
        return self.inner.cut_off(Decisions(*fields), region, sizes)
