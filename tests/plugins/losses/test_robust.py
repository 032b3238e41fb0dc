import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_plugins.losses.robust import Robust
from tests import families
from tests.benchmarks.robust import with_wild_rows
from tests.running import SMALL_MODEL, small_data

MODEL = invopt.make_model(**tomllib.loads(SMALL_MODEL))


@pytest.mark.parametrize("size", [3, 1e6])
def test_wild_rows_cost_less_than_twice_the_error(size):
    family = families.consumer(0)
    clean = family.data(200)
    wild = with_wild_rows(family, clean, size)
    base, robust, squared = (
        family.error(invopt.fit(family.model, data, loss=loss).theta)
        for data, loss in [(clean, "squared"), (wild, "robust"), (wild, "squared")]
    )
    assert robust < 2 * base < squared


@pytest.mark.parametrize(
    ("learner", "noise", "within"),
    [("batch", 0, 1e-5), ("batch", 0.1, 0.02), ("newton", 0.1, 0.03)],
)
def test_the_truth_is_found_among_wild_rows(learner, noise, within):
    data = small_data(200, noise=noise)
    data["x1"][::20] += 50
    data["x2"][::20] *= 100
    theta = invopt.fit(MODEL, data, learner=learner, loss="robust").theta
    assert theta == pytest.approx({"a": 2, "b": 1}, abs=within)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.booleans())
def test_the_weights_give_the_slope(seed, calibrated):
    rng = np.random.default_rng(seed)
    residuals, direction = rng.standard_t(2, (2, 30, 3))
    loss = Robust().calibrated(residuals) if calibrated else Robust()
    above, below = (loss.residuals(None, residuals + h * direction)[0] for h in (1e-6, -1e-6))
    slope = (2 * loss.residuals(None, residuals)[1] * residuals * direction).sum(axis=1)
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-4, abs=1e-6)


def test_a_wild_cell_is_seen_in_any_units_beside_empty_and_exact_columns():
    residuals = np.random.default_rng(0).normal(size=(200, 4)) * (1e3, 1e-3, 0, np.nan)
    residuals[:5, 1] = 0.05
    residuals[5:10, 2] = 1e9
    residuals[5:10, 0] = 1e9
    loss = Robust().calibrated(residuals)
    weights = loss.residuals(None, np.nan_to_num(residuals))[1][:, 0]
    weights /= weights.max()
    assert weights[:10].max() < 1e-3
    assert weights[10:].mean() > 0.9
