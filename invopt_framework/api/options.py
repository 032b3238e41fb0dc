"""How a fit is to be done, and the plan that follows from that."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from invopt_framework.api.parallel import job_count, spread
from invopt_framework.base.budget import Budget
from invopt_framework.base.errors import InputError
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.candidates import Candidates
from invopt_framework.planning.context import Context
from invopt_framework.planning.planner import make_plan
from invopt_framework.planning.registry import Plugins, registry


def _explicit(wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: c for kind, c in wanted.items() if c is not None and c != "auto"}


def _loaded(plugins: Plugins) -> Plugins:
    """Read plugin files once, here, since a worker may have another working directory."""
    return registry(plugins) if plugins else None


@attrs.frozen(eq=False)
class Settings:
    """The arguments of `fit`, with the components' options kept apart from the rest.

    `wanted` holds the components that the user chose, by kind. `online_for` names what the user
    asked for that only an online learner can give, such as "--trace". `table` holds the rows to
    be learned, where they are known beforehand. With `keeps_best`, Ctrl-C gives the best estimate
    so far.
    """

    wanted: dict[str, Any] = attrs.field(converter=_explicit)
    options: Mapping[str, Any]
    plugins: Plugins = attrs.field(default=None, converter=_loaded)
    warm_start: Any = None
    holdout: float | None = None
    jobs: int = attrs.field(default=1, converter=job_count)
    scheduler: Any = None
    online_for: str | None = None
    table: Observations | None = None
    effort: float = 1.0
    max_time: float | None = None
    keeps_best: bool = False

    @property
    def wants_batch(self) -> bool:
        """Whether the user chose a learner that needs all the rows at once, or an option of one."""
        candidates = Candidates(registry(self.plugins), self.wanted, self.options)
        learners = candidates.of("learner")
        chosen = [one for one in learners if candidates.sets_options_of(*one)] or learners
        return not any(hasattr(given, "update") for _, given in chosen)

    def context(self, model: Model, rows: int | None) -> Context:
        """Plan a fit of this many rows, or of a stream."""
        need = self.online_for or (None if self.warm_start is None else "a warm start")
        if need and self.wants_batch:
            learners = registry(self.plugins).components["learner"].values()
            online = " or ".join(e.name for e in learners if hasattr(e.factory, "update"))
            raise InputError(
                f"{need} needs an online learner ({online}), "
                "and the chosen learner takes all the rows at once"
            )
        plan = make_plan(model, None if need else rows, self.wanted, self.options, self.plugins)
        context = Context(plan, self.plugins, budget=Budget(self.effort, self.max_time))
        context.table = self.table
        if self.jobs > 1 or self.scheduler is not None:
            over = functools.partial(spread, jobs=self.jobs, scheduler=self.scheduler)
            context.solver.spread = over
        return context


def checked(model: Any) -> Model:
    """Return a model, and refuse anything else, such as the path of its file."""
    if not isinstance(model, Model):
        raise InputError(
            f"the model must come from load_model or make_model, not be a {type(model).__name__}"
        )
    return model
