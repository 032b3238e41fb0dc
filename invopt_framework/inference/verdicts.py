"""What the data show of one unknown."""

from __future__ import annotations

import math
from typing import Any

import attrs

from invopt_framework.base.errors import listed
from invopt_framework.model.unknowns import Unknowns

_ROUNDING = 1e-6


@attrs.frozen
class Identified:
    """A verdict on one unknown, its 95% interval, and the same in words.

    `low` and `high` are clipped to the user's bounds. Each is None on a side that nothing
    closes, and both are where no honest interval can be given. `best` is its value in the best fit
    of the rows, which the estimate of a chosen learner or of a prior need not be.
    """

    verdict: str
    low: float | None
    high: float | None
    statement: str
    best: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return attrs.asdict(self)


@attrs.frozen
class Interval:
    """How far one unknown can go, with the others refitted, before the fit is plainly worse.

    An end is `closed` if the data put it there, and not the user's bounds. `flat` says that the
    predictions stay the same over some stretch. `loose` says that the search ran out of passes,
    so that the true interval may be smaller. `partners` must move along with it, and `known`
    says what is known of them together. `widened` names what the interval allows for. `beyond` is
    where the data put it, if that is past a bound, and `pattern` what is wrong with the residuals.
    """

    low: float
    high: float
    closed_low: bool
    closed_high: bool
    flat: bool
    loose: bool = False
    partners: tuple[int, ...] = ()
    known: str = ""
    widened: str = ""
    beyond: float | None = None
    pattern: str = ""

    def reaching(self, low: float, high: float) -> Interval:
        """Return the interval with each end moved out, if need be, to one that bounds set."""
        closed = self.closed_low and self.low < low, self.closed_high and high < self.high
        low, high = min(low, self.low), max(high, self.high)
        return attrs.evolve(self, low=low, high=high, closed_low=closed[0], closed_high=closed[1])


def not_assessed(why: str) -> Identified:
    """Return the answer where no honest interval can be given."""
    return Identified("not-assessed", None, None, f"no interval: {why}")


def verdict_of(
    unknowns: Unknowns, j: int, value: float, best: float, interval: Interval
) -> Identified:
    """Turn the interval of unknown j into a verdict. It is stretched to hold the `value`."""
    lower, upper = unknowns.lower[j], unknowns.upper[j]
    low, high = float(max(interval.low, lower)), float(min(interval.high, upper))
    outside = max(low - value, value - high) > _ROUNDING * (high - low) + 1e-9 * abs(value)
    low, high = float(min(low, value)) + 0.0, float(max(high, value)) + 0.0
    verdict, words = _judged(unknowns, j, low, high, interval)
    remarks = [words]
    if interval.flat and interval.partners:
        others = listed([unknowns.names[k] for k in interval.partners], 3)
        remarks.append(f"it is known only in combination with {others}, and within their bounds")
        remarks += [interval.known] * bool(interval.known)
    for side, bound in (("lower", lower), ("upper", upper)):
        if lower < upper and math.isclose(value, bound, abs_tol=1e-9 * min(upper - lower, 1.0)):
            remarks.append(f"the estimate rests on your {side} bound")
    if interval.widened and verdict != "undetermined":
        remarks.append(f"the interval allows for {interval.widened}")
    if outside:
        remarks.append(f"the best fit is {best:.4g}, and the interval is stretched to the estimate")
    if interval.loose:
        remarks.append("a longer search might narrow this")
    ends = (end if math.isfinite(end) else None for end in (low, high))
    return Identified(verdict, next(ends), next(ends), "; ".join(remarks), float(best) + 0.0)


def _judged(
    unknowns: Unknowns, j: int, low: float, high: float, interval: Interval
) -> tuple[str, str]:
    name, lower, upper = unknowns.names[j], unknowns.lower[j], unknowns.upper[j]
    closed = interval.closed_low and low > lower, interval.closed_high and high < upper
    if lower == upper:
        return "undetermined", "it is fixed by your bounds"
    if interval.beyond is not None:
        bound = upper if interval.beyond > upper else lower
        where = f"near {interval.beyond:.3g}, beyond your bound of {bound:g}"
        return "at-bound", f"the data put {name} {where}"
    if not any(closed):
        words = "no limit on it was found" if interval.loose else "the data do not limit it"
        return "undetermined", words
    if not interval.flat and math.isfinite(high - low):
        if interval.pattern:
            return "misfit", f"{interval.pattern}, so the model lacks something; do not rely on it"
        return "determined", "the data determine it"
    if all(closed):
        return "interval", f"the data only show {low:.4g} <= {name} <= {high:.4g}"
    if closed[0]:
        return "bounded-below", f"the data only show {name} >= {low:.4g}"
    return "bounded-above", f"the data only show {name} <= {high:.4g}"
