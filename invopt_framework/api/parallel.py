"""Spreads independent pieces of work over processes, or over a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError
from typing import Any, TypeVar

from invopt_framework.api.orphans import end_with_parent
from invopt_framework.base.errors import InputError, PlanningError, SolveError

T = TypeVar("T")
R = TypeVar("R")

MOST_JOBS = 1024
_CONNECT_SECONDS = 10


class _Lost(SolveError):
    """Stands for the result of an item that no worker could finish."""


_DIED = "the worker process died, from a lack of memory or a solver's crash"


def spread(
    function: Callable[[T], R],
    items: Iterable[T],
    jobs: int = 1,
    scheduler: Any = None,
    *,
    progress: Callable[[int, int], None] | None = None,
    lost: Callable[[SolveError], R] | None = None,
    finished: Callable[[int, R], None] | None = None,
) -> list[R]:
    """Return `function(item)` for each item, in order.

    `jobs` is the number of processes, or -1 for one on each core. `scheduler` is the address of a
    Dask scheduler, or a client, and takes their place. Each call gets one BLAS thread, so that
    its rounding is the same wherever it runs. Work that dies with its worker is run again; an item
    that no worker can finish raises an error, or else gets what `lost` makes of that error.
    `finished` is called with each item's place and result, as soon as there is one.
    """
    work, jobs = dict(enumerate(items)), job_count(jobs)
    if scheduler is not None:
        outcomes = _on_cluster(function, work, scheduler)
    elif jobs > 1 and len(work) > 1:
        outcomes = _on_processes(function, work, jobs)
    else:
        outcomes = _here(function, work)
    results = {}
    for place, result in outcomes:
        if isinstance(result, _Lost):
            if lost is None:
                raise result
            result = lost(result)
        results[place] = result
        if finished is not None:
            finished(place, result)
        if progress is not None:
            progress(len(results), len(work))
    return [results[place] for place in work]


def job_count(jobs: int) -> int:
    """Return the number of processes that `jobs` asks for."""
    whole = isinstance(jobs, numbers.Integral) and not isinstance(jobs, bool)
    if not whole or not (jobs == -1 or 1 <= jobs <= MOST_JOBS):
        raise InputError(
            f"jobs must be a whole number from 1 to {MOST_JOBS}, or -1 for every core, not {jobs!r}"
        )
    if jobs == -1:
        import joblib

        jobs = joblib.cpu_count()
    return int(jobs)


def _here(function: Callable[[T], R], work: Mapping[int, T]) -> Iterator[tuple[int, Any]]:
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    for place, item in work.items():
        with pools.limit(limits=1):
            result = function(item)
        yield place, result


def _placed(function: Callable[[T], R], place: int, item: T) -> tuple[int, R]:
    return place, function(item)


def _start_worker(parent: int, from_main_thread: bool) -> None:
    # Ctrl-C reaches every process of a terminal. The parent answers it, and ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent(parent, from_main_thread)


def _on_processes(
    function: Callable[[T], R], work: Mapping[int, T], jobs: int
) -> Iterator[tuple[int, Any]]:
    import joblib

    origin = os.getpid(), threading.current_thread() is threading.main_thread()
    # Loky starts fresh interpreters: a fork would copy the locks of a solver's threads.
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_start_worker, initargs=origin
    ):
        run = joblib.Parallel(
            min(jobs, len(work)), return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
    pending, suspects = dict(work), 0
    while pending:
        # A death stops every worker. The items that were under way then run alone, to tell which.
        places = [next(iter(pending))] if suspects else list(pending)
        try:
            calls = [joblib.delayed(_placed)(function, p, pending[p]) for p in places]
            for place, result in run(calls):
                del pending[place]
                yield place, result
        except BrokenExecutor as error:
            if type(error).__name__ != "TerminatedWorkerError":
                raise
            if not suspects:
                suspects = 2 * jobs
                continue
            del pending[places[0]]
            yield places[0], _Lost(_DIED)
        suspects = max(suspects - 1, 0)


def _on_one_thread(function: Callable[[T], R], item: T) -> R:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return function(item)


def _on_cluster(
    function: Callable[[T], R], work: Mapping[int, T], scheduler: Any
) -> Iterator[tuple[int, Any]]:
    try:
        import distributed
    except ImportError:
        raise PlanningError(
            'a scheduler needs Dask; in a clone of the project, run pip install ".[dask]"'
        ) from None
    dask: Any = distributed
    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, dask.Client):
            try:
                client = dask.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
            stack.enter_context(client)
        # Each task holds its own input. Data scattered to a worker would be lost with it.
        places = {
            client.submit(functools.partial(_on_one_thread, function, item), pure=False): place
            for place, item in work.items()
        }
        for future in dask.as_completed(places, loop=client.loop):
            try:
                result = future.result()
            except dask.KilledWorker:
                result = _Lost(_DIED)
            except (CancelledError, dask.comm.CommClosedError):
                result = _Lost("the Dask scheduler stopped answering")
            yield places.pop(future), result
            # The cluster would otherwise keep the result, and compute it again if it were lost.
            future.release()
