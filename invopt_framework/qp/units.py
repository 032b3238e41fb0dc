"""The magnitudes of a model's decisions and costs on some rows, and so of its unknowns."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.model.model import Model
from invopt_framework.programs.scaling import Scaling
from invopt_framework.qp.parametric import ParametricProgram

if TYPE_CHECKING:
    from invopt_framework.qp.forward import QpForward

_TELLING = 0.25
"""A smaller share of the objective's terms may be only penalties, and is not typical of it."""


def with_program(model: Model, program: ParametricProgram) -> Model:
    """Return the model with another program over the same variables."""
    changed: Any = copy.copy(model.map)
    changed.program = program
    return attrs.evolve(model, map=changed)


def in_units(model: Model, units: Floats, objective: float) -> Model:
    """Return the same model with its variables, rows and objective measured in these units.

    The unknowns and the observed columns keep their own.
    """
    observed, n = model.observed, len(model.variables)
    primal = observed.primal.scaled(1.0, units[:n])
    dual = observed.dual.scaled(objective, 1 / units[n:])
    model = with_program(model, model.program.in_units(units, objective))
    return attrs.evolve(model, observed=attrs.evolve(observed, primal=primal, dual=dual))


@attrs.frozen(eq=False)
class Magnitudes:
    """Stacked `units` in which the records are near 1, and a typical term of the `objective`.

    `known` is such a term among the known numbers alone, and zero if there is none.
    """

    units: Floats
    objective: float
    known: float

    @classmethod
    def of(cls, forward: QpForward, theta: Floats, sizes: Floats | None = None) -> Magnitudes:
        """Measure the problems at θ. With `sizes`, a cost counts as at least a part of its size."""
        program, data, observed = forward.program, forward.data, forward.model.observed
        typical = program.typical(data.features, theta)
        scaling = Scaling.of(typical, within=1.0)
        units = np.ones(program.n + program.m) if scaling is None else scaling.units
        records = _column_sizes(data.values - observed.offset)
        primal = records / observed.primal.scaled(1.0, units[: program.n]).row_sizes()
        units = units * (_middle(primal[~observed.is_dual], 0.75) or 1.0)
        x, rows = units[: program.n], units[program.n :]
        prices = records / observed.dual.scaled(1.0, 1 / rows).row_sizes()

        def terms(at: Floats) -> Floats:
            problem = program.typical(data.features, at)
            return np.abs(problem.cost) * x + problem.hessian.main_diagonal * x * x

        given = terms(np.zeros(len(theta)))
        # Without its unknown cost, a term may be only a slight curvature, which measures nothing.
        whole = np.delete(given, program.unknown_terms("cost").slot)
        enough = np.count_nonzero(whole) >= _TELLING * np.count_nonzero(given)
        known = max(_middle(given), _middle(whole) * enough, _middle(prices[observed.is_dual]))
        spread = 0.0 if sizes is None else _middle(terms(sizes / 4))
        return cls(units, max(_middle(terms(theta)), spread) or known or 1.0, float(known))

    def of_unknowns(self, forward: QpForward) -> Floats:
        """Return the value at which each unknown is as large as the numbers beside it."""
        program = forward.program.in_units(self.units, self.known or 1.0)
        features = np.abs(forward.data.features).mean(axis=0)
        typical = program.typical(forward.data.features, np.zeros(program.unknown_count))
        totals = np.bincount(typical.matrix.rows, np.abs(typical.matrix.values), program.m)
        activity = np.concatenate((np.ones(program.n), np.maximum(np.sqrt(totals), 1.0)))
        effects = np.zeros(program.unknown_count)
        objective = ("cost", "hessian") if self.known else ()
        for section in *objective, "matrix", "lower", "upper":
            terms = program.unknown_terms(section)
            beside = activity[terms.slot] if section in ("lower", "upper") else 1.0
            np.maximum.at(
                effects, terms.unknown, np.abs(terms.weight) * features[terms.feature] / beside
            )
        return 1 / np.where(effects > 0, effects, np.nan)


def _column_sizes(values: Floats) -> Floats:
    """Return each column's mean magnitude, or zero if it is empty."""
    seen = ~np.isnan(values)
    sizes: Floats = np.abs(np.where(seen, values, 0.0)).sum(axis=0) / np.maximum(seen.sum(0), 1)
    return sizes


def _middle(sizes: Floats, share: float = 0.5) -> float:
    """Return a quantile of the sizes that are not zero, or zero if there are none."""
    ordered = np.sort(sizes[sizes > 0])
    return float(ordered[int(share * len(ordered))]) if len(ordered) else 0.0
