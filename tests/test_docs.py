"""Runs the examples of every page, in order and in an empty folder.

A block whose first line is a comment with a file name is written to that file. A `python` block
is executed, and so is each line of a `console` block that starts with `$ invopt`. Such a command
must succeed, unless the page shows an `Error:` under it.
"""

import os
import re
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import pytest

import invopt_framework as invopt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^( *)(`{3,})(\S*)[^\n]*\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//|\\|\*) *([\w./-]+\.\w+) *\n")
COMMAND = re.compile(r"^\$ (invopt(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_examples(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, body = block[3], textwrap.dedent(block[4])
        line = text.count("\n", 0, block.start(4))
        if named := FILE_NAME.match(body):
            file = Path(named[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(body[named.end() :], encoding="utf-8")
        elif language == "python":
            exec(compile("\n" * line + body, str(page), "exec"), namespace)
        elif language == "console":
            for command, shown in COMMAND.findall(body):
                done = subprocess.run(
                    command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL
                )
                said = f"{page.name}, line {line}: {command}\n{done.stdout}{done.stderr}"
                assert "Traceback" not in done.stderr, said
                assert bool(done.returncode) == bool(re.search("^Error:", shown, re.M)), said


@pytest.fixture
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.usefixtures("_empty_folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_run(page):
    run_examples(page)


@pytest.mark.usefixtures("_empty_folder")
@pytest.mark.parametrize(
    "blocks",
    [
        "```toml\n# a.toml\nx\n```\n```python\nassert open('a.toml').read() != 'x\\n'\n```\n",
        "```console\n$ invopt nothing\n```\n",
        "```console\n$ invopt --help\nError: none is given\n```\n",
    ],
)
def test_a_wrong_example_is_caught(blocks, tmp_path):
    (tmp_path / "page.md").write_text(blocks)
    with pytest.raises(AssertionError):
        run_examples(tmp_path / "page.md")


def test_the_reference_has_every_public_name():
    listed = re.findall(r"`(\w+)", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    assert not set(invopt.__all__) - set(listed)
