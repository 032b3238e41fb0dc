"""Exact updates against an enumeration of active sets, and against a recorded trajectory."""

import functools

import numpy as np
import pytest

import invopt_framework as invopt
from tests import enumeration, families

MODULES = {"gurobi": "gurobipy", "scip": "pyscipopt"}


@functools.cache
def answered(seed):
    """Return a posed case with its objective and loss, or None if the enumeration has none."""
    case = enumeration.random_case(seed)
    try:
        answers = enumeration.best_update(case), enumeration.loss_at_start(case)
    except enumeration.Undecided:
        return None
    return enumeration.posed(case, seed), *answers


def sweep(seeds, backend, reformulation):
    """Return how many updates were compared, and what went wrong with each seed."""
    compared, wrong = 0, {}
    for seed in filter(answered, seeds):
        try:
            choices = {"backend": backend, "reformulation": reformulation}
            if difference := enumeration.disagreement(*answered(seed), **choices):
                wrong[seed] = difference
            compared += 1
        except invopt.PlanningError as error:
            if "cannot derive an M" not in str(error):
                raise
    return compared, wrong


def replay(folder, steps, backend, reformulation):
    """Return the largest differences from the trajectory, in the loss and in any unknown."""
    table = np.genfromtxt(folder / "observations.csv", delimiter=",", names=True)[:steps]
    recorded = np.loadtxt(folder / "trajectory.csv", delimiter=",", skiprows=1)[:steps, 1:]
    model = invopt.load_model(families.CASES / "consumer.toml")
    choices = {"backend": backend, "reformulation": reformulation}
    stream = invopt.Stream(model, learner="implicit", rate=5, **choices)
    taken = map(stream.update, families.rows_of({name: table[name] for name in table.dtype.names}))
    errors = np.abs([[step.loss, *step.theta.values()] for step in taken] - recorded)
    return errors[:, 0].max(), errors[:, 1:].max()


PLANS = [
    (backend, reformulation)
    for backend in ("auto", "daqp", "highs", "gurobi", "scip")
    for reformulation in ("kkt", "kkt-bigm")
    if (backend, reformulation) != ("daqp", "kkt-bigm")
]


@pytest.mark.parametrize(("backend", "reformulation"), PLANS)
def test_random_updates_match_enumeration(backend, reformulation):
    pytest.importorskip(MODULES.get(backend, "numpy"))
    count = 300 if reformulation == "kkt" and backend in ("auto", "daqp") else 60
    compared, wrong = sweep(range(count), backend, reformulation)
    assert wrong == {}
    assert compared > count / 2


@pytest.mark.parametrize("backend", ["auto", "daqp"])
def test_updates_that_once_went_wrong(backend):
    seeds = [208, 385, 463, 472, 590, 593, 696, 1451, 1521, 1602, 1851, 2151, 2183, 2371]
    assert sweep(seeds, backend, "kkt") == (len(seeds), {})


@pytest.mark.parametrize(("backend", "reformulation"), PLANS)
def test_the_replay_follows_its_trajectory(outside_data, backend, reformulation):
    pytest.importorskip(MODULES.get(backend, "numpy"))
    steps = 200 if reformulation == "kkt" and backend in ("auto", "daqp") else 5
    loss, theta = replay(outside_data / "consumer_replay", steps, backend, reformulation)
    assert loss < 1e-2
    assert theta < 1e-3
