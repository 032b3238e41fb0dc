"""Draws records from the noise that a fit found."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.base.errors import InputError
from invopt_framework.model.model import Model
from invopt_framework.model.noise_law import NoiseLaw
from invopt_framework.model.tails import Tails

_MOST_DRAWS = 2000
"""Each draw of the unknowns needs a solve of its own, so beyond this many, rows share them."""


@attrs.frozen(eq=False)
class FittedNoise:
    """A `law`, with the `serial` correlation of its errors."""

    law: NoiseLaw
    serial: float

    @classmethod
    def of(cls, model: Model, found: Any) -> FittedNoise:
        """Read an estimate's `noise`, as its JSON has it."""
        if not isinstance(found, Mapping) or found.get("law") == "unknown":
            raise InputError(
                "noise 'fitted' needs an estimate that holds the law of its noise; "
                "fit again with the default loss, or give the noise as a number"
            )
        try:
            return cls._read(model, found)
        except (AttributeError, TypeError, ValueError):
            raise InputError("the estimate's noise is damaged; fit again") from None

    @classmethod
    def _read(cls, model: Model, found: Mapping[str, Any]) -> FittedNoise:
        def each(key: str, names: Sequence[str], absent: float = 0.0) -> Floats:
            return np.array([found.get(key, {}).get(name, absent) for name in names], float)

        columns, serial = model.observed.columns, float(found.get("serial", 0.0))
        tails = Tails(float(found.get("freedom") or math.inf), float(found.get("power") or 2.0))
        law = NoiseLaw(
            each("scale", columns),
            each("growth", columns),
            each("floor", columns, -math.inf),
            each("ceiling", columns, math.inf),
            each("step", columns),
            tails,
            by_weight=bool(found.get("by_weight")),
            wavering=each("wavering", model.unknowns.names),
        )
        sizes = np.concatenate((law.scales, law.growth, law.steps, law.wavering))
        if not (
            np.isfinite(sizes).all() and abs(serial) < 1 and min(tails.freedom, tails.power) > 0
        ):
            raise ValueError
        return cls(law, serial)

    def wavered(
        self, model: Model, theta: Floats, places: Indices, rng: np.random.Generator
    ) -> list[tuple[Floats, Indices]]:
        """Return draws of the unknowns, each with the rows that it decides."""
        if not self.law.wavering.any():
            return [(theta, places)]
        count, unknowns = min(len(places), _MOST_DRAWS), model.unknowns
        draws = theta + self.law.wavering * rng.normal(size=(count, len(theta)))
        draws = np.clip(draws, unknowns.lower, unknowns.upper)
        return list(zip(draws, np.array_split(rng.permutation(places), count), strict=True))

    def recorded(self, exact: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
        """Return the records of some rows, in order."""
        errors = self.law.tails.draw(rng, exact.shape)
        if self.serial:
            import scipy.signal

            errors[1:] *= math.sqrt(1 - self.serial**2)
            errors = np.asarray(scipy.signal.lfilter([1.0], [1.0, -self.serial], errors, axis=0))
        return self.law.recorded(exact, errors, np.where(weights > 0, weights, 1.0))
