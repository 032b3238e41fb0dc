"""What a fit returns."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

import attrs

from invopt_framework.api.prediction import predict_with
from invopt_framework.files.atomic import refuse_state, write_text
from invopt_framework.files.fingerprints import model_fingerprint
from invopt_framework.files.json_text import finite, json_text
from invopt_framework.inference.fitted import Fitted
from invopt_framework.inference.quantities import Quantity
from invopt_framework.planning.context import Context

if TYPE_CHECKING:
    from matplotlib.figure import Figure


FORMAT = 1


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Estimate(Fitted):
    __doc__ = Fitted.__doc__

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the model, by which `predict` notices another one."""
        return self.context.once("fingerprint", lambda: model_fingerprint(self.model))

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
        result["noise"] = self.noise.to_dict()
        if identification:
            result["identification"] = {k: v.to_dict() for k, v in self.identification.items()}
        if formulas := self.model.quantities:
            values = {name: Quantity.of(float(f(self.vector))) for name, f in formulas.items()}
            found = self.quantities if identification else values
            result["quantities"] = {name: attrs.asdict(one) for name, one in found.items()}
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
