"""MOSEK, as far as the real library goes with no licence. `test_every_backend` does the rest."""

import itertools

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework import Sparse
from invopt_framework.programs.sessions import Sessions
from invopt_plugins.backends.highs import Highs
from invopt_plugins.backends.mosek import Mosek, MosekSession, licence_fault, status_of
from tests.plugins.backends.programs import INF, error_of, planted, program

mosek = pytest.importorskip("mosek")
prosta, solsta, soltype, rescode = mosek.prosta, mosek.solsta, mosek.soltype, mosek.rescode

MIQP = program(
    [-7, -3, 1], [(0, 9), (-4, 4), (0, INF)], [[2, 2, -1]], [(-INF, 3)],
    [[2, 1, 0], [1, 2, 0], [0, 0, 0]], integer=[0, 1], constant=4.0,
)  # fmt: skip


def task_of(problem):
    session = Mosek().open(problem)
    session.load(problem)
    return session.task


def highs(problem):
    return invopt.Solver({"highs": Highs()}).solve(problem)


def read_back(task):
    """Return the program that a task holds."""
    n, m, key = task.getnumvar(), task.getnumcon(), mosek.boundkey
    sides = zip(task.getvarboundslice(0, n), task.getconboundslice(0, m), strict=True)
    keys, lower, upper = ([*columns, *rows] for columns, rows in sides)
    lower = np.where([k in (key.lo, key.ra, key.fx) for k in keys], lower, -INF)
    upper = np.where([k in (key.up, key.ra, key.fx) for k in keys], upper, INF)
    matrix = np.reshape([task.getaij(i, j) for i in range(m) for j in range(n)], (m, n))
    hessian = [[task.getqobjij(max(i, j), min(i, j)) for j in range(n)] for i in range(n)]
    integer = np.flatnonzero([task.getvartype(j) == mosek.variabletype.type_int for j in range(n)])
    cost, rest = np.array(task.getc()), (Sparse.of(hessian), task.getcfix(), integer)
    return invopt.Program(cost, Sparse.of(matrix), lower, upper, *rest)


@pytest.mark.parametrize("problem", [MIQP, *(planted(seed)[0] for seed in range(6))])
def test_the_task_holds_the_program(problem):
    def in_halves(matrix):
        return Sparse.assemble(matrix.shape, *[(0, 0, matrix.scaled(0.5))] * 2)

    split = {name: in_halves(getattr(problem, name)) for name in ("matrix", "hessian")}
    held = read_back(task_of(attrs.evolve(problem, **split)))
    for name in ("cost", "lower", "upper", "constant", "integer"):
        assert np.array_equal(getattr(held, name), getattr(problem, name)), name
    assert held.matrix.dense == pytest.approx(problem.matrix.dense)
    assert held.hessian.dense == pytest.approx(problem.hessian.dense)


@pytest.mark.parametrize("problem", [MIQP, *(planted(s, s % 2)[0] for s in range(4))])
def test_scip_finds_the_same_minimum_in_the_file_that_mosek_writes(problem, tmp_path):
    model = pytest.importorskip("pyscipopt").Model()
    task, path = task_of(problem), str(tmp_path / "task.mps")
    task.putintparam(mosek.iparam.write_mps_format, mosek.mpsformat.cplex)
    task.writedata(path)
    model.hideOutput()
    model.readProblem(path)
    model.setParams({"limits/absgap": 1e-5, "constraints/nonlinear/assumeconvex": True})
    model.optimize()
    assert model.getObjVal() == pytest.approx(problem.objective(highs(problem).x), abs=1e-4)


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_mosek_accepts_a_known_optimum_and_not_a_corrupted_one(seed):
    problem, minimum = planted(seed)
    task, x = task_of(problem), highs(problem).x

    def judged(x):
        task.putxx(soltype.itr, x)
        task.putxc(soltype.itr, problem.matrix @ x)
        task.updatesolutioninfo(soltype.itr)
        objective, rows, bounds, *_ = task.getsolutioninfo(soltype.itr)
        return objective, max(rows, bounds)

    assert judged(x) == pytest.approx((minimum, 0), abs=1e-7)
    assert judged(x + 5)[1] > 0.1


def test_every_combination_of_statuses():
    for problem, solution in itertools.product(prosta.members(), solsta.members()):
        proven = solution in (solsta.optimal, solsta.integer_optimal)
        assert (status_of(rescode.ok, problem, solution) == "optimal") == proven
        assert status_of(rescode.trm_max_time, problem, solution) == "time-limit"
    statuses = {p: status_of(rescode.trm_stall, p, solsta.unknown) for p in prosta.members()}
    assert {p: status for p, status in statuses.items() if status != "failed"} == {
        prosta.prim_infeas: "infeasible",
        prosta.prim_and_dual_infeas: "infeasible",
        prosta.dual_infeas: "unbounded",
        prosta.prim_infeas_or_unbounded: "unbounded",
    }


