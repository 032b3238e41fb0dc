import numpy as np
import pytest

import invopt_framework as invopt
from tests import families

LEVEL = {"variables": ["x"], "Q": [1], "c": ["-r"], "unknowns": {"r": (-9, 9, 0)}}


def test_newton_has_far_less_regret_than_the_papers_update():
    family = families.paper_consumer(0)
    data = family.data(600)
    newton = invopt.fit(family.model, data, learner="newton")
    paper = invopt.fit(family.model, data, learner="implicit", rate=5)
    floor = family.loss(data)
    assert 4 * (newton.running_loss - floor) < paper.running_loss - floor


@pytest.mark.parametrize("draw", [families.consumer, families.paper_budget])
def test_newton_with_forget_follows_a_jump(draw):
    before = draw(0)
    truth = {name: 0.6 * value for name, value in before.truth.items()}
    after = families.Family(before.model, truth, before.signal_range, before.rng)
    rows = families.rows_of(before.data(200, 0.05)) + families.rows_of(after.data(150, 0.05))
    stream = invopt.Stream(before.model, learner="newton", forget=0.97)
    for row in rows:
        stream.update(row)
    assert after.error(stream.theta) < 0.02 * after.error(before.truth)


def test_newtons_state_does_not_grow():
    stream, sizes = invopt.Stream(invopt.make_model("qp", **LEVEL), learner="newton"), []
    for value in np.random.default_rng(0).normal(2, 1, 600):
        stream.update({"x": value})
        sizes.append(sum(np.size(part) for part in stream.progress.state.values()))
    # The memory fills and is thinned by turns.
    assert max(sizes[300:]) == max(sizes[:300])
    assert stream.theta["r"] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("method", ["projected", "multiplicative"])
@pytest.mark.parametrize("draw", [families.lp_costs, families.knapsack])
def test_gradient_steps_remove_most_of_the_error(draw, method):
    family = draw(1)
    start = family.model.unknowns.named(family.model.unknowns.start)
    estimate = invopt.fit(family.model, family.data(150), learner="gradient", method=method)
    assert family.error(estimate.theta, 100) < 0.3 * family.error(start, 100)


@pytest.mark.parametrize(
    ("draw", "learner"),
    [
        (families.consumer, "newton"),
        (families.knapsack, "newton"),
        (lambda seed: families.knapsack(seed, 30), "gradient"),
        (lambda seed: families.large_lp(seed, 160, 5), "gradient"),
        (families.lp_costs, "newton"),
        (families.lp_sides, "newton"),
    ],
)
def test_a_stream_picks_its_learner_from_the_model(draw, learner):
    assert invopt.Stream(draw(0).model).plan["learner"] == learner


def test_a_stream_handles_observed_prices(cases):
    stream = invopt.Stream(invopt.load_model(cases / "idle_plant.toml"))
    for row in np.genfromtxt(cases / "idle_plant.csv", delimiter=",", names=True):
        stream.update({name: row[name] for name in row.dtype.names})
    assert (stream.theta["cheap"], stream.theta["middle"]) == pytest.approx((20, 50), abs=0.5)


@pytest.mark.parametrize("learner", ["implicit", "newton", "gradient"])
def test_a_warm_start_begins_near_the_truth(learner):
    family = families.consumer(0)
    cold = invopt.Stream(family.model, learner=learner)
    warm = invopt.Stream(family.model, learner=learner, warm_start=family.data(100, 0.05))
    assert family.error(warm.theta) < 0.02 * family.error(cold.theta)


def test_an_implicit_mini_batch_takes_the_mean_loss():
    # r minimises r²/2 + mean of (r − y)², which gives r = 2 ȳ / 3.
    model = invopt.make_model("qp", **LEVEL)
    estimate = invopt.fit(model, {"x": [1.0, 2.0, 6.0]}, learner="implicit", batch_size=3)
    assert estimate.theta["r"] == pytest.approx(2)


def test_the_theorems_step_follows_its_formula():
    constants = {"B": 9, "R": 3, "D": 9, "lam": 1, "kappa": 1}
    stream = invopt.Stream(invopt.make_model("qp", **LEVEL), rate="theorem", constants=constants)
    step = 9 / (2 * 12 * np.sqrt(2))
    assert stream.update({"x": 3}).theta["r"] == pytest.approx(2 * step * 3 / (1 + 2 * step))


def test_a_step_with_no_optimum_has_no_loss_but_still_updates():
    model = invopt.make_model(
        "lp", variables=["x"], c=[-1], lower="need", upper="cap", unknowns={"cap": (0, 9, 0)}
    )
    estimate = invopt.fit(model, {"need": [2, 1], "x": [4, 4]}, learner="implicit")
    assert estimate.missing_losses == 1
    assert estimate.trace.table[0, 3] == pytest.approx(8 / 3)
