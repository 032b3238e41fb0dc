"""A fit is charged what its solvers do, and its time limit is seen at every solve."""

import types

import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.base.budget import Budget, OutOfTime
from invopt_framework.estimation.allowance import Allowance
from invopt_framework.files.tables import read_observations
from invopt_plugins.backends.highs import HighsSession


def packing(tightness, rows=4, n=22, **choices):
    """Return the misfit of a knapsack with three limits, which is easy if they are loose."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 2, (3, n))
    variables = [f"x{j}" for j in range(n)]
    model = invopt.make_model(
        "lp",
        sense="max",
        variables=variables,
        integer=variables,
        c=["v + p", *weights.mean(axis=0)[1:] + rng.uniform(0, 0.1, n - 1)],
        A=weights,
        relations="<=",
        b=weights.sum(axis=1) * tightness,
        lower=0,
        upper=1,
        unknowns={"v": (0, 2)},
    )
    table = {"p": rng.random(rows)} | dict.fromkeys(variables, np.zeros(rows))
    context = invopt.Stream(model, learner="newton", **choices).context
    return invopt.Misfit(context, read_observations(model, table))


def work(misfit):
    misfit(np.ones(1))
    assert misfit.forward.cost == pytest.approx(misfit.context.budget.spent)
    return misfit.forward.cost


@pytest.mark.parametrize("backend", ["highs", "scip"])
def test_a_hard_program_costs_more_than_an_easy_one_of_its_size_and_that_repeats(backend):
    easy, hard, again = (work(packing(share, 2, backend=backend)) for share in (1.1, 0.3, 0.3))
    assert hard == again > 2 * easy


def test_the_time_limit_stops_a_pass_between_its_rows(monkeypatch):
    misfit, limits, run = packing(1.1, rows=50), [], HighsSession.run
    clock = types.SimpleNamespace(monotonic=lambda: len(limits))
    monkeypatch.setattr("invopt_framework.base.budget.time", clock)

    def timed(self, program, settings, time_limit, start):
        limits.append(time_limit)
        return run(self, program, settings, time_limit, start)

    monkeypatch.setattr(HighsSession, "run", timed)
    misfit.context.budget.deadline = 3
    with pytest.raises(OutOfTime):
        misfit(np.ones(1))
    assert limits == pytest.approx([3, 2, 1], abs=0.1)
    # A prediction at the estimate is not stopped.
    assert misfit.forward.solve(np.ones(1)).solved.all()


def test_an_allowance_follows_the_passes_but_guesses_get_little_of_it():
    budget, forward = Budget(), types.SimpleNamespace(cost=1e3)
    allowance = Allowance(budget, forward, passes=60, share=1.0)
    assert allowance.left == 8e6
    forward.cost, budget.spent = 1e7, 1e7
    assert allowance.left == 59e7
    assert [allowance.covers_a_guess(poor) for poor in (False, True)] == [False, True]
    budget.spent = 1e8
    assert not allowance.covers_a_guess(poor=True)
    allowance.note_gain()
    assert allowance.covers_a_guess(poor=True)
