"""Valid UTF-8 is never garbled, and a live feed is UTF-8."""

import io
import json
import os
import random

import pytest

import invopt_framework as invopt
from invopt_framework.files.tables import iter_rows
from invopt_framework.files.text import read_text
from tests.running import launch

KEYS = {"variables": ["x"], "Q": [1], "c": ["-k * Größe"], "unknowns": {"k": (0, 9)}}
MODEL = invopt.make_model("qp", **KEYS)
SCRIPTS = [(0xA0, 0x24F), (0x370, 0x4FF), (0x2010, 0x20BF), (0x3040, 0xD7A3), (0x1F300, 0x1F6FF)]
STARTS = ["", "BMI,", "ID3,", "MZ,", "+AGE-,", "~{,", "# coding: cp1252\n", '<meta charset="gbk">']


@pytest.mark.parametrize("seed", range(10))
def test_valid_utf8_is_read_as_it_is(seed):
    rng = random.Random(seed)
    for _ in range(30):
        row = f"{rng.random():.4f},{rng.randrange(999)},north\r\n"
        text = rng.choice(STARTS) + "a,b,site\n" + row * rng.choice([0, 1, 50, 20_000, 80_000])
        for _ in range(rng.choice([0, 1, 1, 2, 20])):
            at = rng.choice([len(text), rng.randrange(len(text)), min(2**20 - 1, len(text))])
            text = text[:at] + chr(rng.randint(*rng.choice(SCRIPTS))) + text[at:]
        content = text.encode(rng.choice(["utf-8", "utf-8-sig"]))
        same = invopt.decoded(io.BytesIO(content)).read() == text
        assert same, content[:80]


def test_one_character_at_the_end_of_a_large_file(tmp_path):
    (tmp_path / "large").write_text("1.5,2\n" * 2_000_000 + "é", "utf-8")
    assert read_text(tmp_path / "large").endswith("2\né")


def test_decoded_takes_a_pipe():
    reading, writing = os.pipe()
    with open(writing, "wb") as feed:
        feed.write("Größe\r\n".encode("utf-16"))
    with open(reading, "rb") as pipe, invopt.decoded(pipe) as text:
        assert list(text) == ["Größe\r\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("piped", [True, False], ids=["pipe", "redirected"])
def test_a_feed_in_utf8_gives_the_estimate(tmp_path, encoding, piped):
    model, data = tmp_path / "m.toml", tmp_path / "d.csv"
    keys = 'kind = "qp"\nvariables = ["x"]\nQ = [1]\nc = ["-k * Größe"]\n'
    model.write_text(keys + "[unknowns]\nk = { lower = 0, upper = 9 }", "utf-8")
    data.write_text("Größe,x,site\n" + f"2,6,{'Zürich' * 200}\n" * 30, encoding)
    with data.open("rb") as file:
        streams = {} if piped else {"stdin": file}
        run = launch("fit", model, "-", "--json", encoding="utf-8", **streams)
        out, err = run.communicate(file.read().decode() if piped else None)
    assert run.returncode == 0, err
    estimate = json.loads(out.splitlines()[-1])
    assert (estimate["observations"], estimate["theta"]["k"]) == (30, pytest.approx(3))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_feed_in_another_encoding_is_told_so(encoding):
    with pytest.raises(invopt.InputError, match=r"line 1 is not UTF-8.*iconv"):
        next(iter_rows(MODEL, io.BytesIO("Größe,x\n2,6\n".encode(encoding))))


def test_a_feed_gives_its_rows_up_to_the_line_that_is_not_utf8():
    feed = io.BytesIO("Größe,x,site\n2,6,Bern\n".encode() + "2,6,Zürich\n".encode("cp1252"))
    rows = iter_rows(MODEL, feed)
    assert next(rows).values.tolist() == [[6]]
    with pytest.raises(invopt.InputError, match="line 3 is not UTF-8"):
        next(rows)
