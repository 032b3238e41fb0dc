"""How well an estimate predicts rows that it has not seen, and which rows it fits worst."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.errors import InputError
from invopt_framework.model.observations import Observations

if TYPE_CHECKING:
    from invopt_framework.inference.fitted import Fitted

_CONFIDENCE = 0.975


@attrs.frozen
class Validation:
    """Three predictors' mean squared distance from the decisions in the held-out `rows`.

    The model predicts by ordinary forward solves; in the `unsolved_rows`, where that has no
    optimum, the mean decision stands in. `verdict` compares it with the mean decision: "better",
    "no-better", or "unclear" where it is far ahead on too few rows.
    """

    rows: int
    model_error: float
    mean_error: float
    regression_error: float
    unsolved_rows: int
    verdict: str
    statement: str

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return attrs.asdict(self)


@attrs.frozen
class WorstRow:
    """A row that fits badly: its number, its loss, and the column that is furthest out."""

    row: int
    loss: float
    column: str
    observed: float
    predicted: float


def split(rows: Observations, holdout: float | None) -> tuple[Observations, Observations | None]:
    """Return the rows to learn from, and the last `holdout` rows: a count, or a fraction.

    Rows of weight 0 are not counted.
    """
    if holdout is None:
        return rows, None
    check_holdout(holdout)
    places = np.flatnonzero(rows.weights)
    total = len(places)
    count = max(round(holdout * total), 1) if holdout < 1 else int(holdout)
    if count >= total:
        raise InputError(f"holdout {holdout:g} leaves none of the {total} rows to learn from")
    held_out = rows[places[-count:]]
    if not informative(held_out).any():
        raise InputError(f"holdout {holdout:g}: those rows have no recorded decision")
    return rows[: places[-count]], held_out


def check_holdout(holdout: Any) -> None:
    """Refuse anything but a count of rows or a fraction."""
    number = isinstance(holdout, numbers.Real) and not isinstance(holdout, bool)
    if not number or not (0 < holdout < 1 or (holdout >= 1 and float(holdout).is_integer())):
        raise InputError(
            f"holdout must be a count of rows or a fraction between 0 and 1, not {holdout!r}"
        )


def validate(estimate: Fitted, seen: Observations, unseen: Observations) -> Validation:
    """Compare an estimate, the mean decision and a regression, all learned from `seen`."""
    unseen = unseen[informative(unseen)]
    mean, regression = _baselines(seen, unseen, len(estimate.model.signals))
    forward = estimate.context.forward(unseen)
    decisions = forward.solve(estimate.vector)
    predicted = np.where(decisions.solved[:, None], forward.outputs(decisions), mean)
    weights = unseen.weights / unseen.weights.mean()
    ours, means, lines = (
        weights * np.nansum((guess - unseen.values) ** 2, axis=1)
        for guess in (predicted, mean, regression)
    )
    verdict, statement = _judged(ours, means, lines)
    if unsolved := int((~decisions.solved).sum()):
        statement += f" In {unsolved} of them the model has no optimum, and the mean stands in."
    errors = float(ours.mean()), float(means.mean()), float(lines.mean())
    return Validation(len(unseen), *errors, unsolved, verdict, statement)


def worst_rows(estimate: Fitted, most: int = 5) -> tuple[WorstRow, ...]:
    """Return the fitted rows with the largest losses, worst first, and none that fits exactly."""
    if estimate.data is None or estimate.losses is None:
        return ()
    # NaN sorts last, so a row with no optimum displaces none that has a loss.
    order = np.argsort(-estimate.losses, kind="stable")[:most]
    rounding = 1e-24 * np.nansum(estimate.data.values[order] ** 2, axis=1) + 1e-24
    order = order[estimate.losses[order] > rounding]
    rows = estimate.data[order]
    if not len(rows):
        return ()
    forward = estimate.context.forward(rows)
    predicted = forward.nearest(forward.solve(estimate.vector))
    cells = np.nanargmax(np.abs(predicted - rows.values), axis=1)
    return tuple(
        WorstRow(
            int(rows.lines[i]),
            float(estimate.losses[order[i]]),
            estimate.model.observed.columns[j],
            float(rows.values[i, j]),
            float(predicted[i, j]) + 0.0,
        )
        for i, j in enumerate(cells)
    )


def weighted(rows: Observations) -> Observations:
    """Return the rows without those of weight 0, which count nowhere."""
    return rows if rows.weights.all() else rows[rows.weights > 0]


def informative(rows: Observations) -> Mask:
    """Mark the rows that record some decision and have some weight."""
    marked: Mask = (rows.weights > 0) & ~np.isnan(rows.values).all(axis=1)
    return marked


def _baselines(seen: Observations, unseen: Observations, signals: int) -> tuple[Floats, Floats]:
    """Return the mean decision, and a linear regression's predictions from the signals."""
    known = ~np.isnan(seen.values)
    mean, regression = np.zeros(known.shape[1]), np.zeros(unseen.values.shape)
    alike: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(known.any(axis=0)).tolist():
        alike.setdefault(known[:, column].tobytes(), []).append(column)
    for columns in alike.values():
        rows = seen[known[:, columns[0]]]
        x, y = rows.features[:, 1 : 1 + signals], rows.values[:, columns]
        shares = rows.weights / rows.weights.sum()
        centre, mean[columns] = shares @ x, shares @ y
        # A signal that never varied says nothing, whatever rounding leaves of it once centred.
        width = np.ptp(x, axis=0)
        width[width == 0] = math.inf
        roots = np.sqrt(shares)[:, None]
        slopes = np.linalg.lstsq(roots * (x - centre) / width, roots * (y - mean[columns]))[0]
        fresh = (unseen.features[:, 1 : 1 + signals] - centre) / width
        regression[:, columns] = mean[columns] + fresh @ slopes
    return mean, regression


def _judged(ours: Floats, means: Floats, lines: Floats) -> tuple[str, str]:
    """Return the verdict and the statement, given each predictor's loss on each row."""
    # Errors this far below the others' are rounding, and decide nothing.
    floor = 1e-12 * max(ours.mean(), means.mean(), lines.mean()) + 1e-24
    rows = f"On {len(ours)} held-out row{'s' * (len(ours) != 1)}"
    if _beats(ours, means, floor):
        verdict, words = "better", "does better than the mean decision"
        if _beats(ours, lines, floor):
            words += " and a linear regression"
        elif not _beats(lines, ours, floor):
            words += ", and as well as a linear regression as far as these rows can tell"
    elif ours.mean() + floor < means.mean() / 2:
        verdict = "unclear"
        words = "is well ahead of the mean decision, but it takes more rows to rule out chance"
    else:
        verdict, words = "no-better", "does no better than the mean decision"
        if ours.mean() + floor < means.mean():
            words += ", beyond what chance explains"
    rival = " A linear regression predicts them better." if _beats(lines, ours, floor) else ""
    return verdict, f"{rows}, the model {words}.{rival}"


def _beats(losses: Floats, rivals: Floats, floor: float) -> bool:
    """Say whether a one-sided paired t-test finds the first losses lower."""
    from scipy.special import stdtrit

    gains, count = rivals - losses, len(losses)
    if count < 2:
        return False
    chance = stdtrit(count - 1, _CONFIDENCE) * gains.std(ddof=1) / math.sqrt(count)
    return bool(gains.mean() > chance + floor)
