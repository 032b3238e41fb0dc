"""`invopt plugins`, `invopt check` and `invopt new-plugin`."""

import json
import os
import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from invopt_framework.cli.main import main
from invopt_framework.planning.registry import HOOKS
from tests.installing import HEADER, install, run

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "invopt-portfolio" / "invopt_portfolio"
MINE = '''
import numpy as np

@attrs.frozen
class Mine:
    """My [bold]loss[/bold]."""
    grid: object = np.arange(2)
    style: str = "[red]\\x1b[2J"
    gain: float = 1.0

    def residuals(self, context, residuals):
        print("chatter")
        return (residuals**2).sum(axis=1), self.gain

@attrs.frozen
class Unlicensed(Mine):
    def missing(self):
        return "it has no licence"

@attrs.frozen(kw_only=True)
class Keyed(Mine):
    key: str

@invopt.hookimpl
def invopt_losses():
    for factory in (Mine, Unlicensed, Keyed):
        yield invopt.Component(factory.__name__.lower(), factory)
'''


@pytest.fixture
def invopt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(HEADER + MINE)
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def test_plugins_lists_providers_options_and_what_can_run(invopt):
    listing = json.loads(invopt("plugins --plugin mine.py --json").stdout)
    found = {(c["kind"], c["name"]): c for c in listing["components"]}
    assert found["learner", "implicit"]["options"]["rate"] == 1
    assert found["learner", "implicit"]["provider"].startswith("invopt-framework")
    assert found["loss", "mine"]["options"]["grid"] == [0, 1]
    assert found["loss", "mine"]["provider"] == "mine.py"
    assert found["loss", "keyed"]["required"] == ["key"]
    assert (found["loss", "mine"]["usable"], found["loss", "unlicensed"]["usable"]) == (True, False)
    text = invopt("plugins --plugin mine.py").stdout
    for words in ("rate=1.0", "key (required)", "it has no licence", r"style=[red]\x1b[2J"):
        assert words in text


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("loss mine", 0, "3 passed"),
        ("loss mine --set gain=2", 1, "failed   weights give the slope"),
        ("loss unlicensed", 3, "skipped  weights give the slope: unlicensed cannot run: it has no"),
        ("loss keyed", 2, "--set key=VALUE"),
        ("loss mien", 2, "did you mean 'mine'"),
        ("loss auto", 2, "name the loss"),
        ("loss mine --set rate=2", 2, "belongs to learner implicit"),
        ("loss mine --example mine.py", 2, "is for a forward model"),
        ("model qp --set sense=max", 2, "go in its example"),
    ],
)
def test_check_exits_by_its_result(invopt, line, code, words):
    done = invopt(f"check {line} --plugin mine.py")
    assert (done.exit_code, words in done.output) == (code, True), done.output


def test_check_prints_nothing_but_json(invopt):
    listing = json.loads(invopt("check loss mine --plugin mine.py --json").stdout)
    assert {check["result"] for check in listing["checks"]} == {"passed"}


def test_check_takes_an_example_and_its_signals(invopt):
    Path("far.toml").write_text(
        'kind = "lp"\nvariables = ["x"]\nc = ["a"]\nlower = 5\nupper = "most"\nunknowns.a = {}'
    )
    Path("far.csv").write_text("most\n9\n")
    assert "failed   has an optimum" in invopt("check model lp --example far.toml").stdout
    assert invopt("check model lp --example far.toml --data far.csv").exit_code == 0
    assert invopt("check model qp --example far.toml").exit_code == 1


@pytest.mark.parametrize("kind", HOOKS)
def test_a_new_package_is_listed_conforms_and_fits(invopt, tmp_path, kind):
    assert invopt(f"new-plugin {kind} my-own").exit_code == 0
    folder = tmp_path / "invopt-my-own"
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    install(folder, project["name"], project["entry-points"]["invopt_framework"])
    tested = run("-q", "-p", "no:cacheprovider", module="pytest", site=folder, cwd=folder)
    assert (tested.returncode, "skipped" in tested.stdout) == (0, False), tested.stdout
    (fit,) = (s for s in (folder / "README.md").read_text().splitlines() if "invopt fit" in s)
    estimate = json.loads(run(*fit.split()[1:], "--json", site=folder, cwd=folder).stdout)
    assert estimate["plan"].get(kind, "my-own") == "my-own"
    # A reformulation runs under the paper's update, which sees each row once.
    within = 0.5 if kind == "reformulation" else 1e-5
    assert estimate["theta"] == pytest.approx({"tea_value": 3, "cake_value": 4}, abs=within)


@pytest.mark.parametrize(
    "name", ["../up", "Big", "1st", "a-", "x" * 99, "auto", "framework", "squared"]
)
def test_a_bad_name_writes_nothing(invopt, name):
    assert invopt(f"new-plugin loss {name}").exit_code == 2
    assert os.listdir() == ["mine.py"]


def test_an_existing_folder_is_left_alone(invopt):
    invopt("new-plugin loss own")
    Path("invopt-own/invopt_own.py").write_text("my work")
    assert invopt("new-plugin model own").exit_code == 2
    assert Path("invopt-own/invopt_own.py").read_text() == "my work"


@pytest.mark.parametrize(("module", "most"), [("model.py", 25), ("backend.py", 80)])
def test_the_outside_package_is_short(module, most):
    assert len((EXAMPLE / module).read_text(encoding="utf-8").splitlines()) <= most


STORE = """
@attrs.frozen
class Store:
    example = {"unknowns": {"hold[a]": (0, 1)}}
    example_signals = {"room": (6, 9)}

    def problem(self, unknowns):
        return invopt.Problem(variables=["x"], c=["hold[a]"], lower=5, upper="room[a]")

@invopt.hookimpl
def invopt_forward_models():
    yield invopt.Component("store", Store)
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "code", "words"),
    [
        ("", "", "model store", 0, "9 passed"),
        ('{"room"', '{"rom"', "model store", 1, "signal 'rom'; did you mean 'room'"),
        ("lower=5", "lower=self.least", "model store", 1, "'least' (HERE, line "),
        ("", "", "model store.toml", 2, "--example store.toml"),
        ("", "", "loss mine.py", 2, "--plugin mine.py"),
        ("", "", "loss zzz", 2, "not installed, add --plugin FILE"),
        ("gain: float", "gain", "loss mine --set gain=2", 2, "write `gain: float = 1.0`"),
        (", self.gain", "", "loss mine", 1, "must return two things"),
        ("axis=1", "", "loss mine", 1, "one loss for each row: shape (40,), not ()"),
    ],
)
def test_check_names_a_newcomers_mistake(invopt, old, new, line, code, words):
    Path("mine.py").write_text(HEADER + (MINE + STORE).replace(old, new))
    done = invopt(f"check {line} --plugin mine.py")
    output = done.output.replace(str(Path("mine.py").resolve()), "HERE")
    assert (done.exit_code, words in output) == (code, True), output


def test_an_installed_file_may_also_be_named(invopt, tmp_path):
    install(tmp_path, "invopt-mine", {"mine": "mine"})
    Path("copied.py").write_text(HEADER + MINE)
    for file, code in (("mine.py", 0), ("copied.py", 2)):
        assert run("plugins", "--plugin", file, site=tmp_path, cwd=tmp_path).returncode == code
