"""Each check of a solution map fails on a forward model that is faulty in that way."""

import itertools

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.testing import checks

counter = itertools.count()


def plugin(make):
    @attrs.frozen
    class Mapped:
        log: list[int] = attrs.field(factory=list)

        example = {"unknowns": {"a": (0, 4), "b": (0, 4)}}  # noqa: RUF012

        def solution_map(self, unknowns):
            return make(self, unknowns)

    return Mapped


def function(decide=lambda t, s: [t["a"] * s["u"], np.maximum(t["b"], s["u"])], **declared):
    def make(*_):
        made = invopt.FunctionMap(decide, ["x", "y"], ["u"])
        vars(made).update(declared)
        return made

    return plugin(make)


LP = invopt.Problem(
    variables=["x", "y", "z"],
    c=["a + u", "b + v", 3.5],
    A=[[1, 1, 1]],
    relations="==",
    b=[1.5],
    lower=0,
    upper=1,
)
QP = attrs.evolve(LP, Q=[4, 4, 4])


def spoilt(problem, **spoilers):
    """Return a model with a problem's map, which has every capability, with methods changed."""

    def method(name, change):
        sound = getattr(invopt.QpForward, name)
        return lambda self, *given: change(lambda *others: sound(self, *others), self, *given)

    forward = type("Spoilt", (invopt.QpForward,), {n: method(n, c) for n, c in spoilers.items()})

    def make(_, unknowns):
        made = problem.solution_map(unknowns)
        made.open = forward
        return made

    return plugin(make)


def stuck(sound, _, theta, sizes):
    """Return a central path on which mu stays where it began."""
    path = sound(theta, sizes)
    path.__class__ = type("Stuck", (type(path),), {"mu": property(lambda _: 0.5, lambda *_: None)})
    return path


def flat(sound, _, theta, sizes):
    path = sound(theta, sizes)
    slopes = path.jacobians
    path.jacobians = lambda decisions: ((rows, 0 * j) for rows, j in slopes(decisions))
    return path


def reused(sound, forward, theta):
    found = sound(theta)
    x = forward.kept.setdefault("x", found.x.copy())
    x[:] = found.x
    return attrs.evolve(found, x=x)


def with_solve(change):
    return spoilt(QP, solve=lambda sound, _, *given: change(sound(*given)))


def claims(*capabilities):
    return function(capabilities=frozenset(capabilities))


def free_scale(model):
    return invopt.Traits(np.ones(2, bool), np.zeros(2, bool), np.zeros(2, bool), True)


FAULTY = [
    ("shapes", function(lambda t, s: np.column_stack((s["u"], s["u"])))),
    ("shapes", function(lambda t, s: [t["c"], s["u"]])),
    ("shapes", claims("smooth")),
    ("shapes", plugin(lambda *_: LP)),
    ("shapes", with_solve(lambda found: found.x)),
    ("shapes", with_solve(lambda found: found[:1])),
    ("shapes", with_solve(lambda found: attrs.evolve(found, x=found.x * np.nan))),
    ("is repeatable", function(lambda t, s: [t["a"], next(counter)])),
    ("is repeatable", spoilt(QP, solve=reused)),
    ("is repeatable", spoilt(QP, solve=lambda sound, _, t: (sound(t), t.fill(1))[0])),
    ("rows are independent", function(lambda t, s: [t["a"], s["u"] / s["u"].mean()])),
    ("traits hold", function(lambda t, s: [np.round(t["a"] * s["u"]), t["b"]])),
    ("traits hold", function(traits=free_scale)),
    ("inputs unchanged", plugin(lambda self, u: (self.log.append(1), QP.solution_map(u))[1])),
    ("has an optimum", function(lambda t, s: [np.log(-s["u"]), t["a"]])),
    ("differentiable", spoilt(QP, jacobians=lambda f, _, d: ((r, 1.1 * j) for r, j in f(d)))),
    ("differentiable", spoilt(QP, jacobians=lambda f, _, d: ((r, j.mT) for r, j in f(d)))),
    ("differentiable", spoilt(QP, jacobians=lambda *_: iter(()))),
    ("smoothable", claims("smoothable")),
    ("smoothable", spoilt(LP, central_path=stuck)),
    ("smoothable", spoilt(LP, central_path=flat)),
    ("linear", claims("linear")),
    ("linear", spoilt(LP, objective_parts=lambda sound, _, d: -sound(d))),
    ("linear", spoilt(LP, objective_parts=lambda sound, _, d: sound(d)[:, :-1])),
    ("linear", spoilt(LP, may_matter=lambda *_: np.array([True, False]))),
    ("linear", spoilt(LP, solve_near=lambda sound, _, theta, steps: sound(theta, 0 * steps))),
    ("set-valued", spoilt(LP, nearest=lambda _, forward, d: forward.data.values)),
    ("set-valued", spoilt(LP, nearest=lambda sound, _, d: sound(d) + 0.1)),
    ("set-valued", spoilt(LP, resolved=lambda _, forward, d: forward.data.values)),
    ("matrices", claims("matrices")),
    ("matrices", spoilt(QP, solve=lambda sound, _, theta: sound(theta[::-1]))),
]


@pytest.mark.parametrize(("name", "model"), [pytest.param(*one, id=one[0]) for one in FAULTY])
def test_the_check_catches_its_fault(name, model):
    (check,) = (check for check in checks("model", model) if check.name == name)
    with pytest.raises(AssertionError):
        check()


def test_without_their_faults_they_pass_and_every_check_has_a_fault():
    sound = function(), spoilt(LP), spoilt(QP), spoilt(attrs.evolve(LP, b=[2], integer=["x", "y"]))
    outcomes = [check.outcome() for model in sound for check in checks("model", model)]
    assert [outcome for outcome in outcomes if outcome.result != "passed"] == []
    assert {outcome.check for outcome in outcomes} == {name for name, _ in FAULTY}


def test_only_what_is_claimed_is_checked():
    names = {check.name for check in checks("model", function())}
    assert names & set(invopt.Capability.__args__) == {"differentiable"}
