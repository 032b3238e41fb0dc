"""The errors that a user can act on. Each carries the exit code of the command line."""

from collections.abc import Iterable


class InvoptError(Exception):
    """The base of every error that this package raises on purpose."""

    exit_code = 1


class InputError(InvoptError, ValueError):
    """A mistake in the call, the model or the data."""

    exit_code = 2


class PlanningError(InvoptError):
    """The chosen components are not installed, not licensed, or not able to solve this."""

    exit_code = 3


class SolveError(InvoptError):
    """There is no estimate: the problem is infeasible or unbounded, or the solver failed."""

    exit_code = 4


def unrecognised(what: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `known`, with the nearest that is."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        advice = f"did you mean '{by_folded[nearest[0]]}'?"
    else:
        advice = f"choose from {listed(by_folded.values())}" if by_folded else "there are none"
    return InputError(f"unknown {what} '{name}'; {advice}")


def listed(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
