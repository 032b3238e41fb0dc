import numpy as np
import pytest

import invopt_framework as invopt

PLANT = """
kind = "lp"
variables = ["on", "made", "bought"]
integer = ["on"]
c = [4, 1.5, "price"]
A = [[0, 1, 1], [-20, 1, 0]]
b = ["demand", 0]
relations = ["==", "<="]
lower = 0
upper = [1, "capacity", 99]
observed = ["made"]
unknowns = { capacity = { lower = 0, upper = 20 } }
"""


def test_exact_data_give_a_mixed_integer_models_capacity(tmp_path):
    (tmp_path / "plant.toml").write_text(PLANT)
    demand, price = np.linspace(1, 9, 12), np.tile([1.0, 3.0, 5.0], 4)
    made = np.minimum(demand, 6.3)
    data = {"demand": demand, "price": price, "made": made * (4 + 1.5 * made < price * made)}
    estimate = invopt.fit(invopt.load_model(tmp_path / "plant.toml"), data)
    assert estimate.theta["capacity"] == pytest.approx(6.3, abs=1e-8)
    assert estimate.identification["capacity"].verdict == "determined"
