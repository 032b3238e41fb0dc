"""What a model and its data imply of the constants in Theorem 3.2."""

from __future__ import annotations

import math
from collections.abc import Iterator

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Scatter
from invopt_framework.base.errors import InputError, PlanningError, SolveError
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.programs.solver import Solver
from invopt_framework.qp.parametric import Terms

MEANINGS = {
    "B": "a bound on the norm of the optimal decisions",
    "R": "a bound on the norm of the observations",
    "D": "a bound on the norm of the unknowns",
    "lam": "λ, the objective's strong convexity",
    "kappa": "κ, the Lipschitz constant of the objective's gradient in the unknowns",
}
_CHUNK_CELLS = 1_000_000
_MOST_CELLS = 10_000_000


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


def inapplicable(reason: str) -> PlanningError:
    """Return the refusal of a model that the theorem does not cover."""
    return PlanningError(f"Theorem 3.2 does not apply: {reason}")


@attrs.frozen
class Implied:
    """Works the constants out. Infinity and NaN stand for what cannot be known."""

    model: Model
    data: Observations | None
    solver: Solver
    given: dict[str, float]

    def constants(self) -> dict[str, float]:
        """Return the given constants, and as many of the others as can be known."""
        program, data, found = self.model.program, self.data, dict(self.given)

        def settle(name: str, value: float, sharp: bool) -> float:
            """Keep the user's constant, unless a `sharp` one proves it false."""
            if 0 < value < math.inf:
                ratio = found.setdefault(name, value) / value
                if sharp and (1 / ratio if name == "lam" else ratio) < 1 - 1e-6:
                    raise InputError(
                        f"{name} = {found[name]:g} is not {MEANINGS[name]}, which is {value:g} "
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
            raise inapplicable(
                "it needs a definite Q for every signal and every allowed value of θ"
            )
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
            raise InputError(f"B = {B:g} is not {MEANINGS['B']}: one has the norm {central:g}")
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
        cells = Scatter(rows * shape[1] + columns)
        for part in _chunks(features, math.prod(shape)):
            matrices = np.zeros((len(part), *shape))
            cells.add(part[:, terms.feature] * terms.weight, matrices.reshape(len(part), -1))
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
            lowered = Scatter(pattern.rows[moving.slot]).add(
                -changes, np.zeros((len(part), program.n))
            )
            if diagonal:
                lowered[:, pattern.rows] += values
            else:
                matrices = lowered[:, None] * np.eye(program.n)
                matrices[:, pattern.rows, pattern.columns] += values
                lowered = np.linalg.eigvalsh(matrices).astype(float)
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
        decisions = model.open(rows, self.solver).solve(theta)
        for row in np.flatnonzero(decisions.outcome)[:1]:
            raise SolveError(f"row {rows.lines[row]}: the forward problem is {decisions.why(row)}")
        return float(np.linalg.norm(decisions.x, axis=1).max()), box


def _chunks(features: Floats, cells: int) -> Iterator[Floats]:
    step = max(_CHUNK_CELLS // cells, 1)
    return (features[top : top + step] for top in range(0, len(features), step))
