import pytest

import invopt_framework as invopt


@pytest.fixture(params=["highs", "gurobi", "mosek", "scip", "pyomo"])
def backend(request):
    """Each backend that can solve on this machine."""
    backend = invopt.Registry.installed().find("backend", request.param).factory()
    if reason := backend.missing():
        pytest.skip(f"{request.param}: {reason}")
    return backend
