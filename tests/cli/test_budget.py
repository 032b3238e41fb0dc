"""Effort, the time limit, Ctrl-C and progress. A clock that ticks when read stands in for time."""

import contextlib
import itertools
import json
import os
import types
from pathlib import Path

import numpy as np
import pytest

import invopt_framework as invopt
from tests.running import csv_text, invoke, launch, small_data

pytestmark = pytest.mark.usefixtures("small_files")

FIT = "fit", "m.toml", "d.csv"
PRESSES = """
import signal
import sys

import attrs

import invopt_framework as invopt


@attrs.frozen
class Presses:
    '''The small model, whose user presses Ctrl-C once: near the answer, within some function.'''

    within: str

    def solution_map(self, unknowns):
        pressed = []

        def decide(theta, signals):
            frame = sys._getframe()
            while frame and frame.f_code.co_name != self.within:
                frame = frame.f_back
            if frame and not pressed and abs(theta["a"] - 2) + abs(theta["b"] - 1) < 0.2:
                pressed.append(True)
                signal.raise_signal(signal.SIGINT)
            return theta["a"] * signals["u1"], theta["b"] + signals["u2"]

        return invopt.FunctionMap(decide, ["x1", "x2"], ["u1", "u2"])


@invopt.hookimpl
def invopt_forward_models():
    yield invopt.Component("presses", Presses)
"""


@pytest.fixture
def model():
    return invopt.load_model("m.toml")


@pytest.fixture
def _ticking(monkeypatch):
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr("invopt_framework.base.budget.time", clock)


def printed(*arguments, **how):
    return json.loads(invoke(*arguments, "--json", **how).stdout)


def knapsacks():
    """Write a model whose search takes several rounds, and return it."""
    Path("m.toml").write_text(
        'kind = "lp"\nsense = "max"\nvariables = ["x", "y", "z"]\ninteger = ["x", "y", "z"]\n'
        'c = ["a - p", "b - q", 1]\nA = [[1, 1.3, 0.8]]\nrelations = "<="\nb = ["room + s"]\n'
        "lower = 0\nupper = 3\n[unknowns]\n"
        + "".join(f"{name} = {{ lower = 0, upper = 9 }}\n" for name in ("a", "b", "room"))
    )
    model = invopt.load_model("m.toml")
    signals = dict(zip("pqs", np.random.default_rng(0).uniform(0, 3, (3, 40)), strict=True))
    Path("d.csv").write_text(
        csv_text(invopt.simulate(model, signals, {"a": 2, "b": 3, "room": 1.5}))
    )
    return model


def test_effort_buys_work_and_repeats():
    model = knapsacks()
    little, again, more = (invopt.fit(model, "d.csv", effort=e) for e in (0.001, 0.001, 0.3))
    assert little.context.budget.spent == again.context.budget.spent < more.context.budget.spent
    assert (
        little.theta
        == again.theta
        == printed(*FIT, "--effort", 0.001, "--no-identification")["theta"]
    )
    assert more.mean_loss < 0.04
    assert more.status == "approximate"


def test_a_search_that_is_cut_short_says_so():
    knapsacks()
    assert printed(*FIT, "--effort", 0.001, "--no-identification")["status"] == "unfinished"
    shown = invoke(*FIT, "--effort", 0.001, "--no-identification").stdout
    assert "unfinished: the budget ran out" in shown
    assert "raise it with --effort" in shown


@pytest.mark.parametrize("option", ["--effort", "--max-time"])
@pytest.mark.parametrize("value", [0, -1, "nan", "inf", "much"])
def test_a_budget_must_be_a_positive_number(option, value):
    said = invoke(*FIT, option, value, code=2).stderr
    assert option[2:].replace("-", "_") in said.replace("-", "_")


def test_a_resumed_stream_takes_an_effort(model):
    invopt.Stream(model).save("s.json")
    assert invopt.Stream.load("s.json", model, effort=3).context.budget.effort == 3


@pytest.mark.usefixtures("_ticking")
def test_more_time_gives_a_better_estimate_until_the_fit_ends():
    model = knapsacks()
    whole = invopt.fit(model, "d.csv", max_time=10**9)
    ticks = int(10**9 - whole.context.budget.seconds_left)
    first, late = (invopt.fit(model, "d.csv", max_time=t) for t in (1, ticks - 2))
    assert (first.status, late.status, whole.status) == ("time-limit", "time-limit", "approximate")
    assert first.mean_loss > 1
    assert late.mean_loss == pytest.approx(whole.mean_loss, rel=0.01)


