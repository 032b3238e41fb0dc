"""What a stream remembers, and how that and its plan go into a state file and come back."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from invopt_framework.api.digests import Digest
from invopt_framework.api.migration import migrated
from invopt_framework.api.options import Settings
from invopt_framework.base.errors import InputError
from invopt_framework.files.fingerprints import NO_ROWS, model_fingerprint
from invopt_framework.files.state import damaged, encoded, read_state, write_state
from invopt_framework.model.model import Model
from invopt_framework.model.observations import Observations
from invopt_framework.planning.context import Context
from invopt_framework.planning.contracts import State
from invopt_framework.planning.options import option_names


@attrs.frozen(eq=False)
class Progress:
    """All that a stream remembers. It is replaced whole, so a failed update changes nothing.

    `hash` and `marks` are those of a `Digest` of all the `rows` consumed. Of these rows, those in
    `waiting` are not yet learned, and `weightless` counts those of weight 0, which never are.
    """

    state: State
    rows: int = 0
    hash: str = NO_ROWS
    marks: str = ""
    weightless: int = 0
    updates: int = 0
    loss_sum: float = 0.0
    missing_losses: int = 0
    status: str = "optimal"
    gap: float | None = None
    waiting: tuple[Observations, ...] = ()


def save(
    path: str | os.PathLike[str], context: Context, progress: Progress, inputs: Sequence[Digest]
) -> None:
    """Write a state file, with a digest of each input that it has consumed."""
    model, plan = context.model, context.plan
    components = {
        kind: {"name": c.name, "reason": c.reason, "options": _options(c.component)}
        for kind, c in plan.choices.items()
    }
    backends = {name: _options(backend, changed=True) for name, backend in plan.backends.items()}
    waiting = [
        {
            "line": int(row.lines[0]),
            "signals": dict(zip(model.signals, row.features[0, 1:].tolist(), strict=False)),
            "values": row.values[0].tolist(),
            "weight": float(row.weights[0]),
        }
        for row in progress.waiting
    ]
    content = {
        "model": context.once("fingerprint", lambda: model_fingerprint(model)),
        "plan": components | {"backends": backends, "explicit": sorted(plan.task.explicit)},
        "backends_used": sorted(context.solver.used.copy()),
        "progress": attrs.asdict(progress, recurse=False) | {"waiting": waiting},
        "inputs": [[d.rows, d.hash, d.marks] + [d.seed] * (d.seed != NO_ROWS) for d in inputs],
    }
    write_state(path, content)


def load(
    path: str | os.PathLike[str], model: Model, settings: Settings
) -> tuple[Context, Progress, tuple[Digest, ...]]:
    """Read a state file. The settings may repeat its plan, and may change only the backend."""
    saved, fingerprint = read_state(path), model_fingerprint(model)
    if saved.get("model") != fingerprint:
        raise InputError(
            f"{path}: this state belongs to another model, or the model has changed; "
            "use the model as it was, or name a new state file"
        )
    try:
        saved = migrated(saved)
        plan, used = dict(saved["plan"]), set(saved["backends_used"])
        resumed = _resumed(path, plan, settings)
        waiting = tuple(_row(model, **row) for row in saved["progress"]["waiting"])
        progress = Progress(**saved["progress"] | {"waiting": waiting})
        inputs = tuple(Digest(*fields) for fields in saved["inputs"])
    except (KeyError, TypeError):
        raise damaged(path) from None
    context = resumed.context(model, None)
    for kind, choice in context.plan.choices.items():
        was, now = plan[kind], _options(choice.component)
        if choice.name != was["name"]:
            raise _other_plan(path, f"{kind} {was['name']}", choice.name)
        for key, value in was["options"].items():
            if encoded(now[key]) != encoded(value):
                raise _other_plan(path, f"{choice.name}.{key} = {value}", now[key])
    # Components act on what the user chose, so that must stay as it was in the first run.
    explicit = frozenset(plan["explicit"]) | ({"backend"} & context.plan.task.explicit)
    choices = {
        k: attrs.evolve(c, reason=plan[k]["reason"]) for k, c in context.plan.choices.items()
    }
    task = attrs.evolve(context.plan.task, explicit=explicit)
    context.plan = attrs.evolve(context.plan, task=task, **choices)  # type: ignore[arg-type]
    context.solver.used |= used
    if saved["format"] == 1 and hasattr(learner := context.plan.learner.component, "migrated"):
        progress = attrs.evolve(progress, state=learner.migrated(context, progress.state))
    context.once("fingerprint", lambda: fingerprint)
    return context, progress, inputs


def _resumed(path: str | os.PathLike[str], plan: Mapping[str, Any], settings: Settings) -> Settings:
    """Fill in from a saved plan whatever the settings leave open."""
    wanted, owners = {}, {}
    for kind in ("learner", "loss", "reformulation"):
        name = wanted[kind] = plan[kind]["name"]
        given = settings.wanted.get(kind, name)
        if isinstance(given, str):
            if given != name:
                raise _other_plan(path, f"{kind} {name}", given)
            owners[name] = plan[kind]["options"]
    if "backend" in plan["explicit"]:
        wanted["backend"] = "+".join(plan["backends"])
    if "backend" not in settings.wanted:
        owners |= plan["backends"]
    given_options = {key.replace("-", "_"): value for key, value in settings.options.items()}
    options = {
        f"{name}.{key}".replace("-", "_"): value
        for name, own in owners.items()
        for key, value in own.items()
        if key not in given_options
    }
    return attrs.evolve(settings, wanted=wanted | settings.wanted, options=options | given_options)


def _options(component: Any, changed: bool = False) -> dict[str, Any]:
    """Return a component's options, or only those that differ from their defaults."""
    names = option_names(type(component))
    fields = [f for f in attrs.fields(type(component)) if f.alias in names] if names else []
    values = {field: getattr(component, field.name) for field in fields}
    return {f.alias: value for f, value in values.items() if not (changed and value == f.default)}


def _row(
    model: Model, line: int, signals: Mapping[str, float], values: list[float], weight: float
) -> Observations:
    cells = np.array([[signals[name] for name in model.signals]], float)
    return model.observations(cells, np.array([values]), np.array([weight]), np.array([line]))


def _other_plan(path: str | os.PathLike[str], was: str, now: object) -> InputError:
    return InputError(
        f"{path}: this state was learned with {was}, not {now}; "
        "leave that choice out to carry on, or name a new state file"
    )
