import numpy as np
import pytest
import scipy.stats

import invopt_framework as invopt
from tests import families
from tests.benchmarks import coverage

LEVEL = {"variables": ["x"], "Q": [1], "c": ["-r"], "unknowns": {"r": (-9, 9)}}


def ends(found):
    return found.low, found.high


def test_an_idle_plant_is_bounded_only_below(cases):
    model = invopt.load_model(cases / "idle_plant.toml")
    found = invopt.fit(model, cases / "idle_plant.csv").identification
    assert [one.verdict for one in found.values()] == ["determined", "determined", "bounded-below"]
    # The prices are whole numbers, so each may be off by a half.
    assert ends(found["cheap"]) == pytest.approx((19.5, 20.5), abs=0.05)
    assert ends(found["peak"]) == pytest.approx((49.5, 200), abs=0.5)
    assert found["peak"].statement.startswith("the data only show peak >= 49.")


@pytest.mark.parametrize("plan", [{}, {"learner": "newton"}], ids=str)
def test_a_dip_that_noise_explains_does_not_end_a_flat_stretch(cases, outside_data, plan):
    model = invopt.load_model(cases / "consumer.toml")
    table = outside_data / "consumer_replay/observations.csv"
    found = dict(invopt.fit(model, table, **plan).identification)
    r4 = found.pop("r4")
    assert (r4.verdict, r4.low) == ("bounded-above", 0)
    assert 0.15 < r4.high < 0.22
    assert {one.verdict for one in found.values()} == {"determined"}


def test_no_cost_of_a_unit_that_never_ran_is_determined(outside_data):
    from tests.benchmarks.outside_models import rts_gmlc

    market = rts_gmlc(60, outside_data)
    found = invopt.fit(market.model, market.data).identification
    idle = [name for name in found if not np.any(market.data[f"on_{name[5:-3]}"])]
    assert len(idle) >= 120
    assert {found[name].verdict for name in idle} == {"undetermined"}
    assert any(one.verdict == "determined" for one in found.values())


@pytest.mark.parametrize("count", [4, 50])
def test_a_mean_gets_students_interval(count):
    x = np.random.default_rng(count).normal(2, 0.5, count)
    found = invopt.fit(invopt.make_model("qp", **LEVEL), {"x": x}).identification["r"]
    assert found.verdict == "determined"
    assert ends(found) == pytest.approx(
        scipy.stats.ttest_1samp(x, 0).confidence_interval(), abs=1e-4
    )


def test_one_row_cannot_show_its_noise():
    found = invopt.fit(invopt.make_model("qp", **LEVEL), {"x": [1.0]}).identification["r"]
    assert (found.verdict, *ends(found)) == ("not-assessed", None, None)


@pytest.mark.parametrize(("bounds", "verdict"), [((0, 5), "bounded-above"), ({}, "undetermined")])
def test_the_parts_of_a_sum_are_not_determined(bounds, verdict):
    unknowns = dict.fromkeys("ab", bounds)
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-a - b"], unknowns=unknowns)
    found = invopt.fit(model, {"x": [3.1, 2.9, 3.05, 2.97]}).identification["a"]
    assert found.verdict == verdict
    assert "in combination with b" in found.statement


def test_exact_lp_data_give_the_polyhedrons_range():
    # The own plant runs when the price is 4 or 6, and not when it is 1 or 2.5.
    keys = {"variables": ["own", "bought"], "c": ["cost", "price"], "A": [[1, 1]], "b": [1]}
    model = invopt.make_model("lp", lower=0, unknowns={"cost": (0, 10)}, **keys)
    data = {"price": [1, 2.5, 4, 6], "own": [0, 0, 1, 1], "bought": [1, 1, 0, 0]}
    found = invopt.fit(model, data).identification["cost"]
    assert (found.verdict, *ends(found)) == ("interval", pytest.approx(2.5), pytest.approx(4))


def test_a_capacity_that_never_binds_is_bounded_below():
    keys = {"variables": ["x"], "Q": [1], "c": ["-want"], "upper": "cap"}
    model = invopt.make_model("qp", unknowns={"cap": (0, None)}, **keys)
    want = np.linspace(1, 3, 40)
    data = {"want": want, "x": want + np.random.default_rng(0).normal(0, 0.01, 40)}
    found = invopt.fit(model, data).identification["cap"]
    assert (found.verdict, found.high) == ("bounded-below", None)
    assert found.low == pytest.approx(3, abs=0.06)


def test_an_estimate_on_a_bound_says_so():
    found = invopt.fit(invopt.make_model("qp", **LEVEL), {"x": [9.4, 9.6, 9.5]}).identification["r"]
    assert found.high == 9
    assert "rests on your upper bound" in found.statement


def test_wild_rows_do_not_widen_a_robust_fits_interval():
    x = np.random.default_rng(0).normal(2, 0.1, 100)
    x[:5] = 1e4
    found = invopt.fit(invopt.make_model("qp", **LEVEL), {"x": x}, loss="robust").identification[
        "r"
    ]
    assert 1.95 < found.low < found.high < 2.05


@pytest.mark.parametrize("draw", [families.consumer, families.qp_sides, families.lp_costs])
def test_the_intervals_hold_the_truth(draw):
    assert np.mean([held for _, held in coverage.trials(draw, range(6))]) >= 0.88


@pytest.mark.parametrize("seed", [201, 207])
def test_a_profile_follows_a_bent_valley_and_is_not_blocked_by_an_idle_cost(seed):
    # The true costs fit these tables within a χ² of 6, on seven and six degrees of freedom.
    assert all(held for _, held in coverage.trials(families.semidefinite, [seed]))


def test_the_cost_of_a_hidden_variable_that_touches_nothing_is_undetermined():
    model = invopt.make_model(
        "lp",
        variables=["seen", "hidden"],
        c=["a + p", "b + q"],
        lower=0,
        upper=1,
        observed=["seen"],
        unknowns=dict.fromkeys("ab", (-3, 3)),
    )
    p, q = np.random.default_rng(0).normal(size=(2, 40))
    found = invopt.fit(model, {"p": p, "q": q, "seen": 1.0 * (p < -0.5)}).identification
    assert (found["b"].verdict, *ends(found["b"])) == ("undetermined", -3, 3)
    assert found["a"].low <= 0.5 <= found["a"].high


def test_a_hidden_variable_may_change_unseen_long_before_it_crowds_out_another():
    # `hidden` is made once b + q < 0, but takes the room of `seen` only when b + q < p - 1.
    keys = {"variables": ["seen", "hidden"], "c": ["p - 1", "b + q"], "A": [[1, 1]], "b": [1.5]}
    model = invopt.make_model(
        "lp", relations="<=", lower=0, upper=1, observed=["seen"], unknowns={"b": (-9, 30)}, **keys
    )
    rng = np.random.default_rng(0)
    signals = {"p": rng.choice([-3.0, 3.0], 40), "q": rng.uniform(-0.5, 0.5, 40)}
    seen = invopt.predict(model, signals, {"b": -2})["seen"]
    found = invopt.fit(model, signals | {"seen": seen}).identification["b"]
    assert found.verdict == "bounded-below"
    assert -9 < found.low <= -3.4
