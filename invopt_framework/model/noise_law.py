"""The law of the errors in the records. Fits, intervals and simulations share it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.model.tails import Tails


@attrs.frozen(eq=False)
class NoiseLaw:
    """A record is its prediction, plus an error of these `tails`, cut off and then rounded.

    Each array but the last has a number for each observed column.

    - An error's scale is `hypot(scales, growth × prediction)`, and is over the root of its row's
      weight if `by_weight`. `alike` says that the columns' scales do not plainly differ.
    - No record lies outside `floors` and `ceilings`, which are infinite where nothing is cut off.
    - Records are multiples of `steps`, where those are above zero.
    - An error of over `reach` scales is wild, and with `whole_rows` so is the rest of its row.
    - `wavering` is each unknown's standard deviation from row to row, if the unknowns vary.
    """

    scales: Floats
    growth: Floats
    floors: Floats
    ceilings: Floats
    steps: Floats
    tails: Tails = attrs.field(factory=Tails)
    reach: float = math.inf
    whole_rows: bool = False
    by_weight: bool = False
    alike: bool = True
    wavering: Floats = attrs.field(factory=lambda: np.zeros(0))

    @classmethod
    def normal(cls, scales: Floats, steps: Floats) -> NoiseLaw:
        """Return the law of least squares."""
        endless = np.full(len(scales), np.inf)
        return cls(scales, np.zeros(len(scales)), -endless, endless, steps)

    @property
    def censors(self) -> bool:
        """Whether any column is cut off."""
        return bool(np.isfinite(self.floors).any() or np.isfinite(self.ceilings).any())

    @property
    def is_plain(self) -> bool:
        """Whether its likelihood is a sum of squares, with a weight for each column."""
        return self.tails == Tails() and not (self.censors or self.growth.any())

    def cell_scales(self, predicted: Floats, weights: Floats) -> Floats:
        """Return the scale of each cell's error, for rows of these weights."""
        grown = np.hypot(self.scales, self.growth * predicted) if self.growth.any() else self.scales
        scales: Floats = grown / np.sqrt(weights)[:, None] if self.by_weight else grown
        return scales

    def sides(self, values: Floats) -> Floats:
        """Return 1 for a record at its column's floor, −1 for one at the ceiling, or else 0."""
        return (values <= self.floors) * 1.0 - (values >= self.ceilings)

    def wild(self, values: Floats, predicted: Floats, weights: Floats) -> Mask:
        """Mark the cells that this law does not explain."""
        errors = np.clip(predicted, self.floors, self.ceilings) - values
        wild: Mask = np.abs(errors) > self.reach * self.cell_scales(predicted, weights)
        return wild.any(axis=1, keepdims=True) & ~np.isnan(values) if self.whole_rows else wild

    def recorded(self, exact: Floats, errors: Floats, weights: Floats) -> Floats:
        """Return the records of some decisions, given their errors in scales."""
        values = exact + errors * self.cell_scales(exact, weights)
        steps = np.where(self.steps > 0, self.steps, 1.0)
        values = np.where(self.steps > 0, np.round(values / steps) / (1 / steps), values)
        return np.clip(values, self.floors, self.ceilings)

    def to_arrays(self) -> dict[str, Any]:
        """Return the law as numbers and arrays by name, as a stream's state holds them."""
        fields = attrs.asdict(self, recurse=False)
        return attrs.asdict(fields.pop("tails")) | fields

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> NoiseLaw:
        """Undo `to_arrays`."""
        fields = dict(arrays)
        return cls(tails=Tails(fields.pop("freedom"), fields.pop("power")), **fields)
