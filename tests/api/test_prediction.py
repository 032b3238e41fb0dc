"""Predicting and simulating, in Python and on the command line."""

import csv
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import invopt_framework as invopt
from invopt_framework.cli.main import main
from invopt_framework.files.tables import read_observations

THETA = {"cheap": 20, "middle": 50, "peak": 90}
KEYS = {"variables": ["x"], "Q": [1], "c": ["-r"], "unknowns": {"r": (0, 9)}}


@pytest.fixture
def plants(cases):
    return invopt.load_model(cases / "idle_plant.toml")


@pytest.fixture
def run(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, table, *more, saved=None):
        (tmp_path / "e.json").write_text(json.dumps(saved or {"theta": THETA}))
        (tmp_path / "d.csv").write_text(table, "utf-8")
        model = str(cases / "idle_plant.toml")
        return CliRunner().invoke(main, [command, model, "d.csv", "--estimate", "e.json", *more])

    return run


def test_other_columns_are_carried_and_recorded_decisions_replaced(run):
    result = run("predict", "id;G1;Demand;note;note\n007;x;120,5;=1+1;-5\n")
    header, row = csv.reader(io.StringIO(result.stdout))
    assert header == ["id", "Demand", "note", "note.1", "g1", "g2", "g3", "price"]
    assert row[:4] == ["007", "120.5", "'=1+1", "-5"]
    assert list(map(float, row[4:])) == pytest.approx([100, 20.5, 0, 50])


def test_a_row_with_no_optimum_is_empty_and_named(run, plants):
    result = run("predict", "demand\n40\n999\n")
    assert (result.exit_code, result.stdout.splitlines()[2]) == (0, "999,,,,")
    assert "row 3 is infeasible" in result.stderr
    assert run("predict", "demand\n999\n").exit_code == 4
    with pytest.warns(UserWarning, match="row 2 is infeasible"):
        assert_allclose(invopt.predict(plants, {"demand": [40, 999]}, THETA)["g1"], [40, np.nan])


@pytest.mark.parametrize(
    ("more", "saved", "message"),
    [
        ((), {"format": 2, "theta": THETA}, "e.json: it has format 2"),
        ((), THETA, 'needs the key "theta"'),
        ((), {"theta": {"cheap": 1}}, "e.json: theta has no value for middle"),
        ((), {"theta": THETA | {"peak": None}}, "'peak' must be a finite number"),
        (("--out", "d.csv"), None, "would overwrite"),
        (("--out", "p.xlsx"), None, "cannot write a workbook"),
        (("--noise", "nan"), None, "noise must be"),
    ],
)
def test_mistakes_in_the_call(run, more, saved, message):
    result = run("simulate", "demand\n40\n", *more, saved=saved)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_a_simulated_file_reads_back_exactly(run, plants, suffix):
    table = 'day,demand\n"a,""b""\tc",40.5\nZürich,999\n'
    assert run("simulate", table, "--out", f"s.{suffix}", "--seed", "3").exit_code == 0
    with pytest.warns(UserWarning, match="infeasible"):
        expected = invopt.simulate(plants, "d.csv", THETA, seed=3)
    with pytest.warns(UserWarning, match="infeasible"):
        assert list(invopt.predict(plants, f"s.{suffix}", THETA)["day"]) == list(expected["day"])
    values = np.column_stack([expected[name] for name in plants.observed.columns])
    assert_array_equal(read_observations(plants, f"s.{suffix}").values, values)


def test_a_frame_gives_its_own_kind(plants):
    frame = pd.DataFrame({"demand": [40, 120], "g1": 0}, index=[7, 3])
    decided = invopt.predict(plants, frame, THETA)
    assert decided["g1"].to_dict() == pytest.approx({7: 40, 3: 100})
    assert frame["g1"].tolist() == [0, 0]
    decided = invopt.predict(plants, pl.DataFrame({"id": ["a"], "demand": [120]}), THETA)
    assert decided.row(0) == pytest.approx(("a", 120, 100, 20, 0, 50))


def test_a_model_with_no_signals():
    model = invopt.make_model("qp", **KEYS)
    assert invopt.predict(model, None, {"r": 4})["x"] == pytest.approx([4])
    decided = invopt.predict(model, io.StringIO("day,who\n1,a\n2,b\n"), {"r": 4})
    assert (list(decided), decided["x"]) == (["day", "who", "x"], pytest.approx([4, 4]))


@pytest.mark.parametrize(
    ("options", "spread"),
    [({}, 0.5), ({"relative": True}, 2), ({"distribution": "uniform"}, 0.5 / 3**0.5)],
)
def test_noise_has_its_size_and_fit_reads_it_back(options, spread):
    model = invopt.make_model("qp", row_weight="w", **KEYS)
    table = invopt.simulate(model, 4000, {"r": 4}, noise=0.5, **options)
    assert table["x"].std() == pytest.approx(spread, rel=0.05)
    assert table["x"].mean() == pytest.approx(4, abs=0.1)
    assert_array_equal(read_observations(model, table).values[:, 0], table["x"])
