"""Chooses components by what they declare. It knows no plugin by name, and overrides no choice."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from invopt_framework.contracts import Form, Refusal, Suits, Task
from invopt_framework.errors import InputError, InvoptError, PlanningError, listed, unrecognised
from invopt_framework.planning.options import configured, option_names
from invopt_framework.planning.plan import UNUSED, Choice, Plan
from invopt_framework.planning.registry import Plugins, Registry, registry
from invopt_framework.problem.model import Model
from invopt_framework.solving.program import Feature
from invopt_framework.solving.solver import can_solve

KINDS = ("learner", "loss", "reformulation", "backend")
_FORMS: dict[Form, str] = {
    "residuals": "a function of residuals",
    "terms": "terms of a program",
    "gradient": "a convex value and gradient",
}
_FEATURES = {
    "quadratic": "a quadratic objective",
    "integer": "integer variables or big-M rows",
    "pairs": "complementarity pairs",
}


def make_plan(
    model: Model,
    rows: int | None,
    wanted: Mapping[str, Any],
    options: Mapping[str, Any],
    plugins: Plugins = None,
) -> Plan:
    """Return the best plan that keeps the `wanted` components and uses every option.

    A component is wanted by name or as an object; "auto" and None leave it open. `rows` is None
    for a stream.
    """
    wanted = {kind: c for kind, c in wanted.items() if c is not None and c != "auto"}
    options = {key.replace("-", "_"): value for key, value in options.items()}
    planner = _Planner(registry(plugins), Task(model, rows, frozenset(wanted)), wanted, options)
    planner.check_options()
    plan = planner.best()
    if plan is None:
        raise planner.refusal()
    return plan


def plan_backends(
    model: Model, wanted: Any, options: Mapping[str, Any], plugins: Plugins = None
) -> dict[str, Any]:
    """Return the backends for forward solves alone, by name."""
    chosen = {} if wanted in (None, "auto") else {"backend": wanted}
    options = {key.replace("-", "_"): value for key, value in options.items()}
    planner = _Planner(registry(plugins), Task(model, 0, frozenset(chosen)), chosen, options)
    planner.check_options()
    backends = planner.backends([_forward_features(model)])
    if not backends or not planner.uses_options(list(backends.items())):
        raise planner.refusal()
    return backends


@attrs.define
class _Planner:
    registry: Registry
    task: Task
    wanted: Mapping[str, Any]
    options: Mapping[str, Any]
    refusals: list[tuple[int, InvoptError]] = attrs.field(factory=list)

    def best(self) -> Plan | None:
        return next(self._plans(), None)

    def _plans(self) -> Iterator[Plan]:
        for learner in self._ranked("learner", self.task, 0):
            if self.task.rows is None and not hasattr(learner.component, "update"):
                self._refuse(0, f"learner {learner.name} needs all the rows at once, not a stream")
                continue
            for loss, task in self._losses(learner):
                for reformulation in self._reformulations(learner, loss, task):
                    needed = [_forward_features(task.model)]
                    if task.form == "terms":
                        needed.append(reformulation.component.features | {"quadratic"})
                    backends = self.backends(needed)
                    parts = [(c.name, c.component) for c in (learner, loss, reformulation)]
                    if backends and self.uses_options(parts + list(backends.items())):
                        yield Plan(task, learner, loss, reformulation, backends)

    def _losses(self, learner: Choice) -> Iterator[tuple[Choice, Task]]:
        for form in learner.component.needs:
            task = attrs.evolve(self.task, form=form)
            yield from ((loss, task) for loss in self._ranked("loss", task, 2, learner))

    def _reformulations(self, learner: Choice, loss: Choice, task: Task) -> Iterator[Choice]:
        unwanted = self.wanted.get("reformulation") == UNUSED.name
        if task.form == "terms" and unwanted:
            self._refuse(3, f"learner {learner.name} needs a reformulation")
        for choice in () if unwanted else self._ranked("reformulation", task, 3):
            supplies = choice.component.supplies
            requires = getattr(loss.component, "requires", supplies)
            if supplies != requires:
                self._refuse(
                    5,
                    f"loss {loss.name} needs a reformulation that supplies {requires} conditions, "
                    f"and {choice.name} supplies {supplies}",
                )
            elif (
                task.form == "terms" and supplies in getattr(learner.component, "takes", [supplies])
            ) or (task.form == "residuals" and getattr(choice.component, "native", False)):
                yield choice
            else:
                self._refuse(3, f"learner {learner.name} would not use reformulation {choice.name}")
        if task.form != "terms" and (unwanted or "reformulation" not in self.wanted):
            yield UNUSED

    def backends(self, needed: list[frozenset[Feature]]) -> dict[str, Any]:
        """Return the backends that may run, if between them they solve all that is needed."""
        usable = {}
        for name, given in self._candidates("backend"):
            if "backend" in self.wanted or hasattr(given, "priority"):
                backend = self._built(name, given)
                if reason := _missing(backend):
                    self._refuse(7, f"backend {name} cannot run: {reason}")
                else:
                    usable[name] = backend
        for features in needed:
            if usable and not any(can_solve(backend, features) for backend in usable.values()):
                alone = [
                    f
                    for f in features
                    if not any(can_solve(b, frozenset({f})) for b in usable.values())
                ]
                held = " together with ".join(_FEATURES[f] for f in sorted(alone or features))
                self._refuse(6, f"backend {'+'.join(usable)} cannot solve programs with {held}")
                return {}
        return usable

    def _ranked(
        self, kind: str, task: Task, depth: int, learner: Choice | None = None
    ) -> list[Choice]:
        """Return the components of a kind that may run, best first."""
        ranked = []
        for name, given in self._candidates(kind):
            explicit = kind in self.wanted
            if not explicit and not hasattr(given, "suits"):
                continue
            if learner is not None and not hasattr(given, str(task.form)):
                forms = " or ".join(_FORMS[form] for form in learner.component.needs)
                if explicit:
                    self._refuse(
                        1, f"learner {learner.name} needs {forms}, which loss {name} is not"
                    )
                continue
            component = self._built(name, given)
            verdict = component.suits(task) if hasattr(component, "suits") else Suits()
            if reason := _missing(component):
                verdict = Refusal(reason)
            if isinstance(verdict, Refusal):
                self._refuse(depth + 4 * explicit, f"{kind} {name} cannot run: {verdict.reason}")
            elif explicit:
                ranked.append((0, Choice(name, component, "as asked")))
            elif verdict.priority is not None:
                ranked.append((-verdict.priority, Choice(name, component, verdict.reason)))
        return [choice for _, choice in sorted(ranked, key=lambda entry: entry[0])]

    def _candidates(self, kind: str) -> list[tuple[str, Any]]:
        """Return names with a class or an object for each."""
        wanted = self.wanted.get(kind)
        if wanted is None:
            return [(e.name, e.factory) for e in self.registry.components[kind].values()]
        if isinstance(wanted, str):
            names = wanted.lower().split("+") if kind == "backend" else [wanted]
            if kind == "reformulation" and wanted == UNUSED.name:
                return []
            return [(name, self.registry.find(kind, name).factory) for name in names]
        instance = wanted() if isinstance(wanted, type) else wanted
        return [(self.registry.name_of(kind, instance), instance)]

    def _own_options(self, name: str, given: Any) -> dict[str, str]:
        """Map each option that was set, and that this component has, to its field."""
        fields = option_names(given if isinstance(given, type) else type(given))
        prefix = name.replace("-", "_")
        return {key: f for f in fields for key in (f, f"{prefix}.{f}") if key in self.options}

    def _built(self, name: str, given: Any) -> Any:
        own = self._own_options(name, given)
        return configured(name, given, {field: self.options[key] for key, field in own.items()})

    def check_options(self) -> None:
        """Refuse an option that no component in question has."""
        known = [
            key
            for kind in KINDS
            for name, given in self._candidates(kind)
            for field in option_names(given if isinstance(given, type) else type(given))
            for key in (field, f"{name.replace('-', '_')}.{field}")
        ]
        for key in self.options:
            if key not in known:
                raise self._stray(key) or unrecognised("option", key, known)

    def _stray(self, key: str) -> InputError | None:
        owners = [
            f"{kind} {entry.name}"
            for kind in KINDS
            for entry in self.registry.components[kind].values()
            if key in self._own_options(entry.name, entry.factory)
        ]
        message = f"option '{key}' belongs to {' and '.join(owners)}, which this fit does not use"
        return InputError(message) if owners else None

    def uses_options(self, parts: list[tuple[str, Any]]) -> bool:
        """Say whether every option belongs to one of these components, and to only one kind."""
        for key in self.options:
            owners = {name: c for name, c in parts if key in self._own_options(name, c)}
            if not owners:
                self.refusals.append((4, self._stray(key) or InputError(f"'{key}' is not used")))
                return False
            if len(owners) > 1 and not all(hasattr(c, "solves") for c in owners.values()):
                choices = " or ".join(f"{name}.{key}" for name in owners)
                raise InputError(f"option '{key}' is ambiguous; write {choices}")
        return True

    def _refuse(self, depth: int, reason: str) -> None:
        self.refusals.append((depth, PlanningError(reason)))

    def refusal(self) -> InvoptError:
        """Return the refusal that came nearest to a plan, with the changes that would work."""
        if not self.refusals:
            return PlanningError("no installed components can fit this model; see `invopt plugins`")
        error = max(self.refusals, key=lambda entry: entry[0])[1]
        remedies = [
            f"--{kind} {listed(names).replace(', ', ' or ')}"
            for kind in (self.wanted or KINDS[:1])
            if (names := [n for n in self.registry.components[kind] if self._works(kind, n)])
        ]
        if not remedies or isinstance(error, InputError):
            return error
        return PlanningError(f"{str(error).rstrip('.')}. What can run: {'; or '.join(remedies)}")

    def _works(self, kind: str, name: str) -> bool:
        wanted = {**self.wanted, kind: name}
        task = attrs.evolve(self.task, explicit=frozenset(wanted))
        try:
            return _Planner(self.registry, task, wanted, {}).best() is not None
        except InvoptError:
            return False


def _missing(component: Any) -> str | None:
    return component.missing() if hasattr(component, "missing") else None


def _forward_features(model: Model) -> frozenset[Feature]:
    held: dict[Feature, object] = {
        "quadratic": model.program.quadratic,
        "integer": len(model.program.integer),
    }
    return frozenset(feature for feature, present in held.items() if present)
