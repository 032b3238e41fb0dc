import os
import signal
import sys
import threading

import pytest

import invopt_framework as invopt
from invopt_plugins.backends.pyomo import Pyomo
from tests.plugins.backends.programs import INF, error_of, network, planted


@pytest.mark.parametrize("solver", ["gurobi", "scip_direct", "ipopt", "appsi_highs", "glpk", "cbc"])
def test_other_solvers_with_and_without_duals(solver, capfd):
    backend = Pyomo(solver)
    if reason := backend.missing():
        pytest.skip(reason)
    for seed in range(8):
        problem, minimum = planted(seed, solver in ("gurobi", "scip_direct", "ipopt") and seed % 2)
        found = backend.open(problem).solve(problem, 30, None)
        assert found.bound == pytest.approx(minimum, abs=1e-8), seed
        assert error_of(problem, found) < 1e-8
    assert capfd.readouterr() == ("", "")


def test_an_unknown_solver_is_refused_with_the_remedy(cases, capfd):
    model = invopt.load_model(cases / "consumer.toml")
    with pytest.raises(invopt.PlanningError, match=r"'no_such_solver'.*--set solver=NAME"):
        invopt.Stream(model, backend="pyomo", solver="no_such_solver")
    assert capfd.readouterr() == ("", "")


def test_a_solver_of_lps_refuses_a_qp():
    with pytest.raises(invopt.PlanningError, match="quadratic objective"):
        Pyomo("appsi_highs").open(planted(1)[0])


def test_options_reach_the_solver():
    problem = network(80, quadratic=False)
    stunted = Pyomo("highs", {"simplex_iteration_limit": 0, "presolve": "off"})
    assert stunted.open(problem).solve(problem, INF, None).status == "failed"


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C")
def test_ctrl_c_ends_a_long_solve_and_the_next_one_runs():
    long, short = network(200_000, quadratic=False), network(400, quadratic=False)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        Pyomo().open(long).solve(long, INF, None)
    assert error_of(short, Pyomo().open(short).solve(short, INF, None)) < 1e-9
