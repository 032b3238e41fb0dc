import itertools
import re
import types

import attrs
import pytest

import invopt_framework as invopt
from invopt_framework import InputError, PlanningError
from invopt_framework.planning.planner import make_plan, plan_solver
from invopt_framework.planning.registry import registry

KEYS = {"variables": ["x"], "c": ["u - a"], "lower": 0, "upper": 3, "unknowns": {"a": (0, 9)}}
QP = invopt.make_model("qp", Q=[1], **KEYS)
INTEGER = invopt.make_model("lp", integer=["x"], **KEYS)
LIMITED = invopt.make_model("lp", **KEYS | {"c": [-1], "upper": "a"})
DATA = {"u": [1, 2, 3], "x": [2.9, 2.2, 0.9]}


def plan(model=QP, rows=10, plugins=None, **given):
    wanted = {k: given.pop(k, None) for k in ("learner", "loss", "reformulation", "backend")}
    return make_plan(model, rows, wanted, given, plugins)


def names(made):
    return [choice.name for choice in made.choices.values()]


def plugin(hook, **factories):
    @invopt.hookimpl
    def components():
        return [invopt.Component(name, factory) for name, factory in factories.items()]

    return types.SimpleNamespace(**{hook: components})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ["batch", "likelihood", "kkt"]),
        ({"rows": None}, ["newton", "likelihood", "kkt"]),
        ({"rate": 5}, ["implicit", "squared", "kkt"]),
        ({"reformulation": "kkt-bigm"}, ["implicit", "squared", "kkt-bigm"]),
        ({"m": 500}, ["implicit", "squared", "kkt-bigm"]),
        ({"kkt-bigm.m1": 5, "time_limit": 9, "rate": 2}, ["implicit", "squared", "kkt-bigm"]),
        ({"m": 500, "batch_size": 2}, ["implicit", "squared", "kkt-bigm"]),
        ({"m": 500, "learner": "exact-batch"}, ["exact-batch", "squared", "kkt-bigm"]),
        ({"margin": 2}, ["batch", "augmented-suboptimality", "none"]),
        ({"margin": 2, "rows": None}, ["gradient", "augmented-suboptimality", "none"]),
        ({"smoothing": 2}, ["batch", "fenchel-young", "none"]),
        ({"weights": "x:2"}, ["batch", "likelihood", "kkt"]),
        ({"absolute.weights": "x:2"}, ["batch", "absolute", "kkt"]),
        ({"loss": "kkt-residual"}, ["batch", "kkt-residual", "duality"]),
        ({"learner": "gradient"}, ["gradient", "fenchel-young", "none"]),
        ({"model": INTEGER}, ["batch", "likelihood", "none"]),
    ],
)
def test_auto_fills_in_around_what_is_given(given, expected):
    assert names(plan(**given)) == expected


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (
            {"backend": "daqp", "reformulation": "kkt-bigm"},
            "daqp cannot solve programs with integer",
        ),
        ({"model": INTEGER, "reformulation": "kkt"}, "the model has integer variables"),
        ({"model": INTEGER, "learner": "implicit"}, "the model has integer variables"),
        ({"rows": None, "learner": "batch"}, "needs all the rows at once"),
        ({"learner": "gradient", "loss": "squared"}, "needs a convex value and gradient"),
        ({"loss": "kkt-residual", "reformulation": "kkt"}, "supplies duality"),
    ],
)
def test_a_refusal_gives_its_reason_and_remedies_that_work(given, reason):
    with pytest.raises(PlanningError, match=reason) as caught:
        plan(**given)
    remedies = re.findall(r"--(\w+) ([^;]+)", str(caught.value).partition("What can run")[2])
    assert remedies
    for kind, choices in remedies:
        for name in choices.split(" or "):
            made = plan(**given | {kind: name})
            assert name in ("auto", *names(made), *made.backends)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"learner": "implict"}, "did you mean 'implicit'"),
        ({"raet": 5}, "did you mean 'rate'"),
        ({"rate": "fast"}, "implicit.rate must be a number.*, not 'fast'"),
        ({"rate": -1}, "rate must be a finite number above zero"),
        ({"time_limit": 0}, "time_limit must be a finite number above zero"),
        ({"learner": "batch", "rate": 5}, "'rate' belongs to learner implicit"),
        ({"learner": "gradient", "method": "x"}, "'projected' or 'multiplicative'"),
        ({"loss": 3}, "cannot be the loss"),
    ],
)
def test_a_mistake_in_the_call_is_named(given, words):
    with pytest.raises(InputError, match=words):
        plan(**given)


