"""Reads the unknowns' values from a saved estimate."""

import os
import re
from typing import Any

import attrs

from invopt_framework.base.errors import InputError
from invopt_framework.files.atomic import STATE_KIND
from invopt_framework.files.notation import LARGEST
from invopt_framework.files.records import parsed_json
from invopt_framework.files.text import naming, read_text

FORMAT = 1
_FINGERPRINT = re.compile("[0-9a-f]{64}")


@attrs.frozen
class Saved:
    """An estimate's `theta`, and any `fingerprint` of its model and `noise` that it holds."""

    theta: dict[str, float]
    fingerprint: str | None
    noise: Any = None


@attrs.frozen
class SavedGroups:
    """The `estimates` for the labels in the column `by`."""

    by: str
    estimates: dict[str, Saved]


def load_theta(path: str | os.PathLike[str]) -> dict[str, float]:
    """Return the `theta` of a file that `invopt fit --out` wrote, or of one written by hand."""
    saved = load_saved(path)
    if isinstance(saved, SavedGroups):
        raise InputError(
            f"{path}: it holds an estimate for each {saved.by}, not one theta; "
            "give its path to predict or simulate"
        )
    return saved.theta


def load_saved(path: str | os.PathLike[str]) -> Saved | SavedGroups:
    """Read what `invopt fit --out` wrote, with or without `--by`."""
    with naming(path):
        saved = parsed_json(read_text(path))
        saved = saved if isinstance(saved, dict) else {}
        if saved.get("kind") == STATE_KIND:
            raise InputError("it is a stream's state; save its estimate with `invopt fit --out`")
        if saved.get("format", FORMAT) != FORMAT:
            raise InputError(
                f"it has format {saved['format']!r:.20}, but this version reads format {FORMAT}; "
                "upgrade invopt-framework, or fit again"
            )
        by, groups = saved.get("by"), saved.get("groups")
        if not (isinstance(by, str) and isinstance(groups, dict)):
            return _single(saved)
        estimates = {}
        for label, group in groups.items():
            with naming(f"{by} {label}"):
                estimates[label] = _single(group)
        return SavedGroups(by, estimates)


def _single(saved: Any) -> Saved:
    theta = saved.get("theta") if isinstance(saved, dict) else None
    if not isinstance(theta, dict):
        raise InputError('an estimate needs the key "theta", as in {"theta": {"cost": 2.5}}')
    for name, value in theta.items():
        if type(value) not in (int, float) or not abs(value) < LARGEST:
            raise InputError(f"theta: {name!r} must be a finite number, not {value!r:.40}")
    # A file written by hand may use this key for a note of its own.
    model = saved.get("model")
    fingerprint = model if isinstance(model, str) and _FINGERPRINT.fullmatch(model) else None
    values = {name: float(value) for name, value in theta.items()}
    return Saved(values, fingerprint, saved.get("noise"))
