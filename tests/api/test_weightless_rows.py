"""A fit with rows of weight 0 reports what one without them does."""

import json
import tomllib

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.report.plots import Sample
from tests.running import SMALL_MODEL, csv_text, invoke, small_data

# A row with u1 over 50 has no optimum.
TEXT = 'row_weight = "w"\nA = [[-1, 0]]\nb = ["u1 - 50"]\nupper = 90' + SMALL_MODEL
MODEL = invopt.make_model(**tomllib.loads(TEXT))
CLEAN = small_data(14) | {"w": np.ones(14)}
PLACES = [0, 4, 4, 12, 14]
WILD = {"u1": [2, 99, 1, 99, 3], "u2": 1, "x1": 70, "x2": -40, "w": 0}
PADDED = {name: np.insert(column, PLACES, WILD[name]) for name, column in CLEAN.items()}


def without_row_numbers(summary):
    worst = [row | {"row": None} for row in summary["worst_rows"]]
    return summary | {"observations": None, "worst_rows": worst}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"holdout": 3},
        {"learner": "newton", "holdout": 0.3},
        {"learner": "implicit"},
        {"learner": "implicit", "batch_size": 3},
    ],
)
def test_they_change_no_figure(keys):
    clean, padded = (invopt.fit(MODEL, data, **keys) for data in (CLEAN, PADDED))
    assert without_row_numbers(padded.to_dict()) == without_row_numbers(clean.to_dict())
    assert all(PADDED["w"][worst.row - 1] for worst in padded.worst_rows)
    np.testing.assert_array_equal(Sample.of(padded).observed, Sample.of(clean).observed)
    if clean.trace is not None:
        np.testing.assert_array_equal(padded.trace.table, clean.trace.table)
        assert invopt.regret(padded) == invopt.regret(clean)


def test_a_feed_gives_them_no_loss_and_its_state_remembers_them(tmp_path):
    (model := tmp_path / "m.toml").write_text(TEXT)

    def feed(text, state):
        command = "fit", model, "-", "--json", "--append", "--state", tmp_path / state
        return [json.loads(line) for line in invoke(*command, stdin=text).stdout.splitlines()]

    *steps, padded = feed(csv_text(PADDED), "padded.json")
    clean = feed(csv_text(CLEAN), "clean.json")[-1]
    assert without_row_numbers(padded) == without_row_numbers(clean)
    assert [step["loss"] is None for step in steps] == list(PADDED["w"] == 0)
    later = feed("u1,u2,x1,x2,w\n1,1,50,50,0\n", "padded.json")[-1]
    assert (later["mean_loss"], later["running_loss"]) == (None, clean["running_loss"])


def test_their_optima_do_not_hide_that_no_other_row_has_one():
    class Idle:
        needs = ("residuals",)

        def fit(self, context, data):
            return invopt.Result(np.ones(2))

    data = {"u1": [1, 99], "u2": [1, 1], "x1": [1, 1], "x2": [1, 1], "w": [0, 1]}
    with pytest.raises(invopt.SolveError, match="row 2"):
        invopt.fit(MODEL, data, learner=Idle())


def test_an_exported_update_passes_over_them():
    clean = invopt.export_update(MODEL, CLEAN, row=5)
    padded = invopt.export_update(MODEL, PADDED, row=8)
    assert str(padded.objective.expr).replace("[8]", "[5]") == str(clean.objective.expr)
    with pytest.raises(invopt.InputError, match="row 1 has weight 0"):
        invopt.export_update(MODEL, PADDED, row=1)