@pytest.mark.usefixtures("_ticking")
@pytest.mark.parametrize(
    "choices",
    [
        (),
        ("--loss", "fenchel-young"),
        ("--loss", "suboptimality"),
        ("--learner", "exact-batch"),
        ("--learner", "newton"),
        ("--learner", "implicit"),
        ("--warm-start", "d.csv"),
    ],
    ids=" ".join,
)
def test_the_time_limit_gives_an_estimate_and_succeeds(choices):
    result = printed(*FIT, *choices, "--max-time", 2, "--out", "e.json")
    assert result["status"] == "time-limit"
    assert result["mean_loss"] > 0
    assert invopt.load_theta("e.json") == result["theta"]
    assert "the fit was stopped first" in result["identification"]["a"]["statement"]


@pytest.mark.usefixtures("_ticking")
def test_a_state_carries_on_from_each_time_limit():
    options = "--learner", "implicit", "--no-identification"
    counts = []
    for _ in range(2):
        result = printed(*FIT, *options, "--state", "s.json", "--max-time", 10)
        assert result["status"] == "time-limit"
        counts.append(result["observations"])
    assert 0 < counts[0] < counts[1] < 30
    assert printed(*FIT, *options, "--state", "s.json")["theta"] == printed(*FIT, *options)["theta"]


@pytest.mark.usefixtures("_ticking")
def test_half_a_warm_start_leaves_no_state():
    result = printed(*FIT, "--warm-start", "d.csv", "--state", "s.json", "--max-time", 2)
    assert (result["status"], Path("s.json").exists()) == ("time-limit", False)


@pytest.mark.usefixtures("_ticking")
def test_the_groups_share_the_time_limit():
    Path("d.csv").write_text(csv_text(small_data(30) | {"who": ["ann", "bo"] * 15}))
    groups = printed(*FIT, "--by", "who", "--max-time", 2)["groups"]
    assert [group["status"] for group in groups.values()] == ["time-limit"] * 2
    groups = invopt.fit_groups(invopt.load_model("m.toml"), "d.csv", "who", max_time=10**6)
    assert groups["ann"].context.budget.seconds_left == pytest.approx(5e5, rel=0.01)


def test_ctrl_c_in_python_returns_the_best_so_far():
    model, calls = knapsacks(), []
    whole = invopt.fit(model, "d.csv", progress=lambda *work: calls.append(work))
    assert all(0 < done <= total for done, total in calls)
    left = iter(calls[1:])

    def press(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    stopped = invopt.fit(model, "d.csv", progress=press)
    assert stopped.status == "interrupted"
    assert stopped.mean_loss == pytest.approx(whole.mean_loss, rel=0.01)


@pytest.mark.parametrize(
    ("within", "learner", "status"),
    [
        ("polish", "batch", "interrupted"),
        ("_stepped", "newton", "interrupted"),
        ("assess", "batch", "local"),
    ],
)
def test_ctrl_c_prints_and_saves_the_estimate_and_exits_with_130(within, learner, status):
    Path("presses.py").write_text(PRESSES)
    unknowns = Path("m.toml").read_text().partition("[unknowns]")[2]
    Path("m.toml").write_text(f'kind = "presses"\nwithin = "{within}"\n[unknowns]{unknowns}')
    options = "--plugin", "presses.py", "--learner", learner, "--out", "e.json", "--json"
    done = invoke(*FIT, *options, code=130)
    result = json.loads(done.stdout)
    assert (result["status"], done.stderr) == (status, "Interrupted.\n")
    assert result["theta"] == pytest.approx({"a": 2, "b": 1}, abs=0.3)
    assert result["identification"]["a"]["verdict"] == "not-assessed"
    assert invopt.load_theta("e.json") == result["theta"]


def test_progress_shows_on_a_terminal_and_nowhere_else(monkeypatch):
    pty = pytest.importorskip("pty")
    assert invoke(*FIT).stderr == ""
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    drawn = b""
    with launch(*FIT, "--json", stderr=terminal) as process, open(screen, "rb", 0) as reader:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while chunk := reader.read(4096):
                drawn += chunk
        assert json.loads(process.stdout.read())["status"] == "local"
    assert b"Fitting" in drawn
    assert b"%" in drawn
