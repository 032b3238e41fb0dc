"""What the core hands to components, so that they reach each other without imports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Mask
from invopt_framework.base.budget import Budget
from invopt_framework.model.encoding import joined
from invopt_framework.model.forward import Forward
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.model.region import Region
from invopt_framework.planning.contracts import Result
from invopt_framework.planning.plan import Plan
from invopt_framework.planning.planner import make_plan
from invopt_framework.planning.registry import Plugins
from invopt_framework.programs.program import Program
from invopt_framework.programs.solver import Solver

T = TypeVar("T")


@attrs.frozen(eq=False)
class SingleLevel:
    """The weighted loss of some rows as one program, whose first variables are the unknowns.

    `guess` is for `Solver.solve`, and `status` is the most that its optimum may claim.
    """

    program: Program
    guess: Mask | None
    status: str


class Context:
    """A model, a plan, and the solver, allowed region and budget that go with them.

    `table` holds all the rows, where an online learner runs over a table and not a stream.
    """

    def __init__(
        self,
        plan: Plan,
        plugins: Plugins = None,
        solver: Solver | None = None,
        region: Region | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.plan, self.plugins = plan, plugins
        self.model: Model = plan.task.model
        self.solver = solver or Solver(plan.backends, plan.automatic_backend)
        self.region = region or Region(self.model.unknowns, self.solver)
        self.budget = self.solver.budget = budget or Budget()
        self.loss: Any = plan.loss.component
        self.reformulation: Any = plan.reformulation.component
        self.table: Observations | None = None
        self._kept: dict[Hashable, Any] = {}

    @functools.cached_property
    def kkt(self) -> Any:
        """The `Kkt` conditions of a model that has matrices. Any other raises `PlanningError`."""
        return self.model.map.conditions(self.model, self.region.start)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gives, calling it only the first time for each key."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def forward(self, data: Observations) -> Forward:
        """Return the forward problems of some rows. Keep it, and later passes start warm."""
        return self.model.open(data, self.solver)

    def single_level(self, forward: Forward, theta: Floats | None = None) -> SingleLevel:
        """Join the reformulation and the loss into a program for the mean loss of some rows.

        A row's weight multiplies its loss. The decisions at `theta` give the first guess.
        """
        data = forward.data
        rows = [data] if len(data) == 1 else [data[i : i + 1] for i in range(len(data))]
        encodings = [self.reformulation.encode(self, row) for row in rows]
        programs = [
            self.loss.terms(self, encoding, values)
            for encoding, values in zip(encodings, data.values, strict=True)
        ]
        program = programs[0]
        if len(data) > 1 or data.weights[0] != 1:
            program = joined(programs, data.weights / len(data), len(self.model.unknowns))
        guess = None
        if theta is not None and len(program.pairs) + len(program.integer):
            active = forward.solve(theta).active
            guesses = [e.guess(sides) for e, sides in zip(encodings, active, strict=True)]
            guess = _joined_guess(guesses, programs)
        status = next((e.status for e in encodings if e.status != "optimal"), "optimal")
        return SingleLevel(self.region.confine(program), guess, status)

    def inner(self, rows: int, region: Region | None = None, **wanted: Any) -> Context:
        """Return the context of another plan on the same model and solver.

        `wanted` holds a `learner`, `loss` or `reformulation`, and options, as `fit` takes them.
        """
        chosen = {kind: wanted.pop(kind, None) for kind in self.plan.choices}
        if not self.plan.automatic_backend:
            chosen["backend"] = self.plan.backends
        plan = make_plan(self.model, rows, chosen, wanted, self.plugins)
        return Context(plan, self.plugins, self.solver, region or self.region, self.budget)

    def fit(self, data: Observations, region: Region | None = None, **wanted: Any) -> Result:
        """Run an inner fit with a batch learner, such as a warm start. See `inner`."""
        context = self.inner(len(data), region, **wanted)
        result: Result = context.plan.learner.component.fit(context, data)
        return result

    @property
    def names(self) -> dict[str, str]:
        """The names of the components that have run."""
        backends = [name for name in self.plan.backends if name in self.solver.used]
        chosen = {kind: choice.name for kind, choice in self.plan.choices.items()}
        return chosen | {"backend": "+".join(backends or self.plan.backends)}


def _joined_guess(guesses: list[Mask | None], programs: list[Program]) -> Mask | None:
    """Put all the rows' pairs first and their binaries after, as the joined program has them."""
    if len(guesses) == 1 and not len(programs[0].integer):
        return guesses[0]
    pairs, binaries = [], []
    for guess, program in zip(guesses, programs, strict=True):
        if guess is None or len(guess) != len(program.pairs) + len(program.integer):
            return None
        pairs.append(guess[: len(program.pairs)])
        binaries.append(guess[len(program.pairs) :])
    return np.concatenate(pairs + binaries)
