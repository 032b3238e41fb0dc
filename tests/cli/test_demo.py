import json

import numpy as np
import pytest
from click.testing import CliRunner

import invopt_framework as invopt
from invopt_framework.cli.main import main
from invopt_framework.experiments.demos import find_demo
from tests import families

PAPER = {
    "consumer": (families.paper_consumer, 5, 0.2083),
    "budget": (families.paper_budget, 100, 0.2083),
    "transshipment": (families.transshipment, 2, 0.1667),
}


def run(*words):
    return CliRunner().invoke(main, [*map(str, words)])


def learned(*words):
    result = run(*words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", PAPER)
def test_the_data_are_the_papers(name):
    family, demo = PAPER[name][0](0), find_demo(name)
    data = demo.draw(1000, seed=3)
    signals = np.array([data[column] for column in family.model.signals])
    assert (signals.min(), signals.max()) == pytest.approx(family.signal_range, abs=0.05)
    noise = np.array([data[column] for column in family.model.variables]).T - family.decisions(data)
    assert (noise.min(), noise.max()) == pytest.approx((-0.25, 0.25), abs=0.001)
    assert family.loss(data) == pytest.approx(demo.noise_floor, rel=0.04)


@pytest.mark.parametrize("name", PAPER)
def test_a_demo_is_the_papers_update_on_the_files_that_it_writes(name, tmp_path):
    make, rate, floor = PAPER[name]
    found = learned("demo", name, "--rows", 30, "--write", tmp_path / "new" / "folder")
    assert (found["truth"], found["observations"]) == (make(0).truth, 30)
    assert found["noise_floor"] == pytest.approx(floor, abs=1e-4)
    files = tmp_path / "new" / "folder" / name
    for model in (make(0).model, invopt.load_model(f"{files}.toml")):
        expected = invopt.fit(model, f"{files}.csv", learner="implicit", rate=rate)
        assert found["theta"] == pytest.approx(expected.theta)
        assert found["running_loss"] == pytest.approx(expected.running_loss)


@pytest.mark.parametrize("name", PAPER)
def test_big_m_needs_no_m_and_gives_the_same_estimate(name):
    exact = learned("demo", name, "--rows", 5)
    big_m = learned("demo", name, "--rows", 5, "--reformulation", "kkt-bigm")
    assert (big_m["plan"]["reformulation"], big_m["status"]) == ("kkt-bigm", "optimal")
    assert big_m["theta"] == pytest.approx(exact["theta"], abs=1e-4)


def test_the_default_output_shows_the_truth_and_the_noise_floor():
    result, found = run("demo", "budget"), learned("demo", "budget")
    assert found["theta"]["budget"] == pytest.approx(40, abs=0.5)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["budget", f"{found['theta']['budget']:.5g}", "40"] in [
        [*line[:2], *line[3:4]] for line in lines
    ]
    assert "0.20833" in result.stdout
    assert f"{found['running_loss'] / found['noise_floor']:.2f} times" in result.stdout


def test_the_users_choices_come_first():
    def variant(*words):
        return learned("demo", "consumer", "--rows", 10, *words)

    usual, slow = variant()["theta"], variant("--set", "rate=0.1")["theta"]
    assert usual == variant("--learner", "implicit")["theta"] != variant("--seed", 1)["theta"]
    assert usual != slow == variant("--set", "implicit.rate=0.1")["theta"]
    assert variant("--learner", "newton")["plan"]["learner"] == "newton"
    assert variant("--learner", "auto")["plan"]["learner"] == "batch"
    assert variant("--loss", "fenchel-young")["plan"]["loss"] == "fenchel-young"


@pytest.mark.parametrize("changed", ["budget.toml", "budget.csv"])
def test_write_keeps_a_file_that_the_user_changed(changed, tmp_path):
    words = "demo", "budget", "--rows", 3, "--write", tmp_path
    assert run(*words).exit_code == run(*words).exit_code == 0
    for path in tmp_path.iterdir():
        path.unlink()
    (tmp_path / changed).write_text("mine")
    result = run(*words)
    assert (result.exit_code, changed in result.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {changed: "mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["consumr"], "did you mean 'consumer'"),
        (["budget", "--rows", 0], "--rows"),
        (["budget", "--seed", -1], "--seed"),
        (["budget", "--set", "rat=1"], "did you mean 'rate'"),
        (["budget", "--learner", "batch", "--set", "rate=1"], "belongs to learner implicit"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(words, message, tmp_path):
    result = run("demo", *words, "--write", tmp_path / "files")
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in result.stderr
