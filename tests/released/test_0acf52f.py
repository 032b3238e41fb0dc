"""Files that release 0acf52f wrote. resumed-0acf52f.json is what it made of its own states."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import invopt_framework as invopt
from tests.running import invoke

HERE = Path(__file__).parent
RESUMED = json.loads((HERE / "resumed-0acf52f.json").read_text())
CURVATURE = np.array([2.36, 3.465, 3.127, 0.0791, 4.886, 2.11, 9.519, 9.999, 2.517, 9.867])


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "0acf52f", tmp_path / "copy"))


def demand(theta, prices):
    """Solve the consumer's problem by a search for the budget's multiplier."""

    def bought(multiplier):
        return np.maximum(np.array(list(theta.values())) - multiplier * prices, 0) / CURVATURE

    binds = prices @ bought(0) > 40
    return bought(brentq(lambda m: prices @ bought(m) - 40, 0, 10, xtol=1e-14) if binds else 0)


def append(data, state):
    command = "fit", "consumer.toml", data, "--state", state, "--append", "--no-identification"
    return json.loads(invoke(*command, "--json").stdout)


@pytest.mark.parametrize(("data", "name"), [("later.csv", "estimate"), ("homes.csv", "groups")])
def test_an_estimate_predicts_silently_what_its_values_imply(data, name):
    saved = json.loads(Path(f"{name}.json").read_text())
    result = invoke("predict", "consumer.toml", data, "--estimate", f"{name}.json")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert (len(table), result.stderr) == (len(pd.read_csv(data)), "")
    for _, row in table.iterrows():
        theta = (saved["groups"][row["home"]] if name == "groups" else saved)["theta"]
        prices, bought = (row.filter(regex=f"^{c}").to_numpy(float) for c in "px")
        assert bought == pytest.approx(demand(theta, prices), abs=1e-6)


@pytest.mark.parametrize("name", RESUMED)
def test_a_state_carries_on_as_in_the_release(name):
    for data in "later.csv", "first.csv", "later.csv":
        estimate = append(data, f"state-{name}.json")
        assert estimate["observations"] == 60
        assert list(estimate["theta"].values()) == pytest.approx(RESUMED[name]["theta"], abs=1e-5)
        assert estimate["running_loss"] == pytest.approx(RESUMED[name]["running_loss"], rel=1e-5)


def test_a_state_that_the_release_appended_to_knows_both_its_inputs(cases):
    shutil.copy(cases / "state_format_1_appended.json", "s.json")
    Path("grown.csv").write_text(Path("later.csv").read_text() + 3 * (19 * "1," + "1\n"))
    inputs = "first.csv", "later.csv", "grown.csv", "first.csv", "later.csv"
    assert [append(data, "s.json")["observations"] for data in inputs] == [60, 60, 63, 63, 63]


def test_a_newton_state_keeps_what_its_first_rows_taught():
    model = invopt.load_model("consumer.toml")
    best = invopt.fit(model, pd.concat(map(pd.read_csv, ("first.csv", "later.csv")))).vector
    estimate = append("later.csv", "state-newton.json")
    error = np.linalg.norm(model.unknowns.vector(estimate["theta"]) - best)
    assert estimate["observations"] == 60
    assert error < 0.05 * np.linalg.norm(best)
    assert error < 0.5 * np.linalg.norm(invopt.fit(model, "later.csv").vector - best)


def test_the_state_of_a_linear_model_is_accepted():
    command = "fit plants.toml plants.csv --state state-plants.json --json --no-identification"
    estimate = json.loads(invoke(*command.split()).stdout)
    assert estimate["observations"] == 60
    assert any("Skipped the first 60 rows" in note for note in estimate["notes"])
    assert estimate["theta"] == pytest.approx({"coal_cost": 52.7523, "oil_cost": 60.2218}, abs=1e-4)
