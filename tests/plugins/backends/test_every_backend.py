"""What every backend must do, and the programs on which some solver is known to go wrong."""

import itertools
import os
import signal
import subprocess
import sys
import threading

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework import Sparse
from tests import families
from tests.plugins.backends.programs import INF, error_of, market_split, network, planted, program

FREE, UNIT, POSITIVE = (-INF, INF), (0, 1), (0, INF)


def solve(backend, problem, time_limit=INF):
    """Ask the backend itself if it takes the program, and else go through the core's search."""
    if any(problem.features <= claimed for claimed in backend.solves):
        return backend.open(problem).solve(problem, time_limit, None)
    return invopt.Solver({"backend": backend}).solve(problem, time_limit=time_limit)


def natively(backend, feature):
    if not any(feature in claimed for claimed in backend.solves):
        pytest.skip(f"the core's search supplies '{feature}' for this backend")


@pytest.mark.parametrize(("quadratic", "spread"), [(False, 0), (True, 0), (False, 3), (True, 3)])
def test_degenerate_programs_are_solved_exactly_and_silently(backend, quadratic, spread, capfd):
    for seed in range(20):
        problem, minimum = planted(seed, quadratic, spread)
        found = solve(backend, problem)
        assert found.status == "optimal", seed
        assert found.bound == pytest.approx(minimum, abs=1e-8), seed
        assert error_of(problem, found) < 1e-8, seed
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("unit", [1e-5, 1e4, 1e6])
def test_tiny_and_huge_decisions_are_as_exact(backend, unit):
    for seed in (3, 25, 44, 90, 287):
        problem, minimum = planted(seed)
        vectors = {name: getattr(problem, name) * unit for name in ("cost", "lower", "upper")}
        problem = attrs.evolve(problem, **vectors, constant=0.0)
        found = invopt.Solver({"backend": backend}).solve(problem)
        assert found.bound / unit**2 == pytest.approx(minimum - 7, abs=1e-7), seed


FIRST = np.diag([1, 0])
TRAPS = {
    "cycles": (program([0, 0], [UNIT] * 2, [1, 1], [(1, 1)], np.eye(2) / 1000), [0.5, 0.5]),
    "errs": (program([0, 0], [POSITIVE] * 2, [1, 1], [(5e-5, 5e-5)], np.eye(2)), [2.5e-5] * 2),
    "false ray": (program([-1, 0], [FREE, POSITIVE], [1, -0.01], [(0, 0)], FIRST), [1, 100]),
    "ridge": (program([-1, 0], [FREE, (0, 1e6)], [1, -0.001], [(0, 0)], FIRST), [1, 1000]),
    "triangle": (program([-3, 0], [FREE] * 2, hessian=[[2, 1], [1, 2]]), [2, -1]),
    "unused": (program([1, 0], [UNIT, (2, 2)], [0, 0], [(-1, 1)]), [0, 2]),
    "zero hessian": (program([1], [(3, 4)], hessian=Sparse.diagonal([0.0])), [3]),
    "free row": (program([-1], [UNIT], [1], [FREE]), [1]),
}


@pytest.mark.parametrize("name", TRAPS)
def test_known_traps(backend, name):
    problem, x = TRAPS[name]
    assert solve(backend, problem).x == pytest.approx(x, rel=1e-9, abs=1e-12)


def test_repeated_cells_add_up(backend):
    twice = Sparse((1, 1), np.zeros(2, np.intp), np.zeros(2, np.intp), np.ones(2))
    problem = attrs.evolve(program([0], [FREE], [1], [(6, INF)]), matrix=twice, hessian=twice)
    found = solve(backend, problem)
    assert [*found.x, *found.duals] == pytest.approx([3, 0, 3])


@pytest.mark.parametrize("hessian", [None, np.diag([1, 0])])
@pytest.mark.parametrize("integer", [[], [0]])
def test_infeasible_is_told_from_unbounded(backend, hessian, integer):
    def status(sides):
        rows = [[1, 0], [2, 0]]
        problem = program([0, -1], [(0, 9), POSITIVE], rows, sides, hessian, integer=integer)
        found = solve(backend, problem)
        assert found.x is None
        return found.status

    assert status([(2, INF), (-INF, 8)]) == "unbounded"
    assert status([(2, INF), (-INF, 3)]) == "infeasible"
    assert status([(2, 1), FREE]) == "infeasible"


def test_a_ray_that_is_not_along_an_axis(backend):
    problem = program([-1, -1], [POSITIVE] * 2, hessian=[[1, -1], [-1, 1]])
    assert solve(backend, problem).status == "unbounded"


def test_a_ray_that_breaks_a_pair_does_not_count(backend):
    def problem(cost):
        return program(cost, [POSITIVE] * 2, [1, -1], [(-1, INF)], pairs=[[0, 1]])

    assert solve(backend, problem([0, -1])).x == pytest.approx([0, 1])
    assert invopt.Solver({"backend": backend}).solve(problem([-1, 0])).status == "unbounded"


@pytest.mark.parametrize("hessian", [None, np.eye(2) / 100])
def test_a_session_follows_every_change_and_keeps_nothing_stale(backend, hessian):
    first = program([1, 2], [(0, 5)] * 2, [1, 1], [(1, INF)], hessian)
    session, last = backend.open(first), None
    for cost, row, x in [
        ([1, 2], (1, INF), [1, 0]),
        ([2, 1], (2, 2), [0, 2]),
        ([2, 1], (11, INF), None),
        ([-2, -1], (1, 7), [5, 2]),
        ([2, 1], (3, 7), [0, 3]),
        ([-2, -1], FREE, [5, 5]),
        ([-1, -2], (-INF, 4), [0, 4]),
    ]:
        sides = program(cost, [(0, 5)] * 2, [1, 1], [row], constant=cost[0])
        problem = attrs.evolve(sides, matrix=first.matrix, hessian=first.hessian)
        last = session.solve(problem, INF, last)
        if x is None:
            assert (last.status, last.x, last.duals) == ("infeasible", None, None)
        else:
            assert last.x == pytest.approx(x)
            assert last.bound == pytest.approx(problem.objective(last.x))
            assert error_of(problem, last) < 1e-9


