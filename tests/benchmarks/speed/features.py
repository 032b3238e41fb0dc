"""Each learner, loss, backend and file format, and the report, at a small and a large size. The
model is the paper's consumer unless another is named. Imports are not timed. "Growth" is the time
for each row at the large size over that at the small, and a fit's outcome is the large one's
mean loss and status.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import invopt_framework as invopt
from invopt_framework.files.tables import read_observations
from invopt_framework.files.writing import write_table
from tests.benchmarks.speed.measuring import header, installed, isolated, line, timed
from tests.families import knapsack, lp_costs, paper_consumer

LIMIT = 15
NEEDS = {"scip": "pyscipopt", "xlsx": "openpyxl"}
FORMATS = ("csv", "tsv", "json", "jsonl", "parquet")


def fit(family, data, folder, **choices):
    seconds, estimate = timed(invopt.fit, family.model, data, **choices)
    return seconds, f"{estimate.mean_loss:.4f}, {estimate.status}"


def predict(family, data, folder, **choices):
    signals = {name: data[name] for name in family.model.signals}
    return timed(invopt.predict, family.model, signals, family.truth, **choices)[0], ""


def write(family, data, folder, suffix):
    return timed(write_table, data, folder / f"rows.{suffix}")[0], ""


def read(family, data, folder, suffix):
    path = folder / f"rows.{suffix}"
    if suffix == "xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [list(data), *np.column_stack(list(data.values())).tolist()]:
            sheet.append(row)
        book.save(path)
    else:
        write_table(data, path)
    return timed(read_observations, family.model, path)[0], ""


def intervals(family, data, folder):
    seconds, found = timed(getattr, invopt.fit(family.model, data), "identification")
    return seconds, ", ".join(sorted({unknown.verdict for unknown in found.values()}))


def report(family, data, folder):
    return timed(invopt.fit(family.model, data).report, folder / "report.html")[0], ""


def cases():
    """Yield each feature's name, its two sizes in rows, its task and its family."""

    def case(name, sizes, task, family=paper_consumer, **choices):
        return name, sizes, partial(task, **choices), family

    yield case("learner batch", (100, 10_000), fit, learner="batch")
    yield case("learner batch, LP costs", (50, 500), fit, lp_costs, learner="batch")
    yield case("learner exact-batch", (2, 4), fit, learner="exact-batch")
    yield case("learner implicit", (100, 2000), fit, learner="implicit", rate=5)
    for learner in ("newton", "gradient"):
        yield case(f"learner {learner}", (100, 2000), fit, learner=learner)
    for loss in ("squared", "absolute", "robust", "fenchel-young", "suboptimality", "kkt-residual"):
        yield case(f"loss {loss}", (100, 1000), fit, loss=loss)
    loss = "augmented-suboptimality"
    yield case(f"loss {loss}, knapsack", (5, 20), fit, knapsack, loss=loss)
    for backend in ("daqp", "highs", "scip", "pyomo"):
        yield case(f"backend {backend}, LP predict", (20, 500), predict, lp_costs, backend=backend)
        yield case(f"backend {backend}, fit", (10, 100), fit, backend=backend)
        yield case(
            f"backend {backend}, implicit", (2, 10), fit, backend=backend, learner="implicit"
        )
    for suffix in (*FORMATS, "xlsx"):
        yield case(
            f"read {suffix}", (100, 5000 if suffix == "xlsx" else 20_000), read, suffix=suffix
        )
    for suffix in FORMATS:
        yield case(f"write {suffix}", (100, 20_000), write, suffix=suffix)
    yield case("intervals", (100, 5000), intervals)
    yield case("report, with intervals", (100, 5000), report)


def measure(task, make, seed, sizes, folder):
    """Return the time and remark at each size, or why the product refused."""
    family = make(seed)
    try:
        # The small size runs twice, since the first run loads the modules.
        return [task(family, family.data(count), folder) for count in (sizes[0], *sizes)][1:]
    except (invopt.InputError, invopt.PlanningError, invopt.SolveError) as error:
        return " ".join(str(error).split())


def run(given):
    header("Feature", "Rows", "Time (ms)", "Rows", "Time (ms)", "Growth", "Outcome")
    for name, sizes, task, make in cases():
        few, many = sizes = (max(sizes[0] // 10, 1), sizes[0]) if given.quick else sizes
        if not all(installed(NEEDS[value]) for value in task.keywords.values() if value in NEEDS):
            result = "not installed"
        else:
            with tempfile.TemporaryDirectory() as folder:
                result, _ = isolated(LIMIT, measure, task, make, given.seed, sizes, Path(folder))
        if not isinstance(result, list):
            line(name, few, "", many, "", "", result or f"STOPPED after {LIMIT} s")
            continue
        (short, _), (long, remark) = result
        line(name, few, 1000 * short, many, 1000 * long, long / many / (short / few), remark)
