"""What the data determine: a verdict and a 95% interval for each unknown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from invopt_framework.diagnostics.verdicts import Identified

if TYPE_CHECKING:
    from invopt_framework.fitting.estimate import Estimate

__all__ = ["Identified", "identify"]


def identify(estimate: Estimate) -> dict[str, Identified]:
    """Return what the rows of an estimate show of each unknown."""
    why = "a stream keeps no rows" if estimate.data is None else "it was not profiled"
    unassessed = Identified("not-assessed", None, None, f"no interval: {why}")
    return dict.fromkeys(estimate.theta, unassessed)
