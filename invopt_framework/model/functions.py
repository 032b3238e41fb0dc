"""The solution map of a model whose decisions are a function that its author can write down."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError
from invopt_framework.model.decisions import OUTCOMES, Decisions
from invopt_framework.model.forward import Forward
from invopt_framework.model.maps import SolutionMap
from invopt_framework.model.names import positions
from invopt_framework.model.observations import Observations
from invopt_framework.programs.solver import Solver

if TYPE_CHECKING:
    from invopt_framework.model.model import Model

_STEP = 1e-6
"""Of an unknown's size: near the cube root of the rounding error, as central differences need."""

_CHUNK_CELLS = 4_000_000


class FunctionMap(SolutionMap):
    """Decisions from `decide(theta, signals)`, which returns a column for each variable.

    `theta` maps each unknown to its value, and `signals` each signal to a column of rows. NaN
    marks a row with no decision. Unless `smooth` is False, differences give the derivatives.
    """

    def __init__(
        self,
        decide: Callable[[Mapping[str, float], Mapping[str, Floats]], Any],
        variables: Sequence[str],
        signals: Sequence[str] = (),
        smooth: bool = True,
    ) -> None:
        self.decide = decide
        self.variables = tuple(positions("variables", variables))
        self.signals = tuple(positions("signals", signals))
        self.capabilities = frozenset({"differentiable"} if smooth else ())

    def open(self, model: Model, data: Observations, solver: Solver) -> Forward:
        return _Calls(self, model, data, solver)


class _Calls(Forward):
    def __init__(self, own: FunctionMap, model: Model, data: Observations, solver: Solver) -> None:
        super().__init__(model, data, solver)
        self.map = own

    def solve(self, theta: Floats) -> Decisions:
        x = self._decided(theta, slice(None))
        found = Decisions.blank(theta.copy(), *x.shape, 0)
        solved = np.isfinite(x).all(axis=1)
        found.x[solved], found.outcome[~solved] = x[solved], OUTCOMES.index("undefined")
        return found

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        theta, unknowns = decisions.theta, self.model.unknowns
        least = np.minimum(unknowns.upper - unknowns.lower, 1.0) / 100
        steps = np.diag(_STEP * np.maximum(np.abs(theta), least))
        above, below = (np.clip(theta + s, unknowns.lower, unknowns.upper) for s in (steps, -steps))
        size = max(_CHUNK_CELLS // (len(theta) * len(self.map.variables)), 1)
        for rows in (slice(top, top + size) for top in range(0, len(self.data), size)):
            rises = [
                self._decided(high, rows) - self._decided(low, rows)
                for high, low in zip(above, below, strict=True)
            ]
            with np.errstate(all="ignore"):
                slopes = np.stack(rises, axis=2) / (above - below).diagonal()
            slopes[~np.isfinite(slopes) | ~decisions.solved[rows, None, None]] = 0.0
            yield rows, self.model.observed.change(slopes, slopes[:, :0])

    def _decided(self, theta: Floats, rows: slice) -> Floats:
        features, variables = self.data.features[rows], self.map.variables
        signals = dict(zip(self.map.signals, features[:, 1:].T.copy(), strict=True))
        with np.errstate(all="ignore"):
            given = self.map.decide(self.model.unknowns.named(theta), signals)
        x = np.empty((len(features), len(variables)))
        try:
            columns = [given[name] for name in variables] if isinstance(given, Mapping) else given
            for place, column in zip(x.T, columns, strict=True):
                place[:] = column
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"the model's function must return {len(variables)} columns, one for each "
                f"variable, as a list or by name; it gave {given!r:.80}"
            ) from None
        return x
