"""Formulas in the unknowns, such as ratios and differences, for which the user wants intervals."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, unrecognised
from invopt_framework.model.parsing import parse

_FUNCTIONS: dict[str, Any] = {
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": lambda *values: functools.reduce(np.minimum, values),
    "max": lambda *values: functools.reduce(np.maximum, values),
}


@attrs.frozen
class Formula:
    """The `text` of a quantity, and the `places` in θ of the unknowns that it names."""

    text: str
    places: Mapping[str, int]

    def __call__(self, theta: Floats) -> Floats:
        """Return the value at θ, or at each of its rows. It is NaN outside the formula's domain."""
        return _evaluated(self.text, lambda name: theta[..., self.places[name]])


def read_quantities(given: Any, unknowns: Sequence[str]) -> dict[str, Formula]:
    """Check a model's `quantities`."""
    if not isinstance(given, Mapping):
        raise InputError('quantities must be a table, such as ratio = "a / b"')
    places, formulas = {name: j for j, name in enumerate(unknowns)}, {}
    for name, text in given.items():
        try:
            formulas[str(name)] = _formula(text, places)
        except InputError as error:
            raise InputError(f"quantities.{name}: {error}") from None
    return formulas


def _formula(text: Any, places: Mapping[str, int]) -> Formula:
    used = {}

    def note(name: str) -> Any:
        if name not in places:
            raise unrecognised("unknown", name, list(places))
        used[name] = places[name]
        return np.float64(1.0)

    if not isinstance(text, str):
        raise InputError(f"it must be a formula in quotes, not {text!r:.40}")
    _evaluated(text, note)
    if not used:
        raise InputError("it holds no unknown")
    return Formula(text, used)


def _evaluated(text: str, symbol: Any) -> Floats:
    with np.errstate(all="ignore"):
        value = parse(text, np.float64, symbol, sum, lambda name, given: _FUNCTIONS[name](*given))
    return np.asarray(value, float)
