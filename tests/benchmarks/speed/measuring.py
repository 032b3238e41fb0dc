"""Clocks, processes and tables that the sections share."""

import importlib.util
import multiprocessing
import resource
import sys
import time


def installed(module):
    return importlib.util.find_spec(module) is not None


def timed(function, *arguments, **keywords):
    """Return the seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - began, result


def fastest(repeats, function, *arguments, **keywords):
    """Like `timed`, for the fastest of several calls."""
    runs = [timed(function, *arguments, **keywords) for _ in range(repeats)]
    return min(runs, key=lambda run: run[0])


def isolated(limit, function, *arguments):
    """Call a function in a new process. Return its result, and that process's peak in GB.

    After `limit` seconds the process is ended, and both are None.
    """
    # A spawned process would inherit this one's peak; a fork server's child starts afresh.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        try:
            answer = pool.apply_async(_with_peak, (function, *arguments)).get(limit)
        except multiprocessing.TimeoutError:
            return None, None
        pool.close()
        pool.join()
    return answer


def _with_peak(function, *arguments):
    result, unit = function(*arguments), 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def at_least(value, target):
    return f"≥ {target}: {'met' if value >= target else 'MISSED'}"


def at_most(value, target):
    return f"≤ {target}: {'met' if value <= target else 'MISSED'}"


def header(*names):
    print()
    line(*names)
    print("|---" * len(names) + "|")


def line(*cells):
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def _text(cell):
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 100 else f"{cell:.3g}"
