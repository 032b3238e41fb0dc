"""Measures the estimators' accuracy, with no options set.

Run `python -m tests.benchmarks.accuracy [SECTION ...] [--seeds N] [--first SEED]`. "Error" is the
mean squared distance from predicted to noise-free decisions on fresh signals. "Regret" is the
total loss before each update, less the true unknowns' total loss.
"""

import argparse
from pathlib import Path

import numpy as np

import invopt_framework as invopt
from tests import families

DATA = Path(__file__).parents[3] / "shared" / "data"
PAPER = {"learner": "implicit", "rate": 5}
FITS = {
    "`implicit`, rate 5": PAPER,
    "`gradient`": {"learner": "gradient"},
    "`newton`": {"learner": "newton"},
    "`batch` (the default)": {},
}
LOSSES = (
    "likelihood",
    "squared",
    "absolute",
    "robust",
    "fenchel-young",
    "suboptimality",
    "kkt-residual",
)


def _cell(cell):
    if not isinstance(cell, float):
        return cell
    return "" if np.isnan(cell) else f"{round(cell, 6):.3g}"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(_cell(cell) for cell in row) + " |")
    print(flush=True)


def learners(seeds):
    """Each learner on the paper's consumer (1,000 rows) and on LP costs (200 rows)."""
    rows = []
    for name, plan in FITS.items():
        errors, regrets, lp_errors = [], [], []
        for seed in seeds:
            family = families.paper_consumer(seed)
            data = family.data(1000)
            estimate = invopt.fit(family.model, data, **plan)
            errors.append(1000 * family.error(estimate.theta))
            regrets.append(1000 * ((estimate.running_loss or np.nan) - family.loss(data)))
            family = families.lp_costs(seed)
            lp_errors.append(family.error(invopt.fit(family.model, family.data(200), **plan).theta))
        rows.append([name, np.median(errors), np.median(regrets), np.mean(lp_errors)])
    table(["Learner", "Consumer: error × 1000", "Consumer: regret", "LP costs: error"], rows)


def further(seeds):
    """The default fit's loss over the true unknowns' loss, on 100 rows."""
    rows = []
    for name, draw in families.FURTHER.items():
        ratios = []
        for family in map(draw, seeds):
            data = family.data(100)
            ratios.append(
                family.loss(data, invopt.fit(family.model, data).theta) / family.loss(data)
            )
        rows.append([name, f"{np.median(ratios):.3f}", f"{max(ratios):.3f}"])
    table(["Family", "Median", "Worst"], rows)


def _wild(family, count):
    data = family.data(count)
    for column in family.model.observed.columns:
        data[column][::20] += family.rng.uniform(0, 10, len(data[column][::20]))
    return data


def _wavering(family, count):
    """Each decision is recorded exactly, but is optimal for unknowns that are 10% off."""
    signals = family.signals(count)
    decisions = [
        family.decisions(
            {name: [value] for name, value in row.items()},
            {name: value * family.rng.normal(1, 0.1) for name, value in family.truth.items()},
        )[0]
        for row in families.rows_of(signals)
    ]
    return signals | dict(zip(family.model.observed.columns, np.transpose(decisions), strict=True))


def noise(seeds):
    """The median error × 1000 of `batch` under each loss and kind of noise, on 100 rows."""
    kinds = {"measured": families.Family.data, "wild": _wild, "wavering": _wavering}
    columns = {}
    for model, draw in (("QP", families.consumer), ("LP", families.lp_costs)):
        for kind, table_of in kinds.items():
            errors = []
            for family in map(draw, seeds):
                data = table_of(family, 100)
                fits = [invopt.fit(family.model, data, loss=loss) for loss in LOSSES]
                errors.append([1000 * family.error(estimate.theta) for estimate in fits])
            columns[f"{model}, {kind}"] = [f"{e:.1f}" for e in np.median(errors, axis=0)]
    table(["Loss", *columns], zip([f"`{loss}`" for loss in LOSSES], *columns.values(), strict=True))


def people(_seeds):
    """The held-out mean absolute error on real choices, fitted subject by subject."""
    import pandas as pd

    model = invopt.load_model(families.CASES / "budget_lines.toml")
    errors = []
    for _, rounds in pd.read_csv(DATA / "budget_lines" / "cfgk_2007.csv").groupby("subject"):
        predicted = invopt.fit(model, rounds[:40]).predict(rounds[40:])
        chosen = rounds[40:][["x1", "x2"]].to_numpy()
        errors.append(np.abs(predicted[["x1", "x2"]].to_numpy() - chosen).mean())
    print(f"{np.mean(errors):.3f} tokens over {len(errors)} subjects\n")


SECTIONS = {section.__name__: section for section in (learners, further, noise, people)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=100)
    given = parser.parse_args()
    for chosen in given.sections or SECTIONS:
        print(SECTIONS[chosen].__doc__, end="\n\n")
        SECTIONS[chosen](range(given.first, given.first + given.seeds))
