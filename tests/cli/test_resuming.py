"""What an interrupted run leaves, and how the next one extends it."""

import json
from pathlib import Path

import pytest

import invopt_framework as invopt
from invopt_framework.api import groups
from tests.running import csv_text, grouped_data, invoke, small_data

pytestmark = pytest.mark.usefixtures("small_files")
DATA = small_data(30)


def fit(data, *more, **keys):
    plan = "--learner implicit --set batch_size=4 --no-identification"
    return invoke("fit", "m.toml", data, *plan.split(), *more, **keys)


def fail_at(monkeypatch, owner, name, call, error=KeyboardInterrupt):
    """Make one call of a function raise an error, after it has done its work."""
    function, calls = getattr(owner, name), []

    def failing(*arguments):
        calls.append(function(*arguments))
        if len(calls) == call:
            raise error
        return calls[-1]

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_appended_pieces_give_the_trace_of_one_run(suffix):
    fit("d.csv", "--trace", f"whole.{suffix}")
    for ends in (0, 6), (6, 7), (7, 21), (0, 6), (21, 30), (6, 7):
        Path("piece.csv").write_text(csv_text(DATA, slice(*ends)))
        fit("piece.csv", "--state", "s.json", "--append", "--trace", f"t.{suffix}")
    assert Path(f"t.{suffix}").read_bytes() == Path(f"whole.{suffix}").read_bytes()


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (invopt.SolveError, 4)])
def test_a_run_that_ends_early_keeps_its_steps_and_a_rerun_adds_the_rest(monkeypatch, error, code):
    fit("d.csv", "--trace", "whole.csv")
    whole = Path("whole.csv").read_text().splitlines()
    fail_at(monkeypatch, invopt.Stream, "consume", 12, error)
    fit("d.csv", "--state", "s.json", "--trace", "t.csv", code=code)
    assert Path("t.csv").read_text().splitlines() == whole[:3]
    fit("d.csv", "--state", "s.json", "--trace", "t.csv")
    assert Path("t.csv").read_text().splitlines() == whole


def test_a_bad_row_keeps_the_steps_before_it():
    fit("-", "--trace", "t.csv", stdin=csv_text(DATA, slice(9)) + "oops,1,1,1\n", code=2)
    assert [line[0] for line in Path("t.csv").read_text().splitlines()] == ["t", "1", "2"]


def test_a_new_state_starts_a_new_trace():
    fit("d.csv", "--trace", "t.csv")
    fit("-", "--trace", "t.csv", "--state", "s.json", stdin=csv_text(DATA, slice(4)))
    assert len(Path("t.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("text", ["t,loss,objective,c\n1,1,1,1\n", "day,sales\n1,2\n"])
def test_a_file_that_is_not_this_trace_is_not_extended(text):
    fit("d.csv", "--state", "s.json")
    Path("t.csv").write_text(text)
    assert "not a trace" in fit("d.csv", "--state", "s.json", "--trace", "t.csv", code=2).stderr
    assert Path("t.csv").read_text() == text


def test_an_interrupted_run_writes_its_finished_groups(monkeypatch):
    Path("g.csv").write_text(csv_text(grouped_data("p", "q", "r")))
    whole = json.loads(fit("g.csv", "--by", "who", "--json").stdout)
    fail_at(monkeypatch, groups, "fit_table", 2)
    result = fit("g.csv", "--by", "who", "--out", "e.json", "--trace", "t.csv", code=130)
    saved = json.loads(Path("e.json").read_text())
    assert result.stderr == "Interrupted.\n"
    assert saved["groups"] == {"p": whole["groups"]["p"]}
    assert {k: v["exit_code"] for k, v in saved["failures"].items()} == {"q": 130, "r": 130}
    assert [line[0] for line in Path("t.csv").read_text().splitlines()[1:]] == ["p"] * 3


def test_failed_groups_give_their_highest_code_and_the_rest_are_written(monkeypatch):
    Path("g.csv").write_text(csv_text(grouped_data("p", "q")) + "1,oops,1,1,r\n")
    fail_at(monkeypatch, groups, "fit_table", 1, MemoryError)
    assert "out of memory" in fit("g.csv", "--by", "who", "--out", "e.json", code=4).stderr
    assert list(json.loads(Path("e.json").read_text())["groups"]) == ["q"]
