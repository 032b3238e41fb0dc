"""Reformulation kkt-bigm, and its choice of M."""

import pytest

import invopt_framework as invopt
from tests import families

BIG_M = {"learner": "implicit", "reformulation": "kkt-bigm"}


@pytest.mark.parametrize(
    ("options", "theta", "status"),
    [
        ({"reformulation": "auto"}, 1.9999, "optimal"),
        ({}, 1.9999, "optimal"),
        ({"m2": 50}, 0, "optimal-within-m"),
        ({"m": 50, "m1": 1000}, 0, "optimal-within-m"),
        ({"m2": 100}, 1.9999, "optimal"),
        ({"m": 1e12}, 1.9999, "optimal"),
    ],
)
def test_the_trap(cases, options, theta, status):
    model = invopt.load_model(cases / "big_m_trap.toml")
    estimate = invopt.fit(model, cases / "big_m_trap.csv", **BIG_M | options)
    assert (estimate.theta["theta"], estimate.status) == (pytest.approx(theta, abs=1e-6), status)


@pytest.mark.parametrize(
    "make",
    [families.paper_consumer, families.paper_budget, families.transshipment, families.lp_costs],
)
def test_a_derived_m_loses_nothing(make):
    family = make(0)
    exact = invopt.Stream(family.model, learner="implicit", rate=5)
    stream = invopt.Stream(family.model, rate=5, **BIG_M)
    for row in families.rows_of(family.data(4)):
        step = stream.update(row)
        assert step.status == "optimal"
        assert step.objective == pytest.approx(exact.update(row).objective, rel=1e-5)


@pytest.mark.parametrize("demand", [0.0, 1e-7])
def test_m_is_derived_with_no_room_inside(demand):
    model = families.transshipment(0).model
    row = dict.fromkeys(model.variables, 0.3) | {"d3": 1.0, "d4": demand, "d5": 0.5}
    exact = invopt.Stream(model, learner="implicit").update(row)
    step = invopt.Stream(model, **BIG_M).update(row)
    assert (step.objective, step.status) == (pytest.approx(exact.objective, rel=1e-6), "optimal")


def test_a_pair_with_no_bound_is_named():
    # At c = 0 every x >= 1 is optimal, so no M is valid.
    keys = {"variables": ["x"], "c": ["c"], "A": [[1]], "b": [1], "constraints": ["least"]}
    model = invopt.make_model("lp", unknowns={"c": (0, 1, 1)}, **keys)
    with pytest.raises(invopt.PlanningError, match=r"slack of constraint least.*--set m2=VALUE"):
        invopt.fit(model, {"x": [3.0]}, **BIG_M)
    estimate = invopt.fit(model, {"x": [3.0]}, m2=10, **BIG_M)
    assert (estimate.theta["c"], estimate.status) == (pytest.approx(0), "optimal-within-m")
