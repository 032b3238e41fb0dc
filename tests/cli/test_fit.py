import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import invopt_framework as invopt
from tests.running import SMALL_MODEL, csv_text, invoke, launch, least_squares, small_data

DATA = small_data(30)
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")
pytestmark = pytest.mark.usefixtures("small_files")


def fit(*arguments, data="d.csv", **keys):
    return invoke("fit", "m.toml", data, *arguments, **keys)


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"JSON holds {word}"))


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_json_and_out_hold_the_least_squares_estimate():
    result = fit("--json", "--out", "e.json")
    printed = strict(result.stdout)
    assert printed == strict(Path("e.json").read_text())
    assert printed["theta"] == pytest.approx(least_squares(DATA))
    a, b = least_squares(DATA).values()
    losses = (a * DATA["u1"] - DATA["x1"]) ** 2 + (b + DATA["u2"] - DATA["x2"]) ** 2
    assert printed["mean_loss"] == pytest.approx(losses.mean())
    assert (printed["format"], printed["observations"]) == (1, 30)
    assert set(printed["plan"]) == {"learner", "loss", "reformulation", "backend"}
    assert {"verdict", "low", "high"} <= set(printed["identification"]["a"])
    assert printed["worst_rows"][0]["row"] == losses.argmax() + 2
    assert result.stderr == ""


def test_the_table_shows_plan_estimate_verdicts_and_validation():
    text = fit("--holdout", "10").stdout
    learned = least_squares({name: column[:20] for name, column in DATA.items()})
    line = next(line for line in text.splitlines() if line.startswith("a "))
    assert f"{learned['a']:.5g}" in line
    assert "determined" in line
    for words in ("learner", "Mean loss", "a linear regression", "does better", "Worst rows"):
        assert words in text
    assert "Verdict" not in fit("--no-identification").stdout


def test_names_stay_text_on_a_terminal():
    name = "[red]x\x1b[2J:smile:[/]"
    model = SMALL_MODEL + f'[observed]\n{json.dumps(name)} = "x1"\n'
    Path("m.toml").write_text(model)
    Path("d.csv").write_text(csv_text(DATA).replace("x1", name))
    assert "[red]x\\x1b[2J:smile:[/]" in fit().stdout


def test_trace_follows_the_closed_form_of_the_update():
    fit("--learner", "implicit", "--set", "rate=2", "--trace", "t.csv")
    rows, b = table("t.csv"), 2.5
    assert list(rows[0]) == ["t", "loss", "objective", "a", "b"]
    assert [row["t"] for row in rows] == [str(t) for t in range(1, 31)]
    for t, row in enumerate(rows):
        pull = 2 * 2 / np.sqrt(t + 1)
        b = (b + pull * (DATA["x2"][t] - DATA["u2"][t])) / (1 + pull)
        assert float(row["b"]) == pytest.approx(b, abs=1e-6)


def test_trace_keeps_an_unknown_that_is_named_like_a_column():
    Path("m.toml").write_text(SMALL_MODEL.replace("-b", "-t").replace("b = {", "t = {"))
    theta = strict(fit("--trace", "t.csv", "--json").stdout)["theta"]
    last = table("t.csv")[-1]
    assert (last["t"], float(last["theta[t]"])) == ("30", theta["t"])


def test_a_rerun_with_nothing_to_learn_keeps_the_trace():
    for _ in range(2):
        fit("--state", "s.json", "--trace", "t.csv")
        assert len(table("t.csv")) == 30


def test_a_warm_start_makes_the_first_loss_small():
    Path("past.csv").write_text(csv_text(small_data(20, seed=1)))
    fit("--learner", "implicit", "--trace", "cold.csv")
    fit("--learner", "implicit", "--trace", "warm.csv", "--warm-start", "past.csv")
    assert float(table("warm.csv")[0]["loss"]) < 0.05 < 1 < float(table("cold.csv")[0]["loss"])


