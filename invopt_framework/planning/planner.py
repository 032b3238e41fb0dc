"""Chooses components by what they declare. It knows no plugin by name, and overrides no choice."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.base.errors import InputError, InvoptError, PlanningError
from invopt_framework.model.maps import LACKING
from invopt_framework.model.model import Model
from invopt_framework.planning.candidates import KINDS as KINDS
from invopt_framework.planning.candidates import Candidates
from invopt_framework.planning.contracts import Form, Refusal, Suits, Task
from invopt_framework.planning.plan import UNUSED, Choice, Plan
from invopt_framework.planning.registry import Plugins, registry
from invopt_framework.planning.vetting import described, missing
from invopt_framework.programs.program import Feature, Program
from invopt_framework.programs.solver import Solver, can_solve

T = TypeVar("T")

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

    A component is wanted by name or as an object; "auto" and None leave it open. An option that
    `auto` would leave unused selects its component. `rows` is None for a stream.
    """
    candidates = Candidates(registry(plugins), wanted, options)
    return _first(_Planner.best, candidates, KINDS, model, rows)


def plan_solver(
    model: Model, wanted: Any, options: Mapping[str, Any], plugins: Plugins = None
) -> Solver:
    """Return a solver for forward solves alone. An option may select its backend."""
    candidates = Candidates(registry(plugins), {"backend": wanted}, options)
    return _first(_Planner.solver, candidates, ("backend",), model, 0)


def _first(
    search: Callable[[_Planner], T | None],
    candidates: Candidates,
    selectable: tuple[str, ...],
    model: Model,
    rows: int | None,
) -> T:
    """Search among the candidates as given, and then with the components that options select."""
    candidates.check_options()
    planners = [_Planner(c, model, rows) for c in (candidates, *candidates.selections(selectable))]
    for planner in planners:
        if (found := search(planner)) is not None:
            return found
    # What an option selects counts as chosen, so its refusal is the one that the user needs.
    raise (planners[1:] or planners)[0].refusal()


