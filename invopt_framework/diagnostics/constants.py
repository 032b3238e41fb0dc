"""The constants of the paper's Lemma 3.1 and Theorem 3.2, from the user or from the model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Floats, Indices
from invopt_framework.errors import InputError, PlanningError, SolveError, listed, unrecognised
from invopt_framework.files.tables import read_observations
from invopt_framework.fitting.region import Region
from invopt_framework.planning.planner import plan_backends
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations
from invopt_framework.problem.parametric import Terms
from invopt_framework.solving.forward import Forward
from invopt_framework.solving.solver import Solver

_MEANINGS = {
    "B": "a bound on the norm of the optimal decisions",
    "R": "a bound on the norm of the observations",
    "D": "a bound on the norm of the unknowns",
    "lam": "λ, the objective's strong convexity",
    "kappa": "κ, the Lipschitz constant of the objective's gradient in the unknowns",
}
_CHUNK_CELLS = 1_000_000
_MOST_CELLS = 10_000_000


def _checked(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and 0 < value < math.inf):
        raise InputError(f"{name} ({_MEANINGS[name]}) must be a number above zero, not {value!r}")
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
        for name in _MEANINGS:
            _checked(name, getattr(self, name))

    @classmethod
    def of(
        cls, model: Model, data: Any = None, *, solver: Solver | None = None, **given: float | None
    ) -> TheoryConstants:
        """Return the given constants, and for the others what the model and the data imply.

        Implied constants hold for every allowed θ on the signals in `data`. A model outside the
        theorem raises `PlanningError`; a constant that is lacking or false raises `InputError`.
        """
        for name in given.keys() - _MEANINGS.keys():
            raise unrecognised("constant", name, _MEANINGS)
        known = {name: _checked(name, v) for name, v in given.items() if v is not None}
        rows = None if data is None else read_observations(model, data)
        _require_theorem(model, rows)
        solver = solver or automatic_solver(model)
        found = _Implied(model, rows, solver, known).constants()
        if lacking := [f"{name} ({_MEANINGS[name]})" for name in _MEANINGS if name not in found]:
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
    return Solver(plan_backends(model, "auto", {}), automatic=True)


def enclosing_box(region: Region) -> tuple[Floats, Floats]:
    """Return the smallest box around a region."""
    ends = np.array((region.lower, region.upper))
    if len(region.unknowns.row_lower):
        program, _ = region.program(), region.start  # `start` refuses an empty region.
        opened = region.solver.open(program)
        for side, j in np.ndindex(*ends.shape):
            cost = (1.0 - 2 * side) * (np.arange(program.n) == j)
            solution = opened.solve(attrs.evolve(program, cost=cost))
            if solution.status == "optimal" and solution.x is not None:
                ends[side, j] = solution.x[j]
    return ends[0], ends[1]


def _refusal(reason: str) -> PlanningError:
    return PlanningError(f"Theorem 3.2 does not apply: {reason}")


def _require_theorem(model: Model, data: Observations | None) -> None:
    program, observed = model.program, model.observed
    if len(program.integer):
        raise _refusal("it needs a convex problem, and this one has integer variables")
    if (held := program.unknowns_in("matrix", "lower", "upper")).any():
        names = listed(np.array(model.unknowns.names)[held])
        raise _refusal(f"it needs unknowns only in the objective, and the constraints hold {names}")
    if not program.quadratic:
        raise _refusal("it needs a definite Q, and this objective is linear")
    if not (program.varies("hessian") or program.definite):
        raise _refusal("it needs a definite Q, and this one is only semidefinite")
    primal = observed.primal
    whole = len(primal.rows) == len(observed.columns) == program.n and not observed.offset.any()
    whole = whole and len(set(primal.columns)) == program.n and bool((primal.values == 1).all())
    if not whole or observed.has_duals or (data is not None and np.isnan(data.values).any()):
        raise _refusal("it needs every variable observed in every row, and nothing else")


@attrs.frozen
class _Implied:
    """Works the constants out. Infinity and NaN stand for what cannot be known."""

    model: Model
    data: Observations | None
    solver: Solver
    given: dict[str, float]

    def constants(self) -> dict[str, float]:
        program, data, found = self.model.program, self.data, dict(self.given)

        def settle(name: str, value: float, sharp: bool) -> float:
            """Keep the user's constant, unless a `sharp` one proves it false."""
            if 0 < value < math.inf:
                ratio = found.setdefault(name, value) / value
                if sharp and (1 / ratio if name == "lam" else ratio) < 1 - 1e-6:
                    raise InputError(
                        f"{name} = {found[name]:g} is not {_MEANINGS[name]}, which is {value:g} "
                        "here; leave it out to have it worked out"
                    )
            return found.get(name, math.nan)

        if data is not None:
            settle("R", float(np.linalg.norm(data.values, axis=1).max()), True)
        lower, upper = enclosing_box(Region(self.model.unknowns, self.solver))
        boxed = not len(self.model.unknowns.row_lower)
        D = settle("D", float(np.linalg.norm(np.maximum(-lower, upper))), boxed)
        if math.isnan(D):
            # The others depend on the box, so they are not known to be lacking yet.
            return dict.fromkeys(("B", "lam", "kappa"), math.nan) | found
        lower, upper = lower.clip(-D, D), upper.clip(-D, D)
        centre, radii = (lower + upper) / 2, (upper - lower) / 2
        in_cost, in_hessian = program.unknown_terms("cost"), program.unknown_terms("hessian")
        least = self._convexity(centre, radii)
        if least <= 0 and not (len(in_hessian) and "lam" in found):
            raise _refusal("it needs a definite Q for every signal and every allowed value of θ")
        lam = settle("lam", least, not len(in_hessian))
        # ‖∇f(x, θ₁) − ∇f(x, θ₂)‖ ≤ (fixed + growth ‖x‖) ‖θ₁ − θ₂‖.
        fixed = self._norm(in_cost, in_cost.slot, in_cost.unknown)
        cell_rows, cell_columns = program.hessian.rows, program.hessian.columns
        stacked = in_hessian.unknown * program.n + cell_rows[in_hessian.slot]
        growth = self._norm(in_hessian, stacked, cell_columns[in_hessian.slot])
        # Strong convexity keeps every optimum near the one at the centre.
        central, box = self._largest_decisions(centre)
        reach = central + (fixed + growth * central) * float(np.linalg.norm(radii)) / lam
        B = settle("B", float(np.fmin(box, reach)), False)
        if central * (1 - 1e-6) > B:
            raise InputError(f"B = {B:g} is not {_MEANINGS['B']}: one has the norm {central:g}")
        settle("kappa", fixed + (growth and growth * B), not growth)
        return found

    def _features(self, terms: Terms) -> Floats | None:
        """Return a row of features for each distinct value of some terms, if they are known."""
        program = self.model.program
        if not terms.feature.any():
            return np.eye(1, 1 + len(program.signals) + len(program.derived))
        if self.data is None:
            return None
        used = self.data.features[:, np.unique(terms.feature)]
        return self.data.features[np.unique(used, axis=0, return_index=True)[1]]

    def _norm(self, terms: Terms, rows: Indices, columns: Indices) -> float:
        """Return the largest spectral norm, over the signals, of the matrix of some terms."""
        if not len(terms):
            return 0.0
        rows, columns = (np.unique(places, return_inverse=True)[1] for places in (rows, columns))
        shape = (rows.max() + 1, columns.max() + 1)
        features, largest = self._features(terms), 0.0
        if features is None or math.prod(shape) > _MOST_CELLS:
            return math.nan
        for part in _chunks(features, math.prod(shape)):
            matrices = np.zeros((len(part), *shape))
            np.add.at(matrices, (slice(None), rows, columns), part[:, terms.feature] * terms.weight)
            largest = max(largest, np.linalg.norm(matrices, 2, axis=(1, 2)).max())
        return float(largest)

    def _convexity(self, centre: Floats, radii: Floats) -> float:
        """Return a lower bound on Q's eigenvalues, which is exact if Q is known or diagonal."""
        program, least = self.model.program, math.inf
        pattern, moving = program.hessian, program.unknown_terms("hessian")
        features = self._features(program.terms.within(program.sections.hessian))
        diagonal = bool((pattern.rows == pattern.columns).all())
        if features is None or (not diagonal and program.n**2 > _MOST_CELLS):
            return math.nan
        for part in _chunks(features, len(program.base) + (0 if diagonal else program.n**2)):
            values = program.numbers(part, centre)[:, program.sections.hessian]
            # By Gershgorin, moving θ lowers Q by no more than the rows' sums of possible changes.
            changes = np.abs(part[:, moving.feature] * moving.weight) * radii[moving.unknown]
            lowered = np.zeros((len(part), program.n))
            np.subtract.at(lowered, (slice(None), pattern.rows[moving.slot]), changes)
            if diagonal:
                lowered[:, pattern.rows] += values
            else:
                matrices = lowered[:, None] * np.eye(program.n)
                matrices[:, pattern.rows, pattern.columns] += values
                lowered = np.linalg.eigvalsh(matrices)
                lowered[lowered < 1e-14 * lowered[:, -1:]] = 0.0
            least = min(least, lowered.min())
        return float(least)

    def _largest_decisions(self, theta: Floats) -> tuple[float, float]:
        """Return the largest norm of an optimum at θ, and of a point in the variables' bounds."""
        model, program = self.model, self.model.program
        at, terms, box = program.sections, program.terms, 0.0
        sides = np.r_[at.lower, at.upper].reshape(2, -1)[:, : program.n]
        features = self._features(terms[np.isin(terms.slot, sides)])
        for part in () if features is None else _chunks(features, len(program.base)):
            corners = np.abs(program.numbers(part, theta)[:, sides]).max(axis=1)
            box = max(box, np.linalg.norm(corners, axis=1).max())
        box = math.nan if features is None else float(box)
        rows = self.data if model.signals else model.observations(np.zeros((1, 0)))
        if rows is None:
            return math.nan, box
        decisions = Forward(model, rows, self.solver).solve(theta)
        for row in np.flatnonzero(decisions.outcome)[:1]:
            raise SolveError(f"row {rows.lines[row]}: the forward problem is {decisions.why(row)}")
        return float(np.linalg.norm(decisions.x, axis=1).max()), box


def _chunks(features: Floats, cells: int) -> Iterator[Floats]:
    step = max(_CHUNK_CELLS // cells, 1)
    return (features[top : top + step] for top in range(0, len(features), step))
