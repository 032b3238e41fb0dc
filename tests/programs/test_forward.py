"""The shared active sets and their derivatives, against a solver and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework.files.tables import read_observations
from tests import families

DRAWS = {
    **families.FURTHER,
    "consumer": families.consumer,
    "sparse LP": lambda seed: families.large_lp(seed, 160, 5),
    "sparse QP": lambda seed: families.large_lp(seed, 300, 5, "qp"),
}
del DRAWS["0/1 knapsack"]


def forward_of(family, count):
    context = invopt.Stream(family.model, learner="newton").context
    return context.forward(read_observations(family.model, family.data(count)))


@settings(max_examples=30)
@given(st.sampled_from(sorted(DRAWS)), st.integers(0, 100))
def test_warm_passes_agree_with_a_solver_on_every_row(name, seed):
    family = DRAWS[name](seed)
    forward, model = forward_of(family, 12), family.model
    highs = invopt.Stream(model, learner="newton", backend="highs").context.solver
    for spread in (0, 0.02, 0.3):
        theta = model.unknowns.vector(family.truth)
        theta *= 1 + spread * family.rng.uniform(-1, 1, len(theta))
        for features, x in zip(forward.data.features, forward.solve(theta).x, strict=True):
            assert x == pytest.approx(highs.solve(model.program.at(features, theta)).x, abs=1e-6)


@pytest.mark.parametrize("name", DRAWS)
def test_jacobians_match_finite_differences(name):
    family = DRAWS[name](0)
    forward, theta = forward_of(family, 8), family.model.unknowns.vector(family.truth)
    jacobian = np.concatenate([part for _, part in invopt.jacobians(forward, forward.solve(theta))])
    step = 1e-5 * family.rng.normal(size=len(theta))
    change = forward.solve(theta + step).x - forward.solve(theta - step).x
    assert change / 2 == pytest.approx(jacobian @ step, abs=2e-8)


def test_the_loss_takes_the_nearest_of_tied_decisions():
    model = invopt.make_model(
        "lp", variables=["x", "y"], c=["c", 1], A=[[1, 1]], b=[1], lower=0, unknowns={"c": (1, 1)}
    )
    step = invopt.Stream(model, learner="implicit").update({"x": 0.8, "y": 0.6})
    assert step.loss == pytest.approx(2 * 0.2**2)
