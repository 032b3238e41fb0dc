"""The solution map of a model whose decisions are a function that its author can write down."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, listed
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
_PROBED_SIGNALS = (0.4, 1.0, 30.0)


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

    def facts(self, model: Model) -> Iterator[tuple[Any, ...]]:
        """Also yield a few decisions, by which another function or other keys are noticed."""
        yield from super().facts(model)
        ranks = np.argsort(np.argsort(self.signals))
        signals = np.outer(_PROBED_SIGNALS, 1 + ranks / (1 + len(ranks)))
        # The function may refuse signals that are made up, and then only the names count.
        with contextlib.suppress(Exception):
            x = self.decided(model, model.unknowns.start, signals)
            for row, j in np.argwhere(np.isfinite(x)).tolist():
                yield "decision", row, self.variables[j], float(f"{x[row, j]:.6g}")

    def decided(self, model: Model, theta: Floats, signals: Floats) -> Floats:
        """Call the function on rows of signals, and return a row of decisions for each."""
        values = _Named("list it under [unknowns]", model.unknowns.named(theta))
        columns = zip(self.signals, signals.T.copy(), strict=True)
        with np.errstate(all="ignore"):
            given = self.decide(values, _Named("list it among the map's signals", columns))
        x = np.empty((len(signals), len(self.variables)))
        try:
            parts = [given[v] for v in self.variables] if isinstance(given, Mapping) else given
            for place, column in zip(x.T, parts, strict=True):
                place[:] = column
        except (KeyError, TypeError, ValueError):
            raise InputError(
                "the model's function must return a column for each variable "
                f"({listed(self.variables, 5)}), as a list or by name; it gave {given!r:.80}"
            ) from None
        return x


class _Named(dict[str, Any]):
    """An argument of the function, which says what to do about a name that it lacks."""

    def __init__(self, remedy: str, members: Any) -> None:
        super().__init__(members)
        self.remedy = remedy

    def __missing__(self, name: str) -> Any:
        raise InputError(f"the model's function asks for {name!r}; {self.remedy}")


class _Calls(Forward):
    def __init__(self, own: FunctionMap, model: Model, data: Observations, solver: Solver) -> None:
        super().__init__(model, data, solver)
        self.map = own

    def solve(self, theta: Floats) -> Decisions:
        x = self._decided(theta, slice(None))
        found = Decisions.blank(theta.copy(), len(x), x.shape[1], 0)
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
            with np.errstate(all="ignore"):
                rises = [
                    self._decided(high, rows) - self._decided(low, rows)
                    for high, low in zip(above, below, strict=True)
                ]
                slopes = np.stack(rises, axis=2) / (above - below).diagonal()
            slopes[~np.isfinite(slopes) | ~decisions.solved[rows, None, None]] = 0.0
            yield rows, self.model.observed.change(slopes, slopes[:, :0])

    def _decided(self, theta: Floats, rows: slice) -> Floats:
        return self.map.decided(self.model, theta, self.data.features[rows, 1:])
