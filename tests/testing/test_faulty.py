"""Each conformance check fails on a component that is faulty in that way."""

import ctypes
import itertools
import math
import os

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework import Solution
from invopt_framework.planning.registry import registry
from invopt_framework.testing import checks


def shipped(kind, name):
    return registry().find(kind, name).factory()


class Backend:
    """The core's search on HiGHS, which solves everything, with its answers passed to `spoil`."""

    solves = ({"quadratic", "integer", "pairs"},)

    def __init__(self, spoil=lambda solve, program, limit, memory: solve(program, limit)):
        self.spoil, self.memory = spoil, {}

    def priority(self, program):
        return None

    def open(self, program):
        return Backend(self.spoil)

    def solve(self, program, time_limit, start):
        solver = invopt.Solver({"highs": shipped("backend", "highs")})
        self.memory.setdefault("first", (program, time_limit))
        return self.spoil(lambda p, t: solver.solve(p, None, t), program, time_limit, self.memory)


def misreads(change):
    return Backend(lambda solve, program, limit, _: solve(change(program), limit))


def misreports(change):
    return Backend(lambda solve, program, limit, _: change(solve(program, limit)))


def without(features):
    """Return a backend that is wrong on just one combination."""
    return misreads(lambda p: attrs.evolve(p, cost=0 * p.cost) if p.features == features else p)


def renames(old, new):
    return misreports(lambda s: attrs.evolve(s, status=new) if s.status == old else s)


def keeps_its_point(solve, program, limit, memory):
    solution = solve(program, limit)
    return (
        attrs.evolve(solution, x=memory.setdefault("x", solution.x))
        if solution.x is None or "x" not in memory
        else solution
    )


def reuses_its_array(solve, program, limit, memory):
    solution = solve(program, limit)
    if solution.x is None:
        return solution
    memory.setdefault("x", solution.x)[:] = solution.x
    return attrs.evolve(solution, x=memory["x"])


def remembers(part):
    def spoil(solve, program, limit, memory):
        return solve(attrs.evolve(program, **{part: getattr(memory["first"][0], part)}), limit)

    return Backend(spoil)


def prints(write):
    return misreads(lambda program: (write(), program)[1])


def clips_in_place(program):
    program.upper[:] = program.upper.clip(None, 1e30)
    return program


def overwrites_repeats(program):
    dense = np.zeros(program.matrix.shape)
    dense[program.matrix.rows, program.matrix.columns] = program.matrix.values
    return attrs.evolve(program, matrix=invopt.Sparse.of(dense))


COMBINATIONS = [
    c for n in range(4) for c in itertools.combinations(("quadratic", "integer", "pairs"), n)
]
BACKENDS = [
    *((f"solves {' + '.join(c) or 'linear'}", without(set(c))) for c in COMBINATIONS),
    ("solves linear", misreads(overwrites_repeats)),
    ("solves quadratic", misreads(lambda p: attrs.evolve(p, hessian=p.hessian.scaled(2.0)))),
    ("solves integer", misreads(lambda p: p.within(p.lower, p.upper))),
    ("solves pairs", misreads(lambda p: p.within(p.lower, p.upper))),
    ("silence", prints(lambda: print("Academic licence"))),
    ("silence", prints(lambda: os.write(2, b"warning"))),
    *([("silence", prints(lambda: ctypes.CDLL(None).printf(b"banner")))] * (os.name == "posix")),
    ("duals", misreports(lambda s: attrs.evolve(s, duals=None))),
    ("duals", misreports(lambda s: attrs.evolve(s, duals=-s.duals))),
    ("infeasible", renames("infeasible", "failed")),
    ("unbounded", renames("unbounded", "infeasible")),
    ("time limit", Backend(lambda solve, program, limit, _: solve(program, math.inf))),
    ("time limit", Backend(lambda solve, program, _, memory: solve(program, memory["first"][1]))),
    ("constants", misreads(lambda p: attrs.evolve(p, constant=0.0))),
    ("re-solve after a change", remembers("cost")),
    ("re-solve after a change", remembers("upper")),
    ("no stale values", Backend(keeps_its_point)),
    ("no stale values", Backend(reuses_its_array)),
    ("inputs unchanged", misreads(clips_in_place)),
    ("priority is a number or None", type("B", (Backend,), {"priority": lambda *_: "high"})()),
    ("solves linear", misreports(lambda s: Solution("optimal"))),
]


