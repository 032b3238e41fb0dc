import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework import Program, Sparse


@given(st.integers(0, 10_000))
def test_each_slack_is_its_members_distance_from_its_lower_bound(seed):
    rng = np.random.default_rng(seed)
    lower = rng.integers(-1, 2, 7).astype(float)
    upper = lower + rng.choice([2, np.inf], 7)
    pairs = np.array([rng.choice(7, 2, replace=False) for _ in range(3)])
    matrix, hessian = Sparse.of(rng.normal(size=(3, 4))), Sparse.diagonal(np.ones(4))
    program = Program(rng.normal(size=4), matrix, lower, upper, hessian, 3.0, pairs=pairs)
    slacked = invopt.with_slacks(program)
    assert slacked.pairs.max() < slacked.n
    assert not slacked.lower[slacked.pairs].any()

    x = rng.normal(size=4)
    z = np.append(x, np.full(slacked.n - 4, np.nan))
    z[slacked.pairs] = (program.activity(x) - lower)[pairs]
    assert np.isclose(slacked.objective(z), program.objective(x))

    def violations(program, point):
        activity = program.activity(point)
        broken = np.maximum(program.lower - activity, activity - program.upper)
        return set(broken[broken > 1e-12].round(9))

    assert violations(slacked, z) == violations(program, x)


def test_pairs_that_need_no_slack_are_left_alone():
    pairs = np.array([[0, 1]])
    program = Program(np.ones(2), Sparse((0, 2)), np.zeros(2), np.ones(2), pairs=pairs)
    assert invopt.with_slacks(program) is program
