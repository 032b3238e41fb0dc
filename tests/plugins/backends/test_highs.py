import threading

import attrs
import highspy
import numpy as np
import pytest

from invopt_plugins.backends.highs import Highs
from tests.plugins.backends.programs import INF, error_of, network, program

SMALL = program([1, 2], [(0, 1)] * 2, [1, 1], [(1, INF)])


def test_a_qp_of_ten_thousand_variables_is_exact():
    problem = network(10_000)
    assert error_of(problem, Highs().open(problem).solve(problem, INF, None)) < 1e-9


def test_the_interior_point_method_survives_a_qp_with_no_rows():
    # With its default linear system, this crashes the process.
    problem = program([-4536822.8], [(-INF, INF)], hessian=[[5.041]])
    session = Highs().open(problem)
    session.attempts = [s for s in session.attempts if s["solver"] == "hipo"]
    assert session.solve(problem, INF, None).x == pytest.approx([4536822.8 / 5.041], rel=1e-12)


def test_the_time_limit_is_for_one_solve():
    problem = network(400, quadratic=False)
    session = Highs().open(problem)
    session.solve(problem, INF, None)
    session.solve(problem, 5, None)
    assert session.highs.getOptionValue("time_limit")[1] > 5


def test_a_convex_program_stops_at_the_time_limit():
    problem = network(40_000, quadratic=False)
    found = Highs().open(problem).solve(problem, 0.05, None)
    assert (found.status, found.x) == ("time-limit", None)


def test_an_lp_starts_from_an_earlier_basis():
    problem = network(400, quadratic=False)
    session = Highs().open(problem)

    def pivots(problem, start):
        found = session.solve(problem, INF, start)
        return found, session.highs.getInfo().simplex_iteration_count

    other = attrs.evolve(problem, cost=problem.cost[::-1])
    first, _ = pivots(problem, None)
    assert pivots(other, None)[1] > 10
    assert pivots(problem, first)[1] == 0


def test_it_runs_in_a_thread_where_the_user_chose_two_workers():
    found = []

    def work():
        own = highspy.Highs()
        own.silent()
        own.setOptionValue("threads", 2)
        own.maximize(own.addVariable(ub=1))
        found.append(Highs().open(SMALL).solve(SMALL, INF, None))
        own.resetThreadScheduler(True)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found[0].x == pytest.approx([1, 0])


def test_a_model_that_it_refuses_is_a_failure_and_not_zeros():
    huge = attrs.evolve(SMALL, matrix=SMALL.matrix.scaled(1e18))
    found = Highs().open(huge).solve(huge, INF, None)
    assert (found.status, found.x) == ("failed", None)
    assert "too large" in found.message


def test_an_miqp_is_a_failure_and_not_zeros():
    problem = program([-1], [(0, 5)], hessian=np.eye(1), integer=[0])
    found = Highs().open(problem).solve(problem, INF, None)
    assert (found.status, found.x) == ("failed", None)
