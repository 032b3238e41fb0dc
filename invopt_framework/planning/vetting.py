"""Says what is wrong with other people's code, in one line and before a fit relies on it."""

from __future__ import annotations

import traceback
from typing import Any, get_args

from invopt_framework.base.errors import InvoptError, listed
from invopt_framework.model.maps import LACKING
from invopt_framework.planning.contracts import Form, Supply

FORMS: tuple[Form, ...] = get_args(Form)
FEATURES = ("quadratic", "integer", "pairs")

_METHODS: dict[str, list[tuple[str, ...]]] = {
    "model": [("problem",), ("solution_map",)],
    "loss": [(form,) for form in FORMS],
    "reformulation": [("encode",)],
    "backend": [("open",)],
    "learner": [("fit",), ("start", "update")],
}


def lack(kind: str, component: Any) -> str | None:
    """Say what a class or an object lacks to be a component of a kind, if anything."""

    def declared(name: str) -> Any:
        return getattr(component, name, None)

    ways = _METHODS[kind]
    if not any(all(callable(declared(method)) for method in way) for way in ways):
        return f"needs the method {', or '.join(' and '.join(way) for way in ways)}"
    required = declared("capabilities") if kind not in ("model", "backend") else None
    if required is not None and not _holds(required, set | frozenset, tuple(LACKING)):
        return _needs("capabilities", f"a frozenset drawn from {listed(LACKING)}")
    supply = 'either "optimality" or "duality"'
    if kind == "loss" and declared("terms") and declared("requires") not in get_args(Supply):
        return _needs("requires", supply)
    if kind == "reformulation" and declared("supplies") not in get_args(Supply):
        return _needs("supplies", supply)
    if kind == "reformulation" and not _holds(declared("features"), set | frozenset, FEATURES):
        return _needs("features", f"a frozenset drawn from {listed(FEATURES)}")
    needs, solves = declared("needs"), declared("solves")
    if kind == "learner" and not (_holds(needs, tuple | list, FORMS) and needs):
        return _needs("needs", f"a tuple drawn from {listed(FORMS)}")
    if kind == "backend" and not (
        isinstance(solves, tuple | list)
        and solves
        and all(_holds(combination, set | frozenset, FEATURES) for combination in solves)
    ):
        return _needs("solves", f"a tuple of sets drawn from {listed(FEATURES)}")
    return None


def _holds(value: Any, container: Any, allowed: tuple[str, ...]) -> bool:
    return isinstance(value, container) and all(member in allowed for member in value)


def _needs(name: str, what: str) -> str:
    return f"needs the class attribute `{name}`: {what} (if annotated, then as a ClassVar)"


def missing(component: Any) -> str | None:
    """Return why a component cannot run on this machine, if it cannot."""
    try:
        reason = component.missing() if hasattr(component, "missing") else None
    except (Exception, SystemExit) as error:
        return described(error)
    return str(reason) if reason else None


def described(error: BaseException) -> str:
    """Return an exception as one line, with the place in the plugin's code that raised it."""
    if isinstance(error, InvoptError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"it calls sys.exit({'' if error.code is None else repr(error.code)})"
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        return text
    # The first frame outside the core is the plugin's; later ones are its libraries'.
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = str(frame.f_globals.get("__name__"))
        ours = module.partition(".")[0] in ("invopt_framework", "importlib", "pluggy", "contextlib")
        if not ours or module.startswith(f"{__package__}.local."):
            return f"{text} ({frame.f_code.co_filename}, line {line})"
    return text
