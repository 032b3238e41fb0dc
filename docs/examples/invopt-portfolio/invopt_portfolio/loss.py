"""The loss `pinball`."""

import attrs
import numpy as np

import invopt_framework as invopt


@attrs.frozen
class Pinball:
    """Charges `quantile` for each unit that a prediction is too low, and the rest if too high."""

    quantile: float = attrs.field(default=0.5, validator=[invopt.positive, attrs.validators.lt(1)])

    requires = "optimality"

    def residuals(self, context, residuals):
        rates, sizes = np.where(residuals < 0, self.quantile, 1 - self.quantile), np.abs(residuals)
        return (rates * sizes).sum(axis=1), rates / (2 * np.maximum(sizes, 1e-9))

    def terms(self, context, encoding, values):
        # The loss is |r| / 2 + (1/2 − quantile) r, over the cells that are observed.
        outputs, target = encoding.outputs, values - encoding.offset
        tilt = np.where(np.isnan(target), 0.0, 0.5 - self.quantile)
        linear = invopt.Quadratic(
            invopt.Sparse((0, 0)), outputs.T @ tilt, -tilt @ np.nan_to_num(target)
        )
        halves = np.full(len(values), 0.5)
        return invopt.with_distance(encoding.program.plus(linear), outputs, target, halves)


@invopt.hookimpl
def invopt_losses():
    yield invopt.Component("pinball", Pinball)
