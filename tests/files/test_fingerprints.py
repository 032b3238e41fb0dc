import hashlib
import math
import struct

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.files.fingerprints import NO_ROWS, RowHasher, model_fingerprint

KEYS = {
    "kind": "qp",
    "variables": ["x", "y"],
    "Q": [1, 2],
    "c": ["a * v + u", "0.3 * b"],
    "A": [[1, "1 / u"]],
    "b": [1],
    "unknowns": {"a": (0, 5), "b": (0, 5)},
}


def fingerprint(**changes):
    return model_fingerprint(invopt.make_model(**KEYS | changes))


def test_every_change_of_content_changes_the_fingerprint():
    changes = [
        {},
        {"Q": [1, 2.000001]},
        {"c": ["a * u + v", "0.3 * b"]},
        {"c": ["b * v + u", "0.3 * a"]},
        {"A": [[1, "1 / v"]]},
        {"A": [["1 / u", 1]]},
        {"b": [0]},
        {"relations": "<="},
        {"relations": "=="},
        {"lower": 0},
        {"integer": ["x"]},
        {"unknowns": {"a": (0, 5), "b": (0, 6, 2.5)}},
        {"unknowns": {"a": (0, 5), "b": (0, 5, 1)}},
        {"unknowns": {"b": (0, 5), "a": (0, 5)}},
        {"unknown_constraints": ["a <= b"]},
        {"unknown_constraints": ["a >= b"]},
        {"observed": ["x"]},
        {"observed": ["y", "x"]},
        {"observed": {"x": "x", "y": "y + 1"}},
        {"observed": {"x": "x", "y": "dual(1)"}},
        {"row_weight": "w"},
    ]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "change",
    [{"c": ["u + v * a", "b * 0.1 + 0.2 * b"]}, {"Q": np.diag([1.0, 2.0])}, {"sense": "min"}],
)
def test_another_spelling_keeps_the_fingerprint(change):
    assert fingerprint(**change) == fingerprint()


def test_a_row_is_hashed_as_the_manual_says():
    model = invopt.make_model(**KEYS)
    signals = np.array([[{"u": 2.0, "v": -0.0}[name] for name in model.signals]])
    row = model.observations(signals, np.array([[math.nan, 7.0]]))
    expected = hashlib.sha256(hashlib.sha256().digest() + struct.pack("<5d", 2, 0, math.inf, 7, 1))
    assert RowHasher(model)(NO_ROWS, row) == expected.hexdigest()