def model(spoil=lambda self, unknowns: {}):
    @attrs.frozen
    class Shop:
        goods: list[str]

        example = {"goods": ["b", "a"], "unknowns": {"value": (-1, 5)}}  # noqa: RUF012

        def problem(self, unknowns):
            keys = {"variables": ["x", "y"], "c": ["price - value", 1], "Q": [1, 1], "lower": 0}
            return invopt.Problem(**keys | (spoil(self, unknowns) or {}))

    return Shop


counter = itertools.count()
MODELS = [
    ("shapes", model(lambda *_: {"Q": [1, 1, 1]})),
    ("shapes", model(lambda *_: {"A": [[1, 1]], "b": [1, 2]})),
    ("convex", model(lambda *_: {"Q": [1, "value * exp(value)"]})),
    ("convex", model(lambda *_: {"Q": [1, -1]})),
    ("convex", model(lambda *_: {"Q": [1, "value"]})),
    ("convex", model(lambda *_: {"Q": [1, "1.5 - price"]})),
    ("inputs unchanged", model(lambda self, _: self.goods.append("c"))),
    ("inputs unchanged", model(lambda self, _: self.goods.sort())),
    ("inputs unchanged", model(lambda _, unknowns: unknowns.update(value=invopt.Unknown(0, 1)))),
    ("inputs unchanged", model(lambda *_: {"upper": 5 + next(counter)})),
    ("has an optimum", model(lambda *_: {"A": [[1, 1]], "relations": "<=", "b": [-1]})),
]


class Reformulation:
    def __init__(self, name, spoil=lambda encoding: {}, features=None):
        self.sound, self.spoil = shipped("reformulation", name), spoil
        self.supplies, self.suits = self.sound.supplies, self.sound.suits
        self.features = self.sound.features if features is None else features

    def encode(self, context, row):
        encoding = self.sound.encode(context, row)
        return attrs.evolve(encoding, **self.spoil(encoding))


def unpaired(encoding):
    return {"program": attrs.evolve(encoding.program, pairs=encoding.program.pairs[1:])}


def capped(encoding):
    upper = encoding.program.upper.copy()
    upper[2] = 0.7
    return {"program": attrs.evolve(encoding.program, upper=upper)}


def undecided(component):
    component.suits = lambda *_: None
    return component


REFORMULATIONS = [
    ("suits gives a verdict", undecided(Reformulation("kkt"))),
    ("features as declared", Reformulation("kkt", features=frozenset())),
    ("admits the optimal decisions", Reformulation("kkt", capped)),
    ("admits no others", Reformulation("kkt", unpaired)),
    ("outputs are the observed columns", Reformulation("kkt", lambda e: {"offset": e.offset + 1})),
    (
        "no gap at optimal decisions",
        Reformulation(
            "duality", lambda e: {"gap": attrs.evolve(e.gap, constant=e.gap.constant + 1)}
        ),
    ),
    (
        "a gap at all others",
        Reformulation(
            "duality", lambda e: {"gap": invopt.Quadratic(invopt.Sparse((0, 0)), 0 * e.gap.cost)}
        ),
    ),
]


def loss(name, **spoilers):
    """Return a shipped loss with the results of some of its methods changed."""
    sound = type(shipped("loss", name))

    def spoilt(method, change):
        return lambda *arguments: change(getattr(sound, method)(*arguments))

    return type("Loss", (sound,), {m: spoilt(m, change) for m, change in spoilers.items()})


def doubled(program):
    return program.plus(invopt.Quadratic(invopt.Sparse((0, 0)), np.zeros(0)), 2.0)


class ReadsNan(type(shipped("loss", "squared"))):
    def terms(self, context, encoding, values):
        return super().terms(context, encoding, np.nan_to_num(values))


def fading(pair, calls=itertools.count()):  # noqa: B008
    """Lose sight of the residuals after some calls, so that a later fit stays at its start."""
    seen = next(calls) < 8
    return pair[0] * seen, pair[1] * seen


CONSTANT = "a constant added to the loss changes nothing"
LOSSES = [
    ("suits gives a verdict", undecided(loss("squared"))),
    ("residuals and terms agree", loss("squared", terms=doubled)),
    ("residuals and terms agree", loss("squared", terms=lambda p: attrs.evolve(p, constant=0.0))),
    ("residuals and terms agree", ReadsNan),
    ("terms and gradient agree", loss("suboptimality", terms=doubled)),
    ("weights give the slope", loss("squared", residuals=lambda r: (r[0], 2 * r[1]))),
    ("convex, with that gradient", loss("fenchel-young", gradient=lambda r: (r[0], 1.2 * r[1]))),
    ("convex, with that gradient", loss("fenchel-young", gradient=lambda r: (-r[0], -r[1]))),
    ("residuals least at the truth", loss("squared", residuals=lambda r: (-r[0], r[1]))),
    (CONSTANT, loss("squared", residuals=fading)),
    ("terms least at the truth", loss("squared", terms=lambda p: p.within(p.lower, p.upper))),
    ("gradient least at the truth", loss("fenchel-young", gradient=lambda r: (0 * r[0], r[1]))),
]


