"""How much each unknown wavers, from the slopes of the decisions.

With J a row's Jacobian and T the unknowns' variances, its errors have the covariance
`J T J' + σ² I`. That is fitted by the MM steps of Zhou, Hu, Zhou and Lange (2019).
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.statistics import column_quantiles
from invopt_framework.estimation.objective import Misfit, Score
from invopt_framework.estimation.recording import piled
from invopt_framework.model.forward import jacobians

_EVIDENCE = 3.0
"""Standard errors by which errors must go together along the Jacobian, before any fit is tried."""

_MOST_ROWS, _MOST_WORK = 400, 4e6
_STEPS, _FASTEST = 30, 4.0
_LEAST_NOISE = 1e-6
_CLIPPED = 4.0
_JUMP = 7.0
"""Of the median row's error."""

_EXACT, _FEWEST_EXACT = 1e-5, 10


@attrs.frozen(eq=False)
class Linearised:
    """Some rows' `errors` and `slopes`, in each column's scale and in the `sizes` of the unknowns
    that act. `plain` marks the records that no other rows share."""

    errors: Floats
    slopes: Floats
    sizes: Floats
    plain: Mask

    @classmethod
    def of(cls, misfit: Misfit, score: Score, scales: Floats, first: int) -> Linearised:
        """Take as many of the rows from the `first` on, evenly spread, as the work allows."""
        count, most = len(misfit.data), int(min(_MOST_WORK // len(score.theta) ** 3, _MOST_ROWS))
        used = np.zeros(count, bool)
        used[np.linspace(first, count - 1, min(most, count - first)).astype(np.intp)] = True
        chunks = jacobians(misfit.forward, score.decisions) if most else ()
        parts = [jacobian[used[rows]] for rows, jacobian in chunks]
        seen, values = misfit.seen(score)[used], misfit.data.values[used]
        jacobian = np.concatenate(parts) if parts else np.zeros((*seen.shape, len(score.theta)))
        errors = misfit.standardised(score)[used] / scales
        # A row whose decision jumped to another vertex is beyond any slope.
        lengths = np.linalg.norm(errors, axis=1, keepdims=True)
        seen = seen & (lengths <= _JUMP * column_quantiles(lengths, lengths > _EXACT))
        slopes, errors = jacobian * (seen / scales)[:, :, None], errors * seen
        sizes = np.sqrt(np.einsum("icj,icj->j", slopes, slopes) / max(len(slopes), 1))
        sizes *= sizes * misfit.sizes.scale > _EXACT
        plain = seen & ~piled(np.round(values / scales / _EXACT))
        return cls(errors, slopes[:, :, sizes > 0] / sizes[sizes > 0], sizes, plain)

    @property
    def follow_slopes(self) -> bool:
        """Whether the errors of a row's cells go together along the slopes."""
        # Independent errors of any law leave these products of different cells a mean of zero.
        terms = self.slopes * np.clip(self.errors, -_CLIPPED, _CLIPPED)[:, :, None]
        products = (terms.sum(axis=1) ** 2).sum(axis=1) - (terms * terms).sum(axis=(1, 2))
        return bool(products.sum() > _EVIDENCE * np.linalg.norm(products) + _EXACT)

    @property
    def vanish_without_slopes(self) -> bool:
        """Whether most records are exact where no unknown acts, and most others are not."""
        still, exact = self._still, np.abs(self.errors) < _EXACT
        explained = (exact & still & self.plain).sum()
        enough = explained >= max(_FEWEST_EXACT, (still & self.plain).sum() / 2)
        return bool(enough and (~exact & ~still).sum() > (~still).sum() / 2)

    @property
    def _still(self) -> Mask:
        still: Mask = np.abs(self.slopes).sum(axis=2) < _EXACT
        return still

    def components(self) -> tuple[Floats, Floats]:
        """Return each unknown's standard deviation, and its share of the errors' variance."""
        cells = (~self._still | (np.abs(self.errors) >= _EXACT)).sum(axis=1)
        spreads, shares = np.zeros((2, len(self.sizes)))
        if not (self.sizes.any() and self.errors.any()):
            return spreads, shares
        variances, noise = _variance_components(self.slopes, self.errors, cells)
        spreads[self.sizes > 0] = np.sqrt(variances) / self.sizes[self.sizes > 0]
        shares[self.sizes > 0] = variances / (variances.sum() + noise * cells.mean())
        return spreads, shares


def _variance_components(slopes: Floats, errors: Floats, cells: Floats) -> tuple[Floats, float]:
    """Return the likeliest T and σ², by Woodbury's identity in the space of the unknowns."""
    count = slopes.shape[2]
    gram, moments = slopes.mT @ slopes, slopes.mT @ errors[:, :, None]
    noise = float((errors * errors).sum() / cells.sum())
    variances = np.full(count, noise * cells.mean() / count)
    for _ in range(_STEPS):
        roots = np.sqrt(np.outer(variances, variances))
        inverse = np.linalg.inv(noise * np.eye(count) + roots * gram)
        gain = roots * inverse
        left = errors - (slopes @ gain @ moments)[:, :, 0]
        seen = ((slopes.mT @ left[:, :, None]) ** 2).sum(axis=(0, 2)) / noise
        expected = np.einsum("ijj->j", gram - gram @ gain @ gram)
        freedom = float((cells - count).sum() + noise * np.einsum("ijj->", inverse))
        # With next to no noise the two sums are differences of like numbers, so steps are limited.
        ratios = np.divide(seen, expected, out=np.ones(count), where=expected > 0)
        variances = variances * np.sqrt(np.minimum(ratios, _FASTEST))
        noise = max(np.sqrt(noise * (left * left).sum() / max(freedom, 1e-9)), _LEAST_NOISE)
    return variances, noise
