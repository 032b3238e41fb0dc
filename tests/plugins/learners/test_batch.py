import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from tests import families


def with_bounds(family, lower, upper):
    return invopt.Model.of(family.model.forward, dict.fromkeys(family.truth, (lower, upper)))


@pytest.mark.parametrize("name", families.FURTHER)
def test_it_explains_the_data_as_well_as_the_truth_does(name):
    family = families.FURTHER[name](7)
    data = family.data(30 if "knapsack" in name else 60)
    assert family.loss(data, invopt.fit(family.model, data).theta) <= 1.02 * family.loss(data)


@pytest.mark.parametrize(
    "draw",
    [families.consumer, families.paper_budget, families.transshipment, families.usage_rates],
)
def test_exact_data_give_the_truth(draw):
    family = draw(1)
    estimate = invopt.fit(family.model, family.data(80, noise=0))
    assert estimate.theta == pytest.approx(family.truth, abs=1e-6)
    assert estimate.status == "optimal"


def test_a_slope_that_is_only_rounding_does_not_stall_the_descent():
    family = families.costs_and_bounds(0)
    assert invopt.fit(family.model, family.data(100, noise=0)).mean_loss < 1e-15


def test_noisy_data_are_not_called_optimal():
    family = families.consumer(0)
    assert invopt.fit(family.model, family.data(50)).status == "local"


def test_the_replay_reaches_the_best_loss_known(cases, outside_data):
    model = invopt.load_model(cases / "consumer.toml")
    table = outside_data / "consumer_replay/observations.csv"
    assert invopt.fit(model, table, loss="squared").mean_loss <= 0.2105


def test_lp_costs_predict_far_better_than_the_papers_update():
    family = families.lp_costs(3)
    data = family.data(200)
    paper = invopt.fit(family.model, data, learner="implicit", rate=5)
    assert 20 * family.error(invopt.fit(family.model, data).theta) < family.error(paper.theta)


def test_prices_fix_the_costs_of_the_plants_that_set_them(cases):
    theta = invopt.fit(invopt.load_model(cases / "idle_plant.toml"), cases / "idle_plant.csv").theta
    assert (theta["cheap"], theta["middle"]) == pytest.approx((20, 50))
    assert 60 < theta["peak"] < 190


def test_it_leaves_a_flat_region():
    family = families.paper_budget(0)
    model = invopt.Model.of(family.model.forward, {"budget": (0, 5000, 4000)})
    assert invopt.fit(model, family.data(200)).theta["budget"] == pytest.approx(40, abs=2)


@pytest.mark.parametrize("draw", [families.lp_costs, families.qp_sides, families.curvatures])
def test_unknowns_need_no_bounds(draw):
    family = draw(0)
    data = family.data(50, noise=0.1)
    estimate = invopt.fit(with_bounds(family, None, None), data)
    assert family.loss(data, estimate.theta) <= 1.02 * family.loss(data)


@pytest.mark.parametrize(
    "plan",
    [{}, {"loss": "suboptimality"}, {"loss": "fenchel-young"}, {"learner": "gradient"}],
    ids=str,
)
def test_free_costs_never_collapse_to_zero(plan):
    family = families.lp_costs(0, 4, 3)
    estimate = invopt.fit(with_bounds(family, 0, 10), family.data(30, noise=0.05), **plan)
    assert np.mean(list(estimate.theta.values())) > 1
    assert any("cannot fix their scale" in note for note in estimate.notes)


def test_relations_among_unknowns_hold():
    family = families.consumer(0, 3)
    relations = ["r1 + r2 == 3", "r3 <= r1 - 0.5"]
    bounds = dict.fromkeys(family.truth, (0, 5))
    model = invopt.Model.of(family.model.forward, bounds, unknown_constraints=relations)
    data = family.data(100)
    r1, r2, r3 = invopt.fit(model, data, loss="squared").theta.values()
    assert r1 + r2 == pytest.approx(3)
    assert r3 <= r1 - 0.5 + 1e-9

    def loss(free):
        return family.loss(data, {"r1": free[0], "r2": 3 - free[0], "r3": free[0] - 0.5 - free[1]})

    other = scipy.optimize.minimize(loss, [1.5, 0.2], bounds=[(0.5, 3), (0, 1)], method="Powell")
    assert loss([r1, r1 - 0.5 - r3]) <= other.fun + 1e-7


