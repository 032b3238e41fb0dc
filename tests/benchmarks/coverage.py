"""Measures how often the 95% intervals hold the truth.

Run `python -m tests.benchmarks.coverage [SEEDS]`. In the first table each fit has 100 rows with
normal noise, whose size differs by column by up to a factor of 8. The second has the paper's
consumer under other kinds of noise.
"""

import functools
import sys

import numpy as np

import invopt_framework as invopt
from tests import families
from tests.benchmarks.noise import NOISES, recorded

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


def _normal_by_column(family):
    data = family.data(100, noise=0)
    for column in family.model.observed.columns:
        data[column] = family.rng.normal(data[column], 0.03 * 8 ** family.rng.uniform())
    return data


def trials(draw, seeds, table=_normal_by_column):
    """Yield, for each unknown of each fit, its verdict and whether its interval holds the truth."""
    for family in map(draw, seeds):
        for name, found in invopt.fit(family.model, table(family)).identification.items():
            low = -np.inf if found.low is None else found.low
            high = np.inf if found.high is None else found.high
            yield found.verdict, low <= family.truth[name] <= high


def _print(title, results):
    verdicts, held = map(np.array, zip(*results, strict=True))
    given, sure = verdicts != "not-assessed", verdicts == "determined"
    among = f"{held[sure].mean():.1%}" if sure.any() else ""
    cells = (title, given.sum(), f"{held[given].mean():.1%}", sure.sum(), among, (~given).sum())
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    seeds = range(200, 200 + (int(sys.argv[1]) if sys.argv[1:] else 40))
    heads = "| Intervals | Held | Determined | Of which held | Not assessed |\n" + 6 * "|---" + "|"
    print("| Family", heads)
    for title, draw in DRAWS.items():
        _print(title, trials(draw, seeds))
    print("\n| Noise", heads)
    cases = [(title, 300, noise) for title, noise in NOISES.items()]
    cases += [(title, 10_000, noise) for title, noise in NOISES.items() if "written as 0" in title]
    for title, count, noise in cases:
        table = functools.partial(recorded, count=count, noise=noise)
        _print(f"{title}; {count:,} rows", trials(families.paper_consumer, seeds, table))


if __name__ == "__main__":
    main()
