import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework import Solution
from invopt_plugins.backends.highs import Highs
from tests.plugins.backends.programs import INF, error_of, network, planted, program


def blurred(problem, noise, with_duals):
    exact, rng = Highs().open(problem).solve(problem, INF, None), np.random.default_rng(0)
    duals = exact.duals + noise * rng.normal(size=len(exact.duals)) if with_duals else None
    return Solution("optimal", exact.x + noise * rng.normal(size=problem.n), duals)


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([1e-9, 1e-6, 2e-4]), st.booleans())
def test_a_blurred_optimum_becomes_exact(seed, quadratic, noise, with_duals):
    problem, minimum = planted(seed, quadratic)
    refined = invopt.refine(problem, blurred(problem, noise, with_duals))
    assert error_of(problem, refined) < 1e-9
    assert refined.bound == pytest.approx(minimum, abs=1e-8)


@pytest.mark.parametrize("with_duals", [False, True])
def test_a_large_sparse_program(with_duals):
    problem = network(2000)
    assert error_of(problem, invopt.refine(problem, blurred(problem, 1e-7, with_duals))) < 1e-9


def test_a_tie_stays_where_the_solver_left_it():
    problem = program([1, 1], [(0, 1)] * 2, [1, 1], [(1, INF)])
    refined = invopt.refine(problem, Solution("optimal", np.array([0.3, 0.7 + 1e-7])))
    assert refined.x == pytest.approx([0.3, 0.7], abs=1e-6)
    assert refined.duals == pytest.approx([0, 0, 1], abs=1e-12)


@pytest.mark.parametrize(
    "problem",
    [
        program([-1, -1], [(0, INF)] * 2, hessian=[[1, -1], [-1, 1]]),
        program([-1e-7, 1], [(0, INF)] * 2),
        program([1, 1], [(0, 1)] * 2, [1, 1], [(2 + 1e-7, INF)]),
    ],
)
def test_where_there_is_no_optimum_the_answer_is_kept(problem):
    for claimed in (Solution("optimal", np.ones(2)), Solution("failed", np.full(2, np.nan))):
        assert invopt.refine(problem, claimed) is claimed
