"""What a fit returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from invopt_framework.api.prediction import predict_with
from invopt_framework.base.arrays import Floats
from invopt_framework.files.atomic import refuse_state, write_text
from invopt_framework.files.fingerprints import model_fingerprint
from invopt_framework.files.json_text import finite, json_text
from invopt_framework.inference.validation import Validation, WorstRow, validate, worst_rows
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.report.trace import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from invopt_framework.inference.verdicts import Identified

FORMAT = 1


# Without slots, what has been computed lazily is pickled too, so a worker can compute it.
@attrs.frozen(eq=False, kw_only=True, slots=False)
class Estimate:
    """The learned unknowns, with how they were found and how well they fit.

    `mean_loss` is the mean squared distance to the nearest optimum, from fresh forward solves,
    over the rows that have one; `unsolved_rows` counts the others. It is None for a `Stream`,
    which keeps no rows. `missing_losses` counts the online steps that had no loss. Rows of weight
    0 count only in `observations`.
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
    held_out: Observations | None = attrs.field(default=None, repr=False)
    losses: Floats | None = attrs.field(default=None, repr=False)
    column_weights: Floats | None = attrs.field(default=None, repr=False)
    trace: Trace | None = attrs.field(default=None, repr=False)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.context.model

    @property
    def vector(self) -> Floats:
        """The values of `theta`, in the model's order."""
        return self.model.unknowns.vector(self.theta)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the model, by which `predict` notices another one."""
        return self.context.once("fingerprint", lambda: model_fingerprint(self.model))

    @functools.cached_property
    def identification(self) -> dict[str, Identified]:
        """For each unknown, a verdict and a 95% interval. They are computed when first used."""
        from invopt_framework.inference.assessment import identify

        return identify(self)

    @functools.cached_property
    def validation(self) -> Validation | None:
        """The error on the rows that `holdout` kept back, or None if it kept none."""
        if self.data is None or self.held_out is None:
            return None
        return validate(self, self.data, self.held_out)

    @functools.cached_property
    def worst_rows(self) -> tuple[WorstRow, ...]:
        """The five fitted rows with the largest losses, worst first."""
        return worst_rows(self)

    def predict(self, signals: Any) -> Any:
        """Return the decisions for new signals; see `invopt.predict`."""
        return predict_with(self.model, signals, self.theta, self.context.solver)

    def to_dict(self, *, identification: bool = True) -> dict[str, Any]:
        """Return the object that `--json` prints. It holds no NaN and no infinity."""
        keys = ["theta", "observations", "mean_loss", "plan", "status", "gap", "unsolved_rows"]
        keys += ["missing_losses", "running_loss", "reasons", "notes"]
        result = {"format": FORMAT, "model": self.fingerprint} | {
            key: getattr(self, key) for key in keys
        }
        if identification:
            result["identification"] = {k: v.to_dict() for k, v in self.identification.items()}
        if self.validation is not None:
            result["validation"] = self.validation.to_dict()
        result["worst_rows"] = [attrs.asdict(row) for row in self.worst_rows]
        return dict(finite(result))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that `--out` writes, and that `predict` reads."""
        refuse_state(path)
        write_text(path, json_text(self.to_dict()))

    def plot(self) -> Figure:
        """Draw the estimate, and how it fits the data."""
        from invopt_framework.report.plots import plot_estimate

        return plot_estimate(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page on the fit."""
        from invopt_framework.report.page import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        from invopt_framework.report.page import summary_html

        return summary_html(self)

    def __getstate__(self) -> dict[str, Any]:
        # A context that has run may hold open solvers, which cannot be pickled.
        return vars(self) | {"context": (self.context.plan, self.context.plugins)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, context=Context(*state["context"]))