def test_steps_with_no_loss_are_counted():
    model = 'kind="lp"\nvariables=["x"]\nc=[1]\nA=[[1]]\nb=["need"]\nupper="cap"\n'
    Path("m.toml").write_text(model + "[unknowns]\ncap={lower=0,upper=9,start=0}")
    Path("d.csv").write_text("need,x\n2,2\n1,1\n3,3\n")
    assert strict(fit("--learner", "implicit", "--json").stdout)["missing_losses"] == 2
    assert "Steps with no loss  2" in fit("--learner", "implicit", "--trace", "t.csv").stdout
    assert [row["loss"] == "" for row in table("t.csv")] == [True, False, True]
    Path("d.csv").write_text("need,x\n20,2\n")
    assert "row 2" in fit("--learner", "implicit", "--out", "e.json", code=4).stderr
    assert not Path("e.json").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--learner batch --trace t.csv", 2, "--trace needs an online learner"),
        ("--learner batch --warm-start d.csv", 2, "a warm start needs an online learner"),
        ("--learner batch --state s.json", 2, "a state file needs an online learner"),
        ("--learner implict", 2, "did you mean 'implicit'"),
        ("--learner implicit --loss robust", 3, "What can run"),
        ("--set model=1", 2, "option 'model'"),
        ("--set data=1", 2, "option 'data'"),
        ("--set holdout=1", 2, "option 'holdout'"),
        ("--set plugins=1 --by u1", 2, "option 'plugins'"),
        ("--out d.csv", 2, "would overwrite an input"),
        ("--trace ./m.toml", 2, "would overwrite an input"),
        ("--out e.json --state e.json", 2, "would overwrite the file of --state"),
        ("--out nowhere/e.json", 2, "no folder"),
        ("--report .", 2, "folder"),
        ("--out -", 2, "name of a file"),
        ("--holdout 30", 2, "leaves none"),
        ("--holdout 2.5", 2, "count of rows or a fraction"),
        ("--holdout nan", 2, "count of rows or a fraction"),
        ("--holdout inf", 2, "count of rows or a fraction"),
        ("--jobs 0", 2, "jobs must be"),
        ("--append", 2, "needs a state file"),
        ("--by u1 --state s.json", 2, "cannot go with --by"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(arguments, code, words):
    before = {path: path.read_bytes() for path in Path().glob("[!.]*")}
    result = fit(*arguments.split(), code=code)
    assert words in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in Path().glob("[!.]*")} == before


@posix
def test_an_input_is_protected_under_another_name():
    os.symlink("d.csv", "link.json")
    assert "overwrite an input" in fit("--out", "link.json", code=2).stderr
    with Path("d.csv").open() as rows:
        process = launch("fit", "m.toml", "-", "--trace", "d.csv", stdin=rows)
        assert "overwrite an input" in process.communicate()[1]


def test_report_is_written():
    fit("--report", "r.html")
    assert "<html" in Path("r.html").read_text(encoding="utf-8")


def test_a_feed_gives_json_lines_that_end_in_the_estimate_of_the_same_file():
    chosen = ("--learner", "implicit", "--set", "batch_size=4", "--json", "--trace")
    lines = fit(*chosen, "fed.csv", data="-", stdin=csv_text(DATA)).stdout.splitlines()
    *steps, estimate = map(strict, lines)
    assert estimate == strict(fit(*chosen, "read.csv").stdout)
    assert table("fed.csv") == table("read.csv")
    assert [step["updated"] for step in steps] == [i % 4 == 3 for i in range(30)] + [True]
    assert steps[-1]["theta"] == estimate["theta"]


@pytest.mark.parametrize("arguments", [("--learner", "batch"), ("--holdout", "5")])
def test_standard_input_is_a_table_where_all_rows_are_needed(arguments):
    piped = fit(*arguments, "--json", data="-", stdin=csv_text(DATA))
    assert strict(piped.stdout) == strict(fit(*arguments, "--json").stdout)


@pytest.mark.parametrize("text", ["", "u1,u2,x1,x2\n", "u1,u2,x1,x2\n1,1,,\n"])
def test_a_feed_with_nothing_to_learn_is_refused(text):
    assert "Error" in fit("--out", "e.json", data="-", stdin=text, code=2).stderr
    assert not Path("e.json").exists()


