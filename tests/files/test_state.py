import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import invopt_framework as invopt
from invopt_framework.files.state import read_state, write_state

TYPES = st.sampled_from([np.float64, np.float32, np.int64, np.int8, np.bool_])
ARRAYS = arrays.arrays(TYPES, arrays.array_shapes(min_side=0, max_side=3))


@settings(max_examples=60)
@given(ARRAYS, st.floats(), st.integers())
def test_numbers_and_arrays_come_back_exactly(tmp_path_factory, array, number, count):
    path = tmp_path_factory.getbasetemp() / "exact.json"
    write_state(path, {"c": array, "f": array.T, "n": number, "t": count, "s": np.int8(3)})
    json.loads(path.read_text(), parse_constant=pytest.fail)
    back = read_state(path)
    for key, sent in ("c", array), ("f", array.T):
        np.testing.assert_array_equal(back[key], sent, strict=True)
        assert np.isfortran(back[key]) == np.isfortran(sent)
    assert [repr(back[key]) for key in "nts"] == [repr(number), repr(count), repr(np.int8(3))]


def test_what_json_cannot_hold_is_refused_and_the_old_file_stays(tmp_path):
    write_state(path := tmp_path / "s.json", {"t": 1})
    with pytest.raises(invopt.InputError, match="hold a set"):
        write_state(path, {"t": {2}})
    assert read_state(path)["t"] == 1