def test_with_no_licence_the_remedy_is_given(cases):
    if not Mosek().missing():
        pytest.skip("MOSEK is licensed here")
    with pytest.raises(invopt.PlanningError, match=r"1008.*MOSEKLM_LICENSE_FILE"):
        invopt.Stream(invopt.load_model(cases / "consumer.toml"), backend="mosek")
    with pytest.raises(invopt.PlanningError, match=r"1008.*MOSEKLM_LICENSE_FILE"):
        Mosek().open(MIQP).solve(MIQP, 10, None)


@pytest.fixture
def stand_in(monkeypatch):
    """Replace only the optimizer: HiGHS solves what the task holds, and MOSEK loads the answer."""

    def optimize(session):
        problem = read_back(session.task)
        found, n, integer = highs(problem), problem.n, len(problem.integer) > 0
        states = {
            "infeasible": (prosta.prim_infeas, solsta.prim_infeas_cer),
            "unbounded": (prosta.dual_infeas, solsta.dual_infeas_cer),
            "optimal": (prosta.prim_feas, [solsta.optimal, solsta.integer_optimal][integer]),
        }[found.status]
        task = session.task
        kind = soltype.itg if integer else soltype.itr if problem.features else soltype.bas
        # A solution's statuses cannot be set from outside.
        task.getprosta, task.getsolsta = lambda _: states[0], lambda _: states[1]
        task.putxx(kind, np.zeros(n) if found.x is None else found.x)
        if found.duals is not None and not integer:
            up, down = found.duals.clip(0), (-found.duals).clip(0)
            task.putslx(kind, up[:n])
            task.putsux(kind, down[:n])
            task.putslc(kind, up[n:])
            task.putsuc(kind, down[n:])
            task.puty(kind, found.duals[n:])
        return rescode.ok

    monkeypatch.setattr(MosekSession, "optimize", optimize)
    return Mosek()


@pytest.mark.parametrize("seed", range(6))
def test_duals_are_read_with_the_signs_that_mosek_itself_accepts(stand_in, seed):
    problem, minimum = planted(seed, seed % 2)
    session = stand_in.open(problem)
    session.load(problem)
    found = session.run(problem, session.attempts[0], 10, None)
    assert found.status == "optimal", found.message
    assert error_of(problem, found) < 1e-8
    kind = soltype.itr if problem.features else soltype.bas
    session.task.updatesolutioninfo(kind)
    *_, objective, rows, bounds, _, _ = session.task.getsolutioninfo(kind)
    assert (objective, rows, bounds) == pytest.approx((minimum, 0, 0), abs=1e-8)


def test_integer_infeasible_and_unbounded_answers_are_read(stand_in):
    session = stand_in.open(MIQP)
    assert MIQP.objective(session.solve(MIQP, 10, None).x) == pytest.approx(
        MIQP.objective(highs(MIQP).x)
    )
    ray = attrs.evolve(MIQP, cost=np.array([0, 0, -1.0]))
    assert session.solve(ray, 10, None).status == "unbounded"
    empty = attrs.evolve(MIQP, upper=np.array([9, 4, 0, -99.0]))
    found = session.solve(empty, 10, None)
    assert (found.status, found.x) == ("infeasible", None)


def test_each_licence_error_has_its_own_advice():
    advice = {
        "err_missing_license_file": "finds no licence",
        "err_license_expired": "expired",
        "err_license_max": "tokens are in use",
        "err_license_version": "another version",
        "err_license_server_version": "server is too old",
        "err_license_cannot_connect": "cannot be reached",
        "err_license_invalid_hostid": "another machine",
        "err_size_license_var": "does not cover",
        "err_flexlm": "manager failed",
        "err_file_license": "not valid",
    }
    for name, words in advice.items():
        assert words in licence_fault(getattr(rescode, name)), name
    assert licence_fault(rescode.err_huge_c) is None


def test_the_probe_returns_its_token(monkeypatch):
    held = []
    monkeypatch.setattr(mosek.Env, "checkoutlicense", lambda _, feature: held.append(feature))
    monkeypatch.setattr(mosek.Env, "checkinlicense", lambda _, feature: held.remove(feature))
    assert (Mosek().missing(), held) == (None, [])


def test_an_error_while_loading_is_a_failure(capfd):
    problem = program([1e17, 1], [(0, 1)] * 2)
    session = Mosek().open(problem)
    with pytest.raises(mosek.Error):
        session.load(problem)
    sessions = Sessions({"mosek": Mosek()}, set())
    assert sessions.convex(problem, INF, None).status == "failed"
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("excess", [0, 1e-10, 9e-10])
def test_a_hessian_that_the_core_accepts_passes_moseks_test(excess):
    hessian = np.array([[3000, 0], [0, 7000.0]])
    hessian[0, 1] = hessian[1, 0] = (3000 * 7000) ** 0.5 * (1 + excess)
    assert invopt.curvature(Sparse.of(hessian)) == 0
    task = task_of(program([1, 1], [(-5, 5)] * 2, hessian=hessian))
    task.toconic()
    assert task.getnumqobjnz() == 0
