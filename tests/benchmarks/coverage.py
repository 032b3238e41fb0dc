"""Measures how often the 95% intervals hold the truth.

Run `python -m tests.benchmarks.coverage [SEEDS]`. Each fit has 100 rows with normal noise, whose
size differs by column by up to a factor of 8.
"""

import sys

import numpy as np

import invopt_framework as invopt
from tests import families

DRAWS = {
    "QP costs": families.consumer,
    "QP costs, the paper's consumer": families.paper_consumer,
    "QP right-hand sides": families.qp_sides,
    "LP right-hand sides": families.lp_sides,
    "LP costs": families.lp_costs,
    "LP costs and bounds": families.costs_and_bounds,
    "transshipment costs": families.transshipment,
    "semidefinite QP costs": families.semidefinite,
}


def trials(draw, seeds):
    """Yield, for each unknown of each fit, its verdict and whether its interval holds the truth."""
    for family in map(draw, seeds):
        data = family.data(100, noise=0)
        for column in family.model.observed.columns:
            data[column] = family.rng.normal(data[column], 0.03 * 8 ** family.rng.uniform())
        for name, found in invopt.fit(family.model, data).identification.items():
            low = -np.inf if found.low is None else found.low
            high = np.inf if found.high is None else found.high
            yield found.verdict, low <= family.truth[name] <= high


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 40
    print("| Family | Intervals | Held | Determined | Of which held | Not assessed |")
    print("|---|---|---|---|---|---|")
    for title, draw in DRAWS.items():
        verdicts, held = map(np.array, zip(*trials(draw, range(200, 200 + count)), strict=True))
        given, sure = verdicts != "not-assessed", verdicts == "determined"
        among = f"{held[sure].mean():.1%}" if sure.any() else ""
        cells = (title, given.sum(), f"{held[given].mean():.1%}", sure.sum(), among, (~given).sum())
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
