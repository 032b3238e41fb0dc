"""Chooses components by what they declare. It knows no plugin by name, and overrides no choice."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from invopt_framework.arrays import Sparse
from invopt_framework.contracts import Form, Refusal, Suits, Task
from invopt_framework.errors import InputError, InvoptError, PlanningError
from invopt_framework.planning.candidates import KINDS as KINDS
from invopt_framework.planning.candidates import Candidates
from invopt_framework.planning.plan import UNUSED, Choice, Plan
from invopt_framework.planning.registry import Plugins, registry
from invopt_framework.planning.vetting import described, missing
from invopt_framework.problem.model import Model
from invopt_framework.solving.program import Feature, Program
from invopt_framework.solving.solver import can_solve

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
    candidates = Candidates(registry(plugins), wanted, options)
    candidates.check_options()
    planner = _Planner(candidates, model, rows)
    plan = planner.best()
    if plan is None:
        raise planner.refusal()
    return plan


def plan_backends(
    model: Model, wanted: Any, options: Mapping[str, Any], plugins: Plugins = None
) -> dict[str, Any]:
    """Return the backends for forward solves alone, by name."""
    candidates = Candidates(registry(plugins), {"backend": wanted}, options)
    candidates.check_options()
    planner = _Planner(candidates, model, 0)
    backends = planner.backends([_forward_features(model)])
    if not backends or not planner.uses_options(list(backends.items())):
        raise planner.refusal()
    return backends


class _Planner:
    """One search for a plan. Each refusal is kept with how near to a plan the search had come."""

    def __init__(self, candidates: Candidates, model: Model, rows: int | None) -> None:
        self.candidates, self.wanted = candidates, candidates.wanted
        self.task = Task(model, rows, frozenset(self.wanted))
        self.refusals: list[tuple[int, InvoptError]] = []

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
            takes = getattr(learner.component, "takes", [supplies])
            requires = getattr(loss.component, "requires", supplies)
            if supplies != requires:
                self._refuse(
                    5,
                    f"loss {loss.name} needs a reformulation that supplies {requires} conditions, "
                    f"and {choice.name} supplies {supplies}",
                )
            elif (task.form == "terms" and supplies in takes) or (
                task.form == "residuals" and getattr(choice.component, "native", False)
            ):
                yield choice
            else:
                self._refuse(3, f"learner {learner.name} would not use reformulation {choice.name}")
        if task.form != "terms" and (unwanted or "reformulation" not in self.wanted):
            yield UNUSED

    def backends(self, needed: list[frozenset[Feature]]) -> dict[str, Any]:
        """Return the backends that may run, if between them they solve all that is needed."""
        usable = {}
        explicit = "backend" in self.wanted
        for name, given in self.candidates.of("backend"):
            if explicit or hasattr(given, "priority"):
                with self._trying("backend", name, given, 7 if explicit else -1):
                    backend = self.candidates.built(name, given)
                    if reason := missing(backend):
                        raise PlanningError(reason)
                    if not explicit:
                        _try_priority(backend)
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
        ranked, explicit = [], kind in self.wanted
        for name, given in self.candidates.of(kind):
            if not explicit and not hasattr(given, "suits"):
                continue
            if learner is not None and not hasattr(given, str(task.form)):
                forms = " or ".join(_FORMS[form] for form in learner.component.needs)
                if explicit:
                    self._refuse(
                        1, f"learner {learner.name} needs {forms}, which loss {name} is not"
                    )
                continue
            with self._trying(kind, name, given, depth + 4 * explicit):
                component = self.candidates.built(name, given)
                verdict = _verdict(component, task)
                if explicit:
                    ranked.append((0, Choice(name, component, "as asked")))
                elif verdict.priority is not None:
                    ranked.append((-verdict.priority, Choice(name, component, verdict.reason)))
        return [choice for _, choice in sorted(ranked, key=lambda entry: entry[0])]

    @contextlib.contextmanager
    def _trying(self, kind: str, name: str, given: Any, depth: int) -> Iterator[None]:
        """Turn whatever a candidate raises into a refusal, so that the others still get a turn."""
        try:
            yield
        except InputError as error:
            if kind in self.wanted:
                raise
            if self.candidates.sets_options_of(name, given):
                self.refusals.append((9, error))
        except (Exception, SystemExit) as error:
            # The crash of a component that nobody asked for is the least telling of reasons.
            telling = kind in self.wanted or isinstance(error, PlanningError)
            self._refuse(depth if telling else -1, f"{kind} {name} cannot run: {described(error)}")

    def uses_options(self, parts: list[tuple[str, Any]]) -> bool:
        """Say whether every option belongs to one of these components."""
        if error := self.candidates.unused_option(parts):
            self.refusals.append((4, error))
        return error is None

    def _refuse(self, depth: int, reason: str) -> None:
        self.refusals.append((depth, PlanningError(reason)))

    def refusal(self) -> InvoptError:
        """Return the refusal that came nearest to a plan, with the changes that would work."""
        if not self.refusals:
            return PlanningError("no installed components can fit this model; see `invopt plugins`")
        error = max(self.refusals, key=lambda entry: entry[0])[1]
        if isinstance(error, InputError) or not (remedies := self._remedies()):
            return error
        return PlanningError(f"{str(error).rstrip('.')}. What can run: {'; or '.join(remedies)}")

    def _remedies(self) -> list[str]:
        """Return each change of one choice that gives a plan, or else of all of them."""
        remedies = []
        for kind in self.wanted or KINDS[:1]:
            known = self.candidates.registry.components[kind]
            names = [name for name in known if self._works({kind: name})]
            if names or self._works({kind: "auto"}):
                remedies.append(f"--{kind} {' or '.join(names) or 'auto'}")
        if not remedies and self._works(dict.fromkeys(self.wanted, "auto")):
            return [" ".join(f"--{kind} auto" for kind in self.wanted)]
        return remedies

    def _works(self, changes: Mapping[str, str]) -> bool:
        other = Candidates(self.candidates.registry, {**self.wanted, **changes}, {})
        try:
            return _Planner(other, self.task.model, self.task.rows).best() is not None
        except InvoptError:
            return False


def _verdict(component: Any, task: Task) -> Suits:
    """Return how well a component suits a task, or raise its reason for refusing."""
    if reason := missing(component):
        raise PlanningError(reason)
    verdict = component.suits(task) if hasattr(component, "suits") else Suits()
    if isinstance(verdict, Refusal):
        raise PlanningError(verdict.reason)
    if not isinstance(verdict, Suits):
        raise PlanningError(f"`suits` gave {verdict!r:.80}, not invopt.Suits or invopt.Refusal")
    return verdict


def _try_priority(backend: Any) -> None:
    """Raise now what a broken `priority` would raise in the middle of everybody's fit."""
    priority = backend.priority(Program(np.ones(1), Sparse((0, 1)), np.zeros(1), np.ones(1)))
    if not isinstance(priority, numbers.Real | None):
        raise PlanningError(f"`priority` gave {priority!r:.80}, not a number or None")


def _forward_features(model: Model) -> frozenset[Feature]:
    held: dict[Feature, object] = {
        "quadratic": model.program.quadratic,
        "integer": len(model.program.integer),
    }
    return frozenset(feature for feature, present in held.items() if present)
