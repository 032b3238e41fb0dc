"""Runs a stream over one input, keeping its state on disk and learning no row twice."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterable, Iterator

import attrs

from invopt_framework.errors import InputError
from invopt_framework.files.fingerprints import NO_ROWS
from invopt_framework.files.state import locked
from invopt_framework.fitting import snapshot
from invopt_framework.fitting.context import Context
from invopt_framework.fitting.recipe import Recipe
from invopt_framework.fitting.snapshot import Landmarks
from invopt_framework.fitting.stream import Stream
from invopt_framework.fitting.trace import Step
from invopt_framework.problem.model import Model
from invopt_framework.problem.observations import Observations

_SECONDS_BETWEEN_SAVES = 0.2
_SHARE_SPENT_SAVING = 0.05
_MOST_HELD_BACK = 1024


@contextlib.contextmanager
def journal(
    model: Model,
    recipe: Recipe,
    path: str | os.PathLike[str] | None,
    append: bool = False,
    context: Context | None = None,
) -> Iterator[Journal]:
    """Open a run, which carries on from the state at `path` and keeps it, if there is a path."""
    if path is None:
        if append:
            raise InputError("append adds rows to a saved state, so it needs a state file")
        yield Journal(Stream.on(context or recipe.context(model, None), recipe.warm_start))
        return
    recipe = attrs.evolve(recipe, online_for="a state file")
    with locked(path):
        if os.path.exists(path):
            context, progress, landmarks = snapshot.load(path, model, recipe)
            run = Journal(Stream.on(context, progress=progress), path, append, landmarks)
        else:
            run = Journal(Stream.on(recipe.context(model, None), recipe.warm_start), path, append)
        with run.saving():
            yield run


class Journal:
    """A stream on one input. `read` counts the input's rows so far, with any that were skipped."""

    def __init__(
        self,
        stream: Stream,
        path: str | os.PathLike[str] | None = None,
        append: bool = False,
        landmarks: Landmarks | None = None,
    ) -> None:
        self.stream, self.path, self.append = stream, path, append
        self.read = 0
        self.notes: tuple[str, ...] = ()
        self._landmarks = landmarks or Landmarks()
        # The saving thread reads this pair, which is replaced whole after each row.
        self._latest = self._saved = (stream.progress, self._landmarks)
        self._failure: Exception | None = None

    def steps(self, rows: Iterable[Observations]) -> Iterator[Step]:
        """Learn from each row that the state has not consumed."""
        stream = self.stream
        for row in self._unseen(iter(rows)):
            step = stream.consume(row)
            self.read += 1
            progress, marks = stream.progress, self._landmarks
            if _is_landmark(progress.rows) or _is_landmark(
                progress.rows - (marks.appended_at or 0)
            ):
                hashes = {**marks.hashes, progress.rows: progress.hash}
                self._landmarks = Landmarks(hashes, marks.appended_at)
            self._latest = (progress, self._landmarks)
            if self._failure is not None:
                raise self._failure
            yield step

    def _unseen(self, rows: Iterator[Observations]) -> Iterator[Observations]:
        """Skip a repeat of all the rows consumed, or of the latest appended input."""
        progress, marks = self.stream.progress, self._landmarks
        hashes = {0: NO_ROWS, **marks.hashes, progress.rows: progress.hash}
        starts = {marks.appended_at, None if self.append else 0}
        chains = {start: hashes[start] for start in starts if start is not None}
        held: list[Observations] = []
        count = 0
        while chains and min(chains) + count < progress.rows:
            row = next(rows, None)
            if row is None:
                break
            count += 1
            if self.append and count <= _MOST_HELD_BACK:
                held.append(row)
            links = {start: self.stream.hasher(link, row) for start, link in chains.items()}
            chains = {
                start: link
                for start, link in links.items()
                if start + count <= progress.rows and hashes.get(start + count, link) == link
            }
        if progress.rows - count in chains:
            self.read = count
            if count:
                self.notes = (f"Skipped the first {count} rows, which the state had consumed.",)
            return rows
        if not self.append:
            fault = f"ends after {count}" if chains else "does not begin with them"
            raise InputError(
                f"{self.path}: this state has consumed {progress.rows} rows, and the input "
                f"{fault}. If the input is new, say so with --append"
            )
        if count > len(held):
            raise InputError(
                f"{self.path}: the input repeats over {_MOST_HELD_BACK} rows of what was last "
                "appended, but not all of it; give all of that again, or only the new rows"
            )
        kept = {n: link for n, link in hashes.items() if _is_landmark(n) or n == progress.rows}
        self._landmarks = Landmarks(kept, progress.rows)
        return itertools.chain(held, rows)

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
            snapshot.save(self.path, self.stream.context, *latest)
            self._saved = latest


def _is_landmark(count: int) -> bool:
    """Say whether a count is a power of two, of which even an endless stream has few."""
    return count.bit_count() == 1
