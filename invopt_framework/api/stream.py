"""Learning from one row at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.api import snapshot
from invopt_framework.api.digests import Digest, marked
from invopt_framework.api.estimate import Estimate
from invopt_framework.api.options import Settings, checked
from invopt_framework.api.snapshot import Progress
from invopt_framework.files.fingerprints import RowHasher
from invopt_framework.files.state import locked
from invopt_framework.files.tables import read_observations, read_row
from invopt_framework.inference.trace import Step
from invopt_framework.model.forward import distances
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.planner import KINDS
from invopt_framework.planning.registry import Plugins

_STATUSES = ("optimal", "optimal-within-m", "local", "approximate", "time-limit")


class Stream:
    """An online learner on a model. `update` takes one row, as a mapping from column to value.

    Components and options are as for `fit`. `warm_start` is a table of past rows to start from.
    """

    def __init__(
        self,
        model: Model,
        *,
        learner: Any = "auto",
        loss: Any = "auto",
        reformulation: Any = "auto",
        backend: Any = "auto",
        warm_start: Any = None,
        effort: float = 1.0,
        plugins: Plugins = None,
        **options: Any,
    ) -> None:
        wanted = {"learner": learner, "loss": loss, "reformulation": reformulation}
        settings = Settings(wanted | {"backend": backend}, options, plugins, effort=effort)
        self._begin(settings.context(checked(model), None), warm_start, None, ())

    @classmethod
    def on(
        cls,
        context: Context,
        warm_start: Any = None,
        progress: Progress | None = None,
        inputs: tuple[Digest, ...] = (),
    ) -> Stream:
        """Return a stream for a plan that is already made."""
        stream = cls.__new__(cls)
        stream._begin(context, warm_start, progress, inputs)
        return stream

    def _begin(
        self,
        context: Context,
        warm_start: Any,
        progress: Progress | None,
        inputs: tuple[Digest, ...],
    ) -> None:
        self.context, self.model, self.inputs = context, context.model, inputs
        self.hasher = RowHasher(self.model)
        self._learner = context.plan.learner.component
        self._batch_size: int = getattr(self._learner, "batch_size", 1)
        history = None if warm_start is None else read_observations(self.model, warm_start)
        self.progress = progress or Progress(self._learner.start(context, history))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state, whole or not at all, for `load` or `invopt fit --state`."""
        with locked(path):
            snapshot.save(path, self.context, self.progress, self.inputs)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Model, *, plugins: Plugins = None, **given: Any
    ) -> Stream:
        """Carry on from a saved state, with the plan and options that it holds.

        Components and options may be given as for `Stream`, but only the backend and the effort
        may differ.
        """
        wanted = {kind: given.pop(kind, None) for kind in KINDS}
        effort = given.pop("effort", 1.0)
        settings = Settings(wanted, given, plugins, effort=effort)
        context, progress, inputs = snapshot.load(path, checked(model), settings)
        return cls.on(context, None, progress, inputs)

    @property
    def observations(self) -> int:
        """The number of rows consumed."""
        return self.progress.rows

    @property
    def theta(self) -> dict[str, float]:
        """The current estimate."""
        return self.model.unknowns.named(self.progress.state["theta"])

    @property
    def plan(self) -> dict[str, str]:
        """The names of the components."""
        return self.context.names

    @property
    def _status(self) -> str:
        return self.progress.status if self.progress.updates else "approximate"

    def update(self, row: Mapping[str, Any]) -> Step:
        """Score the current estimate on a row, and then learn from it."""
        return self.consume(read_row(self.model, row, self.progress.rows + 1))

    def consume(self, row: Observations) -> Step:
        """Update from a row that is already read."""
        before = self.progress
        rows, link = before.rows + 1, self.hasher(before.hash, row)
        marks = marked(before.marks, rows, link)
        if not row.weights[0]:
            self.progress = attrs.evolve(
                before, rows=rows, hash=link, marks=marks, weightless=before.weightless + 1
            )
            return Step(before.updates, None, None, self.theta, self._status, updated=False)
        waiting = (*before.waiting, row)
        if len(waiting) >= self._batch_size:
            return self._learn(waiting, rows, link, marks)
        forward = self.context.forward(row)
        loss = float(distances(forward, forward.solve(before.state["theta"]))[0])
        if loss != loss:
            # A row that nothing can fit must fail now. Once waiting, it would fail every batch.
            self._learner.update(self.context, before.state, forward)
        self.progress = attrs.evolve(before, rows=rows, hash=link, marks=marks, waiting=waiting)
        known = None if loss != loss else loss
        return Step(before.updates, known, None, self.theta, self._status, updated=False)

    def flush(self) -> Step | None:
        """Learn from a mini-batch that is not yet full, if there is one."""
        before = self.progress
        if not before.waiting:
            return None
        return self._learn(before.waiting, before.rows, before.hash, before.marks)

    def _learn(self, waiting: tuple[Observations, ...], rows: int, link: str, marks: str) -> Step:
        before, context = self.progress, self.context
        forward = context.forward(Observations.joined(waiting))
        losses = distances(forward, forward.solve(before.state["theta"])).tolist()
        known = [loss for loss in losses if loss == loss]
        update = self._learner.update(context, before.state, forward)
        self.progress = Progress(
            update.state,
            rows,
            link,
            marks,
            before.weightless,
            before.updates + 1,
            before.loss_sum + sum(known),
            before.missing_losses + len(losses) - len(known),
            max(before.status, update.status, key=_weakness),
            before.gap if update.gap is None else max(update.gap, before.gap or 0.0),
        )
        loss = sum(known) / len(known) if known else None
        theta = self.theta
        return Step(
            before.updates + 1, loss, update.objective, theta, update.status, True, update.gap
        )

    @property
    def estimate(self) -> Estimate:
        """The estimate so far."""
        progress, context = self.progress, self.context
        scored = (
            progress.rows - progress.weightless - len(progress.waiting) - progress.missing_losses
        )
        recall = getattr(self._learner, "remembered", lambda *_: None)
        remembered = recall(context, progress.state)
        return Estimate(
            theta=self.theta,
            status=self._status,
            observations=progress.rows,
            mean_loss=None,
            plan=context.names,
            reasons={kind: choice.reason for kind, choice in context.plan.choices.items()},
            notes=tuple(getattr(self._learner, "notes", lambda _: ())(context)),
            gap=progress.gap if progress.gap is None or np.isfinite(progress.gap) else None,
            missing_losses=progress.missing_losses,
            running_loss=progress.loss_sum / scored if scored else None,
            context=context,
            law=remembered and remembered.law,
            remembered=remembered,
        )


def _weakness(status: str) -> int:
    return _STATUSES.index(status if status in _STATUSES else "approximate")
