"""Predicting with an estimate of another model, one that is not allowed, or one for each group."""

import io
import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import invopt_framework as invopt
from tests.running import SMALL_MODEL, csv_text, grouped_data, invoke

pytestmark = [pytest.mark.usefixtures("small_files"), pytest.mark.filterwarnings("error")]
KEYS = tomllib.loads(SMALL_MODEL)
MODEL = invopt.make_model(**KEYS)
ROW = {"u1": [1], "u2": [1]}


@pytest.mark.parametrize("command", ["predict", "simulate"])
def test_a_command_says_when_the_model_differs(command):
    invoke("fit", "m.toml", "d.csv", "--out", "e.json")
    call = command, "m.toml", "d.csv", "--estimate", "e.json"
    Path("m.toml").write_text(f"# A comment changes nothing.\n{SMALL_MODEL}")
    assert invoke(*call).stderr == ""
    Path("m.toml").write_text(SMALL_MODEL.replace("Q = [1, 1]", "Q = [2, 1]"))
    assert "Warning: the estimate was fitted to a different model" in invoke(*call).stderr
    Path("e.json").write_text('{"model": "my own note", "theta": {"a": 1, "b": 1}}')
    assert invoke(*call).stderr == ""


def test_python_checks_an_estimate_and_takes_a_mapping_as_it_is():
    estimate = invopt.fit(MODEL, "d.csv")
    a = estimate.theta["a"]
    assert_allclose(invopt.predict(invopt.make_model(**KEYS), ROW, estimate)["x1"], a)
    steeper = invopt.make_model(**KEYS | {"Q": [2, 1]})
    with pytest.warns(UserWarning, match="different model"):
        assert_allclose(invopt.simulate(steeper, ROW, estimate, noise=0)["x1"], a / 2)
    narrower = invopt.make_model(**KEYS | {"unknowns": {"a": (0, 1), "b": (0, 5)}})
    with pytest.raises(invopt.InputError, match=r"a = \S+ is outside its bounds \[0, 1\]"):
        invopt.predict(narrower, ROW, estimate)
    assert_allclose(invopt.predict(narrower, ROW, estimate.theta)["x1"], a)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (5.01, 0, "e.json: theta: a = 5.01 is outside its bounds [0, 5]"),
        (1, -1e-3, "b = -0.001 is outside"),
        (3, 2.01, "unknown_constraints do not allow a = 3, b = 2.01"),
        (5 + 1e-9, -1e-9, ""),
        (3.3334, 1.6667, ""),
    ],
)
def test_values_must_be_allowed_up_to_rounding(a, b, words):
    Path("m.toml").write_text('unknown_constraints = ["a + b <= 5"]' + SMALL_MODEL)
    Path("e.json").write_text(json.dumps({"theta": {"a": a, "b": b}}))
    result = invoke("predict", "m.toml", "d.csv", "--estimate", "e.json", code=2 if words else 0)
    assert words in result.stderr if words else not result.stderr


def test_each_row_gets_the_estimate_of_its_group():
    Path("g.csv").write_text(csv_text(grouped_data("007", "7")))
    invoke("fit", "m.toml", "g.csv", "--by", "who", "--out", "e.json")
    call = "predict", "m.toml", "-", "--estimate", "e.json"
    result = invoke(*call, stdin="Who,u1,u2\n7,3,1\n 007,3,1\nnew,3,1\n7,1,1\n")
    assert_allclose(pd.read_csv(io.StringIO(result.stdout))["x1"], [6, 3, np.nan, 2])
    assert "no estimate for who 'new': 1 of 4 rows left empty" in result.stderr
    assert "who 'new'" in invoke(*call, stdin="who,u1,u2\nnew,3,1\n", code=2).stderr
    assert "'who' is missing" in invoke(*call, stdin="u1,u2\n3,1\n", code=2).stderr
    with pytest.raises(invopt.InputError, match="an estimate for each who"):
        invopt.load_theta("e.json")


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame])
def test_python_predicts_by_group(kind):
    groups = invopt.fit_groups(MODEL, grouped_data(1, 2), "who", identification=False)
    groups.save("e.json")
    table = kind({"who": [2, 1, 2], "u1": [1, 3, 4], "u2": [1, 1, 1]})
    for theta in groups, "e.json":
        assert_allclose(invopt.predict(MODEL, table, theta)["x1"], [2, 3, 8])


def test_a_label_may_be_a_signal_too():
    Path("g.csv").write_text("u1,u2,x1,x2\n1,1.50,1,2.5\n1,2.0,3,3\n")
    groups = invopt.fit_groups(MODEL, "g.csv", "u2", identification=False)
    assert_allclose(invopt.predict(MODEL, "g.csv", groups)["x1"], [1, 3])
