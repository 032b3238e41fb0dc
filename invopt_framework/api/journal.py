"""Runs a stream over one input, keeping its state on disk and learning no row twice."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from invopt_framework.api import digests, snapshot
from invopt_framework.api.digests import NO_MARK, Digest, find_overlap
from invopt_framework.api.options import Settings
from invopt_framework.api.stream import Stream
from invopt_framework.api.trace_file import TraceFile
from invopt_framework.base.budget import OutOfTime
from invopt_framework.base.errors import InputError
from invopt_framework.files.state import locked
from invopt_framework.inference.trace import Step
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context

_SECONDS_BETWEEN_SAVES = 0.2
_SHARE_SPENT_SAVING = 0.05


@contextlib.contextmanager
def journal(
    model: Model,
    settings: Settings,
    path: str | os.PathLike[str] | None,
    append: bool = False,
    context: Context | None = None,
) -> Iterator[Journal]:
    """Open a run, which carries on from the state at `path` and keeps it, if there is a path."""
    if path is None:
        if append:
            raise InputError("append adds rows to a saved state, so it needs a state file")
        yield Journal(_started(context or settings.context(model, None), settings.warm_start))
        return
    settings = attrs.evolve(settings, online_for="a state file")
    with locked(path):
        if os.path.exists(path):
            context, progress, inputs = snapshot.load(path, model, settings)
            stream = Stream.on(context, None, progress, inputs)
        else:
            stream = _started(settings.context(model, None), settings.warm_start)
        run = Journal(stream, path, append)
        with run.saving():
            yield run


def _started(context: Context, warm_start: Any) -> Stream:
    """Return a new stream. If the time runs out in its warm start, it stands where that got to."""
    try:
        return Stream.on(context, warm_start)
    except OutOfTime:
        best = context.budget.best
        theta = context.region.start if best is None else best
        return Stream.on(context, progress=snapshot.Progress({"theta": theta}))


class Journal:
    """A stream on one input. `stopped` is the status of a run that did not reach its end."""

    def __init__(
        self, stream: Stream, path: str | os.PathLike[str] | None = None, append: bool = False
    ) -> None:
        self.stream, self.path, self.append = stream, path, append
        self.notes: tuple[str, ...] = ()
        self.stopped: str | None = None
        progress = stream.progress
        self._all = Digest(progress.rows, progress.hash, progress.marks)
        # Rows that came one by one from Python count as the first input.
        self._earlier = stream.inputs or ((self._all.shortened(),) if progress.rows else ())
        # The saving thread reads this pair, which is replaced whole after each row.
        self._latest = self._saved = (progress, Digest())
        self._failure: Exception | None = None

    @property
    def read(self) -> int:
        """The input's rows so far, with any that were skipped."""
        return self._latest[1].rows

    def steps(self, rows: Iterable[Observations], trace: TraceFile | None = None) -> Iterator[Step]:
        """Learn from each row that the state has not consumed, and from a last mini-batch.

        The state keeps the rows of that mini-batch waiting, so that later input carries on as if
        there had been no break.
        """
        stream = self.stream
        digest, unseen = self._unseen(iter(rows))
        if trace is not None:
            trace.begin(stream.progress.updates)
        self._latest = (stream.progress, digest)
        if not digest.rows or digest.shortened() in self._earlier:
            self._saved = self._latest
        for row in unseen:
            try:
                stream.context.budget.spend(0.0)
                step = stream.consume(row)
            except OutOfTime:
                self.stopped = "time-limit"
                return
            if trace is not None:
                trace.add(step)
            digest = digest.extended(stream.hasher, row)
            self._latest = (stream.progress, digest)
            if self._failure is not None:
                raise self._failure
            yield step
        stream.context.budget.deadline = math.inf
        if last := stream.flush():
            if trace is not None:
                trace.add(last)
            yield last

    def _unseen(self, rows: Iterator[Observations]) -> tuple[Digest, Iterator[Observations]]:
        """Skip the rows that repeat an earlier input. Return their digest, and the other rows."""
        if self.append:
            # Without marks, every new feed would be held back for the length of that input.
            known = [d for d in (*self._earlier, self._all) if d.mark(1) != NO_MARK]
        else:
            known = [*self._earlier[-1:], self._all]
        overlap = find_overlap(rows, known, self.stream.hasher)
        count = overlap.repeated.rows
        if self._all.rows and not (count or self.append):
            ended = overlap.ended_after
            fault = "does not begin with them" if ended is None else f"ends after {ended}"
            raise InputError(
                f"{self.path}: this state has consumed {self._all.rows} rows, and the input "
                f"{fault}. If the input is new, say so with --append"
            )
        if overlap.held is None:
            raise InputError(
                f"{self.path}: the input repeats at least {digests.MOST_HELD_BACK} rows of an "
                "earlier input, but not all of it; give all of that again, or only the new rows"
            )
        if count:
            self.notes = (f"Skipped the first {count} rows, which the state had consumed.",)
        return overlap.repeated, itertools.chain(overlap.held, rows)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Save the state now and then, and at the end, however the block is left.

        A thread saves, so that a burst of rows is safe even while the input then falls silent.
        """
        stop = threading.Event()
        thread = threading.Thread(target=self._keep_saving, args=(stop,), name="invopt-state")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._save()

    def _keep_saving(self, stop: threading.Event) -> None:
        cost = 0.0
        try:
            while not stop.wait(max(_SECONDS_BETWEEN_SAVES, cost / _SHARE_SPENT_SAVING)):
                began = time.thread_time()
                self._save()
                cost = time.thread_time() - began
        except Exception as error:
            self._failure = error

    def _save(self) -> None:
        latest = self._latest
        if self.path is not None and latest is not self._saved:
            progress, digest = latest
            inputs = (*self._earlier, digest.shortened())
            snapshot.save(self.path, self.stream.context, progress, inputs)
            self._saved = latest
