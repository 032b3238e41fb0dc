"""Reads a model file."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from invopt_framework.planning.registry import Plugins, registry
from invopt_framework.problem.model import Model

_SHARED_KEYS = ("unknown_constraints", "observed", "row_weight")


def load_model(path: str | os.PathLike[str], plugins: Plugins = None) -> Model:
    """Read a TOML model file."""
    return make_model(**tomllib.loads(Path(path).read_text()), plugins=plugins)


def make_model(kind: str, plugins: Plugins = None, **keys: Any) -> Model:
    """Build a model in Python, from the keys that a model file of this kind would have."""
    shared = {key: keys.pop(key) for key in _SHARED_KEYS if key in keys}
    unknowns = keys.pop("unknowns", {})
    forward = registry(plugins).find("model", kind).factory(**keys)
    return Model.of(forward, unknowns, **shared)
