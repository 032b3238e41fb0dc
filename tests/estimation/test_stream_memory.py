"""The default stream keeps what old rows proved, and leaves a start at which all costs tie."""

import numpy as np
import pytest

import invopt_framework as invopt
from tests.families import rows_of


def plants(costs, unknowns):
    keys = {"A": [[1, 1, 1]], "relations": "==", "b": ["demand"], "lower": 0, "upper": 100}
    return invopt.make_model("lp", variables=["a", "b", "c"], c=costs, unknowns=unknowns, **keys)


def streamed(model, signals, truth, noise):
    rng, stream = np.random.default_rng(1), invopt.Stream(model)
    exact = invopt.predict(model, signals, truth)
    size = len(next(iter(signals.values())))
    noisy = {name: exact[name] + rng.normal(0, noise, size) for name in model.observed.columns}
    for row in rows_of(signals | noisy):
        stream.update(row)
    return stream.theta


def test_a_volatile_month_still_counts_after_a_long_calm():
    model = plants(["coal", "gas", "oil"], {"coal": (0, 200), "oil": (0, 200)})
    rng = np.random.default_rng(0)
    gas = np.append(rng.uniform(20, 80, 120), rng.uniform(44, 48, 600))
    signals = {"gas": gas, "demand": rng.uniform(50, 250, len(gas))}
    theta = streamed(model, signals, {"coal": 35, "oil": 60}, 2.0)
    assert theta == pytest.approx({"coal": 35, "oil": 60}, abs=2)


def test_a_few_early_rows_still_show_a_cap():
    model = invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["-p"], lower=0, upper="cap", unknowns={"cap": (0, 200)}
    )
    p = np.random.default_rng(0).uniform(0.5, 4.5, 700)
    p[[20, 50, 90]] = 45, 60, 80
    assert streamed(model, {"p": p}, {"cap": 30}, 0.1)["cap"] == pytest.approx(30, abs=0.2)


def test_a_tied_start_is_left():
    model = plants(["ca", "cb", "cc"], dict.fromkeys(("ca", "cb", "cc"), (0, 5)))
    signals = {"demand": np.linspace(30, 280, 12)}
    theta = streamed(model, signals, {"ca": 2, "cb": 1, "cc": 4}, 0.0)
    assert theta["cb"] < theta["ca"] < theta["cc"]
