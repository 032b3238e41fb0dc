"""What commands do when an output is a state, is full or closed, or lacks a character."""

import json
import os
from pathlib import Path

import pytest

import invopt_framework as invopt
from tests.running import SMALL_MODEL, csv_text, grouped_data, invoke, launch

pytestmark = pytest.mark.usefixtures("small_files")
full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")

WRITERS = [
    ("fit m.toml d.csv --out", "s.json"),
    ("fit m.toml d.csv --trace", "s.csv"),
    ("fit m.toml d.csv --report", "s.html"),
    ("fit m.toml g.csv --by who --out", "s.json"),
    ("predict m.toml d.csv --estimate e.json --out", "s.parquet"),
    ("simulate m.toml d.csv --estimate e.json --out", "s.jsonl"),
    ("export m.toml d.csv --out", "s.lp"),
]


@pytest.fixture(autouse=True)
def more_files(small_files, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("e.json").write_text('{"theta": {"a": 2, "b": 1}}')
    Path("g.csv").write_text(csv_text(grouped_data("p", "q")))


def save_state(path):
    invopt.Stream(invopt.load_model("m.toml"), learner="implicit").save(path)
    return Path(path).read_bytes()


def only_line(text):
    (line,) = text.splitlines()
    assert line.startswith("Error: ")
    return line


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_no_output_replaces_a_state(command, name):
    before = save_state(name)
    result = invoke(*command.split(), name, code=2)
    assert f"{name}: this is a stream's state" in result.stderr
    assert (result.stdout, Path(name).read_bytes()) == ("", before)


def test_experiments_do_not_start_over_a_state():
    save_state("results.md")
    result = invoke("experiments", "--out", ".", code=2)
    assert (result.stdout, "stream's state" in result.stderr) == ("", True)


def test_python_replaces_no_state_even_one_that_was_reformatted():
    model = invopt.load_model("m.toml")
    Path("s.json").write_text(text := json.dumps(json.loads(save_state("s.json")), indent=1))
    estimate, groups = invopt.fit(model, "d.csv"), invopt.fit_groups(model, "g.csv", "who")
    for write in estimate.save, estimate.report, groups.save:
        with pytest.raises(invopt.InputError, match="stream's state"):
            write("s.json")
    assert Path("s.json").read_text() == text
    assert save_state("s.json") != text.encode()


@full_disk
@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_file_on_a_full_disk_gives_one_line(command, name):
    os.symlink("/dev/full", name)
    line = only_line(invoke(*command.split(), name, code=2).stderr)
    assert f"{name}: cannot write it: No space left" in line
    assert Path(name).is_symlink()


@full_disk
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "fit m.toml d.csv --no-identification --out /dev/full",
        "fit m.toml - --json",
        "predict m.toml d.csv --estimate e.json",
        "new-plugin loss own",
    ],
)
@pytest.mark.parametrize("full", [True, False])
def test_a_full_or_closed_standard_output_gives_one_line(command, full):
    if full:
        output = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, output = os.pipe()
        os.close(reader)
    with launch(*command.split(), stdout=output) as process:
        os.close(output)
        line = only_line(process.communicate(Path("d.csv").read_text())[1])
    assert ("No space left" if full or "--out" in command else "Broken pipe") in line
    assert process.returncode == (2 if "--out" in command else 1)


@pytest.mark.parametrize(
    "command", ["fit m.toml d.csv", "predict m.toml d.csv --estimate e.json", "demo consumer"]
)
def test_running_out_of_memory_gives_one_line(command, monkeypatch):
    monkeypatch.setattr(invopt.QpForward, "solve", lambda *_, **__: bytearray(2**60))
    assert "out of memory" in only_line(invoke(*command.split(), code=1).stderr)


@pytest.mark.parametrize(
    "setting", ["PYTHONIOENCODING=ascii", "PYTHONIOENCODING=cp1252", "LC_ALL=C"]
)
def test_a_name_that_the_console_lacks_is_still_shown(setting):
    Path("m.toml").write_text(SMALL_MODEL.replace("-b", "-β").replace("b = {", '"β" = {'), "utf-8")
    Path("g.csv").write_text(csv_text(grouped_data("東", "q")) + "1,oops,1,1,西\n", "utf-8")
    env = os.environ | {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"} | dict([setting.split("=")])
    with launch("fit", "m.toml", "g.csv", "--by", "who", env=env, encoding="utf-8") as process:
        printed, errors = process.communicate()
    assert (process.returncode, len(errors.splitlines())) == (2, 1)
    for name, text in ("β", printed), ("東", printed), ("西", errors):
        assert name in text or ascii(name)[1:-1] in text
