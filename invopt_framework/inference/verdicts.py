"""What the data show of one unknown."""

from __future__ import annotations

import math
from typing import Any

import attrs

from invopt_framework.base.errors import listed
from invopt_framework.model.unknowns import Unknowns


@attrs.frozen
class Identified:
    """A verdict on one unknown, its 95% interval, and the same in words.

    `low` and `high` are clipped to the user's bounds. Each is None on a side that nothing
    closes, and both are where no honest interval can be given.
    """

    verdict: str
    low: float | None
    high: float | None
    statement: str

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return attrs.asdict(self)


@attrs.frozen
class Interval:
    """How far one unknown can go, with the others refitted, before the fit is plainly worse.

    An end is `closed` if the data put it there, and not the user's bounds. `flat` says that the
    predictions stay the same over some stretch. `loose` says that the search ran out of passes,
    so that the true interval may be smaller. `partners` must move along with it.
    """

    low: float
    high: float
    closed_low: bool
    closed_high: bool
    flat: bool
    loose: bool = False
    partners: tuple[int, ...] = ()


def not_assessed(why: str) -> Identified:
    """Return the answer where no honest interval can be given."""
    return Identified("not-assessed", None, None, f"no interval: {why}")


def verdict_of(unknowns: Unknowns, j: int, value: float, interval: Interval) -> Identified:
    """Turn the interval of unknown j, whose estimate is `value`, into a verdict."""
    name, lower, upper = unknowns.names[j], unknowns.lower[j], unknowns.upper[j]
    low, high = float(max(interval.low, lower)) + 0.0, float(min(interval.high, upper)) + 0.0
    if lower == upper:
        verdict, words = "undetermined", "it is fixed by your bounds"
    elif not interval.flat:
        verdict, words = "determined", "the data determine it"
    else:
        verdict, words = {
            (True, True): ("interval", f"the data only show {low:.4g} <= {name} <= {high:.4g}"),
            (True, False): ("bounded-below", f"the data only show {name} >= {low:.4g}"),
            (False, True): ("bounded-above", f"the data only show {name} <= {high:.4g}"),
            (False, False): (
                "undetermined",
                "no limit on it was found" if interval.loose else "the data do not limit it",
            ),
        }[interval.closed_low, interval.closed_high]
    remarks = [words]
    if interval.flat and interval.partners:
        others = listed([unknowns.names[k] for k in interval.partners], 3)
        remarks.append(f"it is known only in combination with {others}, and within their bounds")
    for side, bound in (("lower", lower), ("upper", upper)):
        if lower < upper and math.isclose(value, bound, abs_tol=1e-9 * min(upper - lower, 1.0)):
            remarks.append(f"the estimate rests on your {side} bound")
    if interval.loose:
        remarks.append("a longer search might narrow this")
    ends = (end if math.isfinite(end) else None for end in (low, high))
    return Identified(verdict, next(ends), next(ends), "; ".join(remarks))
