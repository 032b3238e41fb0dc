"""The search over pairs and integers."""

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_plugins.backends.highs import Highs


def random_miqp(seed):
    rng = np.random.default_rng(seed)
    root, matrix = rng.normal(size=(7, 5)), invopt.Sparse.of(rng.normal(size=(3, 7)))
    lower, upper = np.repeat([0.0, -2.0], [7, 3]), np.repeat([4.0, np.inf], [7, 3])
    hessian, pairs = invopt.Sparse.of(root @ root.T), np.array([[3, 4], [5, 6]])
    cost = -rng.uniform(0, 12, 7)
    return invopt.Program(cost, matrix, lower, upper, hessian, 1.0, np.arange(3), pairs)


def by_scip(program):
    scip = pytest.importorskip("pyscipopt")
    model = scip.Model()
    model.hideOutput()
    x = [model.addVar(lb=0, ub=4, vtype="I" if j < 3 else "C") for j in range(7)]
    top = model.addVar(lb=None, obj=1)
    model.addCons(np.dot(x, program.hessian.dense @ x / 2 + program.cost) + 1 <= top)
    for row in program.matrix.dense:
        model.addCons(np.dot(row, x) >= -2)
    for i, j in program.pairs:
        model.addConsSOS1([x[i], x[j]])
    model.optimize()
    return model.getObjVal()


@attrs.define
class Faltering:
    """HiGHS, except that the calls with these numbers end with a status and no point."""

    calls: object
    status: str
    count: int = 0
    solves = ({"quadratic"},)

    def open(self, program):
        return self

    def solve(self, program, time_limit, start):
        self.count += 1
        if self.count in self.calls:
            return invopt.Solution(self.status)
        return Highs().open(program).solve(program, time_limit, None)


@pytest.mark.parametrize("seed", range(10))
def test_the_search_agrees_with_scip(seed):
    program = random_miqp(seed)
    solution = invopt.Solver({"highs": Highs()}).solve(program)
    assert solution.status == "optimal"
    assert program.objective(solution.x) == pytest.approx(by_scip(program), rel=1e-5)


@pytest.mark.parametrize("status", ["failed", "time-limit"])
@pytest.mark.parametrize("seed", range(3))
def test_a_node_left_unsolved_is_never_pruned(seed, status):
    program, sound = random_miqp(seed), Faltering((), status)
    least = program.objective(invopt.Solver({"sound": sound}).solve(program).x)
    for call in range(1, min(sound.count, 12) + 1):
        solution = invopt.Solver({"faltering": Faltering({call}, status)}).solve(program)
        assert solution.status in ("optimal", status)
        assert solution.bound <= least + 1e-7
        if solution.x is not None:
            assert program.objective(solution.x) >= least - 1e-7
        if solution.status == "optimal":
            assert program.objective(solution.x) == pytest.approx(least)


def test_a_solver_that_always_fails_proves_nothing():
    solver = invopt.Solver({"broken": Faltering(range(10**9), "failed")})
    assert solver.solve(random_miqp(0)).status == "failed"