class Learner:
    needs = ("residuals",)

    def __init__(self, spoil=lambda context, theta: theta, bounded=True, related=True):
        self.spoil, self.bounded, self.related = spoil, bounded, related

    def fit(self, context, data):
        misfit, region = invopt.Misfit(context, data), context.region
        if not self.bounded:
            region = region.within(region.lower - 9, region.upper + 9)
        if not self.related:
            free = np.full(len(region.unknowns.row_lower), -np.inf)
            region = attrs.evolve(region, unknowns=attrs.evolve(region.unknowns, row_lower=free))
        best = invopt.descend(misfit, misfit(region.start), region)
        return invopt.Result(self.spoil(context, best.theta))


class Online:
    needs = ("gradient",)

    def __init__(self, spoil=lambda old, new: new):
        self.sound, self.spoil = shipped("learner", "gradient"), spoil
        self.start, self.suits = self.sound.start, self.sound.suits

    def update(self, context, state, forward):
        return invopt.Update(self.spoil(state, self.sound.update(context, state, forward).state))


class Relative:
    """Takes gradient steps until the gain is a small share of the loss, whatever its sign."""

    needs = ("gradient",)

    def __init__(self, size):
        self.size = size

    def fit(self, context, data):
        forward, theta, last = context.forward(data), context.region.start, math.inf
        while True:
            losses, gradients = context.loss.gradient(context, forward, theta)
            if abs(last - losses.mean()) <= 1e-3 * self.size(losses.mean()):
                return invopt.Result(theta)
            theta, last = context.region.clip(theta - gradients.mean(axis=0)), losses.mean()


LEARNERS = [
    (CONSTANT, Relative(abs)),
    (CONSTANT, Relative(lambda value: min(value, 0.01))),
    ("suits gives a verdict", undecided(Learner())),
    ("stays inside the allowed set", Learner(bounded=False)),
    ("stays inside the allowed set", Learner(related=False)),
    (
        "stays inside the allowed set",
        Online(lambda _, s: s | {"theta": s["theta"] + (s["t"] == 2)}),
    ),
    ("is repeatable", Learner(lambda _, theta: theta + 1e-9 * next(counter))),
    ("recovers a planted answer", Learner(lambda context, _: context.region.start)),
    ("recovers a planted answer", Online(lambda old, _: old)),
    ("state is plain and left unchanged", Online(lambda old, new: (old.update(t=-1), new)[1])),
    ("state is plain and left unchanged", Online(lambda _, new: new | {"log": []})),
]

FAULTY = {
    "backend": BACKENDS,
    "model": MODELS,
    "reformulation": REFORMULATIONS,
    "loss": LOSSES,
    "learner": LEARNERS,
}
SOUND = {
    "backend": [Backend()],
    "model": [model()],
    "reformulation": [Reformulation("kkt"), Reformulation("duality")],
    "loss": [loss("squared"), loss("suboptimality")],
    "learner": [Learner(), Online()],
}


@pytest.mark.parametrize(
    ("kind", "name", "component"),
    [pytest.param(k, *one, id=f"{k}: {one[0]}") for k, each in FAULTY.items() for one in each],
)
def test_the_check_catches_its_fault(kind, name, component):
    (check,) = (check for check in checks(kind, component) if check.name == name)
    with pytest.raises(AssertionError):
        check()


@pytest.mark.parametrize("kind", SOUND)
def test_without_their_faults_they_pass_and_every_check_has_a_fault(kind):
    outcomes = [check.outcome() for component in SOUND[kind] for check in checks(kind, component)]
    assert [outcome for outcome in outcomes if outcome.result != "passed"] == []
    # test_faulty_maps.py has the faults of each capability.
    checked = {outcome.check for outcome in outcomes} - set(invopt.Capability.__args__)
    assert checked == {name for name, _ in FAULTY[kind]}


def test_a_skip_gives_its_reason():
    class Choosy(Learner):
        def suits(self, task):
            return invopt.Refusal("it wants a larger model")

    class Bare:
        def problem(self, unknowns): ...

    for kind, component, reason in (
        ("learner", Choosy(), "larger model"),
        ("model", Bare, "example"),
    ):
        for check in checks(kind, component)[1:]:
            outcome = check.outcome()
            assert (outcome.result, reason in outcome.reason) == ("skipped", True)
