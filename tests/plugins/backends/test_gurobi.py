import pytest

import invopt_framework as invopt
from invopt_plugins.backends import gurobi
from tests.plugins.backends.programs import INF, network

gurobipy = pytest.importorskip("gurobipy")


@pytest.mark.parametrize("problem", [network(204), network(2004, quadratic=False)])
def test_the_size_limit_is_a_refusal_with_a_remedy(problem):
    try:
        found = gurobi.Gurobi().open(problem).solve(problem, INF, None)
    except invopt.PlanningError as error:
        found = error
    if getattr(found, "status", "") == "optimal":
        pytest.skip("this licence has no size limit")
    assert isinstance(found, invopt.PlanningError)
    assert f"{problem.n} variables" in str(found)
    assert "--backend highs" in str(found)


def test_a_bad_licence_is_explained(monkeypatch):
    def refuse(thread):
        raise gurobipy.GurobiError(10009, "License expired")

    monkeypatch.setattr(gurobi, "_environment", refuse)
    assert "License expired" in gurobi.Gurobi().missing()
    assert "GRB_LICENSE_FILE" in gurobi.Gurobi().missing()
