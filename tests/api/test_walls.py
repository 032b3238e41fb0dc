"""Fits whose rows have no optimum for some values of the unknowns."""

import numpy as np
import pytest

import invopt_framework as invopt

DEMAND = np.random.default_rng(0).uniform(1, 9, 40)
OUTPUT = np.clip(DEMAND[:, None] - [0, 3, 5], 0, [3, 2, 4.5])
DATA = {"demand": DEMAND, **dict(zip("xyz", OUTPUT.T, strict=True))}


def plants(upper, **keys):
    return invopt.make_model(
        "lp",
        variables=["x", "y", "z"],
        c=[1, 2, 3],
        A=[[1, 1, 1]],
        b=["demand"],
        relations=["=="],
        lower=0,
        upper=["u", "v", "w"],
        unknowns={name: {"lower": 0, "upper": upper} for name in "uvw"},
        **keys,
    )


@pytest.mark.parametrize(("learner", "within"), [("batch", 1e-6), ("newton", 0.01)])
def test_capacities_slide_along_the_demand_that_they_must_meet(learner, within):
    theta = invopt.fit(plants(np.inf), DATA, learner=learner).theta
    assert (theta["u"], theta["v"]) == pytest.approx((3, 2), abs=within)


def test_a_capacity_that_never_binds_leaves_room_for_a_higher_demand():
    estimate = invopt.fit(plants(np.inf), DATA)
    assert sum(estimate.theta.values()) > DEMAND.max() + 0.1
    assert estimate.identification["w"].verdict == "bounded-below"


@pytest.mark.parametrize("learner", ["implicit", "newton"])
def test_an_impossible_row_with_no_weight_changes_nothing(learner):
    stream = invopt.Stream(plants(6, row_weight="share"), learner=learner)
    before = stream.update({"demand": 4, "x": 3, "y": 1, "z": 0, "share": 1}).theta
    assert stream.update({"demand": 99, "x": 3, "y": 2, "z": 4, "share": 0}).theta == before


def test_rounding_does_not_turn_zero_costs_into_unbounded_ones():
    model = invopt.make_model(
        "lp",
        variables=["x", "y"],
        c=["a", "b"],
        A=[[1, 2], [2, 1]],
        b=[3, 3],
        lower=0,
        unknowns={"a": (-1, 1), "b": (-1, 1)},
    )
    x, y = np.random.default_rng(0).normal(1, 0.05, (2, 40))
    assert invopt.fit(model, {"x": x, "y": y}, learner="implicit").theta == {"a": 0, "b": 0}


@pytest.mark.parametrize("loss", ["auto", "fenchel-young"])
def test_costs_with_no_bounds_stay_finite_where_a_convex_loss_falls_without_end(loss):
    # The records add up to more than the total, so lowering both costs alike always pays.
    model = invopt.make_model(
        "qp",
        variables=["x", "y"],
        Q=[1, 1],
        c=["a", "b"],
        A=[[1, 1]],
        b=["demand"],
        relations=["=="],
        unknowns={"a": {}, "b": {}},
    )
    data = {"demand": DEMAND, "x": DEMAND / 2 + 1.1, "y": DEMAND / 2 - 0.9}
    estimate = invopt.fit(model, data, loss=loss)
    assert estimate.theta["b"] - estimate.theta["a"] == pytest.approx(2, abs=0.3)
    assert abs(estimate.theta["a"]) < (100 if loss == "auto" else 1e4)
    assert estimate.status != "optimal"
