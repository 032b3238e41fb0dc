from pathlib import Path

import pytest

import invopt_framework as invopt
from invopt_framework.testing import checks

HERE = Path(__file__).parents[1]
TRUTH = {"stock_premium": 0.04, "bond_premium": 0.015}
CHECKS = {
    "portfolio": checks("model", "portfolio"),
    "pinball": checks("loss", "pinball", quantile=0.3),
    "kkt-slacks": checks("reformulation", "kkt-slacks"),
    "clarabel": checks("backend", "clarabel"),
    "compass": checks("learner", "compass"),
}


@pytest.mark.parametrize(
    "check", [pytest.param(c, id=f"{name}: {c}") for name, each in CHECKS.items() for c in each]
)
def test_conforms(check):
    assert (outcome := check.outcome()).result == "passed", outcome.reason


def fitted(**choices):
    model = invopt.load_model(HERE / "invopt_portfolio" / "investor.toml")
    return invopt.fit(model, HERE / "holdings.csv", **choices)


KNOWN = invopt.Registry.installed().components
PARTS = [(kind, name) for kind in ("learner", "loss", "reformulation") for name in KNOWN[kind]]


@pytest.mark.parametrize(
    ("kind", "name", "backend"),
    [(*part, backend) for part in PARTS for backend in ("auto", "clarabel")]
    + [("backend", name, name) for name in KNOWN["backend"]],
)
def test_the_model_and_the_backend_work_with_every_component(kind, name, backend):
    choices = {"backend": backend, kind: name}
    if name == "augmented-suboptimality":
        choices["margin"] = 1e-6  # It is in the objective's units, and these returns are small.
    try:
        estimate = fitted(**choices)
    except invopt.PlanningError as error:
        if kind == "backend" and "cannot run" in str(error):
            pytest.skip(str(error))
        raise
    assert estimate.plan[kind] == name
    # The start is 0.036 from the truth. An online learner sees each of the few rows only once.
    assert estimate.theta == pytest.approx(TRUTH, abs=1e-4 if estimate.trace is None else 0.015)


def test_all_five_together():
    outside = {"loss": "pinball", "backend": "clarabel"}
    searched = fitted(learner="compass", **outside)
    exact = fitted(learner="exact-batch", reformulation="kkt-slacks", **outside)
    assert searched.theta == pytest.approx(TRUTH, abs=1e-4)
    assert exact.theta == pytest.approx(TRUTH, abs=1e-6)
    assert exact.status == "optimal"


def test_installing_it_changes_no_default():
    assert not set(fitted().plan.values()) & set(CHECKS)
