"""The central path with a lean: its limit, and its Jacobians against finite differences."""

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.files.tables import read_observations

THETA = np.array([1.0, 2.0, 3.0, 4.0])


def path_of(relation, observed, table):
    model = invopt.make_model(
        "lp",
        variables=["x", "y", "z"],
        constraints=["balance"],
        c=["a", "b", "c"],
        A=[[1, 1, 1]],
        relations=relation,
        b=["demand"],
        lower=0,
        upper="cap",
        unknowns=dict.fromkeys(("a", "b", "c", "cap"), (0, 9)),
        observed=observed,
    )
    context = invopt.Stream(model, learner="newton").context
    return context.forward(read_observations(model, table)).central_path(THETA, np.full(4, 9.0))


@pytest.mark.parametrize("relation", ["==", ">="])
@pytest.mark.parametrize("variables", ["x", "xyz"])
def test_jacobians(relation, variables):
    observed = {name: name for name in variables} | {"price": "dual(balance)"}
    rng = np.random.default_rng(0)
    path = path_of(relation, observed, {k: rng.uniform(1, 5, 4) for k in ("demand", *observed)})
    path.mu, path.lean = 0.02, 0.3
    ((_, jacobian),) = path.jacobians(path.solve(THETA))
    ends = [[path.outputs(path.solve(THETA + h * e)) for e in np.eye(4)] for h in (0.01, -0.01)]
    assert jacobian == pytest.approx(np.stack(np.subtract(*ends), axis=2) / 0.02, abs=0.01)


def test_the_lean_picks_the_recorded_price_among_equally_good_ones():
    # A demand of 4 fills the first plant exactly, so any price from 1 to 2 is optimal.
    table = {"demand": [4.0, 4.0], "x": [4.0, 4.0], "price": [1.2, 1.9]}
    path = path_of("==", {"x": "x", "price": "dual(balance)"}, table)
    path.mu, path.lean = 1e-7, 1e-2
    assert path.outputs(path.solve(THETA)) == pytest.approx(
        np.array([[4, 1.2], [4, 1.9]]), abs=0.01
    )