def test_a_long_feed_is_scored_on_its_last_rows(monkeypatch):
    monkeypatch.setattr("invopt_framework.cli.feed._MOST_ROWS_KEPT", 10)
    estimate = strict(fit("--json", data="-", stdin=csv_text(DATA)).stdout.splitlines()[-1])
    a, b = estimate["theta"].values()
    losses = (a * DATA["u1"] - DATA["x1"]) ** 2 + (b + DATA["u2"] - DATA["x2"]) ** 2
    assert estimate["mean_loss"] == pytest.approx(losses[-10:].mean())
    assert estimate["observations"] == 30
    assert "last 10 rows" in estimate["notes"][-1]
    assert estimate["identification"]["a"]["low"] < 2 < estimate["identification"]["a"]["high"]


def feed(process, rows):
    """Send rows one at a time, and wait for each one's step."""
    header, *lines = csv_text(DATA, slice(rows)).splitlines(keepends=True)
    process.stdin.write(header)
    for t, line in enumerate(lines, 1):
        process.stdin.write(line)
        process.stdin.flush()
        assert strict(process.stdout.readline())["t"] == t


@posix
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_state_and_the_trace(sign):
    files = ("--state", "s.json", "--out", "e.json", "--trace", "t.csv")
    with launch("fit", "m.toml", "-", "--json", *files) as process:
        feed(process, 3)
        process.send_signal(sign)
        assert process.wait(30) == 130
        assert process.stderr.read().strip() == "Interrupted."
    left = {p.name for p in Path().iterdir()} - {".s.json.lock"}
    assert left == {"m.toml", "d.csv", "s.json", "t.csv"}
    assert [row["t"] for row in table("t.csv")] == ["1", "2", "3"]
    assert invopt.Stream.load("s.json", invopt.load_model("m.toml")).observations == 3


def test_a_silent_feed_is_saved_and_locked_and_survives_a_kill():
    def saved():
        return Path("s.json").exists() and strict(Path("s.json").read_text())["progress"]["rows"]

    with launch("fit", "m.toml", "-", "--json", "--state", "s.json", "--trace", "t.csv") as process:
        feed(process, 7)
        deadline = time.monotonic() + 30
        while saved() != 7 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert "another run" in fit("--state", "s.json", code=2).stderr
        process.kill()
    resumed = strict(fit("--state", "s.json", "--json", "--trace", "t.csv").stdout)
    assert "first 7 rows" in resumed["notes"][-1]
    assert resumed["theta"] == strict(fit("--trace", "alone.csv", "--json").stdout)["theta"]
    assert table("t.csv") == table("alone.csv")


@posix
def test_a_terminal_gets_a_progress_bar_and_the_json_stays_clean(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = os.openpty()
    with launch("fit", "m.toml", "d.csv", "--json", stderr=theirs) as process:
        shown = b""
        while b"Fitting" not in shown and process.poll() is None:
            shown += os.read(ours, 4096)
        assert strict(process.stdout.read())["observations"] == 30
    os.close(ours)
    os.close(theirs)
    assert b"Fitting" in shown


def test_a_small_fit_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "invopt_framework", "fit", "m.toml"]
    log = subprocess.run([*command, "d.csv"], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "numpy" in imported
    assert not imported & {"joblib", "distributed", "filelock", "matplotlib", "pyomo", "pandas"}


def write_groups(*labels):
    parts = [small_data(12, seed, a=1 + seed) | {"who": [n] * 12} for seed, n in enumerate(labels)]
    data = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    Path("d.csv").write_text(csv_text(data))
    return dict(zip(labels, parts, strict=True))


def test_by_gives_each_group_its_own_estimate_despite_a_bad_one():
    parts = write_groups("p", "q")
    with Path("d.csv").open("a") as file:
        file.write("1,oops,1,1,r\n")
    result = fit("--by", "who", "--json", "--out", "e.json", code=2)
    printed = strict(result.stdout)
    assert printed == strict(Path("e.json").read_text())
    for name, part in parts.items():
        assert printed["groups"][name]["theta"] == pytest.approx(least_squares(part))
    assert printed["failures"]["r"]["exit_code"] == 2
    assert "who r" in result.stderr
    text = fit("--by", "who", "--holdout", "3", "--trace", "t.csv", code=2).stdout
    assert "Against the mean" in text
    assert "oops" in text
    assert [row["who"] for row in table("t.csv")] == ["p"] * 9 + ["q"] * 9


def test_by_fails_when_every_group_does():
    write_groups("p", "q")
    assert "none of the 2 groups" in fit("--by", "who", "--holdout", "12", code=2).stderr
