"""Times `invopt fit --by` with one job and with two, on a table sized to take a given time."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from tests import families
from tests.running import csv_text, launch


def timed(folder, groups, rows, jobs):
    data = families.paper_consumer(0).data(groups * rows)
    path = Path(folder) / "subjects.csv"
    path.write_text(csv_text(data | {"subject": np.repeat(np.arange(groups), rows)}))
    began = time.perf_counter()
    model = families.CASES / "consumer.toml"
    process = launch("fit", model, path, "--by", "subject", "--json", "--jobs", jobs, stderr=None)
    printed = process.communicate()[0]
    assert process.returncode == 0
    return time.perf_counter() - began, printed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the time to aim at for one job")
    parser.add_argument("--rows", type=int, default=200, help="the rows of each subject")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few, more = (timed(folder, groups, given.rows, 1)[0] for groups in (2, 12))
        groups = max(round(given.seconds * 10 / max(more - few, 0.05)), 2)
        (one, alone), (two, shared) = (timed(folder, groups, given.rows, n) for n in (1, 2))
    print(f"{groups} subjects of {given.rows} rows: {one:.1f} s with one job, {two:.1f} s with two")
    print(f"Speed-up {one / two:.2f}; identical output: {alone == shared}")
    raise SystemExit(alone != shared)


if __name__ == "__main__":
    main()