def test_an_unknown_hessian_stays_convex():
    # The records rise with the price, which only a concave cost would explain.
    model = invopt.make_model(
        "qp", variables=["x"], Q=["q"], c=["p"], lower=-5, upper=5, unknowns={"q": (-3, 3, -1)}
    )
    prices = np.linspace(-1, 1, 10)
    assert invopt.fit(model, {"p": prices, "x": prices}).theta["q"] == pytest.approx(3)


@pytest.mark.parametrize(("option", "expected"), [("ridge", 4 / 3 + 1), ("l1", 4.0)])
def test_a_pull_matches_its_closed_form(option, expected):
    # x = r, so the objective is (r − 5)² + 2 (r − 1)², or (r − 5)² + 2 |r − 1|.
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-r"], unknowns={"r": (-9, 9)})
    estimate = invopt.fit(model, {"x": [4.0, 6.0]}, prior={"r": 1}, **{option: 2})
    assert estimate.theta["r"] == pytest.approx(expected, abs=1e-6)


def test_a_row_weight_counts_as_repeated_rows():
    keys = {"variables": ["x"], "Q": [1], "c": ["-r"], "unknowns": {"r": (-9, 9)}}
    model = invopt.make_model("qp", row_weight="w", **keys)
    assert invopt.fit(model, {"x": [1.0, 5.0, 99], "w": [3, 1, 0]}).theta["r"] == pytest.approx(2)


def test_a_column_in_small_units_is_not_drowned():
    rng = np.random.default_rng(0)
    keys = {"variables": ["x"], "Q": [1], "c": ["-r"], "unknowns": {"r": (0, 9)}}
    model = invopt.make_model("qp", observed={"grams": "1000 * x", "kilos": "x"}, **keys)
    data = {"grams": rng.normal(3000, 1000, 50), "kilos": rng.normal(3, 0.01, 50)}
    assert invopt.fit(model, data).theta["r"] == pytest.approx(3, abs=0.01)


def test_a_large_table_gives_the_same_fit_with_two_jobs():
    family = families.lp_sides(0, 3, 2)
    data = family.data(4500)
    assert invopt.fit(family.model, data, jobs=2).theta == invopt.fit(family.model, data).theta


@settings(max_examples=12)
@given(st.booleans(), st.integers(0, 50), st.tuples(*[st.integers(-4, 4)] * 3))
def test_units_do_not_change_the_predictions(quadratic, seed, powers):
    rng = np.random.default_rng(seed)
    matrix, truth = rng.uniform(0.2, 1, (2, 4)), rng.uniform(1, 5, 4)

    def model(unknown, row, objective):
        keys = {"Q": np.full(4, objective)} if quadratic else {}
        return invopt.make_model(
            "qp" if quadratic else "lp",
            variables=families.names("x", 4),
            c=[f"{objective * unknown} * c1"] + [f"{objective} * c{j}" for j in (2, 3, 4)],
            A=matrix * [[row], [1]],
            b=[f"{row} * b1", "b2"],
            lower=0,
            unknowns={"c1": (1 / unknown, 5 / unknown)} | dict.fromkeys(["c2", "c3", "c4"], (1, 5)),
            **keys,
        )

    plain = model(1.0, 1.0, 1.0)
    family = families.Family(
        plain, dict(zip(plain.unknowns.names, truth, strict=True)), (1, 3), rng
    )
    data = family.data(40, noise=0.1)
    ours, theirs = (
        invopt.fit(m, data, loss="squared").predict(data)
        for m in (plain, model(*10.0 ** np.array(powers)))
    )
    for name in plain.variables:
        assert theirs[name] == pytest.approx(ours[name], abs=1e-3)
