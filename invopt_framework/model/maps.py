"""The solution map: every row's decision as a function of the unknowns.

Learners, predictions and intervals know a model only through its map. A map must give decisions.
It may do more, which it declares in `capabilities`; each is a protocol that its `Forward` meets.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask
from invopt_framework.base.errors import InputError, PlanningError

if TYPE_CHECKING:
    from invopt_framework.model.decisions import Decisions
    from invopt_framework.model.forward import Forward
    from invopt_framework.model.model import Model
    from invopt_framework.model.observations import Observations
    from invopt_framework.programs.program import Feature
    from invopt_framework.programs.solver import Solver

Capability: TypeAlias = Literal["differentiable", "smoothable", "linear", "set-valued", "matrices"]

LACKING: dict[Capability, str] = {
    "differentiable": "the model's decisions have no derivatives",
    "smoothable": "the model has no central path",
    "linear": "the model's objective is not linear in the unknowns",
    "set-valued": "the model gives only one of several optimal decisions",
    "matrices": "the model is not an LP, a QP or a MILP",
}
"""Why a model cannot serve a component that requires a capability."""


@attrs.frozen(eq=False)
class Traits:
    """What is known of how decisions follow the unknowns. Each mask is over the unknowns.

    `costs` leave the feasible set alone. Decisions may jump with those in `jumps`, and do nothing
    else with those in `stepwise`. `scale_is_free` says that multiplying all the costs by a
    positive number changes no prediction. `monotone` says that the decisions are the gradient of
    a convex function of the costs, so that only a flat region can trap a descent.
    """

    costs: Mask
    jumps: Mask
    stepwise: Mask
    scale_is_free: bool = False
    monotone: bool = False


class SolutionMap(abc.ABC):
    """How the `variables` follow from the `signals` and the unknowns.

    `members` lets one name under `[unknowns]` stand for several. `observed` lists the variables
    that data record by default, and `solves` what a backend must handle for this map.
    """

    variables: Sequence[str]
    signals: Sequence[str]
    constraints: Sequence[str] = ()
    members: Mapping[str, Sequence[str]] = MappingProxyType({})
    observed: Sequence[str] | None = None
    capabilities: frozenset[Capability] = frozenset()
    solves: frozenset[Feature] = frozenset()

    @abc.abstractmethod
    def open(self, model: Model, data: Observations, solver: Solver) -> Forward:
        """Return the forward problems of some rows."""

    def traits(self, model: Model) -> Traits:
        """Return what is known of the decisions.

        By default they jump unless the map is differentiable, and every unknown of a linear map
        is a cost.
        """
        count = len(model.unknowns)
        jumps = np.full(count, "differentiable" not in self.capabilities)
        return Traits(np.full(count, "linear" in self.capabilities), jumps, jumps)

    def features(self, model: Model, signals: Floats, lines: Indices) -> Floats:
        """Return a column of ones, the signals, and anything that the map derives from them."""
        return np.column_stack((np.ones(len(signals)), signals))

    def dual(self, constraint: str) -> tuple[int, float]:
        """Return the place of a constraint whose dual is observed, and the sign of that dual."""
        raise InputError("this kind of model has no duals")

    def conditions(self, model: Model, held: Floats) -> Any:
        """Return the KKT conditions, which only a map with matrices has."""
        raise PlanningError(LACKING["matrices"])

    def facts(self, model: Model) -> Iterator[tuple[Any, ...]]:
        """Yield what a fingerprint covers: tuples of names that end in a number."""
        yield from (("signal", name, 1) for name in self.signals)


class Differentiable(Protocol):
    """Forward problems whose predictions have derivatives."""

    def jacobians(self, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of rows with their Jacobians, of shape (rows, observed columns, unknowns).

        They are zero for a row that is not solved, and where a tie would make the decision jump.
        """


class Smoothable(Protocol):
    """Forward problems with a central path, on which every unknown has a smooth effect."""

    def central_path(self, theta: Floats, sizes: Floats) -> CentralPath:
        """Return the smoothed problems, in units that suit unknowns near θ and of these sizes."""


class CentralPath(Differentiable, Protocol):
    """Differentiable forward problems that tend to the true ones as `mu` falls from 1 to 0.

    Among nearly tied decisions, a `lean` above zero favours those near to the record.
    """

    mu: float
    lean: float


class Linear(Protocol):
    """Forward problems whose objective is affine in the costs."""

    def objective_parts(self, decisions: Decisions) -> Floats:
        """Return each decision's objective, to be minimised, as weights on `(θ, 1)`."""

    def may_matter(self, theta: Floats) -> Mask:
        """Mark the costs of anything that some row is free to change."""

    def solve_near(self, theta: Floats, steps: Floats) -> Decisions:
        """Solve each row at θ plus its own row of `steps`, which move only costs."""


class SetValued(Protocol):
    """Forward problems that may have several optima."""

    def nearest(self, decisions: Decisions) -> Floats:
        """Return the observed columns of the optimum that lies nearest to each record."""

    def resolved(self, decisions: Decisions) -> Floats:
        """Do the same among only the optima that stay tied whatever the unknowns are."""
