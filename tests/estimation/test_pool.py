"""The pool of decisions, and the fits that depend on what it holds."""

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.estimation.cost_search import CostSearch
from invopt_framework.estimation.pool import Pool
from invopt_framework.files.tables import read_observations
from tests import families


def misfit_of(model, table):
    context = invopt.Stream(model, learner="newton").context
    return invopt.Misfit(context, read_observations(model, table))


def test_a_large_common_cost_hides_no_lead():
    first, second = np.array([[0.0, 5000.0]]), np.array([[1e-4, 5000.0]])
    pool = Pool(np.ones(1), np.ones(1), first, np.ones(1), np.ones((1, 1)))
    assert pool.add(np.arange(1), second, np.array([9.0]), np.array([[3.0]])) == 1
    assert [pool.value(np.array([cost])) for cost in (1.0, 0.0, -1.0)] == [1, 9, 9]


def test_new_weights_give_the_members_the_losses_of_a_new_pool():
    family = families.lp_costs(0)
    plain = misfit_of(family.model, family.data(20))
    weighted = plain.replaced(weights=np.arange(1.0, 1 + plain.data.values.shape[1]))
    kept, new = (
        CostSearch(misfit, misfit(plain.sizes.centre), np.random.default_rng(0))
        for misfit in (plain, weighted)
    )
    for costs in kept, new:
        costs.restart(costs.best)
    assert kept.holds_for(weighted, new.best)
    kept.reweigh(weighted)
    assert kept.pool.counts.max() > 1
    assert kept.pool.losses[kept.pool.held] == pytest.approx(new.pool.losses[new.pool.held])


def test_leaning_to_the_records_leaves_no_row_unbounded(monkeypatch):
    """Nothing limits `spare` and it is free, so any pull on it would be without end."""
    model = invopt.make_model(
        "lp",
        variables=["own", "bought", "spare"],
        c=["cost", "price", 0],
        A=[[1, 1, 0]],
        b=[1],
        lower=0,
        unknowns={"cost": (1, 5)},
    )
    price = np.linspace(1, 5, 20)
    table = {"price": price, "own": 1.0 * (price > 2), "bought": 1.0 * (price <= 2), "spare": price}
    misfit = misfit_of(model, table)
    costs = CostSearch(misfit, misfit(np.array([2.5])), np.random.default_rng(0))
    found, solve = [], misfit.forward.solve_near
    monkeypatch.setattr(
        misfit.forward, "solve_near", lambda *at: found.append(solve(*at)) or found[-1]
    )
    costs.restart(costs.best)
    assert [decisions.solved.all() for decisions in found] == [True, True]
    assert costs.pool.floor < costs.best.value


def nearly_linear(seed, n=12, unknown=7):
    """Plants whose costs have a slight curvature, and differ by little."""
    rng = np.random.default_rng(seed)
    costs = rng.choice([1.7, 2.2, 2.3], n) * rng.uniform(1, 1.01, n)
    truth = {f"c{j}": costs[j] for j in range(unknown)}
    variables = [f"x{j}" for j in range(n)]
    model = invopt.make_model(
        "qp",
        variables=variables,
        Q=np.full(n, 2e-4),
        c=[*truth, *costs[unknown:]],
        A=np.tile(np.eye(3), n // 3),
        b=["d0", "d1", "d2"],
        lower=0,
        upper=rng.uniform(20, 40, n),
        unknowns=dict.fromkeys(truth, (0, 4)),
    )
    table = invopt.predict(model, {f"d{k}": rng.uniform(10, 80, 30) for k in range(3)}, truth)
    for name in variables:
        table[name] = table[name] + rng.normal(0, 0.3, 30)
    return misfit_of(model, table), table, model.unknowns.vector(truth)


def test_a_slight_curvature_does_not_shrink_the_range_of_the_costs():
    assert nearly_linear(0)[0].sizes.scale == pytest.approx(4)


def test_a_qp_that_is_nearly_an_lp_is_searched_through_the_pool():
    misfit, table, truth = nearly_linear(1)
    estimate = invopt.fit(misfit.context.model, table, effort=0.2)
    assert "a pool of decisions" in estimate.notes[0]
    assert estimate.mean_loss <= 1.02 * misfit(truth).value