def test_costs_changed_in_place_are_seen(backend):
    natively(backend, "integer")
    problem = program([1, 2], [UNIT] * 2, [1, 1], [(1, INF)], integer=[0, 1])
    session = backend.open(problem)
    assert session.solve(problem, INF, None).x == pytest.approx([1, 0])
    problem.cost[0] = 3
    assert session.solve(problem, INF, None).x == pytest.approx([0, 1])


@pytest.mark.parametrize("curvature", [0, 1])
def test_a_large_constant_does_not_end_a_search_early(backend, curvature):
    natively(backend, "integer")
    rng = np.random.default_rng(1)
    points = np.array(list(itertools.product([0, 1], repeat=9)), float)
    for _ in range(3):
        weights = rng.uniform(1, 9, 9)
        hessian = np.diag(rng.random(9)) if curvature else None
        cost = -weights - rng.random(9)
        keys = {"integer": range(9), "constant": 1e5}
        problem = program(cost, [UNIT] * 9, weights, [(-INF, 20)], hessian, **keys)
        best = min(problem.objective(x) for x in points[points @ weights <= 20])
        found = solve(backend, problem)
        assert [problem.objective(found.x), found.bound] == pytest.approx([best] * 2, abs=1e-3)


def test_pairs_of_rows_and_shifted_variables(backend):
    # Either x = 1 or x + y = 3. The nearest such point to (3, 4) is (1, 4), then (1, 2) on the row.
    keys = {"pairs": [[0, 2]], "constant": 12.5}
    problem = program([-3, -4], [(1, INF), FREE], [1, 1], [(3, 9)], np.eye(2), **keys)
    solver = invopt.Solver({"backend": backend})
    assert solver.solve(problem).x == pytest.approx([1, 4], abs=1e-9)
    assert solver.solve(attrs.evolve(problem, cost=np.array([-6.0, 0]))).x == pytest.approx(
        [4.5, -1.5], abs=1e-9
    )
    assert solve(backend, problem).bound == pytest.approx(2, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_a_search_over_pairs_finds_the_same_pattern_in_any_unit(backend, unit):
    natively(backend, "pairs")
    # Of each pair, the member with the larger target is kept.
    targets = np.random.default_rng(0).uniform(1, 2, (5, 2))
    pairs = np.arange(10).reshape(5, 2)
    problem = program(-unit * targets.ravel(), [POSITIVE] * 10, hessian=np.eye(10), pairs=pairs)
    x = invopt.Solver({"backend": backend}).solve(problem).x / unit
    assert x.reshape(5, 2) == pytest.approx(targets * (targets.max(axis=1) == targets.T).T)


def test_a_large_m_does_not_leak(backend):
    rows, sides = [[1, 0, -1e7], [0, 1, 1e7]], [(-INF, 0), (-INF, 1e7)]
    bounds, hessian = [POSITIVE, POSITIVE, UNIT], np.diag([1, 1, 0])
    problem = program([-1, -2, 0], bounds, rows, sides, hessian, integer=[2])
    assert invopt.Solver({"backend": backend}).solve(problem).x == pytest.approx([0, 2, 0])


def test_a_search_stops_at_the_time_limit_with_a_valid_bound(backend):
    problem = market_split()
    found = solve(backend, problem, 0.3)
    assert found.status == "time-limit"
    assert found.bound <= (INF if found.x is None else problem.objective(found.x))
    assert found.bound == -INF or found.bound >= 100 - 1e-6
    assert not invopt.fault(problem, found)


def test_a_sparse_program_of_some_size(backend):
    for problem in (network(180), network(1600, quadratic=False)):
        assert error_of(problem, solve(backend, problem)) < 1e-9


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C")
def test_ctrl_c_stops_the_solver_and_leaves_the_session_usable(backend, capfd):
    natively(backend, "integer")
    problem, threads = market_split(), threading.active_count()
    session = backend.open(problem)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        session.solve(problem, 60, None)
    for thread in threading.enumerate()[threads:]:
        thread.join(20)
    assert threading.active_count() == threads
    assert capfd.readouterr() == ("", "")
    easy = attrs.evolve(problem, cost=0 * problem.cost)
    assert session.solve(easy, 60, None).bound == pytest.approx(100)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("family", [families.transshipment, families.paper_budget])
def test_updates_agree_with_the_default_backend(backend, family, loss):
    def objective(row, **choice):
        stream = invopt.Stream(case.model, learner="implicit", loss=loss, rate=5, **choice)
        return stream.update(row).objective

    case = family(0)
    for row in families.rows_of(case.data(2)):
        assert objective(row, backend=backend) == pytest.approx(objective(row), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "package"), [("gurobi", "gurobipy"), ("mosek", "mosek"), ("scip", "pyscipopt")]
)
def test_a_missing_package_is_named_with_the_remedy(name, package, cases, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(invopt.PlanningError, match=f"pip install {package}"):
        invopt.Stream(invopt.load_model(cases / "consumer.toml"), backend=name)


def test_no_solver_is_imported_with_its_plugin():
    code = (
        "import sys; from invopt_plugins.backends import gurobi, highs, mosek, pyomo, scip;"
        "print({'gurobipy', 'highspy', 'mosek', 'pyomo', 'pyscipopt', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
