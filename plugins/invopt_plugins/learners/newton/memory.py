"""What a stream remembers of its rows, in bounded space: the telling ones, and a summary.

A row is telling if it is one of few whose prediction changes under some move of the unknowns.
Such a row proves a bound that no slope shows. The other rows are folded into a quadratic.
"""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import invopt_framework as invopt
from invopt_framework import Expansion, Floats, Observations
from invopt_plugins.learners.newton.keys import group, prefixed

CAPACITY = 192
"""At this many rows, the less telling half is summarised."""

_FADING = 0.9
"""What is left of a row's importance after each thinning, unless it is renewed."""


@attrs.frozen(eq=False)
class Memory:
    """The `rows` that are held, the `importance` of each, and the others' total loss.

    The rows from the place `fresh` on came after the last thinning, and `sums` covers all others.
    """

    rows: Observations
    importance: Floats
    summary: Expansion | None = None
    sums: invopt.ScoreSums | None = None
    fresh: int = 0

    @classmethod
    def of(cls, rows: Observations) -> Memory:
        """Start with some rows."""
        return cls(rows, np.zeros(len(rows)))

    @classmethod
    def read(cls, state: invopt.State) -> Memory:
        """Return the memory that a state holds."""
        weights, summary, sums = state["weights"], group("summary", state), group("sums", state)
        return cls(
            Observations(state["features"], state["values"], weights, np.arange(len(weights))),
            state["importance"],
            Expansion(**summary) if summary else None,
            invopt.ScoreSums(**sums) if sums else None,
            state.get("fresh", 0),
        )

    def written(self) -> dict[str, Any]:
        """Return the memory as the keys of a state."""
        keys = {name: getattr(self.rows, name) for name in ("features", "values", "weights")}
        for name in () if self.summary is None else ("centre", "hessian", "gradient"):
            keys[f"summary_{name}"] = getattr(self.summary, name)
        if self.sums is not None:
            keys |= prefixed("sums", attrs.asdict(self.sums, recurse=False))
        return keys | {"importance": self.importance, "fresh": self.fresh}

    def with_rows(self, new: Observations, forget: float) -> Memory:
        """Add rows, after discounting all that came before."""
        rows, importance, summary = self.rows, self.importance, self.summary
        if forget < 1:
            rows = attrs.evolve(rows, weights=np.maximum(rows.weights * forget, 1e-100))
            summary = summary and summary * forget
        importance = np.concatenate((importance, np.zeros(len(new))))
        sums = self.sums * forget if self.sums and forget < 1 else self.sums
        return Memory(Observations.joined([rows, new]), importance, summary, sums, self.fresh)

    def thinned(self, search: invopt.Search, best: invopt.Score, held: invopt.Remembered) -> Memory:
        """Keep the most telling rows, and fold the others into the summary at the best fit."""
        # A row's share of the loss counts too, so that a row which is not yet fitted stays.
        unfitted = best.losses / (best.losses.sum() or 1.0) + ~best.decisions.solved
        importance = _FADING * self.importance + search.binding(best)
        importance += unfitted
        order = np.argsort(-importance * self.rows.weights, kind="stable")
        kept, folded = np.sort(order[: CAPACITY // 2]), np.sort(order[CAPACITY // 2 :])
        squares = held.misfit(search.context).replaced(sizes=search.misfit.sizes)
        rest, score = held.at(squares.on(self.rows[folded]), best.theta)
        summary = rest.of_rows(score) * rest.data.weights.sum()
        # A descent's curvature only has to be safe, but a summary's says what the rows are worth.
        acting = summary.hessian.diagonal() > 0
        worth = invopt.ScoreSums.of(rest, score, 0 * held.steps, 0).hessian
        summary = attrs.evolve(summary, hessian=worth * acting * acting[:, None])
        if self.summary is not None:
            summary += self.summary
        fresh, score = held.at(squares.on(self.rows[self.fresh :]), best.theta)
        sums = invopt.ScoreSums.of(fresh, score, held.steps, 0)
        sums = sums if self.sums is None else self.sums + sums
        summary = attrs.evolve(summary, value=0.0)
        return Memory(self.rows[kept], importance[kept], summary, sums, len(kept))