class _Planner:
    """One search for a plan. Each refusal is kept with how near to a plan the search had come.

    A refusal names only components that the user chose.
    """

    def __init__(self, candidates: Candidates, model: Model, rows: int | None) -> None:
        self.candidates, self.wanted = candidates, candidates.wanted
        self.task = Task(model, rows, frozenset(self.wanted))
        self.refusals: list[tuple[int, InvoptError]] = []

    def best(self) -> Plan | None:
        return next(self._plans(), None)

    def solver(self) -> Solver | None:
        backends = self.backends([self.task.model.map.solves])
        if backends and self.uses_options(list(backends.items())):
            return Solver(backends, automatic="backend" not in self.wanted)
        return None

    def _plans(self) -> Iterator[Plan]:
        for learner in self._learners():
            for loss, task in self._losses(learner):
                for reformulation in self._reformulations(learner, loss, task):
                    needed = [task.model.map.solves]
                    if task.form == "terms":
                        needed.append(reformulation.component.features | {"quadratic"})
                    backends = self.backends(needed)
                    parts = [(c.name, c.component) for c in (learner, loss, reformulation)]
                    if backends and self.uses_options(parts + list(backends.items())):
                        yield Plan(task, learner, loss, reformulation, backends)

    def _learners(self) -> Iterator[Choice]:
        learners = self.candidates.of("learner")
        for learner in self._ranked("learner", learners, self.task, 0, "the fit needs a learner"):
            if self.task.rows is not None or hasattr(learner.component, "update"):
                yield learner
            elif "learner" in self.wanted:
                self._refuse(0, f"learner {learner.name} needs all the rows at once, not a stream")

    def _losses(self, learner: Choice) -> Iterator[tuple[Choice, Task]]:
        losses, needs = self.candidates.of("loss"), learner.component.needs
        forms = " or ".join(_FORMS[form] for form in needs)
        for form in needs:
            task = attrs.evolve(self.task, form=form)
            able = [(name, given) for name, given in losses if hasattr(given, form)]
            if not able and "loss" in self.wanted:
                name = losses[0][0]
                self._refuse(
                    1,
                    f"learner {learner.name} needs {forms}, which loss {name} is not"
                    if "learner" in self.wanted
                    else f"no learner that `auto` can pick here takes loss {name}",
                )
            need = f"{self._chosen(learner=learner)} needs a loss that is {_FORMS[form]}"
            yield from ((loss, task) for loss in self._ranked("loss", able, task, 2, need))

    def _reformulations(self, learner: Choice, loss: Choice, task: Task) -> Iterator[Choice]:
        chosen, wanted = self._chosen(learner=learner, loss=loss), self.wanted.get("reformulation")
        requires = getattr(loss.component, "requires", None)
        takes = getattr(learner.component, "takes", None)

        def is_used(given: Any) -> bool:
            if requires not in (None, given.supplies):
                return False
            if task.form == "terms":
                return takes is None or given.supplies in takes
            return task.form == "residuals" and getattr(given, "native", False)

        candidates = self.candidates.of("reformulation")
        if wanted == UNUSED.name:
            if task.form == "terms":
                self._refuse(3, f"{chosen} needs a reformulation")
        elif wanted is not None:
            for choice in self._ranked("reformulation", candidates, task, 3):
                if is_used(choice.component):
                    yield choice
                else:
                    self._refuse_reformulation(chosen, loss, choice)
        elif task.form == "terms" and takes is not None and requires not in takes:
            self._refuse(1, f"no reformulation suits {chosen}")
        else:
            need = f"{chosen} needs a reformulation that supplies {requires} conditions"
            used = [(name, given) for name, given in candidates if is_used(given)]
            optional = task.form != "terms"
            yield from self._ranked("reformulation", used, task, 3, "" if optional else need)
        if task.form != "terms" and wanted in (None, UNUSED.name):
            yield UNUSED

    def _refuse_reformulation(self, chosen: str, loss: Choice, reformulation: Choice) -> None:
        supplies = reformulation.component.supplies
        requires = getattr(loss.component, "requires", supplies)
        if "loss" in self.wanted and supplies != requires:
            self._refuse(
                5,
                f"loss {loss.name} needs a reformulation that supplies {requires} conditions, "
                f"and {reformulation.name} supplies {supplies}",
            )
        else:
            self._refuse(3, f"{chosen} would not use reformulation {reformulation.name}")

    def _chosen(self, **choices: Choice) -> str:
        """Name those of some components that the user chose, as the subject of a refusal."""
        names = [f"{kind} {choice.name}" for kind, choice in choices.items() if kind in self.wanted]
        return " with ".join(names) or "the fit"

    def backends(self, needed: list[frozenset[Feature]]) -> dict[str, Any]:
        """Return the backends that may run, if between them they solve all that is needed."""
        usable = {}
        explicit = "backend" in self.wanted
        for name, given in self.candidates.of("backend"):
            if explicit or hasattr(given, "priority"):
                with self._trying("backend", name, given, 7, []):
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
                who = (
                    f"backend {'+'.join(usable)}" if explicit else "the backends that `auto` picks"
                )
                self._refuse(6, f"{who} cannot solve programs with {held}")
                return {}
        return usable

    def _ranked(
        self, kind: str, candidates: list[tuple[str, Any]], task: Task, depth: int, need: str = ""
    ) -> list[Choice]:
        """Return the candidates that may run, best first. If `auto` finds none, `need` is unmet."""
        ranked, reasons, explicit = [], list[str](), kind in self.wanted
        option = self.candidates.selected.get(kind)
        why = f"selected by option {option}" if option else "as asked"
        for name, given in candidates:
            if not explicit and not hasattr(given, "suits"):
                continue
            with self._trying(kind, name, given, depth + 4, reasons):
                component = self.candidates.built(name, given)
                verdict = _verdict(component, task)
                if explicit:
                    ranked.append((0, Choice(name, component, why)))
                elif verdict.priority is not None:
                    ranked.append((-verdict.priority, Choice(name, component, verdict.reason)))
        if need and not (ranked or explicit):
            because = f": {reasons[0]}" if reasons else ""
            self._refuse(depth, f"{need}, and `auto` finds none that can run{because}")
        return [choice for _, choice in sorted(ranked, key=lambda entry: entry[0])]

    @contextlib.contextmanager
    def _trying(
        self, kind: str, name: str, given: Any, depth: int, reasons: list[str]
    ) -> Iterator[None]:
        """Catch whatever a candidate raises, so that the others still get a turn.

        A chosen candidate gets a refusal at `depth`. Any other only adds to `reasons`.
        """
        try:
            yield
        except InputError as error:
            if kind in self.wanted:
                raise
            if self.candidates.sets_options_of(name, given):
                self.refusals.append((9, error))
        except (Exception, SystemExit) as error:
            if kind in self.wanted:
                self._refuse(depth, f"{kind} {name} cannot run: {described(error)}")
            elif isinstance(error, PlanningError):
                reasons.append(str(error))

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
            if kind in self.candidates.selected:
                remedies += [self._undoing(kind)] if self._works({kind: "auto"}) else []
                continue
            known = self.candidates.registry.components[kind]
            names = [name for name in known if self._works({kind: name})]
            if names or self._works({kind: "auto"}):
                remedies.append(f"--{kind} {' or '.join(names) or 'auto'}")
        if not remedies and self._works(dict.fromkeys(self.wanted, "auto")):
            return [" ".join(map(self._undoing, self.wanted))]
        return remedies

    def _undoing(self, kind: str) -> str:
        """Say how to leave a choice to `auto`."""
        if option := self.candidates.selected.get(kind):
            return f"without option {option} (which selects {self.wanted[kind]})"
        return f"--{kind} auto"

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
    for capability, lacking in LACKING.items():
        required = capability in getattr(component, "capabilities", ())
        if required and capability not in task.model.map.capabilities:
            raise PlanningError(lacking)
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
