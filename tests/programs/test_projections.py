"""The nearest point of a large face, against a solver that is given the whole face."""

import itertools

import numpy as np
import pytest
import scipy.sparse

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


def test_a_face_of_thousands_of_variables_moves_only_the_few_that_are_loose():
    """A chain of equalities holds all the variables but the last two, whose sum is fixed."""
    n = 3000
    chain = scipy.sparse.eye_array(n - 1, n) + scipy.sparse.eye_array(n - 1, n, k=-1) / 2
    matrix = chain.tolil()
    matrix[-1, -1] = 1.0
    known, sides = np.ones(n), matrix @ np.ones(n)
    lower, upper = np.append(np.zeros(n), sides), np.append(np.full(n, 9.0), sides)
    face = Program(np.zeros(n), Sparse.of(matrix.tocsr()), lower, upper)
    distance = invopt.squared_distance(Sparse.diagonal(np.ones(n)), np.append(np.zeros(n - 1), 1))
    solver = plan_solver(families.lp_costs(0).model, "auto", {}, None)
    assert closest(solver, face, distance, known) == pytest.approx([*known[2:], 0.5, 1.5])


@pytest.mark.parametrize("widest", [1, 3])
def test_the_nearest_whole_point_is_that_of_an_enumeration(widest):
    rng, lower = np.random.default_rng(0), np.array([0, 0, -1, 4, 0, 0.0])
    upper = lower + np.array([1, 1, 1, 1, 1, widest])
    known, ones = lower + (np.arange(6) < 3), Sparse.of(np.ones((1, 6)))
    bounds = np.append(lower, known.sum()), np.append(upper, known.sum())
    face = Program(np.zeros(6), ones, *bounds, integer=np.arange(6))
    points = np.array(list(itertools.product(*map(np.arange, lower, upper + 1))))
    solver = plan_solver(families.knapsack(0).model, "auto", {}, None)
    for target in rng.uniform(lower, upper, (5, 6)):
        distance = invopt.squared_distance(Sparse.diagonal(np.arange(1.0, 7)), target * range(1, 7))
        least = min(map(distance, points[points.sum(axis=1) == known.sum()]))
        assert distance(closest(solver, face, distance, known)) == pytest.approx(least)
