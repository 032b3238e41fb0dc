import itertools

import numpy as np
import pytest
import scipy.optimize

import invopt_framework as invopt
from tests import families

CONVEX = ["suboptimality", "kkt-residual", "fenchel-young"]


@pytest.mark.parametrize("loss", CONVEX)
def test_exact_data_give_the_truth(loss):
    family = families.consumer(0, 4)
    estimate = invopt.fit(family.model, family.data(30, noise=0), loss=loss)
    assert estimate.theta == pytest.approx(family.truth, abs=1e-5)
    assert estimate.status == "optimal"


@pytest.mark.parametrize("loss", [*CONVEX, "augmented-suboptimality"])
def test_infeasible_records_are_accepted(loss):
    family = families.consumer(0, 2)
    data = family.data(20, noise=0.02)
    assert (data["p1"] * data["x1"] + data["p2"] * data["x2"] > 8).any()
    options = {"margin": 0.01} if loss.startswith("augmented") else {}
    assert family.error(invopt.fit(family.model, data, loss=loss, **options).theta) < 1e-3


@pytest.mark.parametrize("loss", ["suboptimality", "fenchel-young"])
@pytest.mark.parametrize("draw", [families.lp_costs, lambda seed: families.knapsack(seed, 5)])
def test_a_minimiser_on_a_tie_still_reproduces_exact_data(draw, loss):
    family = draw(0)
    data = family.data(20, noise=0)
    assert family.loss(data, invopt.fit(family.model, data, loss=loss).theta) < 1e-12


@pytest.mark.parametrize(("loss", "margin"), [("suboptimality", 0), ("augmented-suboptimality", 1)])
def test_cutting_planes_match_an_lp_over_every_packing(loss, margin):
    family = families.knapsack(0, 4)
    model = invopt.Model.of(family.model.forward, dict.fromkeys(family.truth, (1, 3)))
    signals, rng = family.signals(12), np.random.default_rng(0)
    packings = np.array(list(itertools.product([0, 1], repeat=4)))
    fitting = [packings[packings @ sizes <= 4.8] for sizes in np.transpose(list(signals.values()))]
    chosen = np.array([rng.choice(options) for options in fitting])
    rows = [
        (np.concatenate((x - y, -np.eye(12)[i])), -margin * np.abs(x - y).sum())
        for i, (options, y) in enumerate(zip(fitting, chosen, strict=True))
        for x in options
    ]
    least = scipy.optimize.linprog(
        [0] * 4 + [1] * 12, *zip(*rows, strict=True), bounds=[(1, 3)] * 4 + [(None, None)] * 12
    )
    data = signals | dict(zip(model.variables, chosen.T, strict=True))
    estimate = invopt.fit(model, data, loss=loss)
    values = np.array(list(estimate.theta.values()))
    found = sum(
        ((options - y) @ values + margin * np.abs(options - y).sum(axis=1)).max()
        for options, y in zip(fitting, chosen, strict=True)
    )
    assert estimate.status == "optimal"
    assert found == pytest.approx(least.fun, abs=1e-4)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_duality_is_refused_with_a_distance(loss):
    family = families.consumer(0, 2)
    with pytest.raises(invopt.PlanningError, match="supplies"):
        invopt.fit(family.model, family.data(3), loss=loss, reformulation="duality")


def test_big_m_alone_runs_the_papers_method():
    family = families.consumer(0, 2)
    assert invopt.fit(family.model, family.data(2), reformulation="kkt-bigm").plan == {
        "learner": "implicit",
        "loss": "squared",
        "reformulation": "kkt-bigm",
        "backend": "daqp+highs",
    }
