"""The theory of Dong, Chen and Zeng (2018) as tools: regret, its bound, and its assumption."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import InputError, SolveError, listed
from invopt_framework.estimation.objective import Misfit
from invopt_framework.estimation.trust_region import descend
from invopt_framework.files.tables import read_observations
from invopt_framework.inference.validation import weighted
from invopt_framework.model.forward import distances
from invopt_framework.model.model import Model
from invopt_framework.model.region import Region
from invopt_framework.theory.constants import TheoryConstants, automatic_solver
from invopt_framework.theory.implied import enclosing_box, inapplicable

if TYPE_CHECKING:
    from invopt_framework.api.estimate import Estimate

__all__ = ["TheoryConstants", "check_assumption", "regret", "regret_bound"]

_SIGNALS_TRIED = 100


@attrs.frozen
class Regret:
    """An online run's `total` loss before each update, less that of the fixed unknowns `theta`."""

    total: float
    online_loss: float
    fixed_loss: float
    rows: int
    theta: dict[str, float] = attrs.field(repr=False)

    def __float__(self) -> float:
        return self.total


def regret(estimate: Estimate, against: Mapping[str, float] | None = None) -> Regret:
    """Return an online fit's regret against the best fit in hindsight, or against given unknowns.

    The loss is the unweighted squared distance. Where that is not convex, the best fit is the
    best one found, and the true regret may be larger. A row that had no loss counts on neither
    side.
    """
    data, unknowns = estimate.data, estimate.model.unknowns
    if data is None or estimate.trace is None or estimate.running_loss is None:
        raise InputError(
            "regret needs an online run with its rows: call fit with an online learner, "
            'such as learner="implicit"'
        )
    scored = ~np.isnan(estimate.trace.table[:, 1])
    if len(scored) == len(data):
        data, online = data[scored], float(estimate.trace.table[scored, 1].sum())
    elif estimate.missing_losses:
        raise InputError("regret needs to know which rows had a loss; run it with batch_size=1")
    else:
        online = estimate.running_loss * len(data)
    data = attrs.evolve(data, weights=np.ones(len(data)))
    if against is None:
        context = estimate.context.inner(len(data))
        # The default fit may weigh its columns, so it is only a start for the plain distance.
        misfit = Misfit(context, data).replaced(loss=None)
        starts = [context.fit(data).theta, estimate.vector]
        candidates = starts + [descend(misfit, misfit(start)).theta for start in starts]
    else:
        candidates = [unknowns.vector(against)]
    forward = estimate.context.forward(data)
    totals = np.array([distances(forward, forward.solve(theta)).sum() for theta in candidates])
    if np.isnan(totals).all():
        raise SolveError("no regret: the fixed unknowns leave a row's problem without an optimum")
    best = int(np.nanargmin(totals))
    fixed = float(totals[best])
    return Regret(online - fixed, online, fixed, len(data), unknowns.named(candidates[best]))


@attrs.frozen
class CounterExample:
    """At one row's `signals`, the `left` side of Assumption 3.3 exceeds the `right`."""

    row: int
    signals: dict[str, float]
    theta1: dict[str, float]
    theta2: dict[str, float]
    alpha: float
    left: float
    right: float

    def __str__(self) -> str:
        first, second = (
            listed(f"{name} = {value:.6g}" for name, value in theta.items())
            for theta in (self.theta1, self.theta2)
        )
        return (
            f"Assumption 3.3 fails on row {self.row}: its left side is {self.left:.3g} and its "
            f"right side {self.right:.3g}, at α = {self.alpha:.6g} between ({first}) and ({second})"
        )


@attrs.frozen
class AssumptionCheck:
    """The outcome of a number of `trials`. To find no counter-example proves nothing."""

    trials: int
    counter_example: CounterExample | None

    def __str__(self) -> str:
        nothing = f"no counter-example to Assumption 3.3 in {self.trials:,} trials"
        return str(self.counter_example or nothing)


def check_assumption(
    model: Model, data: Any, *, samples: int = 200, seed: int = 0, **given: float | None
) -> AssumptionCheck:
    """Look for a counter-example to Assumption 3.3, which makes the loss convex.

    For `α + β = 1` and the optima `Sᵢ = S(u, θᵢ)`, it asks that

        ‖αS₁ + βS₂ − S(u, αθ₁ + βθ₂)‖ ≤ αβ ‖S₁ − S₂‖² / (2(B + R))

    The paper prints this without the square, which its proof needs. Each of `samples` pairs of θ
    is tried on up to 100 rows. Other keywords are as for `TheoryConstants.of`.
    """
    if not isinstance(samples, int) or samples < 1:
        raise InputError(f"samples must be a whole number above zero, not {samples!r}")
    data, solver = weighted(read_observations(model, data)), automatic_solver(model)
    constants = TheoryConstants.of(model, data, solver=solver, **given)
    region, rng = Region(model.unknowns, solver), np.random.default_rng(seed)
    lower, upper = np.clip(enclosing_box(region), -constants.D, constants.D)

    def draw() -> Floats:
        # Constraints bind at extreme values first, so some draws land on the region's faces.
        return region.project(
            lower + (upper - lower) * rng.uniform(-0.2, 1.2, len(lower)).clip(0, 1)
        )

    trials = 0
    for sample in range(samples):
        rows = data[rng.choice(len(data), min(len(data), _SIGNALS_TRIED), replace=False)]
        one, two, alpha = draw(), draw(), rng.uniform(0.1, 0.9)
        # Across a kink the left side shrinks with the distance, and the right with its square.
        two = one + (two - one) * (1.0, 1.0, 0.3, 0.05)[sample % 4]
        forward, beta = model.open(rows, solver), 1 - alpha
        first, second, between = (forward.solve(t) for t in (one, two, alpha * one + beta * two))
        left = np.linalg.norm(alpha * first.x + beta * second.x - between.x, axis=1)
        right = alpha * beta * ((first.x - second.x) ** 2).sum(axis=1)
        right /= 2 * (constants.B + constants.R)
        solved = first.solved & second.solved & between.solved
        rounding = 1e-7 * np.linalg.norm(np.abs(first.x) + np.abs(second.x), axis=1)
        excess = np.where(solved, left - right - rounding - 1e-12 * constants.R, 0.0)
        trials += int(solved.sum())
        if excess[worst := int(excess.argmax())] > 0:
            signals = dict(zip(model.signals, rows.features[worst, 1:].tolist(), strict=False))
            thetas = model.unknowns.named(one), model.unknowns.named(two)
            sides = float(left[worst]), float(right[worst])
            example = CounterExample(int(rows.lines[worst]), signals, *thetas, alpha, *sides)
            return AssumptionCheck(trials, example)
    return AssumptionCheck(trials, None)


def regret_bound(
    model: Model, data: Any, *, rate: float | None = None, **given: float | None
) -> float:
    """Return Theorem 3.2's bound on the regret of the paper's update on these rows.

    The step is the theorem's unless `rate` is given. Other keywords are as for
    `TheoryConstants.of`. If `check_assumption` finds a counter-example, there is no bound.
    """
    data = weighted(read_observations(model, data))
    constants = TheoryConstants.of(model, data, solver=None, **given)
    check = check_assumption(model, data, **attrs.asdict(constants))
    if check.counter_example is not None:
        raise inapplicable(str(check))
    return constants.bound(len(data), rate)
