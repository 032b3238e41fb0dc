"""What each kind of component must do.

A component is a frozen attrs class whose fields are its options. Beyond its protocol, any
component may define:

- `missing(self) -> str | None`: why it cannot run on this machine, with the remedy;
- `suits(self, task) -> Suits | Refusal`, for a loss, reformulation or learner. Without it, the
  component runs whenever it is asked for, and `auto` never picks it;
- `capabilities`, for the same three: the set of those that the model's solution map must have.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias

import attrs

if TYPE_CHECKING:
    from invopt_framework.base.arrays import Floats
    from invopt_framework.model.encoding import Encoding
    from invopt_framework.model.forward import Forward
    from invopt_framework.model.maps import SolutionMap
    from invopt_framework.model.model import Model
    from invopt_framework.model.noise_law import NoiseLaw
    from invopt_framework.model.observations import Observations
    from invopt_framework.model.unknowns import Unknown
    from invopt_framework.planning.context import Context
    from invopt_framework.programs.program import Feature, Program

Form: TypeAlias = Literal["residuals", "terms", "gradient"]
"""The ways in which a loss can be offered; each is the name of a method."""

Supply: TypeAlias = Literal["optimality", "duality"]
"""What a reformulation states: that a variable decision is optimal, or a given one's gap."""

State: TypeAlias = Mapping[str, Any]
"""An online learner's memory: numbers and NumPy arrays by name, with the estimate as `theta`."""


@attrs.frozen
class Task:
    """What planning knows. `rows` is None for a stream.

    `explicit` holds the kinds of component that the user chose. `form` is how the learner
    would use the loss; it is None while the learner itself is asked.
    """

    model: Model
    rows: int | None = None
    explicit: frozenset[str] = frozenset()
    form: Form | None = None


@attrs.frozen
class Suits:
    """A component can run. `auto` takes the highest priority, and never one that has none."""

    priority: int | None = None
    reason: str = ""


@attrs.frozen
class Refusal:
    """A component cannot run on this task, for this reason."""

    reason: str


class ForwardModel(Protocol):
    """States the decision maker's problem. Its fields are its keys in a model file.

    For the conformance checks, the class may have an `example`: the keys of a model file as a
    mapping, or the path of one beside its module. `example_signals` maps a signal to the
    (low, high) range to try.
    """

    def problem(self, unknowns: Mapping[str, Unknown]) -> Any:
        """Return a `Problem`, with unknowns and signals as names in its entries."""


class MappedModel(Protocol):
    """A forward model that has no matrices, and gives its decisions by a map of its own."""

    def solution_map(self, unknowns: Mapping[str, Unknown]) -> SolutionMap:
        """Return the map, such as a `FunctionMap`."""


class ResidualLoss(Protocol):
    """A loss offered as a function of predicted minus observed.

    One that adapts to the noise has `calibrated(self, residuals)`, which gets the residuals of a
    fit, with NaN where there is none, and returns the loss with which to fit again. With
    `learns_noise = True`, the loss is a sum of squares that the learner turns into a likelihood.
    """

    def residuals(self, context: Context, residuals: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss, and a weight w for each cell such that its slope is 2 w r.

        Cells that are not observed arrive as zero. The weights may be anything that
        broadcasts to the shape of `residuals`.
        """


class TermsLoss(Protocol):
    """A loss offered as the objective of a program, on an encoding that supplies `requires`."""

    requires: ClassVar[Supply]

    def terms(self, context: Context, encoding: Encoding, values: Floats) -> Program:
        """Return the encoding's program with one row's loss as its objective.

        `values` holds NaN where a cell is not observed. Variables and rows may be appended.
        """


class GradientLoss(Protocol):
    """A convex loss, offered as a value and a gradient from forward solves.

    For Newton steps it may have `hessian(self, context, forward, theta)`, which returns the
    weighted mean of the rows' Hessians, or None where the loss has kinks. A `margin` above zero
    says that the loss is not least at zero cost, so that no learner need fix the costs' scale.
    """

    def gradient(self, context: Context, forward: Forward, theta: Floats) -> tuple[Floats, Floats]:
        """Return the loss of each row of `forward.data`, and its gradient in the unknowns."""


Loss: TypeAlias = ResidualLoss | TermsLoss | GradientLoss


class Reformulation(Protocol):
    """States "this decision is optimal" as the constraints of a program.

    `features` is what its programs hold beyond linear rows. `native = True` marks the one whose
    conditions the core's sensitivities follow, so that learners which use those run under it.
    For export, `names(self, context, encoding)` may return the names of its variables and rows.
    """

    supplies: ClassVar[Supply]
    features: ClassVar[frozenset[Feature]]

    def encode(self, context: Context, row: Observations) -> Encoding:
        """Return the conditions for a single row."""


@attrs.frozen(eq=False)
class Result:
    """What a batch learner found.

    `status` may be "optimal" only with proof. `gap` is how far the mean loss may lie above its
    minimum, where a bound is known. `weights` holds the weight that the learner itself gave
    each observed column, if it gave any. `notes` are sentences for the user. `law` is the law
    of the noise, if it learned one. `minimises` says that it searched for the least of a
    residual loss with no prior, so that the intervals need no fit of their own.
    """

    theta: Floats
    status: str = "approximate"
    gap: float | None = None
    weights: Floats | None = None
    notes: tuple[str, ...] = ()
    law: NoiseLaw | None = None
    minimises: bool = False


@attrs.frozen(eq=False)
class Update:
    """An online learner's new state, with its update problem's optimal value and gap, if any."""

    state: State
    status: str = "approximate"
    objective: float | None = None
    gap: float | None = None


class BatchLearner(Protocol):
    """Learns from all the rows at once. `needs` lists the forms of loss it takes, best first.

    A learner that needs terms may list in `takes` what a reformulation must supply for it.
    """

    needs: ClassVar[tuple[Form, ...]]

    def fit(self, context: Context, data: Observations) -> Result:
        """Return the estimate."""


class OnlineLearner(Protocol):
    """Learns from rows as they arrive. With a `batch_size` option, it gets that many at once.

    `needs` and `takes` are as for a batch learner. `notes(self, context)` may return sentences
    for the user. `problem(self, context, state, forward)` may return the next update as a
    `SingleLevel` program, which lets it be exported. `remembered(self, context, state)` may return
    a `Remembered`, from which a stream gets intervals.
    """

    needs: ClassVar[tuple[Form, ...]]

    def start(self, context: Context, history: Observations | None) -> State:
        """Return the first state, using past rows for a warm start if there are any."""

    def update(self, context: Context, state: State, forward: Forward) -> Update:
        """Learn from the rows of `forward.data`. Return a new state; do not change the old one."""


Learner: TypeAlias = BatchLearner | OnlineLearner
