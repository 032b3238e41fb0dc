from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invopt_framework import InputError
from invopt_framework.planning.options import configured

if TYPE_CHECKING:
    from decimal import Decimal


class Mode(enum.Enum):
    FAST = "fast"


@attrs.frozen
class Options:
    number: float | None = None
    seed: int = 0
    flag: bool = False
    order: Literal[1, 2] = 1
    mode: Mode = Mode.FAST
    file: Path | None = None
    grid: Sequence[float] = ()
    table: Mapping[str, float] = attrs.field(factory=dict)
    hidden: Decimal = 1.5

    declared: ClassVar[Decimal]


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("number", "1e-3", 0.001),
        ("seed", "1e3", 1000),
        ("flag", "False", False),
        ("order", "2", 2),
        ("mode", "fast", Mode.FAST),
        ("file", "a.txt", Path("a.txt")),
        ("grid", "1,2.5", (1, 2.5)),
        ("grid", "[1, 2.5]", (1, 2.5)),
        ("table", "x[1,2]:2,y:0.5", {"x[1,2]": 2, "y": 0.5}),
        ("table", '{"x": 2}', {"x": 2}),
        ("hidden", "2", 2.0),
    ],
)
def test_text_is_read_as_the_declared_type(key, text, value):
    assert getattr(configured("c", Options, {key: text}), key) == value


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("number", "nan"),
        ("number", True),
        ("number", 10**400),
        ("seed", "1.5"),
        ("flag", "maybe"),
        ("order", "3"),
        ("mode", "slow"),
        ("grid", "1,x"),
        ("table", "x"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_bad_value_names_its_option(key, value):
    with pytest.raises(InputError, match=rf"option c\.{key} must be"):
        configured("c", Options, {key: value})


@given(st.floats(allow_nan=False), st.integers(-(2**128), 2**128))
def test_numbers_survive_as_text(number, seed):
    assert configured("c", Options, {"number": repr(number), "seed": str(seed)}) == Options(
        number, seed
    )


def test_an_option_with_no_annotation_follows_its_default():
    bare = attrs.make_class("Bare", {"key": attrs.field(), "size": attrs.field(default=1)})
    assert configured("c", bare, {"key": "7", "size": "0.5"}) == bare("7", 0.5)
