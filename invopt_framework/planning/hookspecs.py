"""The five hooks. Each only registers components; `contracts` says what those must do."""

from collections.abc import Iterable
from typing import Any

import attrs
import pluggy

API_VERSION = 1
"""A plugin may set `invopt_api_version` to the version that it was written for."""

PROJECT = "invopt_framework"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@attrs.frozen
class Component:
    """A name, and the frozen attrs class whose fields are that component's options."""

    name: str
    factory: type[Any]


@hookspec
def invopt_forward_models() -> Iterable[Component]:  # type: ignore[empty-body]
    """Yield forward models. A model file picks one with `kind`."""


@hookspec
def invopt_losses() -> Iterable[Component]:  # type: ignore[empty-body]
    """Yield losses, for `--loss`."""


@hookspec
def invopt_reformulations() -> Iterable[Component]:  # type: ignore[empty-body]
    """Yield reformulations, for `--reformulation`."""


@hookspec
def invopt_backends() -> Iterable[Component]:  # type: ignore[empty-body]
    """Yield solver backends, for `--backend`."""


@hookspec
def invopt_learners() -> Iterable[Component]:  # type: ignore[empty-body]
    """Yield learners, for `--learner`."""
