"""One estimate for each subject in a table."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from invopt_framework.api.estimate import FORMAT, Estimate
from invopt_framework.api.fit import Counter, assessed, fit_table
from invopt_framework.api.options import Settings, checked
from invopt_framework.api.parallel import job_count, spread
from invopt_framework.base.errors import InvoptError, SolveError
from invopt_framework.files import tables
from invopt_framework.files.atomic import refuse_state, write_text
from invopt_framework.files.json_text import json_text
from invopt_framework.inference.validation import check_holdout
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.registry import Plugins


class Unfinished(InvoptError):
    """Stands for a group that an interrupted run did not reach."""

    exit_code = 130


@attrs.frozen(eq=False, repr=False)
class GroupEstimates(Mapping[str, Estimate]):
    """Maps each value of the column `by` to its estimate, in the order of the table.

    A group that has no estimate is in `failures` instead, with its error.
    """

    by: str
    estimates: dict[str, Estimate]
    failures: dict[str, InvoptError]

    def __getitem__(self, group: object) -> Estimate:
        return self.estimates[str(group)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __repr__(self) -> str:
        return f"<GroupEstimates by {self.by}: {len(self)} fitted, {len(self.failures)} failed>"

    def to_dict(self, *, identification: bool = True) -> dict[str, Any]:
        """Return the object that `--by` with `--json` prints."""
        groups = {name: e.to_dict(identification=identification) for name, e in self.items()}
        failures = {
            name: {"error": str(error), "exit_code": error.exit_code}
            for name, error in self.failures.items()
        }
        return {"format": FORMAT, "by": self.by, "groups": groups, "failures": failures}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that `--out` writes."""
        refuse_state(path)
        write_text(path, json_text(self.to_dict()))


def fit_groups(
    model: Model,
    data: Any,
    by: str,
    *,
    learner: Any = "auto",
    loss: Any = "auto",
    reformulation: Any = "auto",
    backend: Any = "auto",
    warm_start: Any = None,
    holdout: float | None = None,
    identification: bool = True,
    effort: float = 1.0,
    max_time: float | None = None,
    jobs: int = 1,
    scheduler: Any = None,
    plugins: Plugins = None,
    progress: Counter = None,
    **options: Any,
) -> GroupEstimates:
    """Fit each group of rows that share a value in the column `by`. See `fit` for the rest.

    `jobs` processes, or a Dask `scheduler`, share the groups, and compute each one's
    `identification` unless that is False. `progress` is called with the groups done.
    The groups share `max_time` equally.
    """
    wanted = {"learner": learner, "loss": loss, "reformulation": reformulation, "backend": backend}
    settings = Settings(wanted, options, plugins, warm_start, holdout, jobs, scheduler)
    settings = attrs.evolve(settings, effort=effort, max_time=max_time)
    return fit_each(checked(model), data, by, settings, identification, progress)


def fit_each(
    model: Model,
    data: Any,
    by: str,
    settings: Settings,
    identification: bool,
    progress: Counter,
    interrupted: Callable[[GroupEstimates], None] | None = None,
) -> GroupEstimates:
    """Do what `fit_groups` does. Ctrl-C gives `interrupted` the groups so far."""
    groups = tables.read_groups(model, data, by)
    readable = {name: rows for name, rows in groups.items() if isinstance(rows, Observations)}
    # A mistake that every group would share is the call's, and is reported once.
    if settings.holdout is not None:
        check_holdout(settings.holdout)
    settings.context(model, min(map(len, readable.values()), default=1))
    past = settings.warm_start
    past = None if past is None else tables.read_observations(model, past)
    alone = attrs.evolve(settings, warm_start=past, jobs=1, scheduler=None, keeps_best=False)
    if settings.max_time is not None and readable:
        turns = math.ceil(len(readable) / job_count(settings.jobs))
        alone = attrs.evolve(alone, max_time=settings.max_time / turns)
    # Workers need only the compiled model, and its source may not survive pickling.
    task = functools.partial(_fit_one, attrs.evolve(model, forward=None), alone, identification)
    names = list(readable)
    unfinished = Unfinished("the run was interrupted before this group was finished")
    outcomes: dict[str, Any] = groups | dict.fromkeys(names, unfinished)

    def keep(place: int, outcome: Estimate | InvoptError) -> None:
        outcomes[names[place]] = outcome

    try:
        spread(
            task,
            readable.values(),
            settings.jobs,
            settings.scheduler,
            progress=progress,
            lost=lambda error: error,
            finished=keep,
        )
    except KeyboardInterrupt:
        if interrupted is not None:
            interrupted(_gathered(by, outcomes))
        raise
    return _gathered(by, outcomes)


def _gathered(by: str, outcomes: Mapping[str, Any]) -> GroupEstimates:
    return GroupEstimates(
        by,
        {str(name): got for name, got in outcomes.items() if isinstance(got, Estimate)},
        {str(name): got for name, got in outcomes.items() if not isinstance(got, Estimate)},
    )


def _fit_one(
    model: Model, settings: Settings, identification: bool, rows: Observations
) -> Estimate | InvoptError:
    try:
        estimate = fit_table(model, rows, settings)
        estimate = assessed(estimate) if identification else estimate
        # This fills in the estimate's lazy parts here, where the work is shared.
        estimate.to_dict(identification=identification)
    except InvoptError as error:
        return error.with_traceback(None)
    except MemoryError:
        return SolveError("the fit ran out of memory; use fewer rows or fewer jobs")
    except Exception as error:
        return SolveError(f"the fit failed with {error!r}")
    return estimate
