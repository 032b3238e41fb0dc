import tomllib

import numpy as np
import pytest

import invopt_framework as invopt
from tests.running import SMALL_MODEL, least_squares, small_data

MODEL = invopt.make_model(**tomllib.loads(SMALL_MODEL))


def block(data, *names):
    return np.column_stack([data[name] for name in names])


@pytest.mark.parametrize("holdout", [10, 0.25])
def test_the_three_errors_match_a_direct_computation(holdout):
    data = small_data(40) | {"x2": np.where(np.arange(40) % 7, small_data(40)["x2"], np.nan)}
    estimate = invopt.fit(MODEL, data, holdout=holdout)
    y, x = block(data, "x1", "x2"), np.column_stack([np.ones(40), block(data, "u1", "u2")])
    a, b = estimate.theta.values()
    lines = np.zeros((40, 2))
    for j in range(2):
        seen = np.flatnonzero(~np.isnan(y[:30, j]))
        lines[:, j] = x @ np.linalg.lstsq(x[seen], y[seen, j])[0]
    guesses = (x[:, 1:] * (a, 1) + (0, b), np.nanmean(y[:30], axis=0), lines)
    found = estimate.validation
    assert (found.rows, estimate.observations, found.verdict) == (10, 30, "better")
    assert a == pytest.approx(least_squares({k: v[:30] for k, v in data.items()})["a"])
    assert (found.model_error, found.mean_error, found.regression_error) == pytest.approx(
        [np.nansum((guess - y)[30:] ** 2) / 10 for guess in guesses]
    )


@pytest.mark.parametrize("seed", range(12))
def test_shuffled_decisions_do_no_better_than_the_mean(seed):
    data = small_data(80, seed)
    order = np.random.default_rng(seed).permutation(80)
    data |= {name: data[name][order] for name in ("x1", "x2")}
    found = invopt.fit(MODEL, data, holdout=0.25).validation
    assert found.verdict == "no-better"
    assert "does no better than the mean" in found.statement


def test_a_lead_that_chance_explains_is_no_better():
    # These signals hardly move the decision, so the model and the mean are all but tied.
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        u1, u2 = rng.normal(2, 1e-3, (2, 40))
        data = {"u1": u1, "u2": u2, "x1": rng.normal(2 * u1), "x2": rng.normal(1 + u2)}
        found.append(invopt.fit(MODEL, data, holdout=20).validation)
    assert sum(one.model_error < one.mean_error for one in found) >= 5
    assert sum(one.verdict != "no-better" for one in found) <= 2


def test_one_row_cannot_rule_out_chance():
    assert invopt.fit(MODEL, small_data(20), holdout=1).validation.verdict == "unclear"


def test_a_wrong_model_is_told_that_a_regression_does_better():
    data = small_data(100)
    data["x2"] = data["x2"] + data["u2"]
    statement = invopt.fit(MODEL, data, holdout=40).validation.statement
    assert "A linear regression predicts them better" in statement


def test_a_tie_is_scored_by_the_decision_that_a_solve_returns():
    keys = {"variables": ["x"], "c": ["cost"], "lower": 0, "upper": 1}
    model = invopt.make_model("lp", **keys, unknowns={"cost": (0, 0)})
    estimate = invopt.fit(model, {"x": [0.5] * 6}, learner="implicit", holdout=2)
    assert estimate.mean_loss == pytest.approx(0, abs=1e-9)
    assert estimate.validation.model_error == pytest.approx(0.25)


def test_the_mean_stands_in_where_the_model_has_no_optimum():
    keys = {"variables": ["x"], "c": [1], "A": [[1]], "b": ["need + extra"], "upper": 9}
    model = invopt.make_model("lp", **keys, unknowns={"extra": (0, 2)})
    found = invopt.fit(model, {"need": [1, 3, 2, 20], "x": [2, 4, 3, 9]}, holdout=2).validation
    assert found.unsolved_rows == 1
    assert found.model_error == pytest.approx((9 - 3) ** 2 / 2, abs=1e-4)


def test_the_worst_rows_are_the_spoiled_ones():
    data = small_data(60)
    data["x2"][[7, 30]] += (3, -5)
    estimate = invopt.fit(MODEL, data)
    first, second, *rest = estimate.worst_rows
    assert (first.row, first.column, second.row, len(rest)) == (31, "x2", 8, 3)
    assert first.observed == data["x2"][30]
    assert first.predicted == pytest.approx(estimate.theta["b"] + data["u2"][30])
    assert estimate.validation is None
    assert not invopt.fit(MODEL, small_data(9, noise=0)).worst_rows
