"""The nearest point of a large face, against a solver that is given the whole face."""

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework import Program, Sparse
from invopt_framework.planning.planner import plan_solver
from invopt_framework.programs.checks import fault
from invopt_framework.programs.program import Solution
from invopt_framework.programs.projections import closest
from tests import families


@pytest.mark.parametrize("seed", range(6))
def test_the_reduced_problem_has_the_same_answer(seed):
    rng, n, m = np.random.default_rng(seed), 130, 70
    known, matrix = rng.random(n), rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.1)
    matrix[1] = 2 * matrix[0]
    at = np.append(known, matrix @ known)
    room = rng.uniform(0, 0.5, (2, n + m)) * (rng.random(n + m) < 0.55)
    room[:, n : n + 2] = 0
    face = Program(np.zeros(n), Sparse.of(matrix), at - room[0], at + room[1])
    distance = invopt.squared_distance(Sparse.diagonal(np.ones(n)), known + rng.normal(size=n))
    solver = plan_solver(families.lp_costs(0).model, "auto", {}, None)
    x = closest(solver, face, distance, known)
    assert not fault(face, Solution("time-limit", x), 1e-7)
    assert distance(x) == pytest.approx(distance(solver.solve(face.plus(distance)).x), rel=1e-6)
    assert distance(x) < 0.99 * distance(known)