@attrs.frozen
class Mine:
    rate: float = 1.0

    requires = "optimality"

    def residuals(self, context, residuals):
        return abs(residuals).sum(axis=1), 1.0

    def terms(self, context, encoding, values):
        return encoding.program


def test_an_option_that_two_share_needs_its_owners_name():
    given = {"plugins": [plugin("invopt_losses", mine=Mine)], "learner": "implicit", "loss": "mine"}
    with pytest.raises(InputError, match=r"write implicit\.rate or mine\.rate"):
        plan(**given, rate=2)
    made = plan(**given, **{"mine.rate": "2"})
    assert (made.loss.component.rate, made.learner.component.rate) == (2, 1)


@pytest.mark.parametrize("given", [Mine, Mine(3)])
def test_a_class_or_an_object_takes_options(given):
    assert plan(loss=given, **{"Mine.rate": 4}).loss.component == Mine(4)


class Solverless:
    solves = ({"quadratic", "integer", "pairs"},)

    def open(self, program):
        raise AssertionError("nobody asked for this backend")


def test_a_third_party_appears_in_the_remedies():
    extra = [plugin("invopt_backends", Theirs=Solverless)]
    with pytest.raises(PlanningError, match="or Theirs"):
        plan(backend="daqp", reformulation="kkt-bigm", plugins=extra)
    assert list(plan_solver(QP, "Theirs", {}, extra).backends) == ["Theirs"]


def fail(*_):
    raise RuntimeError("out of order")


def eager(self, task):
    return invopt.Suits(1000)


@attrs.frozen(kw_only=True)
class Demanding(Mine):
    key: str
    suits = eager


LOSSES = {
    "raises": (type("L", (Mine,), {"suits": fail}), PlanningError, "RuntimeError: out of order"),
    "lost": (type("L", (Mine,), {"suits": eager, "missing": fail}), PlanningError, "out of order"),
    "absent": (
        type("L", (Mine,), {"suits": eager, "missing": lambda _: "buy it"}),
        PlanningError,
        "buy it",
    ),
    "rubbish": (type("L", (Mine,), {"suits": lambda *_: True}), PlanningError, "gave True"),
    "demanding": (Demanding, InputError, "add --set key=VALUE"),
}
UNINVITED = [
    plugin("invopt_losses", plain=Mine, **{name: entry[0] for name, entry in LOSSES.items()}),
    plugin("invopt_losses", modest=type("L", (Mine,), {"suits": lambda *_: invopt.Suits()})),
    plugin(
        "invopt_backends",
        plain=Solverless,
        raises=type("B", (Solverless,), {"priority": fail}),
        rubbish=type("B", (Solverless,), {"priority": lambda *_: "high"}),
        lost=type("B", (Solverless,), {"priority": lambda *_: 1000, "missing": fail}),
    ),
]


@pytest.mark.parametrize("given", [{}, {"rate": 5}, {"learner": "newton"}])
def test_installing_plugins_changes_no_result(given):
    before, after = (invopt.fit(QP, DATA, plugins=more, **given) for more in (None, UNINVITED))
    assert (after.theta, after.plan) == (before.theta, before.plan)


def test_a_broken_plugin_hides_no_other_reason():
    with pytest.raises(InputError, match="'rate' belongs to learner implicit"):
        plan(learner="batch", loss="squared", rate=5, plugins=UNINVITED)
    with pytest.raises(PlanningError, match="the model has integer variables"):
        plan(INTEGER, learner="implicit", plugins=UNINVITED)


