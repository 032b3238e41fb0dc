"""What a fit found, and what follows from that."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import attrs

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.memory import Remembered
from invopt_framework.inference.assessment import Assessment, assess
from invopt_framework.inference.noise_found import NoiseFound, noise_found
from invopt_framework.inference.quantities import Quantity
from invopt_framework.inference.trace import Trace
from invopt_framework.inference.validation import Validation, WorstRow, validate, worst_rows
from invopt_framework.inference.verdicts import Identified
from invopt_framework.model.model import Model
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context


# Without slots, what has been computed lazily is pickled too, so a worker can compute it.
@attrs.frozen(eq=False, kw_only=True, slots=False)
class Fitted:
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
    predicted: Floats | None = attrs.field(default=None, repr=False)
    column_weights: Floats | None = attrs.field(default=None, repr=False)
    law: NoiseLaw | None = attrs.field(default=None, repr=False)
    minimises: bool = attrs.field(default=False, repr=False)
    remembered: Remembered | None = attrs.field(default=None, repr=False)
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
    def assessment(self) -> Assessment:
        """What the rows show of the unknowns. It is computed when first used."""
        return assess(self)

    @functools.cached_property
    def identification(self) -> dict[str, Identified]:
        """For each unknown, a verdict and a 95% interval."""
        return self.assessment.identification

    @property
    def quantities(self) -> dict[str, Quantity]:
        """The value and 95% interval of each of the model's formulas."""
        return self.assessment.quantities

    @functools.cached_property
    def noise(self) -> NoiseFound:
        """The law of the errors, and the cells that were set aside as wild."""
        return noise_found(self)

    @property
    def covariance(self) -> Floats:
        """The covariance of the unknowns, in the order of `theta`."""
        return self.assessment.covariance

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
