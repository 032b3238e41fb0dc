"""The ways in which a forward model may state its problem, and a newcomer's mistakes."""

import math

import numpy as np
import pytest

import invopt_framework as invopt

PLAIN = {
    "variables": ["x", "y"],
    "c": ["h", "price"],
    "Q": [2, 2],
    "constraints": ["need", "cap"],
    "A": [[1, 2], [0, 1]],
    "row_lower": [5, None],
    "row_upper": [9, 1],
}
PRICE = invopt.symbol("price")


def model(**changes):
    return invopt.Model.of(invopt.Problem(**PLAIN | changes), {"h": (0, 3)})


@pytest.mark.parametrize(
    "changes",
    [
        {"variables": {1: "x", 2: "y"}.values(), "constraints": {"need": 0, "cap": 0}.keys()},
        {"c": (entry for entry in PLAIN["c"])},
        {"A": {"cap": {"y": 1}, "need": {"y": 2, "x": 1}}},
        {"A": {"cap": [0, 1], ("need", "x"): 1, ("need", "y"): 2}},
        {"A": [{"x": 1, "y": 2}, {"y": 1}]},
        {"Q": 2},
        {"Q": "1 + price"},
        {"Q": {"y": 2, "x": 2}},
        {"Q": {"x": {"x": 2}, "y": {"y": 2}}},
    ],
)
def test_every_form_states_the_same_problem(changes):
    stated = model(**changes, row_upper=[9, "most"])
    decided = invopt.predict(stated, {"price": [1, 1], "most": [1, 9]}, {"h": 1})
    # On x + 2y = 5, x² + y² + x + y is least at (0.8, 2.1), unless y is capped.
    assert [*decided["x"], *decided["y"]] == pytest.approx([3, 0.8, 1, 2.1])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"relations": "<="}, "relations go with b"),
        ({"variables": [("x", 0), ("x", 1)]}, r"it holds \('x', 0\)"),
        ({"variables": {"x", "y"}}, "must be a list of names"),
        ({"A": {("x", "need"): 1}}, "A: unknown row 'x'"),
        ({"A": {"need": {"xx": 1}}}, "row need of A: unknown variable 'xx'; did you mean 'x'"),
        ({"A": {"need": 1}}, "must be a list of rows"),
        ({"c": [invopt.Unknown(0, 3), 1]}, "write the unknown's name"),
        ({"c": [invopt.apply(np.floor, "h"), 1]}, r"floor\(h\) has no known derivative"),
        ({"c": ["x * exp(h)", 1]}, "x is a variable"),
        ({"constant": PRICE}, "constant must be a number"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(invopt.InputError, match=words):
        model(**changes)


@pytest.mark.parametrize("function", [np.log, np.exp, np.sqrt, lambda p: abs(-p), lambda p: 0.9**p])
def test_functions_take_signals_and_arrays_of_them(function):
    for entry in (function(PRICE), function(np.array([PRICE]))[0]):
        assert entry.evaluate({"price": 3.0}) == pytest.approx(function(3.0))


@pytest.mark.parametrize("function", [math.log, lambda p: max(p, 0), lambda p: np.minimum(p, 1)])
def test_asking_a_signal_for_its_value_points_to_apply(function):
    with pytest.raises(TypeError, match=r"invopt\.apply"):
        function(PRICE)