@pytest.mark.parametrize("name", LOSSES)
def test_a_broken_component_that_is_asked_for_says_why(name):
    _, error, words = LOSSES[name]
    with pytest.raises(error, match=words):
        plan(loss=name, plugins=UNINVITED)


def test_a_priority_wins_auto():
    extra = [plugin("invopt_losses", keen=type("L", (Mine,), {"suits": eager}))]
    assert plan(plugins=extra).loss.name == "keen"


def test_where_no_single_change_works_all_are_advised():
    with pytest.raises(PlanningError, match=r"What can run: --learner auto --reformulation auto$"):
        plan(INTEGER, learner="implicit", reformulation="kkt")


def test_m_alone_fits_with_big_m():
    keys = {"variables": ["x"], "c": [1], "A": [[0.02]], "b": ["t - 1"], "lower": 0}
    model = invopt.make_model("lp", unknowns={"t": {"lower": 0, "upper": 3, "start": 0}}, **keys)
    estimate = invopt.fit(model, {"x": [50.0]}, m=500)
    assert estimate.plan["reformulation"] == "kkt-bigm"
    assert estimate.reasons["reformulation"] == "selected by option m"
    assert estimate.theta["t"] == pytest.approx(1.9996, abs=1e-4)


def test_an_option_selects_a_backend_only_if_auto_would_leave_it_unused():
    assert list(plan(time_limit=5).backends) == ["daqp", "highs"]
    made, solver = plan(solver="highs", time_limit=5), plan_solver(QP, "auto", {"solver": "highs"})
    assert (list(made.backends), made.automatic_backend) == (["pyomo"], False)
    assert (list(solver.backends), solver.automatic) == (["pyomo"], False)


def test_an_option_selects_a_plugin_unless_a_shipped_component_has_it():
    loss = attrs.make_class("L", {"gain": attrs.field(default=1.0)}, (Mine,), frozen=True)
    extra = [plugin("invopt_losses", theirs=loss)]
    assert plan(plugins=extra, gain=2).loss.component == loss(gain=2)
    with pytest.raises(PlanningError, match=r"learner implicit .* without option rate"):
        plan(INTEGER, plugins=extra, rate=2)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (
            {"model": INTEGER, "learner": "implicit"},
            "^learner implicit needs a reformulation .* the model has integer variables",
        ),
        (
            {"model": LIMITED, "loss": "kkt-residual"},
            "^loss kkt-residual needs a reformulation .* the unknown a stands in b",
        ),
        (
            {"model": LIMITED, "learner": "gradient"},
            "^learner gradient needs a loss .* stands in b",
        ),
        ({"model": INTEGER, "m": 5}, r"^reformulation kkt-bigm cannot .* without option m \(which"),
        ({"rows": None, "ridge": 1}, "^learner batch needs all the rows .* without option ridge"),
    ],
)
def test_a_refusal_says_what_the_users_choice_needs(given, words):
    with pytest.raises(PlanningError, match=words):
        plan(**given)


@pytest.mark.parametrize("model", [QP, INTEGER, LIMITED], ids=["qp", "integer", "limited"])
@pytest.mark.parametrize("rows", [10, None])
def test_a_refusal_names_a_chosen_component_and_no_other(model, rows):
    known = {kind: registry().components[kind] for kind in ("learner", "loss", "reformulation")}
    refusals = []
    for choices in itertools.product(*([None, *entries] for entries in known.values())):
        try:
            plan(model, rows, backend="highs", **dict(zip(known, choices, strict=True)))
        except PlanningError as error:
            refusals.append((choices, str(error).partition("What can run")[0]))
    assert refusals
    for choices, reason in refusals:
        words = set(
            re.findall(r"[\w-]+", re.sub("supplies duality|value and gradient", "", reason))
        )
        named = {name for entries in known.values() for name in entries} & words
        assert named, (choices, reason)
        assert named <= set(choices), (choices, reason)
