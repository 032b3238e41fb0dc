"""What a fit returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from invopt_framework.arrays import Floats
from invopt_framework.fitting.context import Context
from invopt_framework.fitting.prediction import predict_with
from invopt_framework.fitting.trace import Trace
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations

FORMAT = 1


@attrs.frozen(eq=False, kw_only=True)
class Estimate:
    """The learned unknowns, with how they were found and how well they fit.

    `mean_loss` is the mean squared distance to the nearest optimum, from fresh forward solves,
    over the rows that have one; `unsolved_rows` counts the others. It is None for a stream,
    which keeps no rows. `missing_losses` counts the online steps that had no loss.
    """

    theta: dict[str, float]
    status: str
    observations: int
    mean_loss: float | None
    plan: dict[str, str]
    reasons: Mapping[str, str] = attrs.field(repr=False)
    notes: tuple[str, ...] = ()
    gap: float | None = None
    unsolved_rows: int = 0
    missing_losses: int = 0
    running_loss: float | None = None
    context: Context = attrs.field(repr=False)
    data: Observations | None = attrs.field(default=None, repr=False)
    losses: Floats | None = attrs.field(default=None, repr=False)
    column_weights: Floats | None = attrs.field(default=None, repr=False)
    trace: Trace | None = attrs.field(default=None, repr=False)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.context.model

    def predict(self, signals: Any) -> Any:
        """Return the decisions for new signals; see `invopt.predict`."""
        return predict_with(self.model, signals, self.theta, self.context.solver)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        keys = ["theta", "observations", "mean_loss", "plan", "status", "gap", "unsolved_rows"]
        keys += ["missing_losses", "running_loss"]
        result = {"format": FORMAT} | {key: getattr(self, key) for key in keys}
        return result | {"reasons": dict(self.reasons), "notes": list(self.notes)}
