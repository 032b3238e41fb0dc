"""Model files as people save them, and the keys of a plugin."""

from collections.abc import Mapping
from pathlib import Path

import attrs
import pytest

import invopt_framework as invopt

CLEAN = """# Größe
kind = "qp"
variables = ["x", "y"]
Q = [1, 2]
c = ["r", "price"]
A = [[1, 1]]
b = [4]

[unknowns]
r = { lower = 0, upper = 5 }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_model(tmp_path, encoding, newline):
    (tmp_path / "m.toml").write_text(CLEAN.replace("qp", "QP"), encoding, newline=newline)
    decided = invopt.predict(invopt.load_model(tmp_path / "m.toml"), {"price": [1]}, {"r": 1})
    assert [*decided["x"], *decided["y"]] == pytest.approx([8 / 3, 4 / 3])


FAULTS = [
    ('kind = "qp"', "", "key 'kind' is missing"),
    ("kind", "Kind", "did you mean 'kind'"),
    ('"qp"', '"qpp"', "did you mean 'qp'"),
    ('"qp"', '"lp"', "key 'Q'.*keys of kind qp"),
    ('"qp"', "qp", "not valid TOML.*line 2.*kind = qp"),
    ("variables", "variabels", "did you mean 'variables'"),
    ("r = {", "r[a,1] = {", r"needs quotes: .r\[a,1\]"),
    ("[unknowns]", "[unknown]", "did you mean 'unknowns'"),
    ("Q = [1, 2]", "", "key 'Q' is missing"),
    ('["x", "y"]', '"x"', "variables must be a list"),
    ('["x", "y"]', '["x", 2]', "entry 2 of variables must be text"),
    ('["x", "y"]', '["x", "x"]', "distinct"),
    ("b = [4]", "b = [4]\nsense = 1", "sense must be text"),
    ("5 }", '5 }\nsense = "max"', r"'sense' stands under \[unknowns\]"),
    ("5 }", "5 }\nupper = [1, 2]", r"'upper' stands under \[unknowns\]"),
    ("[1, 2]", "[1, -2]", "Q is not convex"),
    ("[1, 2]", "[1, 2, 3]", "Q has 3 entries"),
    ("[[1, 1]]", "[[1]]", "row 1 of A has 1 entries"),
    ("b = [4]", "", "b is missing"),
    ("b = [4]", 'b = [4]\nrelations = ["<"]', "use >=, <= or =="),
    ("[4]", "[nan]", r"b\[1\]"),
    ("[4]", f"[{10**400}]", r"b\[1\].*not a finite"),
    ('"r"', '"r ^ * 2"', r"c\[x\].*unexpected"),
    ('"r"', '"open(r)"', r"c\[x\].*only arithmetic"),
    ('"r"', '"1"', "unknowns.r stands nowhere"),
    ("r = { lower = 0, upper = 5 }", "", "no unknowns"),
    ("upper = 5", "uper = 5", "did you mean 'upper'"),
    ("upper = 5", "upper = -5", "unknowns.r allows no value"),
    ("upper = 5", f"upper = {10**400}", "unknowns.r.upper must be a number"),
    ("b = [4]", 'b = [4]\nobserved = ["z"]', "observed.z"),
    ("b = [4]", "b = [4]\nrow_weight = 1", "row_weight"),
    ("b = [4]", 'b = [4]\nunknown_constraints = ["r < 2"]', "unknown_constraints"),
    ("[4]", "[" * 40 + "]" * 40, "nest at most"),
    ("[4]", "[" * 5000, "nest at most"),
    ("b = ", "b." * 50_000 + "b = ", "nest at most"),
]


@pytest.mark.parametrize(("old", "new", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_fault_names_the_file_and_the_key(tmp_path, old, new, message):
    (tmp_path / "m.toml").write_text(CLEAN.replace(old, new), "utf-8")
    with pytest.raises(invopt.InputError, match=rf"m\.toml: .*{message}"):
        invopt.load_model(tmp_path / "m.toml")


@attrs.frozen
class Part:
    size: float


@attrs.frozen
class Parts:
    parts: Mapping[str, Part]
    file: Path | None = None

    def problem(self, unknowns):
        return invopt.Problem(variables=["x"], c=["r"], Q=[1 / self.parts["a"].size])


class Plugin:
    @invopt.hookimpl
    def invopt_forward_models(self):
        yield invopt.Component("parts", Parts)


def test_a_plugin_gets_its_keys_as_their_types(tmp_path):
    def load(part):
        text = f'kind = "parts"\nfile = "a.txt"\nparts.a = {{ {part} }}\nunknowns.r = {{}}'
        (tmp_path / "m.toml").write_text(text)
        return invopt.load_model(tmp_path / "m.toml", [Plugin()]).forward

    assert load("size = 2") == Parts({"a": Part(2)}, tmp_path / "a.txt")
    with pytest.raises(invopt.InputError, match=r"did you mean 'parts\.a\.size'"):
        load("sise = 2")
    with pytest.raises(invopt.InputError, match=r"parts\.a\.size must be a number"):
        load("size = true")
    with pytest.raises(invopt.InputError, match=r"kind 'parts', from .*ZeroDivisionError"):
        load("size = 0")
