"""The default fit of a sparse model with 10,000 variables, 100 unknowns and 100 rows. A cold pass
solves each row from scratch on the default backend; five rows are timed, and scaled up.
"""

import numpy as np

import invopt_framework as invopt
from invopt_framework.planning.planner import plan_solver
from tests.benchmarks.speed.measuring import at_most, header, isolated, line, timed
from tests.families import large_lp

SAMPLED, LIMIT = 5, 900


def cold_solve(family, signals):
    model = family.model
    program = model.program.at(
        model.program.features(signals[None])[0], model.unknowns.vector(family.truth)
    )
    seconds, solution = timed(plan_solver(model, "auto", {}, None).solve, program)
    assert solution.status == "optimal"
    return seconds


def measure(seed, kind, variables, unknowns, rows):
    family = large_lp(seed, variables, unknowns, kind)
    data = family.data(rows)
    signals = np.column_stack([data[name] for name in family.model.signals])
    cold = rows * np.mean([cold_solve(family, row) for row in signals[:SAMPLED]])
    seconds, estimate = timed(invopt.fit, family.model, data)
    return cold, seconds, family.loss(data, estimate.theta) / family.loss(data)


def run(given):
    size = (200, 5, 10) if given.quick else (10_000, 100, 100)
    times = ("Cold pass (s)", "Fit (s)", "Ratio", "Target")
    header("Model", *times, "Peak (GB)", "Target", "Loss over the true costs'")
    for kind in ("lp", "qp"):
        result, peak = isolated(LIMIT, measure, given.seed, kind, *size)
        if result is None:
            line(kind, "", f"stopped after {LIMIT}", *[""] * 5)
            continue
        cold, seconds, loss = result
        speed = (cold, seconds, seconds / cold, at_most(seconds / cold, 50))
        line(kind, *speed, peak, at_most(peak, 2), f"{loss:.4f}")
