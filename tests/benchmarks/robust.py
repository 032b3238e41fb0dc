"""The robust loss's error with 5% wild rows, against fits to the same rows left clean."""

import argparse

import numpy as np

import invopt_framework as invopt
from tests import families


def with_wild_rows(family, data, size, one_sided=True, share=0.05):
    """Return the table with a share of its rows moved by up to `size` in every decision."""
    columns, count = family.model.observed.columns, len(next(iter(data.values())))
    rows = family.rng.choice(count, round(share * count), replace=False)
    spoiled = {name: np.array(column) for name, column in data.items()}
    for name in columns:
        spoiled[name][rows] += size * family.rng.uniform(0 if one_sided else -1, 1, len(rows))
    return spoiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--learner", default="auto")
    arguments = parser.parse_args()
    makers = [families.consumer, families.paper_budget, families.transshipment, families.qp_sides]
    print("Mean error over the seeds, as a multiple of the squared loss's on clean rows")
    print(f"{'family':14}{'wild size':>10}{'robust, clean':>15}{'robust':>9}{'squared':>10}")
    for make in makers:
        errors = {size: [] for size in (2, 20, 1e6)}
        for seed in range(arguments.seeds):
            family = make(seed)
            clean = family.data(arguments.rows)

            def error(data, loss, family=family):
                estimate = invopt.fit(family.model, data, learner=arguments.learner, loss=loss)
                return family.error(estimate.theta)

            base = [error(clean, "squared"), error(clean, "robust")]
            for size, found in errors.items():
                wild = with_wild_rows(family, clean, size)
                found.append([*base, error(wild, "robust"), error(wild, "squared")])
        for size, found in errors.items():
            _, unspoiled, robust, squared = np.mean(found, axis=0) / np.mean(found, axis=0)[0]
            print(f"{make.__name__:14}{size:10g}{unspoiled:15.2f}{robust:9.2f}{squared:10.0f}")


if __name__ == "__main__":
    main()
