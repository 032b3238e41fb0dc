"""Reads the unknowns' values from a saved estimate."""

import os

from invopt_framework.errors import InputError
from invopt_framework.files.notation import LARGEST
from invopt_framework.files.records import parsed_json
from invopt_framework.files.text import naming, read_text

FORMAT = 1


def load_theta(path: str | os.PathLike[str]) -> dict[str, float]:
    """Return the `theta` of a file that `invopt fit --out` wrote, or of one written by hand."""
    with naming(path):
        saved = parsed_json(read_text(path))
        saved = saved if isinstance(saved, dict) else {}
        if saved.get("format", FORMAT) != FORMAT:
            raise InputError(
                f"it has format {saved['format']!r:.20}, but this version reads format {FORMAT}; "
                "upgrade invopt-framework, or fit again"
            )
        theta = saved.get("theta")
        if not isinstance(theta, dict):
            raise InputError('an estimate needs the key "theta", as in {"theta": {"cost": 2.5}}')
        for name, value in theta.items():
            if type(value) not in (int, float) or not abs(value) < LARGEST:
                raise InputError(f"theta: {name!r} must be a finite number, not {value!r:.40}")
        return {name: float(value) for name, value in theta.items()}
