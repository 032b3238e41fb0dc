import numpy as np
import pytest

import invopt_framework as invopt
from tests import families


@pytest.mark.parametrize("count", [5, 8])
@pytest.mark.parametrize(
    "draw",
    [lambda seed: families.consumer(seed, 4), families.paper_budget, families.transshipment],
    ids=["consumer", "budget", "transshipment"],
)
def test_it_is_never_worse_than_batch_and_agrees_with_scip(draw, count):
    pytest.importorskip("pyscipopt")
    family = draw(2)
    data = family.data(count)
    exact = invopt.fit(family.model, data, learner="exact-batch")
    scip = invopt.fit(family.model, data, learner="exact-batch", backend="scip")
    assert (exact.status, scip.status) == ("optimal", "optimal")
    assert exact.mean_loss <= invopt.fit(family.model, data).mean_loss + 1e-9
    assert exact.mean_loss == pytest.approx(scip.mean_loss, rel=1e-6)


def test_it_matches_a_grid_search():
    family = families.paper_budget(4)
    data = family.data(6)
    grid = min(family.loss(data, {"budget": budget}) for budget in np.linspace(0, 100, 201))
    assert grid - 1e-4 < invopt.fit(family.model, data, learner="exact-batch").mean_loss <= grid


def test_at_the_time_limit_it_gives_the_best_found_and_a_gap():
    family = families.paper_consumer(0)
    data = family.data(25)
    estimate = invopt.fit(family.model, data, learner="exact-batch", time_limit=0.05)
    assert estimate.status == "time-limit"
    assert 0 < estimate.gap <= estimate.mean_loss + 1e-9
    assert estimate.mean_loss <= invopt.fit(family.model, data).mean_loss + 1e-9


def test_it_does_not_return_zero_costs():
    family = families.lp_costs(0, 3, 2)
    model = invopt.Model.of(family.model.forward, dict.fromkeys(family.truth, (0, 5)))
    assert max(invopt.fit(model, family.data(5), learner="exact-batch").theta.values()) > 1
