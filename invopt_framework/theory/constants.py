"""The constants of the paper's Lemma 3.1 and Theorem 3.2, from the user or from the model."""

from __future__ import annotations

import math
import numbers
from typing import Any

import attrs
import numpy as np

from invopt_framework.base.errors import InputError, listed, unrecognised
from invopt_framework.files.tables import read_observations
from invopt_framework.inference.validation import weighted
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.planner import plan_solver
from invopt_framework.programs.solver import Solver
from invopt_framework.theory.implied import MEANINGS, Implied, inapplicable


def _checked(name: str, value: Any) -> float:
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (number and 0 < value < math.inf):
        raise InputError(f"{name} ({MEANINGS[name]}) must be a number above zero, not {value!r}")
    return float(value)


@attrs.frozen(kw_only=True)
class TheoryConstants:
    """`B`, `R` and `D` bound the norms of optimal decisions, observations and unknowns.

    The objective f is `lam`-strongly convex, and `‖∇f(x, θ₁) − ∇f(x, θ₂)‖ ≤ kappa ‖θ₁ − θ₂‖`.
    """

    B: float
    R: float
    D: float
    lam: float
    kappa: float

    def __attrs_post_init__(self) -> None:
        for name in MEANINGS:
            _checked(name, getattr(self, name))

    @classmethod
    def of(
        cls, model: Model, data: Any = None, *, solver: Solver | None = None, **given: float | None
    ) -> TheoryConstants:
        """Return the given constants, and for the others what the model and the data imply.

        Implied constants hold for every allowed θ on the signals in `data`. A model outside the
        theorem raises `PlanningError`; a constant that is lacking or false raises `InputError`.
        """
        for name in given.keys() - MEANINGS.keys():
            raise unrecognised("constant", name, MEANINGS)
        known = {name: _checked(name, v) for name, v in given.items() if v is not None}
        rows = None if data is None else weighted(read_observations(model, data))
        _require_theorem(model, rows)
        solver = solver or automatic_solver(model)
        found = Implied(model, rows, solver, known).constants()
        if lacking := [f"{name} ({MEANINGS[name]})" for name in MEANINGS if name not in found]:
            source = "the model alone does" if rows is None else "the model and the data do"
            raise InputError(f"Theorem 3.2 needs what {source} not imply; give {listed(lacking)}")
        return cls(**found)

    @property
    def lipschitz(self) -> float:
        """Lemma 3.1: the loss changes by at most `4(B + R)κ/λ` for each unit that θ moves."""
        return 4 * (self.B + self.R) * self.kappa / self.lam

    @property
    def rate(self) -> float:
        """Theorem 3.2's step `Dλ / (2(B + R)κ√(2t))` is `rate / √t`."""
        return math.sqrt(2) * self.D / self.lipschitz

    def bound(self, rows: int, rate: float | None = None) -> float:
        """Return the most regret that the implicit update can have, if Assumption 3.3 holds.

        At the theorem's rate this is `8√2 (B + R) D κ √rows / λ`. Its proof gives the two terms
        below for any other rate, and the theorem's rate makes their sum least.
        """
        rate = self.rate if rate is None else rate
        if not (0 < rate < math.inf and rows >= 0):
            raise InputError("a regret bound needs a rate above zero and a count of rows")
        return (self.lipschitz**2 * rate + 2 * self.D**2 / rate) * math.sqrt(rows)


def automatic_solver(model: Model) -> Solver:
    """Return the solver that `auto` would use for a model's forward problems."""
    return plan_solver(model, "auto", {})


def _require_theorem(model: Model, data: Observations | None) -> None:
    if "matrices" not in model.map.capabilities:
        raise inapplicable("it needs a QP, and this model has no matrices")
    program, observed = model.program, model.observed
    if len(program.integer):
        raise inapplicable("it needs a convex problem, and this one has integer variables")
    if (held := program.unknowns_in("matrix", "lower", "upper")).any():
        names = listed(np.array(model.unknowns.names)[held])
        raise inapplicable(
            f"it needs unknowns only in the objective, and the constraints hold {names}"
        )
    if not program.quadratic:
        raise inapplicable("it needs a definite Q, and this objective is linear")
    if not (program.varies("hessian") or program.definite):
        raise inapplicable("it needs a definite Q, and this one is only semidefinite")
    primal = observed.primal
    whole = len(primal.rows) == len(observed.columns) == program.n and not observed.offset.any()
    whole = whole and len(set(primal.columns)) == program.n and bool((primal.values == 1).all())
    if not whole or observed.has_duals or (data is not None and np.isnan(data.values).any()):
        raise inapplicable("it needs every variable observed in every row, and nothing else")
